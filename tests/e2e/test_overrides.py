"""Custom materializations, and project overrides of dbt's built-in macros."""

import pytest
from support.project import PROJECT

SNAPSHOT = """
    {% snapshot history %}
    {{ config(strategy=var('strategy', 'check'), unique_key='id', check_cols='all') }}
    from {{ ref('orders') }}
    {% endsnapshot %}
"""


def test_custom_materialization_is_skipped_while_up_to_date(shop):
    shop.write_files(
        {
            "macros/doubled.sql": """
                {% materialization doubled, default %}
                  {% do drop_relation_if_exists(load_cached_relation(this)) %}
                  {% call statement('main') %}
                    {{ create_table_as(false, this, sql ~ ' union all ' ~ sql) }}
                  {% endcall %}
                  {% do return({'relations': [this]}) %}
                {% endmaterialization %}
                """
        }
    )
    shop.write_model("orders", "select 1 as id", materialized="doubled")
    shop.run_make()

    assert shop.run_make().built_nodes == set()
    assert shop.query_rows("from orders") == [(1,), (1,)]


def test_override_can_wrap_the_builtin_materialization(shop):
    shop.write_files(
        {
            "macros/incremental.sql": """
                {% materialization incremental, adapter='duckdb' %}
                  {% do context.update({'sql': "select *, 'seen' as mark from (" ~ sql ~ ")"}) %}
                  {% do return(dbt.materialization_incremental_duckdb()) %}
                {% endmaterialization %}
                """
        }
    )
    hook = "update {{ this }} set mark = mark || '!'"
    shop.write_model("events", "select 1 as id", materialized="incremental", post_hook=hook)
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.write_model("events", "select 2 as id", materialized="incremental", post_hook=hook)
    shop.run_make()

    assert shop.query_rows("from events order by id") == [(1, "seen!!"), (2, "seen!")]


@pytest.mark.parametrize(
    "override",
    [
        """{% macro duckdb__get_test_sql(main_sql, fail_calc, warn_if, error_if, limit) %}
             select count(*), true, false from ({{ main_sql }})
           {% endmacro %}""",
        """{% materialization test, default %}
             {% do dbt.materialization_test_default() %}
             {% set failures = load_result('main').data[0][0] %}
             {% call statement('main', fetch_result=true) %}
               select {{ failures }}, true, false
             {% endcall %}
           {% endmaterialization %}""",
    ],
)
def test_override_can_change_the_status_of_a_test(shop, override):
    shop.write_files({"tests/strict.sql": "{{ config(error_if='> 5', warn_if='> 5') }} select 1"})
    assert shop.run_make().statuses == {"test.shop.strict": "pass"}

    shop.write_files({"macros/lenient.sql": override})

    assert shop.run_make().statuses == {"test.shop.strict": "warn"}


def test_unsupported_macro_override_is_an_error_that_names_the_macro(shop):
    shop.write_files({"seeds/prices.csv": "id\n1\n"})
    shop.run_make()

    shop.write_files(
        {"macros/load.sql": "{% macro duckdb__load_csv_rows(model, table) %}{% endmacro %}"}
    )

    assert (
        "macros/load.sql:1: this overrides dbt's `load_csv_rows`, which mkgen does not call to"
        " build prices"
    ) in shop.run_make(ok=False).output


def test_custom_snapshot_strategy_can_extend_a_builtin_strategy(shop):
    shop.write_files(
        {
            "dbt_project.yml": PROJECT + "vars: {strategy: rising}\n",
            "snapshots/history.sql": SNAPSHOT,
            "macros/rising.sql": """
                {% macro snapshot_rising_strategy(node, old, new, config, exists) %}
                  {% set strategy = snapshot_check_strategy(node, old, new, config, exists) %}
                  {% set changed = strategy.row_changed ~ ' and ' ~ new ~ '.n > ' ~ old ~ '.n' %}
                  {% do return(dict(strategy, row_changed=changed)) %}
                {% endmacro %}
                """,
        }
    )
    for value in (5, 3, 8):
        shop.write_model("orders", f"select 1 as id, {value} as n")
        shop.run_make()

    assert shop.query_rows("select n, dbt_valid_to is null from history order by n") == [
        (5, False),
        (8, True),
    ]
