"""Snowflake: changes are detected from metadata, and what has no credible token is read again."""

import json

import pytest

pytestmark = pytest.mark.engines("snowflake")
LARGE_BYTE_COUNT = 10**13


def create_readers(shop, *names):
    """Create a model `of_NAME` for each of the existing relations `names`."""
    sources = [{"name": "raw", "schema": shop.schema, "tables": [{"name": n} for n in names]}]
    shop.write_files({"models/sources.yml": json.dumps({"sources": sources})})
    for name in names:
        shop.write_model(f"of_{name}", f"select * from {{{{ source('raw', '{name}') }}}}")


def create_large_tables(shop, *names):
    statements = ["create schema if not exists @"]
    for name in names:
        statements.append(f"create table @.{name} as select 1 as id")
        statements.append(f"emulate @.{name} byte_count = {LARGE_BYTE_COUNT}")
    shop.execute_sql(*statements)


def test_run_with_nothing_to_do_reads_only_metadata_and_records(shop):
    names = [f"t{index}" for index in range(6)]
    create_large_tables(shop, *names)
    create_readers(shop, *names)
    shop.write_model("viewed", "select * from {{ ref('of_t0') }}", materialized="view")
    shop.write_model("total", "select count(*) as n from {{ ref('viewed') }}")
    shop.run_make("-j4")
    shop.harness.fetch_events(shop)

    assert shop.run_make("-j4").built_nodes == set()

    events = shop.harness.fetch_events(shop)
    statements = [event["sql"] for event in events if "sql" in event]
    queries = [sql for sql in statements if " from " in sql]
    assert len(queries) == 1 and '"_MKGEN"."RECORDS_' in queries[0], queries
    assert len(statements) <= 14 and len(events) - len(statements) <= 2, statements


def test_changes_without_dml_are_detected(shop):
    names = ("updated", "swapped", "recloned", "widened", "untouched")
    create_large_tables(shop, *names, "spare")
    # One transaction can give two tables the same token, and a clone may have its source's.
    shop.execute_sql("update @.spare set id = 2")
    shop.execute_sql(*(f"emulate @.{name} token = {10**18}" for name in (*names, "spare")))
    create_readers(shop, *names)
    shop.run_make("-j4")

    shop.execute_sql(
        "update @.updated set id = 2",
        "create or replace table @.recloned clone @.spare",
        "alter table @.swapped swap with @.spare",
        "alter table @.widened add column more integer",
    )

    assert shop.run_make("-j4").built_nodes == {f"of_{name}" for name in names[:-1]}
    assert shop.fetch_rows("of_swapped") == shop.fetch_rows("of_recloned") == [(2,)]


def test_table_without_a_credible_token_never_counts_as_unchanged(shop):
    fields = {
        "absent": "token = null",
        "epoch": "token = 0",
        "shared": 'owner = ""',
        "masked": 'clauses = "with masking policy emails"',
        "unknown": 'clauses = "WITH MASKING POLICY #unknown_policy"',
        "tokenized": 'clauses = "with tokenization policy emails"',
        "expiring": 'clauses = "with storage lifecycle policy old_rows on (id)"',
        **{kind: f'kind = "{kind.upper()} TABLE"' for kind in ("hybrid", "iceberg", "dynamic")},
    }
    frozen_names = ("shared", "masked", "unknown", "tokenized", "expiring")
    create_large_tables(shop, *fields, "standard")
    shop.execute_sql(*(f"emulate @.{name} {field}" for name, field in fields.items()))
    create_readers(shop, *fields, "standard")
    shop.run_make("-j4")

    shop.execute_sql(*(f"emulate @.{name} token = {10**18}" for name in frozen_names))
    shop.run_make("-j4")
    shop.execute_sql(
        *(f"update @.{name} set id = 2" for name in fields),
        *(f"emulate @.{name} token = {10**18}" for name in frozen_names),
    )

    assert shop.run_make("-j4").built_nodes == {f"of_{name}" for name in fields}
    assert {shop.fetch_rows(f"of_{name}")[0] for name in fields} == {(2,)}


def test_reader_of_a_secure_or_protected_view_always_runs(shop):
    names = ("plain", "secured", "protected_later")
    create_large_tables(shop, "events")
    shop.execute_sql("use schema @", *(f"create view {n} as select id from events" for n in names))
    shop.execute_sql('emulate @.secured owner = ""')
    create_readers(shop, *names)
    shop.write_model("own", "select 1 as id", materialized="view", row_access_policy="p on (id)")
    shop.write_model("of_own", "select * from {{ ref('own') }}")
    shop.run_make("-j4")
    assert shop.run_make("-j4").built_nodes == {"of_secured", "of_own"}

    shop.execute_sql("alter view @.protected_later add row access policy p on (id)")

    assert shop.run_make("-j4").built_nodes == {"of_secured", "of_own", "of_protected_later"}
