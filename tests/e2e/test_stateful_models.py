"""Snapshot and incremental configs, over several batches."""

from datetime import date

import pytest

FIRST_BATCH = "id,shop,n,day\n1,a,1,2020-01-01\n1,b,1,2020-01-01\n"
SECOND_BATCH = "id,shop,n,day\n1,a,2,2020-01-02\n"
SNAPSHOT = """
    snapshots:
      - name: history
        relation: ref('stock')
        config: {{unique_key: [id, shop], {}}}
"""


def assert_recorded_digest_matches_full_scan(shop, name):
    """Compare the digest derived from the batches with that of a copy, which is scanned in full."""
    shop.write_model("full_copy", f"from {name}", materialized="incremental")
    shop.run_command("mkgen run --select full_copy")
    sql = "select arg_max(content->>'output', serial) from _mkgen.records where record_key ="
    derived, scanned = (shop.query_rows(f"{sql} 'shop.main.{key}'") for key in (name, "full_copy"))
    assert derived == scanned != [(None,)]


def load_batches(shop, *files):
    for text in files:
        shop.write_files({"seeds/stock.csv": text})
        shop.run_make()


@pytest.mark.parametrize(
    "strategy", ["strategy: timestamp, updated_at: day", "strategy: check, check_cols: [n]"]
)
@pytest.mark.parametrize(
    ("hard_deletes", "expected_open_flags"),
    [("ignore", [True]), ("invalidate", [False]), ("new_record", [False, True])],
)
def test_snapshot_records_an_update_and_a_deletion(
    shop, strategy, hard_deletes, expected_open_flags
):
    shop.write_files(
        {"snapshots/s.yml": SNAPSHOT.format(f"{strategy}, hard_deletes: {hard_deletes}")}
    )

    load_batches(shop, FIRST_BATCH, SECOND_BATCH)

    rows = shop.query_rows("select shop, n, dbt_valid_to is null from history order by all")
    assert rows == [
        ("a", 1, False),
        ("a", 2, True),
        *(("b", 1, is_open) for is_open in expected_open_flags),
    ]


def test_snapshot_with_custom_meta_column_names_adds_a_column(shop):
    config = (
        "strategy: timestamp, updated_at: day, dbt_valid_to_current: \"date '9999-12-31'\","
        " snapshot_meta_column_names: {dbt_valid_to: until}"
    )
    shop.write_files({"snapshots/s.yml": SNAPSHOT.format(config)})

    load_batches(shop, FIRST_BATCH, "id,shop,n,day,note\n1,a,2,2020-01-02,new\n")

    assert shop.query_rows("select n, note, until from history where shop = 'a' order by n") == [
        (1, None, date(2020, 1, 2)),
        (2, "new", date(9999, 12, 31)),
    ]


@pytest.mark.parametrize(
    ("config", "rows"),
    [
        ({"incremental_strategy": "append"}, [("a", 1), ("a", 2), ("b", 1)]),
        ({"incremental_strategy": "delete+insert", "unique_key": "id"}, [("a", 2)]),
        ({"incremental_strategy": "merge", "unique_key": "shop"}, [("a", 2), ("b", 1)]),
        (
            {"incremental_strategy": "merge", "unique_key": "shop", "merge_exclude_columns": ["n"]},
            [("a", 1), ("b", 1)],
        ),
        (
            {"unique_key": "id", "incremental_predicates": ["DBT_INCREMENTAL_TARGET.n > 5"]},
            [("a", 1), ("a", 2), ("b", 1)],
        ),
    ],
)
def test_incremental_strategy_writes_the_expected_rows_and_digest(shop, config, rows):
    shop.write_model("inventory", "from {{ ref('stock') }}", materialized="incremental", **config)

    load_batches(shop, FIRST_BATCH, SECOND_BATCH)

    assert shop.query_rows("select shop, n from inventory order by all") == rows
    assert_recorded_digest_matches_full_scan(shop, "inventory")


@pytest.mark.parametrize(
    ("on_schema_change", "columns"),
    [("append_new_columns", ["id", "old", "new"]), ("sync_all_columns", ["id", "new"])],
)
def test_on_schema_change_updates_the_columns(shop, on_schema_change, columns):
    for column in ("old", "new"):
        sql = f"select 1 as id, 2 as {column}"
        shop.write_model(
            "inventory", sql, materialized="incremental", on_schema_change=on_schema_change
        )
        shop.run_make()

    assert [row[0] for row in shop.query_rows("describe inventory")] == columns


def test_microbatch_backfill_replaces_only_the_requested_days(shop):
    shop.write_model("events", "from {{ ref('stock') }}", event_time="day")
    shop.write_model(
        "daily",
        "from {{ ref('events') }}",
        materialized="incremental",
        incremental_strategy="microbatch",
        event_time="day",
        batch_size="day",
        begin="2020-01-01",
    )
    for value, start in ((1, "2020-01-01"), (2, "2020-01-02")):
        shop.write_files({"seeds/stock.csv": f"n,day\n{value},2020-01-01\n{value},2020-01-02\n"})
        shop.run_command(f"mkgen build --event-time-start {start} --event-time-end 2020-01-03")

    assert shop.query_rows("select n from daily order by day") == [(1,), (2,)]
    assert_recorded_digest_matches_full_scan(shop, "daily")
