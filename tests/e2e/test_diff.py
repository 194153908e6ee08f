"""`mkgen diff` predicts the result of the next build without writing to the database."""

import json
from collections import Counter

import pytest

UNIQUE_TEST_YAML = "models: [{name: orders, columns: [{name: id, data_tests: [unique]}]}]"


def run_diff(shop, arguments):
    return json.loads(shop.run_command(f"mkgen diff {arguments} --format json").output)


def test_diff_lists_changed_columns_and_rows_without_writing(shop):
    shop.write_files({"models/orders.yml": UNIQUE_TEST_YAML})
    shop.write_model(
        "orders", "from (values (1, 5, 'a', 0), (2, 6, '', 0), (3, 7, 'c', 0)) t(id, n, s, old)"
    )
    shop.run_make()
    assert "no difference in 3 rows" in shop.run_command("mkgen diff orders --exit-code").output
    database_bytes = (shop.root / "shop.duckdb").read_bytes()

    shop.write_model(
        "orders",
        "from (values (1, 5.0, 'a', 1), (2, 6.5, null, 1), (4, 8, 'd', 1)) t(id, n, s, new)",
    )
    run = shop.run_command("mkgen diff orders --exit-code", ok=False)

    assert run.exit_code == 1
    assert run.output.splitlines() == [
        "orders: now -> after the next make",
        "column removed: old INTEGER",
        "column retyped: n INTEGER -> DECIMAL(11,1)",
        "column added: new INTEGER",
        "rows: 3 -> 3; 1 added, 1 removed, 1 changed (by id)",
        "  n changed in 1 row",
        "  s changed in 1 row",
        *("", "added:", "id    n  s  new", "--  ---  -  ---", " 4  8.0  d    1"),
        *("", "removed:", "id  n  s  old", "--  -  -  ---", " 3  7  c    0"),
        *("", "changed:", "id  column  before  after", "--  ------  ------  -----"),
        *("2   n       6       6.5", "2   s       ''      NULL"),
    ]
    assert (shop.root / "shop.duckdb").read_bytes() == database_bytes
    assert shop.run_make().built_nodes == {"orders"}


def test_pending_edits_upstream_are_included(shop):
    shop.write_files({"seeds/raw.csv": "id,n\n1,1\n2,2\n"})
    shop.write_model(
        "orders", "select raw.id, {{ ref('raw') }}.n from {{ ref('raw') }}", materialized="view"
    )
    shop.write_model(
        "step", "with orders as (select * from orders) from orders", materialized="ephemeral"
    )
    shop.write_model("total", "select sum(n) as n from {{ ref('step') }}")
    shop.run_make()

    shop.write_files({"seeds/raw.csv": "id,n\n1,1\n2,2\n3,40\n"})
    result = run_diff(shop, "total")

    assert result["samples"] == {"added": [{"n": "43"}], "removed": [{"n": "3"}], "changed": []}
    assert result["notes"] == ["this includes the pending builds of raw, orders"]


def test_upstream_error_is_located_in_the_failing_model(shop):
    shop.write_model("orders", "select 1 as id")
    shop.write_model("recent", "select id from {{ ref('orders') }}")
    shop.write_model("total", "select count(*) as n from {{ ref('recent') }}")
    shop.run_make()
    shop.write_model("orders", "select 1 as renamed")

    assert shop.run_command("mkgen diff total", ok=False).output.startswith(
        "mkgen: models/recent.sql: "
    )


def test_nodes_that_cannot_be_previewed_are_reported(shop):
    shop.write_model("orders", "select 1 as id")
    header = "{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    body = header + " select * from {{ ref('orders') }}"
    shop.write_files({"snapshots/kept.sql": "{% snapshot kept %}" + body + "{% endsnapshot %}"})
    shop.write_model("ids", "select id from {{ ref('kept') }}")
    shop.run_make()
    shop.write_model("orders", "select 2 as id")

    assert "kept is read as it is now" in shop.run_command("mkgen diff ids").output
    assert "cannot be previewed" in shop.run_command("mkgen diff kept", ok=False).output


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"unique_key": "id"},
        {"unique_key": ["id", "a"], "on_schema_change": "append_new_columns"},
        {"unique_key": "id", "incremental_predicates": ["b > 10"]},
        {"unique_key": "id", "incremental_strategy": "merge", "merge_update_columns": ["b"]},
    ],
    ids=str,
)
def test_incremental_diff_matches_the_next_build(shop, config):
    first_batch = "(1, 'x', 10), (2, 'y', 20), (3, 'z', 30), (null, 'n', 40)"
    second_batch = "(1, 'x', 11, 0), (2, 'w', 21, 0), (null, 'n', 41, 0), (5, 'v', 50, 0)"
    shop.write_model(
        "orders", f"from (values {first_batch}) t(id, a, b)", materialized="incremental", **config
    )
    shop.run_make()
    rows_sql = "select id::varchar, a, b::varchar from orders"
    before = Counter(shop.query_rows(rows_sql))
    shop.write_model(
        "orders",
        f"from (values {second_batch}) t(id, a, b, c)",
        materialized="incremental",
        **config,
    )

    samples = run_diff(shop, "orders --key id,a,b --limit 99")["samples"]
    shop.run_make()

    after = Counter(shop.query_rows(rows_sql))
    for status, expected in {"added": after - before, "removed": before - after}.items():
        assert Counter((r["id"], r["a"], r["b"]) for r in samples[status]) == expected


def test_duplicate_key_falls_back_to_case_sensitive_row_comparison(shop):
    shop.write_model("orders", "select 1 as id, 'a' collate nocase as s from range(3)")
    shop.run_make()
    shop.write_model("orders", "select 1 as id, unnest(['a', 'A']) collate nocase as s")

    output = shop.run_command("mkgen diff orders --key id").output

    assert "rows: 3 -> 2; 1 added, 2 removed" in output
    assert "the key id is not unique" in output
    assert (
        "not a column on both sides"
        in shop.run_command("mkgen diff orders --key no", ok=False).output
    )


def test_against_compares_the_built_relations_of_two_targets(shop):
    note = """{{ "''" if target.name == 'dev' else 'null::varchar' }}"""
    shop.write_model(
        "orders", f"select range as id, if(id = 1, {note}, e'a,\"\\n') as note from range(3)"
    )
    shop.run_make()
    assert (
        "not built in the target 'prod'"
        in shop.run_command("mkgen diff orders --against prod", ok=False).output
    )
    shop.run_make("TARGET=prod")

    result = run_diff(shop, "orders --against prod --key id")

    assert result["rows"] == {"before": 3, "after": 3, "added": 0, "removed": 0, "changed": 1}
    assert result["samples"]["changed"] == [
        {"key": ["1"], "column": "note", "before": None, "after": ""}
    ]


def test_new_hook_is_not_previewed_as_another_append(shop):
    shop.write_model("events", "select 1 as id", materialized="incremental")
    shop.run_make()
    shop.write_model("events", "select 1 as id", materialized="incremental", post_hook="select 1")

    assert run_diff(shop, "events")["differs"] is False
