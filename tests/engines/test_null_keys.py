"""Rows whose unique_key is entirely NULL are neither lost nor duplicated."""

import pytest


def load_batch(shop, strategy, rows):
    shop.require_strategy(strategy)
    sql = f"select cast(id as integer) as id, amount from (values {rows}) as t(id, amount)"
    config = {"unique_key": "id", "incremental_strategy": strategy}
    shop.write_model("events", sql, materialized="incremental", **config)
    shop.run_make()
    return sorted(amount for (amount,) in shop.fetch_rows("events", "amount"))


@pytest.mark.parametrize("strategy", ["delete+insert", "merge"])
def test_several_rows_without_a_key_are_all_kept(shop, strategy):
    load_batch(shop, strategy, "(1, 10), (null, 20), (null, 30)")

    assert load_batch(shop, strategy, "(1, 11), (null, 40)") == [11, 20, 30, 40]
    assert load_batch(shop, strategy, "(null, 40), (null, 50)") == [11, 20, 30, 40, 50]
    assert shop.run_make().built_nodes == set()


@pytest.mark.parametrize("strategy", ["delete+insert", "merge"])
def test_several_new_rows_do_not_replace_one_without_a_key(shop, strategy):
    load_batch(shop, strategy, "(null, 10)")

    assert load_batch(shop, strategy, "(null, 20), (null, 30)") == [10, 20, 30]


def assert_identical_rows_are_not_duplicated(shop, strategy):
    load_batch(shop, strategy, "(1, 5), (null, 10), (null, 10)")

    assert load_batch(shop, strategy, "(1, 6), (null, 10), (null, 10)") == [6, 10, 10]


def test_identical_rows_without_a_key_are_replaced(shop):
    assert_identical_rows_are_not_duplicated(shop, "delete+insert")


@pytest.mark.engines("duckdb")  # the other engines reject a MERGE that matches a row twice
def test_identical_rows_without_a_key_are_merged(shop):
    assert_identical_rows_are_not_duplicated(shop, "merge")
