"""Inputs of over 100,000 rows, whose indexes are ungrouped, compared by bucket, or deferred."""

import duckdb
import pytest
from support.refresh import (
    assert_matches_query,
    get_refresh_record,
    list_refresh_tables,
    list_refreshed_tables,
    set_refresh_mode,
)

LATEST_SQL = "from loaded qualify row_number() over (partition by id order by n desc) = 1"
# The hash makes a rebuild slow enough for `refresh_mode: auto`.
SLOW_COLUMN = "max(sha256(repeat(n::text, 1000))) as digest"


def write_parquet(project, number, revision=0):
    path = project.root / f"raw/{number:02}.parquet"
    path.parent.mkdir(exist_ok=True)
    rows = f"range({number * 15_000}, {number * 15_000 + 15_010}) t(i)"
    columns = f"i as id, i + {revision} as n, md5(i::text) as padding"
    duckdb.sql(f"select {columns} from {rows}").write_parquet(str(path))


@pytest.mark.parametrize("key", ["(i - 70000)::int", "md5(i::text)", "i * 61_000_000_000_000"])
def test_changes_of_a_large_source_table_are_found(shop, key):
    rows = f"select if(i % 50_000 = 7, null, {key}) as id, i as n from range"
    shop.query_rows(f"create table loaded as {rows}(150_000) t(i)", write=True)
    set_refresh_mode(shop, "incremental")
    shop.write_model("latest", LATEST_SQL)
    shop.run_make()

    for change in [
        f"insert into loaded select id, n + 200_000 from ({rows}(69_990, 70_010) t(i))",
        "delete from loaded where n in (100_007, 3, 149_999, 270_000)",
        "update loaded set n = 210_001 - n where n in (100_000, 110_001)",
        "delete from loaded where id is null",
    ]:
        shop.query_rows(change, write=True)
        shop.run_make()

        assert list_refreshed_tables(shop) == {"latest"}, change
        assert_matches_query(shop, "latest", LATEST_SQL)


def test_auto_defers_the_index_of_large_files_after_a_large_change(shop):
    sql = f"select id, {SLOW_COLUMN} from 'raw/*.parquet' group by id"
    for number in range(12):
        write_parquet(shop, number)
    shop.write_model("slow", sql)
    shop.run_make()

    for number in range(6):
        write_parquet(shop, number, revision=1)
    shop.run_make()
    assert list_refreshed_tables(shop) == set() and list_refresh_tables(shop) == []

    write_parquet(shop, 12)
    shop.run_make()
    assert list_refreshed_tables(shop) == {"slow"}

    (shop.root / "raw/00.parquet").unlink()
    shop.run_make()
    assert list_refreshed_tables(shop) == {"slow"}
    assert_matches_query(shop, "slow", sql)


def test_auto_indexes_a_large_table_again_after_a_large_change(shop):
    sql = f"select id, {SLOW_COLUMN} from loaded group by id"
    shop.query_rows(
        "create table loaded as select i as id, i as n from range(120_000) t(i)", write=True
    )
    shop.write_model("slow", sql)
    shop.run_make()

    observed = []
    for condition in ["id % 2 = 0", "id = 5", "id = 6"]:
        shop.query_rows(f"update loaded set n = n + 1 where {condition}", write=True)
        shop.run_make()
        record = get_refresh_record(shop, "slow")
        observed.append((record["fallback"], len(record["indexes"])))

    assert observed == [
        ("the share of rows that the change affects", 0),
        ("the missing delta of loaded", 1),
        ("", 1),
    ]
    assert_matches_query(shop, "slow", sql)


def test_auto_rebuilds_if_a_changed_lookup_reaches_most_rows(shop):
    for table_sql in [
        "loaded as select i as id, i as n, i % 20 = 0 as is_rare from range(90_000) t(i)",
        "labels as from (values (true, 'rare'), (false, 'usual')) t(is_rare, label)",
    ]:
        shop.query_rows(f"create table {table_sql}", write=True)
    source = "loaded join labels using (is_rare)"
    sql = f"select id, min(label) as label, {SLOW_COLUMN} from {source} group by id"
    shop.write_model("slow", sql)
    shop.run_make()

    for is_rare, expected in [("true", {"slow"}), ("false", set())]:
        shop.query_rows(
            f"update labels set label = upper(label) where is_rare = {is_rare}", write=True
        )
        shop.run_make()
        assert list_refreshed_tables(shop) == expected
    assert_matches_query(shop, "slow", sql)
