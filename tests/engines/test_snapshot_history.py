"""A snapshot's history keeps exact values and ordered intervals, and ignores `--empty`."""

import itertools
import random
from datetime import datetime
from decimal import Decimal

import pytest

SOURCE_QUERY = "select * from {{ ref('tenants') }}"
CHECK_ALL = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
BY_TIMESTAMP = {"unique_key": "id", "strategy": "timestamp", "updated_at": "updated_at"}
VALID_TO_CURRENT = "cast('9999-12-31 00:00:00' as timestamp)"
# For logic that is the same on every engine: a build on the others takes several seconds.
on_quick_engines = pytest.mark.engines("duckdb", "postgres")


def load_tenants(shop, sql, ok=True, env=None):
    shop.write_model("tenants", sql)
    return shop.run_command("mkgen build", ok, env)


def get_versions(shop, columns):
    return shop.execute_sql(f"select {columns} from @.history order by dbt_valid_from")


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
def test_empty_flag_does_not_change_history(shop, hard_deletes):
    shop.create_source("raw_tenants", "select 1 as id, 10 as rent")
    shop.write_model(
        "staged", "select * from {{ source('raw', 'raw_tenants') }}", materialized="view"
    )
    shop.write_model("tenants", "select * from {{ ref('staged') }}")
    shop.write_snapshot("history", SOURCE_QUERY, hard_deletes=hard_deletes, **CHECK_ALL)
    shop.run_command("mkgen build")
    expected = shop.fetch_rows("history")
    shop.run_command("mkgen build --empty")
    assert shop.fetch_rows("history") == expected
    assert (
        "'tenants', which was last built with --empty"
        in shop.run_command("mkgen snapshot", ok=False).output
    )
    assert (
        "'staged', which was last" in shop.run_command("mkgen build -s tenants+", ok=False).output
    )
    shop.run_command("mkgen build")
    assert shop.fetch_rows("history") == expected
    shop.run_command("mkgen run --empty -s staged")
    shop.run_command("mkgen snapshot")  # `tenants` was built before `staged` was emptied
    assert shop.fetch_rows("history") == expected


@on_quick_engines
def test_first_build_with_empty_flag_records_no_aggregate_row(shop):
    shop.write_model("tenants", "select 1 as id")
    query = "select 1 as id, count(*) as tenant_count from {{ ref('tenants') }}"
    shop.write_snapshot("history", query, **CHECK_ALL)
    shop.run_command("mkgen build --empty")
    shop.run_command("mkgen build")
    assert shop.fetch_rows("history", "tenant_count") == [(1,)]


@on_quick_engines
def test_parent_with_no_rows_still_closes_history(shop):
    shop.write_snapshot("history", SOURCE_QUERY, hard_deletes="invalidate", **CHECK_ALL)
    load_tenants(shop, "select 1 as id")
    shop.write_model("tenants", "select 1 as id limit 0")
    shop.run_command("mkgen run && mkgen snapshot")
    assert shop.fetch_rows("history", "dbt_valid_to is not null") == [(True,)]


@pytest.mark.parametrize(
    ("old_value", "new_value", "expected"),
    [
        ("10", "cast(10.25 as double precision)", [10, 10.25]),
        ("10", "5000000000", [10, 5000000000]),
        ("10", "'007'", ["10", "007"]),
        (
            "cast(12345678.5 as decimal(9,1))",
            "cast(0.125 as decimal(4,3))",
            [Decimal("12345678.5"), Decimal("0.125")],
        ),
        (
            "date '2024-01-02'",
            "timestamp '2024-01-02 10:30:00'",
            [datetime(2024, 1, 2), datetime(2024, 1, 2, 10, 30)],
        ),
        ("array[1]", "array[cast(1.5 as double precision)]", [[1], [1.5]]),
        ("cast(1.5 as double precision)", "2", [1.5, 2]),
        ("10", "cast(10 as double precision)", [10]),
    ],
)
@on_quick_engines
def test_changed_column_type_keeps_every_value(shop, old_value, new_value, expected):
    shop.write_snapshot("history", SOURCE_QUERY, hard_deletes="new_record", **CHECK_ALL)
    load_tenants(shop, f"select 1 as id, {old_value} as rent")
    load_tenants(shop, f"select 1 as id, {new_value} as rent")
    assert [value for (value,) in get_versions(shop, "rent")] == expected


@pytest.mark.engines("duckdb")
def test_new_struct_field_is_kept(shop):
    shop.write_snapshot("history", SOURCE_QUERY, **CHECK_ALL)
    load_tenants(shop, "select 1 as id, {'a': 1} as rent")
    load_tenants(shop, "select 1 as id, {'a': 1, 'b': 2} as rent")
    assert get_versions(shop, "rent") == [({"a": 1, "b": None},), ({"a": 1, "b": 2},)]
    assert "'rent'" in load_tenants(shop, "select 1 as id, {'c': 1} as rent", ok=False).output


def test_column_with_no_lossless_type_is_an_error(shop):
    shop.write_snapshot("history", SOURCE_QUERY, **CHECK_ALL)
    load_tenants(shop, "select 1 as id, 9007199254740993 as rent")
    result = load_tenants(shop, "select 1 as id, cast(0.5 as double precision) as rent", ok=False)
    assert "column 'rent'" in result.output.lower()
    assert get_versions(shop, "rent, dbt_valid_to") == [(9007199254740993, None)]


def test_updated_at_that_becomes_a_timestamp_widens_the_intervals(shop):
    shop.write_snapshot("history", SOURCE_QUERY, **BY_TIMESTAMP)
    load_tenants(shop, "select 1 as id, date '2024-01-02' as updated_at")
    load_tenants(shop, "select 1 as id, timestamp '2024-01-02 10:30:00' as updated_at")
    start, change = datetime(2024, 1, 2), datetime(2024, 1, 2, 10, 30)
    assert get_versions(shop, "dbt_valid_from, dbt_valid_to") == [(start, change), (change, None)]


@on_quick_engines
def test_null_updated_at_leaves_one_open_version(shop):
    shop.write_snapshot("history", SOURCE_QUERY, updated_at="updated_at", **CHECK_ALL)
    for rent in (1, 2):
        load_tenants(shop, f"select 1 as id, {rent} as rent, cast(null as timestamp) as updated_at")
    assert shop.execute_sql("select rent from @.history where dbt_valid_to is null") == [(2,)]


def mutate_rows(rows, rng, data_type):
    """Mutate `rows` (id to rent and `updated_at`). Return a random subset of ids and its query."""
    for key, (rent, updated_at) in rows.items():
        if rng.random() < 0.4:
            # Some `updated_at` values are later than the current time, which deletions use.
            year = updated_at.year + rng.choice([1, 1, 1, 150])
            rows[key] = (rent + 1, updated_at.replace(year=year))
    present_ids = [key for key in rows if rng.random() < 0.65] or [0]
    selects = (
        f"select {key} as id, {rows[key][0]} as rent,"
        f" cast(timestamp '{rows[key][1]}' as {data_type}) as updated_at"
        for key in present_ids
    )
    return present_ids, " union all ".join(selects)


@pytest.mark.parametrize(
    ("seed", "strategy", "hard_deletes"),
    [
        (seed, *case)
        for seed, case in enumerate(
            itertools.product(
                ["timestamp", "check", "check with updated_at"],
                ["ignore", "invalidate", "new_record"],
            )
        )
    ],
)
def test_intervals_of_random_changes_are_ordered_and_disjoint(shop, seed, strategy, hard_deletes):
    if shop.harness.is_slow and (strategy, hard_deletes) != ("timestamp", "new_record"):
        pytest.skip("one case covers the SQL on an engine where each takes a minute")
    rng = random.Random(seed)
    config = {
        "timestamp": BY_TIMESTAMP,
        "check": CHECK_ALL,
        "check with updated_at": CHECK_ALL | {"updated_at": "updated_at"},
    }[strategy] | {"hard_deletes": hard_deletes}
    if seed % 2:
        config["dbt_valid_to_current"] = VALID_TO_CURRENT
    data_type = ["timestamp", "date", "timestamp with time zone"][(seed + seed // 3) % 3]
    shop.write_snapshot("history", SOURCE_QUERY, **config)
    rows = dict.fromkeys(range(12), (0, datetime(2001, 1, 2, 3, 4, 5)))
    expected = {}
    is_open = f"(dbt_valid_to is null or dbt_valid_to = {VALID_TO_CURRENT})"
    is_live = is_open + (" and dbt_is_deleted = 'False'" if hard_deletes == "new_record" else "")
    for _ in range(5):
        present_ids, sql = mutate_rows(rows, rng, data_type)
        zone = rng.choice(["Pacific/Kiritimati", "UTC", "Pacific/Pago_Pago"])
        load_tenants(shop, sql, env={"TZ": zone, "PGTZ": zone})
        expected = expected if hard_deletes == "ignore" else {}
        expected |= {key: rows[key][0] for key in present_ids}
        live_rows = shop.execute_sql(f"select id, rent from @.history where {is_live}")
        assert sorted(live_rows) == sorted(expected.items())
    versions = shop.execute_sql(
        "select id, dbt_scd_id, cast(dbt_valid_from as timestamp),"
        f" coalesce(cast(dbt_valid_to as timestamp), {VALID_TO_CURRENT})"
        " from @.history order by 1, 3, 4"
    )
    assert len({scd_id for _, scd_id, _, _ in versions}) == len(versions)
    assert all(start <= end for _, _, start, end in versions)
    for previous, following in itertools.pairwise(versions):
        assert previous[0] != following[0] or previous[3] <= following[2], (previous, following)


@pytest.mark.parametrize("valid_to_current", [None, "cast('2999-12-31 00:00:00' as timestamp)"])
@on_quick_engines
def test_changed_valid_to_current_is_rejected_until_the_rows_are_migrated(shop, valid_to_current):
    shop.write_snapshot("history", SOURCE_QUERY, dbt_valid_to_current=VALID_TO_CURRENT, **CHECK_ALL)
    load_tenants(shop, "select 1 as id, 10 as rent")
    config = {"dbt_valid_to_current": valid_to_current} if valid_to_current else {}
    shop.write_snapshot("history", SOURCE_QUERY, **config, **CHECK_ALL)
    output = shop.run_command("mkgen build", ok=False).output
    assert get_versions(shop, "rent") == [(10,)]
    shop.execute_sql(output.partition("or run: ")[2].splitlines()[0])
    load_tenants(shop, "select 1 as id, 20 as rent")
    assert get_versions(shop, "rent, dbt_valid_to > dbt_valid_from")[0] == (10, True)
    assert get_versions(shop, "rent") == [(10,), (20,)]


@on_quick_engines
def test_snapshot_command_fails_after_an_empty_seed(shop):
    shop.write_files({"seeds/tenants.csv": "id,rent\n1,10\n"})
    shop.write_snapshot("history", SOURCE_QUERY, hard_deletes="invalidate", **CHECK_ALL)
    shop.run_command("mkgen build")
    shop.run_command("mkgen seed --empty")
    assert "last built with --empty" in shop.run_command("mkgen snapshot", ok=False).output
    assert get_versions(shop, "dbt_valid_to") == [(None,)]
    shop.write_files({"seeds/tenants.csv": "id,rent\n"})
    shop.run_command("mkgen seed && mkgen snapshot")
    shop.write_files({"seeds/tenants.csv": "id,rent\n1,10\n"})
    shop.run_command("mkgen snapshot --force")  # the seed is stale, but --empty did not build it
    assert get_versions(shop, "dbt_valid_to is null") == [(False,)]


@on_quick_engines
def test_ancestor_that_is_edited_after_an_empty_run_is_still_detected(shop):
    shop.create_source("raw_tenants", "select 1 as id")
    shop.write_snapshot("history", SOURCE_QUERY, hard_deletes="invalidate", **CHECK_ALL)
    load_tenants(shop, "select * from {{ source('raw', 'raw_tenants') }}")
    shop.run_command("mkgen run --empty")
    shop.write_model("tenants", "select id from {{ source('raw', 'raw_tenants') }}")
    assert "last built with --empty" in shop.run_command("mkgen snapshot", ok=False).output
    shop.run_command("mkgen build")
    assert get_versions(shop, "dbt_valid_to") == [(None,)]


@pytest.mark.engines("duckdb")
def test_python_ancestor_that_an_empty_run_built_is_detected(shop):
    shop.create_source("raw_tenants", "select 1 as id")
    code = "def model(dbt, session):\n    return dbt.source('raw', 'raw_tenants')"
    shop.write_files({"models/tenants.py": code})
    shop.write_snapshot("history", SOURCE_QUERY, hard_deletes="invalidate", **CHECK_ALL)
    shop.run_command("mkgen build && mkgen run --empty")
    assert "last built with --empty" in shop.run_command("mkgen snapshot", ok=False).output
    shop.run_command("mkgen run && mkgen snapshot")
    assert get_versions(shop, "dbt_valid_to") == [(None,)]


def test_reinserted_row_is_valid_from_its_updated_at(shop):
    shop.write_snapshot("history", SOURCE_QUERY, **BY_TIMESTAMP, hard_deletes="invalidate")
    row = "select {} as id, 10 as rent, timestamp '{} 00:00:00' as updated_at"
    for row_id, day in [(1, "2024-01-01"), (2, "2024-01-01"), (1, "2024-02-01")]:
        load_tenants(shop, row.format(row_id, day))
    versions = shop.execute_sql(
        "select dbt_valid_from, dbt_valid_to from @.history where id = 1 order by dbt_valid_from"
    )
    assert versions == [(datetime(2024, 1, 1), datetime(2024, 2, 1)), (datetime(2024, 2, 1), None)]
