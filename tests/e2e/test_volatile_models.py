"""Volatile SQL is always rebuilt, unless the `rerun` setting overrides that."""

import pytest


def test_hook_that_logs_the_time_does_not_rebuild_its_model(shop):
    hooks = ["create table if not exists log (t timestamptz)", "insert into log values (now())"]
    shop.write_model("answer", "select 1 as n", post_hook=hooks)
    shop.run_make()
    assert shop.run_make().built_nodes == set()


@pytest.mark.parametrize("value", ["now()::text", "'{{ invocation_id }}'"])
def test_hook_that_writes_a_volatile_value_to_its_model_always_rebuilds_it(shop, value):
    shop.write_model("answer", "select '' as t", post_hook=f"update {{{{ this }}}} set t = {value}")
    shop.run_make()
    assert shop.run_make().built_nodes == {"answer"}


def test_reader_of_a_volatile_view_always_runs(shop):
    shop.write_model("random_view", "select random() as n", materialized="view")
    shop.write_model("reader", "from {{ ref('random_view') }}")
    shop.run_make()
    assert shop.run_make().built_nodes == {"reader"}


def test_rerun_setting_overrides_the_detected_volatility(shop):
    shop.write_model("volatile", "select random() as n", meta={"mkgen": {"rerun": "on_change"}})
    shop.write_model("constant", "select 1 as n", meta={"mkgen": {"rerun": "always"}})
    shop.run_make()
    assert shop.run_make().built_nodes == {"constant"}


def test_rerun_always_on_an_ephemeral_model_applies_to_its_readers(shop):
    shop.write_model("inner_cte", "select 1 as n", materialized="ephemeral")
    shop.write_model("outer_cte", "from {{ ref('inner_cte') }}", materialized="ephemeral")
    shop.write_model("reader", "from {{ ref('outer_cte') }}")
    shop.run_make()
    meta = {"mkgen": {"rerun": "always"}}
    shop.write_model("inner_cte", "select 1 as n", materialized="ephemeral", meta=meta)
    assert [shop.run_make().built_nodes, shop.run_make().built_nodes] == [{"reader"}, {"reader"}]


def test_rerun_on_change_applies_to_volatile_jinja_and_to_readers_of_a_view(shop):
    meta = {"mkgen": {"rerun": "on_change"}}
    shop.write_model("invocation", "select '{{ invocation_id }}' as id", meta=meta)
    shop.write_model("clock", "select now() as t", materialized="view", meta=meta)
    shop.write_model("reader", "from {{ ref('clock') }}")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
