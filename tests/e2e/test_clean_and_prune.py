"""`clean` deletes only files that mkgen wrote, and `prune` keeps relations that are still read."""

import hashlib
import json

import pytest
from support.project import PROJECT

CONTENT = "select 1 as id"


def list_files(shop):
    return {str(path.relative_to(shop.root)) for path in shop.root.rglob("*") if path.is_file()}


def test_clean_removes_every_file_that_mkgen_wrote(shop):
    shop.write_model("orders", CONTENT)
    shop.write_files({"tests/failing.sql": "{{ config(severity='warn') }} select 1 as id"})
    shop.run_make("orders all docs report")
    shop.run_command("mkgen compile && mkgen docs generate && mkgen why")
    shop.run_make("clean")
    assert [path for path in list_files(shop) if path.startswith("target/")] == []


def test_clean_ignores_entries_of_a_restored_list(shop):
    files = ["models/orders.sql", "target/notes.sql", "target/compiled/user.sql", "~/user.sql"]
    shop.write_files(dict.fromkeys(files, CONTENT))
    (shop.root / "target/compiled/link").symlink_to(shop.root / "models")
    paths = [
        *("models/orders.sql", "target/notes.sql", "~/user.sql", "bad\0path", "target/compiled"),
        *("target/compiled/../../models/orders.sql", "target/compiled/link/orders.sql"),
        str(shop.root / "models/orders.sql"),
    ]
    digests = dict.fromkeys(paths, hashlib.sha256(CONTENT.encode()).hexdigest())
    for content in (files, digests | {"target/compiled/user.sql": "other"}, 7, [[]]):
        shop.write_files({"target/mkgen/written.json": json.dumps(content)})
        shop.run_command("mkgen clean")
        assert list_files(shop) >= set(files)


@pytest.mark.parametrize(
    "link", ["target", "target/mkgen", "target/mkgen/targets", "target/docs", "target/report_rows"]
)
def test_clean_deletes_nothing_through_a_symbolic_link(shop, link):
    files = {f"user/{name}" for name in ("index.html", "test.a.b.csv", "mkgen/x", "dev/notes.txt")}
    shop.write_files(dict.fromkeys(files, CONTENT))
    (shop.root / link).parent.mkdir(parents=True, exist_ok=True)
    (shop.root / link).symlink_to(shop.root / "user")
    shop.run_command("mkgen clean")
    assert list_files(shop) >= files


def test_clean_keeps_user_files_when_the_target_path_is_the_project(shop):
    shop.write_files({"dbt_project.yml": f"{PROJECT}target-path: ."})
    files = ["docs/index.html", "report.html", "catalog.json", "report_rows/latest.2024.csv"]
    shop.write_files(
        dict.fromkeys([*files, "models/orders.sql", "target/mkgen/notes.txt"], CONTENT)
    )
    expected = list_files(shop)
    shop.run_command("mkgen compile && mkgen clean")
    assert list_files(shop) == expected


READ_RATES = "{% macro read_table() %}select * from rates{% endmacro %}"
READERS = {
    "hook through a macro": {
        "macros/read.sql": READ_RATES,
        "models/other.sql": "{{ config(post_hook='{{ read_table() }}') }} select 1 as id",
    },
    "on-run-end through a var": {
        "dbt_project.yml": f"{PROJECT}vars: {{t: rates}}\non-run-end: [\"from {{{{ var('t') }}}}\"]"
    },
    "test": {"tests/positive.sql": "select * from rates where rate < 0"},
    "sql_header": {
        "models/other.sql": "{{ config(sql_header='create temp table t as from rates;') }} from t"
    },
    "incremental branch": {
        "models/other.sql": "{{ config(materialized='incremental') }} select 1 as id"
        " {% if is_incremental() %} from range(1), rates {% endif %}"
    },
    "branch for another target": {
        "models/other.sql": "select 1 {% if target.name == 'ci' %} from main.rates {% endif %}"
    },
    "query run from Jinja": {
        "models/other.sql": "{% do run_query('select * from rates') %} select 1 as id"
    },
    "source in a target that attaches the file": {
        "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb},"
        " ci: {type: duckdb, path: ci.duckdb, attach: [{path: shop.duckdb, alias: up}]},"
        " broken: {type: duckdb, path: \"{{ env_var('UNSET') }}\"}}}",
        "models/sources.yml": "sources: [{name: raw, database: up, tables: [{name: rates}],"
        " schema: \"{{ 'main' if target.name == 'ci' else 'raw' }}\"}]",
    },
}


def build_and_orphan_rates(shop):
    shop.write_model("rates", "select 2 as rate")
    shop.write_model("unused", "select 2 as rate")
    shop.run_command("mkgen build")
    shop.write_files({"models/rates.sql": None, "models/unused.sql": None})


def assert_only_unused_is_dropped(shop):
    assert shop.run_command("mkgen prune --drop").output.count("dropped the table main.unused") == 1
    assert shop.query_rows("from rates") == [(2,)]


@pytest.mark.parametrize("reader", READERS)
def test_prune_keeps_a_table_that_the_project_reads(shop, reader):
    build_and_orphan_rates(shop)
    shop.write_files(READERS[reader])
    assert_only_unused_is_dropped(shop)


@pytest.mark.parametrize(
    "definition",
    [
        "macro get_rate() as (select rate from rates)",
        "macro get_rates() as table from query_table('rates')",
        "view user_rates as from query('select * from rates')",
    ],
)
def test_prune_keeps_a_table_that_a_stored_object_reads(shop, definition):
    build_and_orphan_rates(shop)
    shop.query_rows(f"create {definition}", write=True)
    assert_only_unused_is_dropped(shop)


def test_prune_drops_the_old_table_of_a_model_that_moved(shop):
    shop.write_model("rates", "select 2 as rate")
    shop.write_model("reader", "{% set n = 1 %} with rates as (from {{ ref('rates') }}) from rates")
    shop.run_command("mkgen build")
    shop.write_model("rates", "select 2 as rate", schema="finance")
    assert (
        "dropped the table main.rates"
        in shop.run_command("mkgen build && mkgen prune --drop").output
    )


def test_clean_removes_the_temporary_files_of_a_killed_run(shop):
    names = ["mkgen/parse-cache", "mkgen/plans/default", "manifest.json", "docs/index.html"]
    shop.write_files({f"target/{name}.0123456789ab.tmp": "" for name in names})
    expected = {"target/notes.0123456789ab.tmp", "target/manifest.json.old.tmp"}
    shop.write_files(dict.fromkeys(expected, CONTENT))
    shop.run_command("mkgen clean")
    assert {path for path in list_files(shop) if path.startswith("target/")} == expected


@pytest.mark.parametrize(
    "setting",
    [
        "meta: {external_location: '(select * from orders)'}",
        "config: {loaded_at_query: 'select max(id) from main.orders'}",
    ],
)
def test_prune_keeps_a_table_that_the_sql_of_a_source_reads(shop, setting):
    shop.write_model("orders", CONTENT)
    shop.run_make()
    source = f"sources: [{{name: raw, tables: [{{name: events, {setting}}}]}}]"
    shop.write_files({"models/orders.sql": None, "models/sources.yml": source})
    assert "the source raw.events mentions it" in shop.run_command("mkgen prune --drop").output
    assert shop.query_rows("from orders") == [(1,)]


def test_hints_of_prune_and_compact_keep_the_target(shop):
    shop.write_model("orders", CONTENT)
    assert "`mkgen build --target prod`" in shop.run_command("mkgen compact -t prod", False).output
    output = shop.run_command("mkgen prune --drop unknown -t prod", False).output
    assert "`mkgen prune --target prod` lists" in output
