"""A change that cannot affect a node does not rebuild it."""

import shutil

from support.project import PROJECT

SOURCES_YAML = "sources: [{name: grid, schema: main, tables: [{name: readings}]}]"
APPEND = {"materialized": "incremental"}


def test_relocated_project_with_its_cache_rebuilds_nothing(shop, tmp_path_factory):
    shop.write_files({"seeds/n.csv": "n\n1\n"})
    shop.write_model("log", "from {{ ref('n') }}", **APPEND)
    shop.write_model("formatted", "select n::text as n from {{ ref('log') }}", materialized="view")
    shop.run_make()
    shop.root = shutil.copytree(shop.root, tmp_path_factory.mktemp("ci") / "restored")
    assert shop.run_make().built_nodes == set()


def test_view_whose_stored_sql_is_normalized_is_not_rebuilt(shop):
    sql = "select cast('a' as text) as a union all select 'b' union all select 'c'"
    shop.write_model("letters", sql, materialized="view")
    shop.write_model("row_count", "select count(*) as n from {{ ref('letters') }}")
    shop.run_make()
    shop.run_command("rm -r target")
    assert shop.run_make().built_nodes == set()
    shop.query_rows("create or replace view letters as select 'z' as a", write=True)
    assert shop.run_make().built_nodes == {"letters"}


def test_source_that_a_hook_reloads_is_compared_by_content(shop):
    hook = "on-run-start: [\"create or replace table readings as from 'mw.csv'\"]\n"
    shop.write_files({"models/sources.yml": SOURCES_YAML, "mw.csv": "mw\n5\n"})
    shop.write_files({"dbt_project.yml": PROJECT + hook})
    shop.write_model("peak", "select max(mw) as mw from {{ source('grid', 'readings') }}")
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.write_files({"mw.csv": "mw\n9\n"})
    assert shop.run_make().built_nodes == {"peak"}


def test_tag_or_description_change_rebuilds_nothing(shop):
    shop.write_files({"seeds/n.csv": "n\n1\n"})
    shop.write_model("log", "from {{ ref('n') }}", **APPEND)
    shop.write_model("row_count", "select count(*) as n from {{ ref('log') }}")
    shop.run_make()
    shop.write_model("log", "from {{ ref('n') }}", tags=["daily"], **APPEND)
    shop.write_files({"models/m.yml": "models: [{name: row_count, description: How many.}]"})
    result = shop.run_make()
    assert result.built_nodes == set() and "FULL_REFRESH" not in result.output


def test_only_the_readers_of_a_changed_column_run_and_why_names_it(shop):
    shop.write_model("wide", "select 1 as a, 2 as b")
    shop.write_model("renamed", "select a as x, b as y from {{ ref('wide') }}", materialized="view")
    shop.write_model("reads_a", "select x from {{ ref('renamed') }}")
    shop.write_model("filters_b", "select a from {{ ref('wide') }} where b > 0")
    shop.write_model("reads_all", "select * from {{ ref('wide') }}")
    shop.run_make()
    shop.write_model("wide", "select 1 as a, 2 as b, 3 as c")
    assert shop.run_make().built_nodes == {"wide", "reads_all"}
    shop.write_model("wide", "select 1 as a, 5 as b, 3 as c")
    shop.run_make("wide")
    assert "filters_b will run: wide.b changed" in shop.run_command("mkgen why").output
    assert shop.run_make().built_nodes == {"filters_b", "reads_all"}


def test_filtered_test_reads_only_its_own_columns(shop):
    test = "{not_null: {config: {where: 'b > 0'}}}"
    shop.write_files(
        {"models/t.yml": f"models: [{{name: t, columns: [{{name: a, tests: [{test}]}}]}}]"}
    )
    for values, is_tested in [
        ("1, 1, 1", True),
        ("1, 1, 2", False),
        ("1, 2, 2", True),
        ("2, 2, 2", True),
    ]:
        shop.write_model("t", f"from (values ({values})) v(a, b, c)")
        assert shop.run_make().tested_nodes == ({"not_null_t_a"} if is_tested else set())
