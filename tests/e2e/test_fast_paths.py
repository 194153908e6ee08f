"""Batched test scans and deferred record writes change no result."""

import os
import random
import shlex
import shutil
import signal
import tempfile

import duckdb
import pytest
from support import mkgen_without_star_pruning
from support.polling import wait_until

from mkgen.engines.duckdb.dialect import DIALECT

KEY_TESTS = """
models:
  - name: orders
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - {name: note, data_tests: [not_null]}
"""
ENDLESS_QUERY = "select sum(hash(range)) as n from range(1000000000000), {{ ref('first') }}"


def list_failed_tests(result, status="fail"):
    return {
        node_id.split(".")[2] for node_id, actual in result.statuses.items() if actual == status
    }


def has_committed_record(shop, model):
    """Query a copy of the database and its WAL, because the running build locks the original."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            for name in ("shop.duckdb", "shop.duckdb.wal"):
                shutil.copy(shop.root / name, directory)
            sql = f"from _mkgen.records where record_key = 'shop.main.{model}'"
            return bool(shop.query_rows(sql, f"{directory}/shop.duckdb"))
        except FileNotFoundError, duckdb.Error:
            return False


@pytest.mark.parametrize("materialized", ["table", "view", "incremental"])
@pytest.mark.parametrize(
    ("rows", "expected_failures"),
    [
        ("(1, 'a'), (2, 'b')", set()),
        ("(1, 'a'), (1, 'b')", {"unique_orders_id"}),
        ("(1, 'a'), (1 + (1 << 30), 'b'), (1 - (1 << 30), 'c')", set()),  # equal low-order bits
        ("(null, 'a'), (null, 'b'), (2, 'c')", {"not_null_orders_id"}),
        ("(-1, null), (-1, 'b')", {"unique_orders_id", "not_null_orders_note"}),
    ],
)
def test_batched_tests_fail_only_if_they_have_failing_rows(
    shop, materialized, rows, expected_failures
):
    shop.write_files({"models/schema.yml": KEY_TESTS})
    shop.write_model("orders", f"from (values {rows}) t(id, note)", materialized=materialized)

    result = shop.run_make(ok=not expected_failures)

    assert list_failed_tests(result) == expected_failures
    assert len(result.tested_nodes) == 3


def test_project_override_of_a_generic_test_is_not_batched(shop):
    override = (
        "{% macro default__test_not_null(model, column_name) %}\nselect 1\nfrom {{ model }}\n"
    )
    shop.write_files(
        {"models/schema.yml": KEY_TESTS, "macros/overrides.sql": override + "{% endmacro %}"}
    )
    shop.write_model("orders", "select 1 as id, 'a' as note")

    assert list_failed_tests(shop.run_make(ok=False)) == {
        "not_null_orders_id",
        "not_null_orders_note",
    }


@pytest.mark.parametrize("materialized", ["table", "view"])
def test_only_the_test_of_a_missing_column_fails(shop, materialized):
    shop.write_model("orders", "select 1 as id", materialized=materialized)
    shop.run_make()
    shop.write_files({"models/schema.yml": KEY_TESTS})
    shop.write_model("orders", "select 2 as id", materialized=materialized)

    result = shop.run_make(ok=False)

    assert list_failed_tests(result, "error") - {"orders"} == {"not_null_orders_note"}


@pytest.mark.parametrize("data_type", ["SMALLINT", "UINTEGER", "BIGINT", "UBIGINT"])
def test_distinct_count_lower_bound_is_valid_and_exact_for_sequential_keys(data_type):
    rng = random.Random(data_type)
    bit_count = {"SMALLINT": 15, "UINTEGER": 32, "BIGINT": 63, "UBIGINT": 64}[data_type]
    min_value = 0 if data_type.startswith("U") else -(2**bit_count)
    with duckdb.connect() as connection:

        def compute_bound(values):
            sql = DIALECT.format_distinct_lower_bound("v", data_type, len(values))
            return connection.execute(
                f"select {sql} from unnest('{values}'::{data_type}[]) t(v)"
            ).fetchone()

        for _ in range(20):
            pool = [rng.randrange(min_value, 2**bit_count) for _ in range(rng.randint(1, 30))]
            values = rng.choices(pool, k=rng.randint(1, 30))
            assert compute_bound(values)[0] <= len(set(values))
        assert compute_bound([*range(30_000)] * 4) == (30_000,)
        assert compute_bound(list(range(2**bit_count - 500, 2**bit_count))) == (500,)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_nodes_built_before_a_signal_are_not_rebuilt(shop, signal_number):
    shop.write_model("first", "select 1 as one")
    shop.write_model("second", ENDLESS_QUERY)
    shop.run_command("mkgen > Makefile")
    process = shop.start_command("exec make")
    try:
        assert "first" in process.stdout.readline()
        if signal_number == signal.SIGKILL:  # SIGINT flushes the deferred records itself
            wait_until(lambda: has_committed_record(shop, "first"))
    finally:
        os.killpg(process.pid, signal_number)
        process.communicate()
    shop.write_model("second", "select * from {{ ref('first') }}")

    assert shop.run_make().built_nodes == {"second"}


@pytest.mark.parametrize("materialized", ["table", "view"])
def test_reverted_edit_is_rebuilt_if_its_record_was_lost(shop, materialized):
    shop.write_model("orders", "select 1 as id", materialized=materialized)
    shop.run_make()
    shop.query_rows("create table old_records as from _mkgen.records", write=True)
    shop.write_model("orders", "select 2 as id", materialized=materialized)
    shop.run_make()
    shop.query_rows("create or replace table _mkgen.records as from old_records", write=True)
    shop.write_model("orders", "select 1 as id", materialized=materialized)

    assert shop.run_make().built_nodes == {"orders"}

    assert shop.query_rows("from orders") == [(1,)]


def test_append_is_not_repeated_after_the_column_analysis_changes(shop):
    shop.write_model("orders", "select 1 as id, 2 as amount")
    sql = "with source as (from {{ ref('orders') }}) select id from source"
    shop.write_model("log", sql, materialized="incremental")
    shop.run_command(f"python {shlex.quote(mkgen_without_star_pruning.__file__)} build")
    shutil.rmtree(shop.root / "target")

    assert shop.run_make().built_nodes == {"log"}
    assert shop.query_rows("from log") == [(1,)]

    shop.write_model("orders", "select 1 as id union all select 1")
    shop.run_make()
    assert shop.query_rows("from log") == [(1,)] * 3


def test_record_of_a_view_recreated_for_new_types_is_not_deferred(shop):
    shop.write_model("orders", "select 1 as id")
    shop.write_model("first", "from {{ ref('orders') }}", materialized="view")
    shop.run_make()
    shop.write_model("orders", "select 1.5 as id")
    shop.write_model("second", ENDLESS_QUERY)
    # The kill follows the view's log line, before the timer flushes the deferred records.
    process = shop.start_command("exec mkgen build")
    try:
        assert any("first" in line for line in process.stdout)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    shop.write_model("orders", "select 1 as id")
    shop.write_files({"models/second.sql": None})

    assert shop.run_make().built_nodes == {"orders", "first"}


def test_batched_scan_is_invalidated_by_a_later_write(shop):
    macro_body = "{% do run_query('update ' ~ model ~ ' set note = null') %} select 1 where false"
    shop.write_files(
        {
            "macros/set_null.sql": (
                f"{{% test set_null(model, column_name) %}}{macro_body}{{% endtest %}}"
            ),
            "models/schema.yml": KEY_TESTS.replace("[unique, not_null]", "[not_null, set_null]"),
        }
    )
    shop.write_model("orders", "select 1 as id, 'a' as note", materialized="incremental")

    assert list_failed_tests(shop.run_make(ok=False)) == {"not_null_orders_note"}
