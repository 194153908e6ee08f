"""Unit tests: a model's SQL over fixtures, before the model is built."""

import pytest

MODEL = """
    select id, amount * {{ var('rate', 1) }} as amount,
      '{{ env_var("SHOP_REGION", "home") }}' as region, {{ marker() }} as marker
    from {{ ref('payments') }}
    {% if is_incremental() %}where id > (select max(id) from {{ this }}){% endif %}
"""
GIVEN_BY_FORMAT = {
    "dict": "{input: ref('payments'), rows: [{id: 1, amount: 5}]}",
    "csv": """{input: ref('payments'), format: csv, rows: "id,amount\\n1,5"}""",
    "sql": """{input: ref('payments'), format: sql, rows: "select 1 as id, 5 as amount"}""",
    "csv file": "{input: ref('payments'), format: csv, fixture: one}",
    "sql file": "{input: ref('payments'), format: sql, fixture: one}",
}


@pytest.fixture
def revenue_shop(shop):
    shop.write_model("revenue", MODEL, materialized="incremental")
    shop.write_files(
        {
            "seeds/payments.csv": "id,amount\n7,70\n",
            "macros/marker.sql": "{% macro marker() %}0{% endmacro %}",
            "tests/fixtures/one.csv": "id,amount\n1,5\n",
            "tests/fixtures/one.sql": "select 1 as id, 5 as amount",
        }
    )
    return shop


def format_unit_test_files(*bodies):
    lines = [
        f"  - {{name: u{index}, model: revenue, {body}}}\n" for index, body in enumerate(bodies)
    ]
    return {"models/units.yml": "unit_tests:\n" + "".join(lines)}


def list_unit_test_statuses(result):
    return [
        status
        for node_id, status in sorted(result.statuses.items())
        if node_id.startswith("unit_test.")
    ]


def test_fixtures_load_in_every_format_and_default_to_the_seed_rows(revenue_shop):
    bodies = [
        f"given: [{given}], expect: {{rows: [{{amount: 5}}]}}" for given in GIVEN_BY_FORMAT.values()
    ]
    seed_body = "given: [{input: ref('payments')}], expect: {rows: [{amount: 70}]}"
    revenue_shop.write_files(format_unit_test_files(*bodies, seed_body))

    assert list_unit_test_statuses(revenue_shop.run_command("mkgen build --empty")) == ["pass"] * 6


def test_macros_vars_and_environment_variables_can_be_overridden(revenue_shop):
    revenue_shop.write_files(
        format_unit_test_files(
            "overrides: {macros: {is_incremental: true, marker: 9}, vars: {rate: 2},"
            " env_vars: {SHOP_REGION: abroad}},"
            " given: [{input: ref('payments'), rows: [{id: 1, amount: 1}, {id: 2, amount: 4}]},"
            " {input: this, rows: [{id: 1}]}],"
            " expect: {rows: [{id: 2, amount: 8, region: abroad, marker: 9}]}"
        )
    )

    assert list_unit_test_statuses(revenue_shop.run_make()) == ["pass"]
    assert revenue_shop.query_rows("from revenue") == [(7, 70, "home", 0)]


def test_failed_unit_test_prints_the_row_diff_and_blocks_the_model(revenue_shop):
    revenue_shop.write_files(
        format_unit_test_files(
            f"given: [{GIVEN_BY_FORMAT['dict']}], expect: {{rows: [{{amount: 6}}]}}"
        )
    )

    result = revenue_shop.run_make(ok=False)

    assert result.built_nodes == {"payments"}
    assert "missing     6" in result.output
    assert "unexpected  5" in result.output


@pytest.mark.parametrize("value", ["''", "' '", "'null'"])
def test_non_numeric_text_in_a_numeric_column_is_null(revenue_shop, value):
    given = f"[{{input: ref('payments'), rows: [{{id: 1, amount: {value}}}]}}]"
    revenue_shop.write_files(
        format_unit_test_files(f"given: {given}, expect: {{rows: [{{id: 1, amount: null}}]}}")
    )

    assert list_unit_test_statuses(revenue_shop.run_make()) == ["pass"]


def test_empty_text_is_not_null(revenue_shop):
    body = f"overrides: {{env_vars: {{SHOP_REGION: ''}}}}, given: [{GIVEN_BY_FORMAT['dict']}]"
    bodies = [f"{body}, expect: {{rows: [{{region: {value}}}]}}" for value in ("''", "null")]
    revenue_shop.write_files(format_unit_test_files(*bodies))

    assert list_unit_test_statuses(revenue_shop.run_make(ok=False)) == ["pass", "fail"]


@pytest.mark.parametrize(
    ("expression", "override", "expected"),
    [
        ("invocation_id", "invocation_id: fixed", "fixed"),
        ("run_started_at", "run_started_at: noon", "noon"),
        ("dbt.current_timestamp()", "current_timestamp: noon", "noon"),
        ("current_timestamp()", "dbt.current_timestamp: noon", "noon"),
        ("shop.marker()", "shop.marker: 9", "9"),
        ("custom__marker()", "marker: 9", "custom"),
    ],
)
def test_override_replaces_exactly_its_name(revenue_shop, expression, override, expected):
    revenue_shop.write_model("revenue", f"select '{{{{ {expression} }}}}' as value")
    revenue_shop.write_files(
        {"macros/custom.sql": "{% macro custom__marker() %}custom{% endmacro %}"}
    )
    body = f"overrides: {{macros: {{{override}}}}}, expect: {{rows: [{{value: '{expected}'}}]}}"
    revenue_shop.write_files(format_unit_test_files(f"given: [], {body}"))

    assert list_unit_test_statuses(revenue_shop.run_make()) == ["pass"]


def test_incremental_run_does_not_read_the_stored_table(revenue_shop):
    revenue_shop.run_make()
    body = f"overrides: {{macros: {{is_incremental: true}}}}, given: [{GIVEN_BY_FORMAT['dict']}]"
    revenue_shop.write_files(format_unit_test_files(f"{body}, expect: {{rows: []}}"))

    assert "gives no rows for `this`" in revenue_shop.run_make(ok=False).output


def test_jinja_in_a_sql_fixture_file_is_rendered(revenue_shop):
    revenue_shop.write_files(
        {"tests/fixtures/one.sql": "select 1 as id, {{ marker() }} + 5 as amount"}
    )
    revenue_shop.write_files(
        format_unit_test_files(
            f"given: [{GIVEN_BY_FORMAT['sql file']}], expect: {{rows: [{{amount: 5}}]}}"
        )
    )

    assert list_unit_test_statuses(revenue_shop.run_make()) == ["pass"]
