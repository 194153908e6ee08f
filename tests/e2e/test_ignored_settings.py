"""Every test or config in a project takes effect, or produces a warning with its path and line."""

import pytest
from support.project import PROJECT

SCHEMA = "models/schema.yml"
COLUMN = "models:\n  - name: m\n    columns:\n      - name: id\n"


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        (
            SCHEMA,
            COLUMN + "    columns: []",
            "5: duplicate key `columns` discards the value at line 3",
        ),
        (SCHEMA, COLUMN + "models: []", "5: duplicate key `models`"),
        (
            SCHEMA,
            COLUMN + "        test: [unique]",
            "5: unknown key `test` is ignored; the closest",
        ),
        (SCHEMA, COLUMN.replace("columns", "colums"), "3: unknown key `colums`"),
        (SCHEMA, COLUMN.replace("models", "model"), "1: unknown key `model`"),
        (SCHEMA, COLUMN + "tests: [unique]", "5: unknown key `tests`"),
        (
            SCHEMA,
            COLUMN + "    materialized: view",
            "5: unknown key `materialized` is ignored; move",
        ),
        (SCHEMA, COLUMN + "    config: {data_tests: [unique]}", "5: unknown key `data_tests`"),
        (SCHEMA, COLUMN + "    unit_tests: []", "5: unknown key `unit_tests`"),
        (
            SCHEMA,
            COLUMN + "        tests: [unique: {config: {severty: warn}}]",
            "5: unknown config",
        ),
        (SCHEMA, COLUMN + "  - name: absent", "5: there is no model named 'absent'"),
        (SCHEMA, "seeds:\n  - name: m", "2: 'm' is a model, so only the tests"),
        (SCHEMA, "macros:\n  - name: absent", "2: there is no macro named 'absent'"),
        (SCHEMA, "sources:\n  - name: s\n    table: []", "3: unknown key `table`"),
        (SCHEMA, "sources:\n  - {name: s, overrides: p}", "2: there is no source named 'p.s'"),
        ("tests/t.sql", "select 1\nfrom {{ ref('absent') }}", "2: the test 't' is disabled"),
        ("tests/generic/t.sql", "select 1", "1: the file is ignored"),
        ("snapshots/s.sql", "select 1", "1: the file is ignored"),
        ("models/a.sql.j2", "select 1", "1: the file is ignored; set `allow_jinja_file_ext"),
        ("models/a.sql", "{{ config(materialised='view') }} select 1", "1: unknown config"),
        ("vars.yml", "rate: 5", "1: unknown key `rate`"),
        ("osi/sales.json", "{}", "1: OSI documents are not loaded"),
        (
            "dbt_project.yml",
            PROJECT + "    mart: {+tags: a}",
            "6: the config path models.shop.mart",
        ),
        ("dbt_project.yml", PROJECT + "    grants: {select: [a]}", "6: the config path"),
        ("dbt_project.yml", PROJECT + "seeds: {shp: {+tags: a}}", "6: the config path seeds.shp"),
        ("dbt_project.yml", PROJECT + "on_run_end: []", "6: unknown key `on_run_end`"),
        ("dbt_project.yml", PROJECT + "flags: {warn_eror: true}", "6: unknown key `warn_eror`"),
    ],
)
def test_ignored_setting_is_reported_in_every_run(shop, path, content, expected):
    shop.write_model("m", "select 1 as id")
    shop.write_files({path: content})
    for _ in range(2):
        assert f"warning: {path}:{expected}" in shop.run_command("mkgen build").output


def test_valid_settings_produce_no_warning(shop):
    shop.write_model(
        "m", "select 1 as id {{ config.get('locations', '') }}", locations="", owner="a"
    )
    schema = """
        shared: &shared {description: Text., meta: {name: a}}
        models:
          - <<: *shared
            name: m
            description: Other text.
            meta: {tests: a}
            columns: [{name: id, description: id}]
    """
    shop.write_files(
        {SCHEMA: schema, "dbt_project.yml": PROJECT + "flags: {my_package_switch: true}"}
    )
    assert shop.run_command("mkgen build --warn-error").built_nodes == {"m"}


def test_installed_package_produces_no_warning(shop):
    shop.write_model("m", "select 1 as id")
    shop.write_files({"dbt_packages/p/dbt_project.yml": "name: p\nunknown: 1\nunknown: 2"})
    assert shop.run_command("mkgen build --warn-error").built_nodes == {"m"}


def test_seed_under_models_keeps_its_tests_but_not_its_config(shop):
    entry = "{name: s, config: {alias: other}, columns: [{name: id, tests: [unique]}]}"
    shop.write_files({"seeds/s.csv": "id\n1\n", SCHEMA: f"models: [{entry}]"})
    assert shop.run_make().tested_nodes == {"unique_s_id"}
    assert shop.query_rows("from s") == [(1,)]


def test_repeated_column_keeps_the_tests_of_each_entry(shop):
    shop.write_model("m", "select 1 as id")
    tests = "        tests: [unique]\n      - {name: id, data_tests: [not_null]}"
    shop.write_files({SCHEMA: COLUMN + tests})
    assert shop.run_make().tested_nodes == {"unique_m_id", "not_null_m_id"}


def test_contract_outside_config_is_enforced(shop):
    shop.write_model("m", "select 'text' as id")
    shop.write_files({SCHEMA: COLUMN + "        data_type: int\n    contract: {enforced: true}"})
    assert "contract" in shop.run_make(ok=False).output


def test_quote_columns_quotes_the_column_of_a_test(shop):
    shop.write_model("m", 'select 1 as "order id"')
    schema = COLUMN.replace("id", "order id") + "        tests: [unique]\n    quote_columns: true"
    shop.write_files({SCHEMA: schema})
    assert shop.run_make().tested_nodes == {"unique_m__order_id_"}
