"""A DuckDB file is upgraded when its contents require it, and no value is lost or rejected."""

import json

import duckdb
import pytest
from support.project import PROJECT

POINT = "'POINT(1 1)'::geometry('OGC:CRS84')"
POINT_TYPE = "GEOMETRY('OGC:CRS84')"


def create_v1_database(shop, file="shop.duckdb"):
    config = {"storage_compatibility_version": "v1.0.0"}
    with duckdb.connect(str(shop.root / file), config=config) as connection:
        connection.execute("create table log (entry integer)")


def get_storage_version(shop, file="shop.duckdb"):
    sql = "select tags['storage_version'] from duckdb_databases() where not internal"
    return shop.query_rows(sql, file)[0][0].rstrip("+")


def write_profile(shop, **settings):
    output = {"type": "duckdb", "path": "shop.duckdb"} | settings
    shop.write_files(
        {"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})}
    )


@pytest.mark.parametrize(
    ("expression", "expected_version"),
    [
        ("{'variant': 'TUPLE('::enum('TUPLE(', 'VARIANT')}", "v1.0.0"),
        ("'00:00:00.123456789'::time_ns", "v1.4.0"),
        (f"[{{'location': {POINT}}}]", "v1.5.0"),
        (POINT, "v1.5.0"),
        ("1::variant", "v1.5.0"),
        ("list_zip([1], [2])", "v2.0.0"),
        ("{}", "v2.0.0"),
        ("'2020-01-01 00:00:00.123456789+00'::timestamptz_ns", "v2.0.0"),
    ],
)
def test_parquet_or_computed_type_is_stored_intact(shop, expression, expected_version):
    create_v1_database(shop)
    source = f"(select {expression} as value)"
    if expression in (POINT, "1::variant"):
        duckdb.sql(f"copy {source} to '{shop.root}/input.parquet'")
        source = "'input.parquet'"
    shop.write_model("stored", f"select * from {source}", pre_hook="insert into log values (1)")
    shop.run_make()
    description = "select typeof(value), value::varchar from"
    expected = duckdb.sql(f"{description} (select {expression} as value)").fetchall()
    assert shop.query_rows(f"{description} stored") == expected
    assert shop.query_rows("from log") == [(1,)]
    assert get_storage_version(shop) == expected_version


def test_upgrade_during_a_parallel_build_rebuilds_nothing_afterwards(shop):
    create_v1_database(shop)
    sql = "select cast('a' as text) as a union all select 'b' union all select 'c'"
    shop.write_model("letters", sql, materialized="view")
    shop.write_model("events", "from {{ ref('letters') }}", materialized="incremental")
    shop.run_make()
    for index in range(12):
        value = {3: POINT, 5: "(1, 'a')", 6: POINT}.get(index, "1")
        shop.write_model(f"model_{index}", f"select {value} as value, i from range(100000) t(i)")
    assert "upgraded shop.duckdb from storage version v1.0.0" in shop.run_make("-j8").output
    assert shop.query_rows("select distinct typeof(value) from model_3") == [(POINT_TYPE,)]
    shop.run_command("rm -r target")
    assert shop.run_make().built_nodes == set()
    assert shop.query_rows("select count(*) from events") == [(3,)]


def test_only_the_attached_file_that_requires_it_is_upgraded(shop):
    create_v1_database(shop)
    create_v1_database(shop, "maps.duckdb")
    write_profile(shop, attach=[{"path": "maps.duckdb"}])
    shop.write_model("locations", f"select {POINT} as value", database="maps")
    shop.run_make()
    assert shop.query_rows("select typeof(value) from locations", "maps.duckdb") == [(POINT_TYPE,)]
    assert (get_storage_version(shop), get_storage_version(shop, "maps.duckdb")) == (
        "v1.0.0",
        "v1.5.0",
    )


@pytest.mark.parametrize(
    ("hook", "query"),
    [
        ("create or replace macro twice(a integer) as a * 2", "select twice(1) = 2"),
        (f"create table Locations as select {POINT} as g", "select st_crs(g) > '' from locations"),
        (
            f"insert into log values (1); alter table log add column g {POINT_TYPE}",
            "select typeof(g) != 'GEOMETRY' from log",
        ),
    ],
)
def test_hook_upgrades_the_file(shop, hook, query):
    create_v1_database(shop)
    shop.write_files({"dbt_project.yml": f'{PROJECT}on-run-start: ["{hook}"]'})
    shop.write_model("orders", "select 1 as id")
    shop.run_make()
    assert shop.query_rows(query) == [(True,)]


@pytest.mark.parametrize("materialized", ["view", "incremental", "external"])
def test_other_materializations_keep_the_crs(shop, materialized):
    shop.write_model("locations", f"select {POINT} as value", materialized=materialized)
    shop.run_make()
    assert shop.query_rows("select typeof(value) from locations") == [(POINT_TYPE,)]


def test_python_model_keeps_the_crs(shop):
    code = f'def model(dbt, session):\n    return session.sql("select {POINT} as value")\n'
    shop.write_files({"models/locations.py": code})
    shop.run_make()
    assert shop.query_rows("select typeof(value) from locations") == [(POINT_TYPE,)]


def test_version_pinned_in_the_profile_is_an_error_instead_of_a_lost_crs(shop):
    write_profile(shop, config_options={"storage_compatibility_version": "v1.0.0"})
    shop.write_model("locations", f"select {POINT} as value")
    assert "storage_compatibility_version` to v1.5.0" in shop.run_make(ok=False).output
    assert get_storage_version(shop) == "v1.0.0"
    write_profile(shop, config_options={"storage_compatibility_version": "v1.5.0"})
    shop.run_make()
    assert shop.query_rows("select typeof(value) from locations") == [(POINT_TYPE,)]


def test_type_check_does_not_abort_a_transaction_that_renames_a_table(shop):
    hook = (
        "create table staged as select 1 as id; alter table staged rename to published;"
        " alter table if exists absent add column id integer"
    )
    shop.write_model("orders", "select 1 as id", post_hook=hook)
    shop.run_make()
    assert shop.query_rows("from published") == [(1,)]


def test_table_that_a_python_model_creates_keeps_the_crs(shop):
    statement = f"create table side as select {POINT} as location"
    code = f"def model(dbt, session):\n    session.execute({statement!r})\n"
    shop.write_files({"models/locations.py": code + "    return session.sql('select 1 as id')"})
    create_v1_database(shop)
    shop.query_rows("create table dropped (id int); create view broken as from dropped", write=True)
    shop.query_rows("drop table dropped", write=True)
    assert "the upgrade is complete: run again" in shop.run_make(ok=False).output
    shop.run_make()
    assert shop.query_rows("select typeof(location) from side") == [(POINT_TYPE,)]


@pytest.mark.parametrize(("value", "version"), [("1", "v1.4.0+"), ("1::variant", "v1.5.0+")])
def test_new_file_has_the_oldest_storage_version_that_the_project_allows(shop, value, version):
    shop.write_model("first", "select 1 as n")
    shop.run_make()
    shop.write_model("second", f"select {value} as n")
    shop.run_make()
    tags = shop.query_rows(
        "select tags['storage_version'] from duckdb_databases() where not internal"
    )
    assert tags == [(version,)]
