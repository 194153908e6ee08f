"""A project whose table `result` is refreshed incrementally, and compared with its own query."""

import contextlib
import json
import random
from collections import Counter

import duckdb

from support.project import PROJECT

SALES = "read_csv('raw/*.csv')"
SHOPS = "shop,region\na,north\nb,north\nc,south\nc,coast\n"


def format_sales_csv(month, revision=0):
    """Has duplicate rows, ids of the month before, and NULLs in `shop`, `amount` and `note`."""
    generator = random.Random(month * 10 + revision)
    rows = [
        f"{month * 100 + number - generator.choice([0, 0, 0, 100])},"
        f"{generator.choice(['a', 'b', 'c', 'd', ''])},"
        f"2026-{month:02}-{generator.randint(1, 4):02},"
        f"{generator.choice([generator.randint(-20, 90)] * 9 + [''])},"
        f"{generator.choice(['x y', 'y', 'x z z', ''])}"
        for number in range(30)
    ]
    return "\n".join(["id,shop,day,amount,note", *rows, *rows[:3], ""])


def set_refresh_mode(project, mode):
    meta = f"    +meta: {{mkgen: {{refresh_mode: {mode}}}}}\n"
    project.write_files({"dbt_project.yml": PROJECT + meta})


def expand_refs(sql):
    return sql.replace("$sales", "{{ ref('sales') }}").replace("$shops", "{{ ref('shops') }}")


def build_sales_project(project, queries, **sales_config):
    """`queries` has the SQL of each further model, which names `$sales` and `$shops`."""
    set_refresh_mode(project, "incremental")
    files = {f"raw/0{month}.csv": format_sales_csv(month) for month in (1, 2, 3)}
    project.write_files(files | {"seeds/shops.csv": SHOPS})
    project.write_model("sales", f"select * from {SALES}", **sales_config)
    for name, sql in queries.items():
        project.write_model(name, expand_refs(sql))
    return project.run_make()


def assert_matches_query(project, name, sql):
    sql = sql.replace("$sales", "parsed_sales").replace("$shops", "shops")
    with contextlib.chdir(project.root), duckdb.connect("shop.duckdb", read_only=True) as database:
        if "parsed_sales" in sql:  # a query would read several files in no fixed order
            database.execute(f"create temp table parsed_sales as from {SALES}")
        actual, expected = (database.sql(f"from {source}") for source in (f'"{name}"', f"({sql})"))
        assert (actual.columns, actual.types) == (expected.columns, expected.types), name
        assert Counter(map(repr, actual.fetchall())) == Counter(map(repr, expected.fetchall())), (
            name
        )


def list_refreshed_tables(project):
    results = json.loads((project.root / "target/run_results.json").read_text())["results"]
    return {
        result["unique_id"].split(".")[2]
        for result in results
        if result["adapter_response"].get("code") == "INCREMENTAL"
    }


def list_refresh_tables(project, kind=""):
    """Return the stored tables of `kind`, "index" or "delta"."""
    sql = f"select table_name from duckdb_tables() where table_name like 'refresh_{kind}%'"
    return [name for (name,) in project.query_rows(sql)]


def get_refresh_record(project, name):
    [(content,)] = project.query_rows(
        f"select arg_max(content, serial) from _mkgen.records where record_key = 'shop.main.{name}'"
    )
    return json.loads(content).get("refresh")
