"""Change detection from metadata, and the tables whose metadata cannot be trusted."""

import pytest
from support.engines.bigquery_control import ProxyControl

pytestmark = pytest.mark.engines("bigquery")
TOTAL_SQL = "select sum(amount) as total from {{ source('raw', 'events') }}"
LARGE_TABLE = {"numRows": "1000000000", "numBytes": str(2**40)}
MASKED_FIELD = {"name": "amount", "type": "INTEGER", "policyTags": {"names": ["tags/1"]}}


def list_scans(proxy):
    return [sql for sql in proxy.take_queries() if "farm_fingerprint" in sql]


def test_run_with_nothing_to_do_sends_few_requests_and_scans_nothing(shop):
    proxy = ProxyControl(shop)
    for index in range(12):
        shop.write_model(f"table{index}", f"select {index} as id")
        shop.write_model(f"view{index}", f"select {index} as id", materialized="view")
    shop.run_make("-j4")
    proxy.take_requests()

    assert shop.run_make().built_nodes == set()

    log = proxy.take_requests()
    assert not [request for request in log if f"{shop.schema}/tables/view" in request["url"]]
    assert sum(f"{shop.schema}/tables/table" in request["url"] for request in log) == 12
    assert sum("configuration" in request["body"] for request in log) <= 7
    assert "farm_fingerprint" not in str(log)
    shop.execute_sql(
        "update @.table3 set id = 0", "create or replace view @.view4 as select 0 as id"
    )
    assert shop.run_make().built_nodes == {"table3", "view4"}

    old_time = proxy.get_table("table5")["lastModifiedTime"]
    buffer = {"estimatedRows": "1", "estimatedBytes": "8"}
    proxy.patch_table("table5", streamingBuffer=buffer, lastModifiedTime=old_time)
    assert shop.run_make().built_nodes == {"table5"}


@pytest.mark.parametrize(
    "fields",
    [
        {"streamingBuffer": {"estimatedRows": "1", "estimatedBytes": "8"}},
        {"type": "EXTERNAL"},
        {"hasRowAccessPolicy": True},
        {"lastModifiedTime": "0"},
        {"maxStaleness": "0-0 0 0:15:0"},
        {"biglakeConfiguration": {"tableFormat": "ICEBERG"}},
        {"tableConstraints": {"primaryKey": {"columns": ["amount"]}}},
        {"schema": {"fields": [MASKED_FIELD]}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_large_table_that_changes_silently_counts_as_changed_and_is_not_scanned(shop, fields):
    proxy = ProxyControl(shop)
    shop.create_source("events", "select 1 as amount")
    shop.write_model("total", TOTAL_SQL)
    proxy.patch_table("events", **LARGE_TABLE, **fields)
    shop.run_make()

    proxy.execute_silently(f"update {shop.schema}.events set amount = 2 where true")
    shop.run_make()

    assert shop.fetch_rows("total") == [(2,)]
    assert not [sql for sql in list_scans(proxy) if "events" in sql]


def test_large_table_is_identified_by_its_version_and_wildcards_always_run(shop):
    proxy = ProxyControl(shop)
    shop.create_source("events", "select 1 as amount")
    shop.write_model("total", TOTAL_SQL)
    shop.write_model("sharded", f"select amount from `{shop.schema}.event*`")
    shop.write_model("zoned", "select current_date('Asia/Tokyo') as day")
    proxy.patch_table("events", **LARGE_TABLE)
    shop.run_make()
    assert shop.run_make().built_nodes == {"sharded", "zoned"}

    proxy.execute_silently(f"update {shop.schema}.events set amount = 2 where true")
    proxy.patch_table("events", **LARGE_TABLE)
    shop.run_make()

    assert shop.fetch_rows("total") == [(2,)]
    assert not [sql for sql in list_scans(proxy) if "events" in sql]


def test_no_table_is_stale_on_a_server_whose_metadata_never_changes(shop):
    shop.output["api_endpoint"] = ProxyControl(shop).emulator_url
    shop.write_profile()
    shop.create_source("events", "select 1 as amount")
    shop.write_model("total", TOTAL_SQL)
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("update @.events set amount = 2")
    assert shop.run_make().built_nodes == {"total"}
    assert shop.fetch_rows("total") == [(2,)]

    shop.write_model("total", TOTAL_SQL.replace("select", "select 'new' as note,"))
    shop.run_make()
    assert shop.fetch_rows("total") == [("new", 2)]
    assert shop.list_relations() == {"events", "total"}
