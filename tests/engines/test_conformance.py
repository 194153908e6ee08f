"""Behavior that must be identical on every engine."""

import datetime
import decimal

import pytest

SOURCE = "{{ source('raw', 'events') }}"
EVENTS = "select * from (values (1, 10, 'a'), (2, 20, 'b')) as t(id, amount, note)"
CHECK_ALL = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
UNIQUE_ID_COLUMNS = [{"name": "id", "data_tests": ["unique"]}]


@pytest.mark.smoke
def test_only_dependents_of_a_change_are_rebuilt(shop):
    shop.create_source("events", EVENTS)
    shop.write_model("staged", f"select id, amount from {SOURCE}", materialized="view")
    shop.write_model("total", "select sum(amount) as total from {{ ref('staged') }}")
    shop.write_model("doubled", "select total * 2 as total from {{ ref('total') }}")
    assert shop.run_make("-j4").built_nodes == {"staged", "total", "doubled"}
    assert shop.run_make("-j4").built_nodes == set()

    shop.execute_sql("update @.events set note = 'c'")
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("update @.events set amount = 15")
    assert shop.run_make().built_nodes == {"total"}

    shop.execute_sql("delete from @.events where id = 1")
    assert "total will run" in shop.run_command("mkgen why").output
    assert shop.run_make().built_nodes == {"total", "doubled"}
    assert shop.fetch_rows("doubled") == [(30,)]

    shop.run_command("mkgen clean")
    assert shop.run_make().built_nodes == set()
    assert shop.list_relations() == {"events", "staged", "total", "doubled"}


def test_manually_modified_relations_are_rebuilt(shop):
    for name in ("edited", "dropped", "widened", "untouched"):
        shop.write_model(name, "select 1 as id")
    shop.write_model("swapped", "select 1 as id", materialized="view")
    shop.run_make("-j4")
    shop.run_make()

    shop.execute_sql(
        "update @.edited set id = 2",
        "drop table @.dropped",
        "alter table @.widened add column more integer",
        "drop view @.swapped",
        "create view @.swapped as select 2 as id",
    )

    assert shop.run_make("-j4").built_nodes == {"edited", "dropped", "widened", "swapped"}
    assert [shop.fetch_rows(name) for name in ("edited", "widened", "swapped")] == [[(1,)]] * 3


@pytest.mark.parametrize("has_docs", [False, True])
def test_edited_view_has_its_new_query(shop, has_docs):
    shop.write_properties("orders", description="All orders")
    for version in (1, 2):
        sql = f"select {version} as id"
        shop.write_model("orders", sql, materialized="view", persist_docs={"relation": has_docs})
        shop.run_make()

    assert shop.fetch_rows("orders") == [(2,)]
    assert shop.run_make().built_nodes == set()


def test_change_behind_an_unmanaged_view_is_detected(shop):
    shop.create_source("events", EVENTS)
    shop.execute_sql("create view @.unmanaged as select amount from @.events")
    shop.write_model("total", "select sum(amount) as total from {{ target.schema }}.unmanaged")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("insert into @.events values (3, 5, 'c')")

    assert shop.run_make().built_nodes == {"total"}
    assert shop.fetch_rows("total") == [(35,)]


def test_model_with_dependents_changes_columns_and_materialization(shop):
    shop.write_model("orders", "select 1 as id, 2 as amount")
    shop.write_model("child_view", "select * from {{ ref('orders') }}", materialized="view")
    shop.run_make()

    shop.write_model("orders", "select 'x' as code, 1 as id")
    shop.run_make()
    assert shop.fetch_rows("child_view") == [("x", 1)]

    for materialization in ("view", "table"):
        shop.write_model(
            "orders", f"select '{materialization}' as code", materialized=materialization
        )
        shop.run_make()
        assert shop.fetch_rows("child_view") == [(materialization,)]
    assert shop.run_make().built_nodes == set()
    assert shop.list_relations() == {"orders", "child_view"}


def test_seed_values_are_equal_on_every_engine(shop):
    seed_config = {"column_types": {"cost": "decimal(9,2)"}}
    shop.write_files(
        {
            "seeds/prices.csv": (
                "id,zip,price,day,at,ok,Odd Name,cost\n"
                '1,007,2.5,2024-01-31,2024-01-31 10:00:00,true,"it\'s ""é"" \\ 5%\n\\.",1.25\n'
                "2,,,,,,,\n"
            ),
            "seeds/s.yml": f"seeds: [{{name: prices, config: {seed_config}}}]",
        }
    )
    shop.run_make()

    timestamp = datetime.datetime(2024, 1, 31, 10)
    text, cost = 'it\'s "é" \\ 5%\n\\.', decimal.Decimal("1.25")
    first = (1, "007", 2.5, timestamp.date(), timestamp, True, text, cost)
    assert shop.fetch_rows("prices") == [first, (2, *[None] * 7)]
    assert "007" in shop.run_command("mkgen show prices").output

    shop.write_files({"seeds/prices.csv": "id\n3\n"})
    shop.run_make()
    assert shop.fetch_rows("prices") == [(3,)]


@pytest.mark.smoke
def test_failed_test_preserves_the_previous_rows(shop):
    shop.write_model("orders", "select 1 as id")
    shop.write_model("report", "select * from {{ ref('orders') }}")
    unique_test = {"unique": {"name": "unique_id", "config": {"store_failures": True}}}
    shop.write_properties("orders", columns=[{"name": "id", "data_tests": [unique_test]}])
    shop.run_make()

    shop.write_model("orders", "select 77 as id union all select 77")
    for _ in range(2):
        result = shop.run_make(ok=False)
        assert "77" in result.output.split()
        assert shop.fetch_rows("orders") == shop.fetch_rows("report") == [(1,)]
    assert shop.execute_sql("select * from @_dbt_test__audit.unique_id") == [(77, 2)]
    assert shop.list_relations() == {"orders", "report"}

    shop.write_model("orders", "select 2 as id")
    assert shop.run_make().built_nodes == {"orders", "report"}


@pytest.mark.parametrize("strategy", ["delete+insert", "merge"])
def test_incremental_model_replaces_rows_by_key_and_syncs_columns(shop, strategy):
    shop.require_strategy(strategy)
    shop.create_source("events", EVENTS)
    config = {"materialized": "incremental", "unique_key": "id", "incremental_strategy": strategy}
    config["on_schema_change"] = "sync_all_columns"
    incremental_filter = (
        "{% if is_incremental() %} where id >= (select max(id) from {{ this }}) {% endif %}"
    )
    shop.write_model(
        "latest", f"select id, amount, note from {SOURCE} {incremental_filter}", **config
    )
    shop.write_model("child_view", "select * from {{ ref('latest') }}", materialized="view")
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("update @.events set amount = 21", "insert into @.events values (3, 30, 'c')")
    shop.run_make()
    assert shop.fetch_rows("latest", "id, amount") == [(1, 10), (2, 21), (3, 30)]
    assert shop.run_make().built_nodes == set()

    columns = "id, cast(amount as varchar) as amount, 7 as extra"
    shop.write_model("latest", f"select {columns} from {SOURCE} {incremental_filter}", **config)
    shop.run_make()
    assert shop.fetch_rows("child_view", "id, amount, extra") == [
        (1, "10", None),
        (2, "21", None),
        (3, "30", 7),
    ]


def test_append_is_not_repeated_on_the_same_input(shop):
    shop.create_source("events", EVENTS)
    shop.write_model("log", f"select id from {SOURCE}", materialized="incremental")
    shop.run_make()
    shop.run_command("mkgen clean")
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("update @.events set id = id + 2")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    assert shop.fetch_rows("log") == [(1,), (2,), (3,), (4,)]

    shop.run_make("log FULL_REFRESH=1")
    assert shop.fetch_rows("log") == [(3,), (4,)]


def test_microbatch_rerun_replaces_its_batches(shop):
    days = "values (1, timestamp '2024-01-01 10:00:00'), (2, timestamp '2024-01-02 10:00:00')"
    shop.create_source("events", f"select * from ({days}) as t(id, event_at)")
    key = {"unique_key": "id"} if shop.output["type"] == "postgres" else {}
    batch_config = {"event_time": "event_at", "begin": "2024-01-01", "batch_size": "day", **key}
    strategy = {"materialized": "incremental", "incremental_strategy": "microbatch"}
    shop.write_model("timed", f"select * from {SOURCE}", event_time="event_at")
    shop.write_model("daily", "select * from {{ ref('timed') }}", **strategy, **batch_config)

    for _ in range(2):
        shop.run_command("mkgen build --event-time-start 2024-01-01 --event-time-end 2024-01-03")
        assert shop.fetch_rows("daily", "id") == [(1,), (2,)]


@pytest.mark.smoke
def test_snapshot_keeps_history_without_gaps(shop):
    shop.create_source("events", EVENTS)
    shop.write_snapshot(
        "history", f"select * from {SOURCE}", **CHECK_ALL, hard_deletes="new_record"
    )
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql(
        "update @.events set amount = 11 where id = 1", "delete from @.events where id = 2"
    )
    shop.run_make()

    history = shop.fetch_rows("history", "id, amount, dbt_valid_to is null, dbt_is_deleted")
    assert history == [
        (1, 10, False, "False"),
        (1, 11, True, "False"),
        (2, 20, False, "False"),
        (2, 20, True, "True"),
    ]
    assert shop.fetch_rows("history", "count(distinct coalesce(dbt_valid_to, dbt_valid_from))") == [
        (1,)
    ]


def test_snapshot_deduplicates_equal_rows_and_rejects_conflicts(shop):
    shop.create_source("events", EVENTS)
    shop.write_snapshot(
        "history", f"select * from {SOURCE}", **CHECK_ALL, hard_deletes="invalidate"
    )
    shop.run_make()
    shop.execute_sql(
        "delete from @.events where id = 2", "insert into @.events values (null, 0, 'n')"
    )
    shop.run_make()

    shop.execute_sql("insert into @.events values (2, 21, 'b'), (2, 21, 'b')")
    shop.run_make()
    shop.execute_sql("insert into @.events values (2, 22, 'b')")

    assert "conflicting rows for id: 2" in shop.run_make(ok=False).output
    history = shop.fetch_rows("history", "id, amount, dbt_valid_to is null")
    assert history == [(1, 10, True), (2, 20, False), (2, 21, True), (None, 0, True)]


@pytest.mark.parametrize("key", [["note", "id"], "(note, id)"], ids=["list", "row"])
def test_record_matches_the_table_after_a_batch_with_null_keys(shop, key):
    rows = "(1, 10, 'a'), (2, 20, 'a'), (null, 30, 'a'), (1, 40, null), (3, 50, 'b')"
    shop.create_source("events", f"select * from (values {rows}) as t(id, amount, note)")
    config = {"unique_key": key, "incremental_strategy": shop.key_strategy}
    shop.write_model("latest", f"select * from {SOURCE}", materialized="incremental", **config)
    shop.write_model("total", "select sum(amount) as total from {{ ref('latest') }}")
    shop.run_make()

    shop.execute_sql("delete from @.events where id > 1", "update @.events set amount = amount + 1")
    shop.run_make()
    shop.run_command("mkgen clean")

    assert shop.fetch_rows("total") == [(153,)]
    assert shop.run_make().built_nodes == set()


def test_contract_is_enforced_on_every_build(shop):
    column = {"name": "id", "data_type": "integer", "constraints": [{"type": "not_null"}]}
    shop.write_properties("orders", config={"contract": {"enforced": True}}, columns=[column])
    shop.write_model("child_view", "select * from {{ ref('orders') }}", materialized="view")
    for version in (1, 2):
        shop.write_model("orders", f"select {version} as id")
        shop.run_make()

    shop.write_model("orders", "select cast(null as integer) as id")
    assert "null" in shop.run_make(ok=False).output.lower()
    shop.write_model("orders", "select 'x' as id")
    assert "contract" in shop.run_make(ok=False).output
    assert shop.fetch_rows("child_view") == [(2,)]


def test_failed_unit_test_blocks_the_build(shop):
    shop.write_model("orders", "select 1 as id, 5 as amount")
    shop.write_model("taxed", "select id, amount * 2 as amount from {{ ref('orders') }}")
    test = """
        unit_tests:
          - name: doubles
            model: taxed
            given: [{input: ref('orders'), rows: [{id: 1, amount: 4}]}]
            expect: {rows: [{amount: 8}]}
    """
    shop.write_files({"models/unit.yml": test})
    shop.run_make()

    shop.write_model("taxed", "select id, amount * 3 as amount from {{ ref('orders') }}")

    assert "unexpected  12" in shop.run_make(ok=False).output
    assert shop.fetch_rows("taxed") == [(1, 10)]


def test_hooks_see_the_new_table_and_run_once(shop):
    shop.execute_sql("create schema @", "create table @.audit (row_count bigint)")
    hooks = [
        "delete from {{ this }} where id = 2",
        "insert into {{ target.schema }}.audit select count(*) from {{ this }}",
        "create or replace view {{ target.schema }}.alias as select * from {{ this }}",
    ]
    shop.write_model("orders", "select * from (values (1), (2), (2)) as t(id)", post_hook=hooks)
    shop.write_properties("orders", columns=UNIQUE_ID_COLUMNS)

    shop.run_make()
    shop.run_make()

    assert shop.fetch_rows("audit") == shop.fetch_rows("alias") == [(1,)]


def test_cross_database_macros_return_equal_results(shop):
    day = "dbt.date(2024, 1, 31)"
    cases = {
        f"dbt.datediff({day}, dbt.dateadd('day', 30, {day}), 'month')": 2,
        "dbt.last_day(dbt.date(2024, 2, 3), 'month')": datetime.date(2024, 2, 29),
        "dbt.split_part(\"'a-b-c'\", \"'-'\", 2)": "b",
        "dbt.right(\"'abc'\", 2)": "bc",
        "dbt.hash(\"'a'\")": "0cc175b9c0f1b6a831c399e269772661",
        "dbt.position(\"'c'\", dbt.concat([\"'ab'\", \"'c'\"]))": 3,
        "dbt.safe_cast(\"'12'\", dbt.type_bigint())": 12,
        "dbt.listagg(\"'x'\")": "x",
        "dbt.array_append(dbt.array_construct([1]), 2)": [1, 2],
    }
    select_items = ", ".join(f"{{{{ {call} }}}} as c{n}" for n, call in enumerate(cases))
    shop.write_model("macro_results", f"select {select_items}")

    shop.run_make()

    assert shop.fetch_rows("macro_results") == [tuple(cases.values())]
    assert shop.run_make().built_nodes == set()


def test_persist_docs_writes_comments_and_causes_no_rebuild(shop):
    shop.write_model("orders", "select 1 as id", persist_docs={"relation": True, "columns": True})
    shop.write_properties(
        "orders", description="It's all", columns=[{"name": "id", "description": "A key"}]
    )
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.run_command("mkgen docs generate")

    catalog_text = (shop.root / "target/catalog.json").read_text().lower()
    assert f'"{shop.harness.integer_type}"' in catalog_text
    assert shop.execute_sql(shop.harness.table_comment_sql) == [("It's all",)]


def test_error_reports_its_line_and_changes_nothing(shop):
    shop.write_model("orders", "select 1 as id")
    shop.run_make()

    shop.write_model("orders", "select 2 as id,\n  missing_column,\n  3 as more")

    assert "models/orders.sql:2" in shop.run_make(ok=False).output
    assert shop.fetch_rows("orders") == [(1,)]


def test_model_that_reads_the_clock_is_always_rebuilt(shop):
    shop.write_model("volatile", "select now() as loaded_at")
    shop.run_make()
    assert shop.run_make().built_nodes == {"volatile"}


@pytest.mark.engines("postgres", "trino")
def test_materialized_view_is_refreshed_when_its_input_changes(shop):
    shop.create_source("events", EVENTS)
    shop.write_model(
        "total", f"select sum(amount) as n from {SOURCE}", materialized="materialized_view"
    )
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("delete from @.events where id = 2")

    assert shop.run_make().built_nodes == {"total"}
    assert shop.fetch_rows("total") == [(10,)]


def test_project_macros_override_schema_and_table_creation(shop):
    macros = """
        {% macro create_schema(relation) %}
          {% do run_query('create schema if not exists ' ~ relation.schema) %}
          {% do run_query('create table ' ~ relation.schema ~ '.schema_marker as select 1 as id') %}
        {% endmacro %}
        {% macro create_table_as(temporary, relation, sql) %}
          create table {{ relation }} as select *, 'custom' as created_by from ({{ sql }}) as given
        {% endmacro %}
    """
    shop.write_files({"macros/overrides.sql": macros})
    shop.write_model("child_view", "select * from {{ ref('orders') }}", materialized="view")
    for version in (1, 2):
        shop.write_model("orders", f"select {version} as id")
        shop.run_make()

    assert shop.fetch_rows("child_view") == [(2, "custom")]
    assert shop.list_relations() == {"schema_marker", "orders", "child_view"}


@pytest.mark.parametrize("materialization", ["view", "table"])
def test_column_read_only_by_an_inner_star_can_be_added_and_dropped(shop, materialization):
    shop.write_model("wide", "select 1 as id, 2 as unused")
    sql = "with source as (select * from {{ ref('wide') }}) select id from source"
    shop.write_model("narrow", sql, materialized=materialization)
    shop.write_model("child_view", "select id from {{ ref('narrow') }}", materialized="view")
    shop.run_make()

    for columns in ("1 as id, 'x' as unused", "1 as id", "3 as other, 1 as id"):
        shop.write_model("wide", f"select {columns}")
        shop.run_make()
        assert shop.fetch_rows("child_view") == [(1,)]

    shop.write_model("wide", "select 3 as other")
    assert shop.run_make(ok=False).statuses["model.shop.narrow"] == "error"


@pytest.mark.engines("duckdb", "postgres")
def test_batch_with_json_that_another_tool_appended_is_not_appended_again(shop):
    shop.create_source("events", "select 1 as id, cast('{}' as json) as payload")
    shop.execute_sql("create table @.log as select * from @.events")
    shop.write_model("log", f"select id, payload from {SOURCE}", materialized="incremental")
    shop.run_make()
    assert shop.fetch_rows("log", "id") == [(1,)]
