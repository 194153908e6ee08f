"""Spark's configs, strategies and macros, in the file format of each harness."""

import datetime
import json

import pytest

pytestmark = pytest.mark.engines("spark")

SOURCE = "{{ source('raw', 'events') }}"


def describe_table(shop, name):
    return {row[0]: row[1] for row in shop.execute_sql(f"describe extended @.{name}")}


def test_overwrite_replaces_only_the_partitions_of_the_batch(shop):
    config = {"materialized": "incremental", "incremental_strategy": "insert_overwrite"}
    config |= {"tblproperties": {"team": "it's"}, "on_schema_change": "sync_all_columns"}

    def load_batch(rows, amount="amount", ok=True):
        sql = f"select day, {amount} as amount from (values {rows}) as t(day, amount)"
        shop.write_model("daily", sql, partition_by="day", **config)
        shop.write_model("whole", sql, **config)
        return shop.run_make("-j2", ok)

    load_batch("('a', 1), ('b', 2), (null, 3)")
    load_batch("('b', 4), (null, 5), ('c', 6)", amount="cast(amount as string)")
    expected = [("a", "1"), ("b", "4"), ("c", "6"), (None, "5")]
    assert shop.fetch_rows("daily", "day, amount") == expected
    assert shop.fetch_rows("whole", "day, amount") == expected[1:]
    assert shop.run_make().built_nodes == set()

    failing_amount = "if(amount = 8, raise_error('bad amount'), 'x')"
    assert "bad amount" in load_batch("('a', 7), ('b', 8)", failing_amount, ok=False).output
    assert shop.fetch_rows("daily", "day, amount") == expected
    assert "team=it's" in describe_table(shop, "daily")["Table Properties"]
    assert shop.list_relations() == {"daily", "whole"}


def test_microbatch_replaces_the_partition_of_each_batch(shop):
    rows = "(1, timestamp '2024-01-01 10:00:00'), (2, timestamp '2024-01-02 10:00:00')"
    config = {"materialized": "incremental", "incremental_strategy": "microbatch"}
    config |= {"event_time": "at", "begin": "2024-01-01", "batch_size": "day"}
    sql = "select to_date(at) as day, id, at, null as unused from {{ ref('timed') }}"
    sql = sql.replace("null", "{{ 'null' if is_incremental() else 0 }}")
    shop.write_model("daily", sql, partition_by=["day"], **config)

    for factor, first_day, expected in [(1, 1, [(1,), (2,)]), (10, 2, [(1,), (20,)])]:
        timed = f"select id * {factor} as id, at from (values {rows}) as t(id, at)"
        shop.write_model("timed", timed, event_time="at", materialized="view")
        window = f"--event-time-start 2024-01-0{first_day} --event-time-end 2024-01-04"
        shop.run_command(f"mkgen build {window}")
        assert shop.fetch_rows("daily", "id") == expected


def test_layout_and_location_survive_rebuilds_and_failed_tests(shop, tmp_path):
    root = tmp_path / "lake"
    config = {"partition_by": "day", "clustered_by": "id", "buckets": 2, "location_root": str(root)}
    config |= {"options": {"compression": "gzip"}, "persist_docs": {"relation": True}}
    columns = [{"name": "id", "data_tests": ["not_null"]}]
    shop.write_properties("orders", description="All ${orders}", columns=columns)
    for day, order_id, ok in [("a", 1, True), ("b", 2, True), ("c", "int(null)", False)]:
        shop.write_model("orders", f"select '{day}' as day, {order_id} as id", **config)
        shop.run_make(ok=ok)

    details = describe_table(shop, "orders")
    assert shop.fetch_rows("orders", "day, id") == [("b", 2)]
    assert details["Location"].endswith(f"{root}/orders")
    assert details["Comment"] == "All ${orders}"
    assert "compression=gzip" in str(details)
    assert details.get("Num Buckets") == "2" or details["Part 1"] == "bucket(2, id)"
    assert shop.list_relations() == {"orders"}


def test_strategy_or_snapshot_that_needs_a_table_format_is_rejected(shop):
    shop.write_node_config()
    for name, strategy in {"a": "merge", "b": "delete+insert", "c": "microbatch"}.items():
        config = {"event_time": "at", "begin": "2024-01-01", "batch_size": "year"}
        config |= {"materialized": "incremental", "incremental_strategy": strategy}
        shop.write_model(name, "select 1 as id", **config)
    shop.write_snapshot("d", "select 1 as id", unique_key="id", strategy="check", check_cols="all")

    output = shop.run_make("-k", ok=False).output

    assert "'merge' requires the file_format delta, iceberg or hudi, got 'parquet'" in output
    assert "Spark has no incremental strategy 'delete+insert'" in output
    assert "set partition_by" in output
    assert "a snapshot requires the file_format delta, iceberg or hudi" in output
    assert shop.list_relations() == set()


def test_names_parameters_and_macros_are_those_of_dbt(shop):
    parameters = shop.output.get("server_side_parameters", {})
    shop.write_profile(server_side_parameters=parameters | {"spark.sql.session.timeZone": "+02:00"})
    start, end = "\"'2024-01-06 10:50:00'\"", "\"'2024-04-07 11:10:00.5'\""
    counts = {"year": 0, "quarter": 1, "month": 3, "week": 14, "day": 92, "hour": 2209}
    cases = {f"{{{{ dbt.datediff({start}, {end}, '{unit}') }}}}": n for unit, n in counts.items()}
    cases |= {
        f"date({{{{ dbt.dateadd('quarter', -1, {start}) }}}})": datetime.date(2023, 10, 6),
        "{{ dbt.split_part(\"'a.b'\", \"'.'\", -1) }}": "b",
        "{{ dbt.split_part(\"'a.b'\", \"'.'\", 3) }}": None,
        "'{{ this }}'": f"{shop.schema}.results",
        "'{{ load_relation(ref('prices')).is_iceberg }}'": str(bool(shop.harness.node_config)),
        "cast('x' as int)": None,  # dbt disables ANSI mode
        "current_timezone()": "+02:00",
    }
    items = ", ".join(f"{sql} as c{index}" for index, sql in enumerate(cases))
    shop.write_model("results", f"select {items}")
    shop.write_model("shown", "select 1 as id", materialized="view", persist_docs={"columns": True})
    shop.write_properties("shown", columns=[{"name": "id", "description": "A key"}])
    seed_properties = {"seeds": [{"name": "prices", "config": {"partition_by": "day"}}]}
    shop.write_files({"seeds/prices.csv": "day,note\nmonday,${env:HOME}\n"})
    shop.write_files({"seeds/prices.yml": json.dumps(seed_properties)})

    shop.run_make("-j2")

    assert shop.fetch_rows("results") == [tuple(cases.values())]
    assert shop.fetch_rows("prices", "day, note") == [("monday", "${env:HOME}")]
    assert shop.execute_sql("describe @.shown") == [("id", "int", "A key")]
    shop.run_command("mkgen parse")
    manifest = json.loads((shop.root / "target/manifest.json").read_text())
    assert manifest["nodes"]["model.shop.results"]["database"] is None


def test_change_that_the_built_in_hash_misses_is_detected(shop):
    pairs = [
        ("int(null)", "1"),
        ("1", "int(null)"),
        ("array(1, null)", "array(null, 1)"),
        ("map('a', 1)", "map('a', 2)"),
        ("double('0.0')", "double('-0.0')"),
        ("array(timestamp '2024-01-01 00:00:00.000001')", "array(timestamp '2024-01-01')"),
    ]
    columns = [[f"{v} as c{n}" for n, v in enumerate(side)] for side in zip(*pairs, strict=True)]
    shop.create_source("events", f"select {', '.join(columns[0])}")
    readers = {"moved": "c0, c1"} | {
        f"reads_{index}": f"c{index}" for index in range(2, len(pairs))
    }
    for name, select_list in readers.items():
        shop.write_model(name, f"select {select_list} from {SOURCE}")
    shop.run_make("-j2")

    shop.execute_sql(f"insert overwrite @.events select {', '.join(columns[1])}")

    assert shop.run_make("-j2").built_nodes == readers.keys()
    shown = shop.run_command('mkgen show --inline "select array(\'a\\"b\') as x" --format json')
    assert json.loads(shown.output) == [{"x": ['a"b']}]


def test_schema_in_another_catalog_is_built_and_skipped(shop):
    catalog = "lake" if shop.harness.node_config else "spark_catalog"
    shop.write_profile(schema=f"{catalog}.{shop.schema}")
    shop.write_model("total", "select sum(id) as n from {{ ref('orders') }}")
    for order_id in (1, 2):
        shop.write_model("orders", f"select {order_id} as id")
        assert shop.run_make().built_nodes == {"orders", "total"}
    assert shop.run_make().built_nodes == set()

    shop.execute_sql(f"insert into {catalog}.@.total values (7)")

    parameters = shop.output.get("server_side_parameters", {})
    assert shop.run_make().built_nodes == {"total"}
    shop.write_profile(server_side_parameters=parameters | {"spark.sql.defaultCatalog": catalog})
    assert shop.run_make().built_nodes == {"orders", "total"}
    assert shop.execute_sql(f"select * from {catalog}.@.total") == [(2,)]
