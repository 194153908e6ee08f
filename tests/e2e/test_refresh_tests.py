"""Tests that follow a delta reach the verdict of their own SQL."""

import pytest
from support.refresh import list_refresh_tables, list_refreshed_tables, set_refresh_mode

TESTS = """
models:
  - name: orders
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - {name: state, data_tests: [{accepted_values: {arguments: {values: [open, paid]}}}]}
      - name: user_id
        data_tests: [{relationships: {arguments: {to: "ref('users')", field: id}}}]
"""
HEADER = "id,state,user_id\n"
FAILURES = {
    "unique": {"orders/2.csv": f"{HEADER}1,open,1\n"},
    "not_null": {"orders/2.csv": f"{HEADER},open,1\n3,open,1\n"},
    "accepted_values": {"orders/2.csv": f"{HEADER}3,lost,1\n"},
    "relationships": {"orders/2.csv": f"{HEADER}3,open,9\n"},
    "relationships_orders": {"users/2.csv": None},
}


@pytest.fixture(params=["table", "view"])
def project(shop, request):
    set_refresh_mode(shop, "incremental")
    shop.write_files({"models/tests.yml": TESTS, "orders/1.csv": f"{HEADER}1,open,1\n2,paid,2\n"})
    shop.write_files({"users/1.csv": "id\n1\n", "users/2.csv": "id\n2\n"})
    for name in ("orders", "users"):
        shop.write_model(name, f"select * from '{name}/*.csv'", materialized=request.param)
    shop.run_make()
    return shop


def list_failed_tests(result):
    return [key.split(".")[2] for key, status in result.statuses.items() if status == "fail"]


def test_each_violation_fails_its_test_until_it_is_repaired(project):
    for number, (prefix, files) in enumerate(FAILURES.items(), 10):
        project.write_files({f"orders/{number}.csv": f"{HEADER}{number},paid,1\n"})
        assert len(project.run_make().tested_nodes) == 4
        project.write_files(files)

        [name] = list_failed_tests(project.run_make("-k", ok=False))

        assert name.startswith(prefix)
        project.write_files({"orders/2.csv": f"{HEADER}3,open,1\n", "users/2.csv": "id\n2\n"})
        project.run_make()


def test_rows_added_by_an_untested_run_are_tested_later(project):
    project.write_files(FAILURES["accepted_values"])
    project.run_command("mkgen run")

    project.write_files({"orders/3.csv": f"{HEADER}4,open,1\n"})

    [name] = list_failed_tests(project.run_make("-k", ok=False))
    assert name.startswith("accepted_values")


def test_failed_test_keeps_the_last_good_table_and_its_index(shop):
    set_refresh_mode(shop, "incremental")
    tests = "models: [{name: orders, columns: [{name: id, data_tests: [unique]}]}]"
    shop.write_files({"models/tests.yml": tests, "orders/1.csv": f"{HEADER}1,open,1\n"})
    shop.write_model("orders", "select * from 'orders/*.csv'")
    shop.run_make()

    shop.write_files(FAILURES["unique"])
    shop.run_make(ok=False)
    assert shop.query_rows("select id from orders") == [(1,)]

    shop.write_files({"orders/1.csv": f"{HEADER}2,open,1\n"})
    shop.run_make()
    assert list_refreshed_tables(shop) == {"orders"}
    assert shop.query_rows("select id from orders order by 1") == [(1,), (2,)]


def test_tests_of_a_view_keep_an_index_until_they_are_deleted(shop):
    set_refresh_mode(shop, "incremental")
    tests = "models: [{name: orders, columns: [{name: id, data_tests: [unique, not_null]}]}]"
    shop.write_files({"models/tests.yml": tests, "orders/1.csv": f"{HEADER}1,open,1\n"})
    shop.write_model("orders", "select * from 'orders/*.csv'", materialized="view")
    shop.run_make()

    shop.write_files({"orders/2.csv": f"{HEADER}2,open,1\n"})
    shop.run_make()
    [index] = list_refresh_tables(shop)  # not_null needs none
    keys = {key for (key,) in shop.query_rows(f"select key from _mkgen.{index}")}
    assert len(keys) == 2 and keys.isdisjoint({1, 2})

    shop.write_files({"models/tests.yml": None, "orders/2.csv": None})
    shop.run_make()
    assert list_refresh_tables(shop) == []


def test_targets_do_not_share_the_index_of_a_test(shop):
    set_refresh_mode(shop, "incremental")
    outputs = {name: {"type": "duckdb", "path": "shop.duckdb", "schema": name} for name in "ab"}
    shop.write_files(
        {
            "profiles.yml": str({"shop": {"target": "a", "outputs": outputs}}),
            "macros/schema.sql": "{% macro generate_schema_name(name, node) %}"
            "{{ name or target.schema }}{% endmacro %}",
            "models/t.yml": "models: [{name: ids, columns: [{name: id, data_tests: [unique]}]}]",
        }
    )
    shop.query_rows(
        "create table loaded as select range as id, true as ok from range(3)", write=True
    )
    shop.write_model(
        "ids", "from main.loaded where ok or {{ target.name == 'b' }}", materialized="view"
    )
    shop.run_make("TARGET=a")
    shop.run_make("TARGET=b")

    shop.query_rows("update loaded set id = 1, ok = false where id = 2", write=True)

    shop.run_make("TARGET=a")
    assert list_failed_tests(shop.run_make("TARGET=b", ok=False))
