"""mkgen resolves a name to the same table or file as the engine."""

import random

import duckdb
import pytest
from support.project import PROFILE

from mkgen.engines.duckdb.dialect import DIALECT
from mkgen.engines.duckdb.name_resolution import list_candidate_keys
from mkgen.model.relation_name import RelationName

DATABASES = ("shop", "lake")
SCHEMAS = [(database, schema) for database in DATABASES for schema in ("main", "raw", "mart")]
SEARCH_PATHS = ("raw", "mart,raw", "lake", "lake.raw", "lake.mart,shop.raw", "raw,lake.main")
NAMES = ("t", "raw.t", "mart.t", "main.t", "lake.t", "shop.t", "lake.raw.t", "shop.shop.t")


def write_profile(shop, settings):
    shop.write_files({"profiles.yml": PROFILE.replace("threads: 4", settings, 1)})


@pytest.mark.parametrize("seed", range(4))
def test_first_existing_candidate_is_the_table_that_duckdb_reads(seed):
    rng, compared_count = random.Random(seed), 0
    with duckdb.connect(":memory:shop_" + str(seed)) as connection:
        connection.execute("attach ':memory:' as shop; attach ':memory:' as lake")
        for schema in SCHEMAS:
            connection.execute(f"create schema if not exists {'.'.join(schema)}")
        for _ in range(60):
            existing_keys = {f"{'.'.join(schema)}.t" for schema in rng.sample(SCHEMAS, 3)}
            for key in (f"{'.'.join(schema)}.t" for schema in SCHEMAS):
                connection.execute(f"create or replace table {key} as select '{key}' as key")
            connection.execute("use shop")
            name, settings = rng.choice(NAMES), rng.sample(SEARCH_PATHS, rng.randint(0, 2))
            view = rng.choice([None, RelationName(*rng.choice(SCHEMAS), "v")])
            try:
                if view:
                    connection.execute(
                        f"create or replace view {DIALECT.format_relation(view)} as from {name}"
                    )
                for key in {f"{'.'.join(schema)}.t" for schema in SCHEMAS} - existing_keys:
                    connection.execute(f"drop table {key}")
                for setting in settings:
                    connection.execute(f"set search_path = '{setting}'")
                source = DIALECT.format_relation(view) if view else name
                [(expected,)] = connection.execute(f"from {source}").fetchall()
            except duckdb.CatalogException:
                continue
            keys = list_candidate_keys(tuple(name.split(".")), "shop", settings, DATABASES, view)
            actual = next(filter(existing_keys.__contains__, keys), None)
            assert actual == expected, (name, settings, view, existing_keys)
            compared_count += 1
    assert compared_count > 10


def test_names_in_a_view_of_an_attached_database_resolve_in_that_database(shop):
    write_profile(shop, "attach: [{path: raw.duckdb, read_only: true}]")
    sql = "create table orders as select 1 as id; create view valid as from orders"
    shop.query_rows(sql, "raw.duckdb", write=True)
    shop.write_model("orders", "from raw.valid")
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.query_rows("update orders set id = 2", "raw.duckdb", write=True)
    shop.run_make()

    assert shop.query_rows("from orders") == [(2,)]


@pytest.mark.parametrize(
    ("settings", "config"),
    [
        ("settings: {search_path: 'raw,main'}", {}),
        ("threads: 1", {"pre_hook": "use shop.raw"}),
        ("threads: 1", {"sql_header": "set search_path = 'raw';"}),
    ],
)
def test_search_path_selects_the_table(shop, settings, config):
    write_profile(shop, settings)
    shop.query_rows("create schema raw; create table raw.orders as select 1 as id", write=True)
    shop.query_rows("create table orders as select 9 as id", write=True)
    shop.write_model("copied", "from orders", **config)
    shop.run_make()
    shop.query_rows("update main.orders set id = 8", write=True)
    assert shop.run_make().built_nodes == set()

    shop.query_rows("update raw.orders set id = 2", write=True)
    shop.run_make()

    assert shop.query_rows("from copied") == [(2,)]


@pytest.mark.parametrize(
    ("settings", "path"),
    [("file_search_path: landing", "data/*.csv"), ("home_directory: landing", "~/data/*.csv")],
)
def test_file_search_path_selects_the_files(shop, settings, path):
    write_profile(shop, f"settings: {{{settings}}}")
    shop.write_files({"data/a.csv": "id\n9\n", "landing/data/a.csv": "id\n1\n"})
    shop.write_model("copied", f"from read_csv('{path}')")
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.write_files({"landing/data/b.csv": "id\n2\n"})
    shop.run_make()

    assert shop.query_rows("from copied order by id") == [(1,), (2,)]


@pytest.mark.parametrize("materialized", ["table", "view"])
def test_source_named_like_the_database_is_in_its_main_schema(shop, materialized):
    shop.query_rows("create table rentals as select 1 as id", write=True)
    shop.write_files({"models/sources.yml": "sources: [{name: shop, tables: [{name: rentals}]}]"})
    shop.write_model("staged", "from {{ source('shop', 'rentals') }}", materialized=materialized)
    shop.write_model("copied", "from {{ ref('staged') }}")
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.query_rows("update rentals set id = 2", write=True)
    shop.run_make()

    assert shop.query_rows("from copied") == [(2,)]


def test_search_path_in_the_header_of_a_test_selects_the_table(shop):
    shop.query_rows(
        "create schema raw; create table raw.events as select 1 as id;"
        " create table events as select 1 as id",
        write=True,
    )
    flags = "flags: {require_sql_header_in_test_configs: true}"
    header = """{{ config(sql_header="set search_path = 'raw';") }}"""
    shop.write_files({"dbt_project.yml": f"name: shop\nprofile: shop\n{flags}\n"})
    shop.write_files({"tests/positive.sql": f"{header} from events where id < 0"})
    shop.run_make()
    shop.query_rows("update raw.events set id = -1", write=True)
    assert "1 failing row" in shop.run_make(ok=False).output
