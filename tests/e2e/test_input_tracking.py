"""A change to a file, a database object, a setting or the date rebuilds its readers."""

import os
import shutil
from datetime import date

import pytest
from support.project import PROFILE, PROJECT

SOURCES_YAML = "sources: [{name: grid, schema: main, tables: [{name: readings}]}]"


def test_retargeted_symlink_rebuilds_its_reader(shop):
    shop.write_files({"jan.csv": "n\n1\n", "feb.csv": "n\n2\n"})
    shop.write_model("latest", "select n from 'now.csv'")
    os.symlink("jan.csv", shop.root / "now.csv")
    shop.run_make()
    shop.run_command("ln -sf feb.csv now.csv")
    shop.run_make()
    assert shop.query_rows("from latest") == [(2,)]


def test_edit_that_preserves_size_and_mtime_is_detected(shop):
    shop.write_files({"in.csv": "n\n1\n"})
    shop.write_model("copy", "select n from 'in.csv'")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.run_command(
        "cp -p in.csv original && printf 'n\\n2\\n' > in.csv && touch -r original in.csv"
    )
    shop.run_make()
    assert shop.query_rows("from copy") == [(2,)]


def test_database_restored_from_a_backup_is_rebuilt(shop):
    shop.write_model("answer", "select 1 as n")
    shop.run_make()
    shop.run_command("cp -p shop.duckdb backup")
    shop.write_model("answer", "select 2 as n")
    shop.run_make()
    shop.run_command("cp -p backup shop.duckdb")
    shop.run_make()
    assert shop.query_rows("from answer") == [(2,)]


def test_time_zone_from_the_environment_or_the_profile_is_an_input(shop):
    shop.write_model("noon", "select hour(timestamptz '2025-01-01 12:00:00+00') as h")
    shop.run_make(env={"TZ": "UTC"})
    shop.run_make(env={"TZ": "Asia/Tokyo"})
    assert shop.query_rows("from noon") == [(21,)]
    zone = "threads: 4, settings: {TimeZone: Europe/Paris}"
    shop.write_files({"profiles.yml": PROFILE.replace("threads: 4", zone)})
    shop.run_make(env={"TZ": "Asia/Tokyo"})
    assert shop.query_rows("from noon") == [(13,)]


@pytest.mark.parametrize("source", ["{{ ref('calendar') }}", "(select current_date)"])
def test_reader_of_current_date_is_rebuilt_only_after_midnight(shop, source):
    assert shutil.which("faketime"), "this test requires faketime: apt-get install faketime"
    shop.write_model("calendar", "select current_date as day", materialized="view")
    shop.write_model("report", f"from {source}")
    shop.write_model("unrelated", "select 1 as n")
    shop.run_command("mkgen > Makefile")

    def run_make_at(timestamp):
        """Start the clock of make and its subprocesses at `timestamp`. File times stay real."""
        env = {"TZ": "Asia/Tokyo", "NO_FAKE_STAT": "1"}
        return shop.run_command(f"faketime '{timestamp}' make", env=env)

    assert run_make_at("2100-03-01 00:01").built_nodes == {"calendar", "report", "unrelated"}
    # Midnight in UTC is at 09:00. A run that times out still ends before midnight in Tokyo.
    for time_of_day in ("12:00", "23:55"):
        assert run_make_at(f"2100-03-01 {time_of_day}").built_nodes == set()
    assert shop.query_rows("from report") == [(date(2100, 3, 1),)]

    assert run_make_at("2100-03-02 00:00:05").built_nodes == {"report"}
    assert shop.query_rows("from report") == [(date(2100, 3, 2),)]
    assert run_make_at("2100-03-02 00:05").built_nodes == set()


def test_nested_database_macro_is_an_input(shop):
    shop.query_rows("create macro rate() as 2; create macro gross(n) as n * rate()", write=True)
    shop.write_model("price", "select gross(10) as n")
    shop.write_model("other", "select 1 as n")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.query_rows("create or replace macro rate() as 3", write=True)
    assert shop.run_make().built_nodes == {"price"}
    assert shop.query_rows("from price") == [(30,)]


def test_file_behind_an_unmanaged_source_view_is_an_input(shop):
    shop.write_files({"models/sources.yml": SOURCES_YAML, "mw.csv": "mw\n5\n"})
    shop.query_rows("create view readings as from 'mw.csv'", write=True)
    shop.write_model("peak", "select max(mw) as mw from {{ source('grid', 'readings') }}")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.write_files({"mw.csv": "mw\n9\n"})
    shop.run_make()
    assert shop.query_rows("from peak") == [(9,)]


def test_macros_and_output_files_of_a_hook_are_tracked(shop):
    shop.write_files(
        {"macros/m.sql": "{% macro increment() %}update {{ this }} set n = n + 1{% endmacro %}"}
    )
    shop.write_model(
        "answer", "select 1 as n", post_hook=["{{ increment() }}", "copy {{ this }} to 'out.csv'"]
    )
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.write_files(
        {"macros/m.sql": "{% macro increment() %}update {{ this }} set n = n + 2{% endmacro %}"}
    )
    shop.run_make()
    shop.write_files({"out.csv": None})
    shop.run_make()
    assert (shop.root / "out.csv").read_text() == "n\n3\n"


def test_collation_is_part_of_the_table_fingerprint(shop):
    shop.write_model("matches", "select count(*) as n from {{ ref('names') }} where name = 'ADA'")
    for collation, expected_count in [("", 0), ("collate nocase", 1)]:
        shop.write_model("names", f"select 'ada' {collation} as name")
        shop.run_make()
        assert shop.query_rows("from matches") == [(expected_count,)]


def test_new_column_that_shadows_an_outer_name_rebuilds_its_reader(shop):
    shop.write_model("inner_rows", "select 1 as a")
    shop.write_model(
        "reader", "select (select b from {{ ref('inner_rows') }}) as n from (select 7 as b)"
    )
    shop.run_make()
    shop.write_model("inner_rows", "select 1 as a, 2 as b")
    shop.run_make()
    assert shop.query_rows("from reader") == [(2,)]


def test_cached_csv_source_is_not_referenced_by_stored_relations(shop):
    source = "sources: [{name: raw, tables: [{name: t, meta: {external_location: t.csv}}]}]"
    shop.write_files({"models/sources.yml": source, "t.csv": "n\n1\n"})
    shop.write_model("staged", "select n from {{ source('raw', 't') }}", materialized="view")
    shop.write_model("total", "select sum(n) as n from {{ ref('staged') }}")
    shop.run_make()
    shop.write_files({"t.csv": "n\n5\n"})
    assert shop.query_rows("from staged") == [(5,)]
    shop.write_model("named", "select filename, t.n from {{ source('raw', 't') }}")
    shop.run_make()
    assert shop.query_rows("from total, named") == [(5, "t.csv", 5)]


def test_database_that_a_hook_attaches_is_checked_on_every_run(shop):
    hook = "on-run-start: [\"attach if not exists 'ext.duckdb' as ext (read_only)\"]"
    shop.write_files({"dbt_project.yml": PROJECT + hook})
    shop.query_rows("create table t as select 1 as n", "ext.duckdb", write=True)
    shop.write_model("copy", "select n from ext.main.t")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.query_rows("update t set n = 2", "ext.duckdb", write=True)
    shop.run_make()
    assert shop.query_rows("from copy") == [(2,)]


@pytest.mark.parametrize(
    ("hook", "sql", "values"),
    [
        ("set global TimeZone = 'Etc/GMT-N'", "hour(timestamptz '2025-01-01 00:00:00+00')", [1, 2]),
        ("create or replace type cost as decimal(9, N)", "(1.26::cost * 100)::int", [130, 126]),
    ],
)
def test_settings_and_types_from_on_run_start_are_inputs(shop, hook, sql, values):
    hook = hook.replace("N", "{{ env_var('DIGIT') }}")
    shop.write_files({"dbt_project.yml": PROJECT + f'on-run-start: ["{hook}"]'})
    shop.write_model("answer", f"select {sql} as n")
    for digit, value in enumerate(values, 1):
        shop.run_make(env={"DIGIT": str(digit)})
        assert shop.query_rows("from answer") == [(value,)]
    assert shop.run_make(env={"DIGIT": "2"}).built_nodes == set()


def test_macro_in_a_file_that_a_hook_attaches_is_an_input(shop):
    hook = "on-run-start: attach if not exists 'lib.duckdb' as lib (read_only)\n"
    shop.write_files({"dbt_project.yml": PROJECT + hook})
    shop.write_model("rates", "select lib.rate(1) as rate")

    for factor in (2, 3):
        shop.query_rows(
            f"create or replace macro rate(x) as x * {factor}", "lib.duckdb", write=True
        )
        assert shop.run_make().built_nodes == {"rates"}
        assert shop.query_rows("from rates") == [(factor,)]
    assert shop.run_make().built_nodes == set()
