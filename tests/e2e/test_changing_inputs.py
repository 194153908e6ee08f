"""SQL in configs is an input, and a file that changes during a run leaves no stale table."""

import pytest

# Opening the FIFO synchronizes the test with the running model, which blocks until it is closed.
BLOCKING_MODEL = """
    def model(dbt, session):
        dbt.ref("first")
        with open("fifo") as fifo:
            fifo.read()
        return dbt.ref("first")
"""


def test_table_in_a_threshold_is_an_input_of_the_test(shop):
    shop.query_rows("create table tolerance as select 5 as n", write=True)
    threshold = '"> (select n from tolerance)"'
    test = f"{{not_null: {{config: {{error_if: {threshold}, warn_if: {threshold}}}}}}}"
    columns = f"[{{name: id, data_tests: [{test}]}}]"
    shop.write_files({"models/tests.yml": f"models: [{{name: orders, columns: {columns}}}]"})
    shop.write_model("orders", "select unnest([1, null]) as id")
    shop.run_make()
    shop.query_rows("update tolerance set n = 0", write=True)
    assert "fail" in shop.run_make(ok=False).statuses.values()


def test_table_in_a_merge_condition_is_an_input(shop):
    shop.query_rows("create table switch as select false as is_on", write=True)
    config = {"unique_key": "id", "incremental_strategy": "merge"}
    config["merge_update_condition"] = "(select is_on from switch)"
    shop.write_model("orders", "from {{ ref('feed') }}", materialized="incremental", **config)
    for amount in (1, 2):
        shop.write_files({"seeds/feed.csv": f"id,amount\n1,{amount}\n"})
        shop.run_make()
    assert shop.query_rows("from orders") == [(1, 1)]
    shop.query_rows("update switch set is_on = true", write=True)
    shop.run_make()
    assert shop.query_rows("from orders") == [(1, 2)]


@pytest.mark.parametrize("source", ["'rates.csv'", "{{ ref('rates_view') }}"])
def test_file_that_is_changed_during_a_run_and_reverted_leaves_no_stale_table(shop, source):
    shop.write_files({"rates.csv": "rate\n1\n", "models/paused.py": BLOCKING_MODEL, "fifo": ""})
    shop.write_model("first", "select 1 as n")
    shop.write_model("rates_view", "from 'rates.csv'", materialized="view")
    shop.write_model("result", f"select rate, n from {source}, {{{{ ref('paused') }}}}")
    shop.run_make()
    shop.write_model("first", "select 2 as n")
    shop.run_command("rm fifo && mkfifo fifo")

    process = shop.start_command("make")
    with open(shop.root / "fifo", "w"):
        shop.write_files({"rates.csv": "rate\n2\n"})
    process.communicate()
    shop.run_command("rm fifo && touch fifo")
    shop.write_files({"rates.csv": "rate\n1\n"})
    shop.run_make()

    assert shop.query_rows("from result") == [(1, 2)]
