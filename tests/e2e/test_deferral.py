"""A deferred build only reads the other target, and never reads another branch's table."""

import pytest

PROFILE = """
    shop:
      target: prod
      outputs:
        prod: {type: duckdb, path: prod.duckdb}
        ci: {type: duckdb, path: ci.duckdb, attach: [{path: prod.duckdb}]}
"""
DEFERRED_BUILD = "mkgen build -t ci --defer --state prod_state --select"


@pytest.fixture
def deployed_shop(shop):
    shop.write_files({"profiles.yml": PROFILE})
    shop.write_files({"tests/positive.sql": "from {{ ref('child') }} where id < 0"})
    shop.write_model("days", "select '2026-01-01'::date as day", materialized="view")
    shop.write_model("parent", "select 1 as id")
    shop.write_model("child", "select id from {{ ref('parent') }}, {{ ref('days') }}")
    shop.run_command("mkgen build && mkgen parse --target-path prod_state")
    return shop


def test_deferred_build_leaves_the_other_database_unchanged(deployed_shop):
    expected = (deployed_shop.root / "prod.duckdb").read_bytes()
    for _ in range(2):
        deployed_shop.run_command(f"{DEFERRED_BUILD} child")
    assert (deployed_shop.root / "prod.duckdb").read_bytes() == expected


def test_local_table_is_read_only_if_it_belongs_to_this_branch(deployed_shop):
    shop = deployed_shop
    shop.write_model("parent", "select 999 as id")
    shop.run_command(f"{DEFERRED_BUILD} parent")
    shop.run_command(f"{DEFERRED_BUILD} child")
    assert shop.query_rows("from child", "ci.duckdb") == [(999,)]

    shop.write_model("parent", "select 1 as id")
    shop.run_command(f"{DEFERRED_BUILD} child")

    assert shop.query_rows("from child", "ci.duckdb") == [(1,)]


def test_attached_database_does_not_supply_test_records(deployed_shop):
    deployed_shop.run_command("mkgen build -t ci")
    deployed_shop.run_command("rm -r target")
    result = deployed_shop.run_command("mkgen build -t ci")
    assert (result.built_nodes, result.tested_nodes) == (set(), set())


def test_volatile_local_table_is_tested_instead_of_the_deferred_table(deployed_shop):
    shop = deployed_shop
    shop.write_files({"ids.csv": "id\n1\n"})
    shop.write_model("child", "select id, now() as loaded_at from 'ids.csv'")
    shop.run_command("mkgen build && mkgen parse --target-path prod_state")
    shop.write_files({"ids.csv": "id\n-1\n"})
    options = "-t ci --defer --state prod_state --select child"
    shop.run_command(f"mkgen run {options}")
    assert "1 failing row" in shop.run_command(f"mkgen test {options}", ok=False).output
