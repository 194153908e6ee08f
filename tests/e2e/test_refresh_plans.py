"""A refresh plan is cached, and is used only while it describes the query."""

import shutil

import pytest
from support.refresh import (
    SHOPS,
    assert_matches_query,
    build_sales_project,
    format_sales_csv,
    list_refreshed_tables,
)

QUERIES = {
    "regions": "select region, sum(amount) as n from $sales join $shops using (shop) group by 1",
    "joined": "select id, region from $sales join $shops using (shop)",
    "names": "select shop from $sales union all select region from $shops union all select 'z'",
    "nested": "select shop from $shops union all select note from $sales join $shops using (shop)",
}


def list_build_imports(shop):
    result = shop.run_command("mkgen build", env={"PYTHONPROFILEIMPORTTIME": "1"})
    return {line.rpartition("|")[2].strip() for line in result.output.splitlines()}


@pytest.mark.parametrize("has_cache", [True, False])
def test_refresh_parses_sql_only_without_a_cached_plan(shop, has_cache):
    build_sales_project(shop, QUERIES)
    shop.write_files({"raw/04.csv": format_sales_csv(4)})
    if not has_cache:
        shutil.rmtree(shop.root / "target")

    assert ("sqlglot" not in list_build_imports(shop)) == has_cache

    assert list_refreshed_tables(shop) == {"sales", *QUERIES}
    for name, sql in QUERIES.items():
        assert_matches_query(shop, name, sql)


def test_plans_of_two_changed_inputs_are_combined(shop):
    build_sales_project(shop, QUERIES)

    shop.write_files(
        {"raw/02.csv": format_sales_csv(2, revision=1), "seeds/shops.csv": f"{SHOPS}d,east\n"}
    )
    shop.run_make()

    assert list_refreshed_tables(shop) == {"sales", *QUERIES}
    for name, sql in QUERIES.items():
        assert_matches_query(shop, name, sql)


def test_plan_is_not_used_after_a_view_that_it_inlines_is_replaced(shop):
    shop.query_rows("create table loaded as select range as id from range(10)", write=True)
    shop.query_rows("create view filtered as select id from loaded where id % 2 = 0", write=True)
    build_sales_project(shop, {"result": "select id from filtered"})

    shop.query_rows(
        "create or replace view filtered as select id from loaded where id % 2 = 1", write=True
    )
    shop.query_rows("insert into loaded values (11), (12)", write=True)
    shop.run_make()

    assert_matches_query(shop, "result", "select id from filtered")


def test_aggregate_macro_that_a_hook_creates_during_the_run_is_recognized(shop):
    hook = "create or replace macro total(x) as sum(x)"
    shop.write_model("setup", "select 1 as id from {{ ref('sales') }} limit 1", post_hook=hook)
    sql = "select n from (select total(1) as n from $sales) where n > 100"
    build_sales_project(shop, {"result": "-- depends_on: {{ ref('setup') }}\n" + sql})

    shop.write_files({"raw/04.csv": format_sales_csv(4)})
    shop.run_make()

    assert shop.query_rows("from result") == [(132,)]
