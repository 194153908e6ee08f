"""`mkgen verify` reports every table that differs from its SQL, and no other."""

import pytest

from mkgen.engines.duckdb.engine import open_connection
from mkgen.maintenance.row_multisets import compare_multisets

NUMBERS = "select range as id, range % 3 as kind from range(10)"
REFRESH_TABLES_SQL = (
    "select table_name from duckdb_tables() where schema_name = '_mkgen'"
    " and table_name like 'refresh%' order by all"
)


def run_verify(shop, arguments="", exit_code=0):
    """Return the rest of each output line, by its first word."""
    result = shop.run_command(f"mkgen verify {arguments}", ok=None)
    assert result.exit_code == exit_code, result.output
    return dict(line.split(" ", 1) for line in result.output.splitlines())


def replace_without_record(shop, *statements):
    """Modify tables and delete their records, so that only the comparison can detect it."""
    shop.query_rows(";".join([*statements, "delete from _mkgen.records"]), write=True)


def test_intact_tables_match_and_the_database_is_unchanged(shop):
    models = {
        "names": 'select 1 as id, 2 as id, 3 as "a ""b""", 1 + 1, null as c0, 5 as position;',
        "nested": "select [{x: 1.5::double, y: 'a'}] as l, map {'k': [1]} as m, 'a'::enum('a') e",
        "unhashable": "select union_value(n := 1) as u, 1::variant as v, '{}'::json as j",
        "collated": "select c collate nocase c from (values ('b'), ('A'), ('a')) t(c) order by 1",
        "sorted": f"{NUMBERS} order by kind desc, -range -- comment",
        "hidden_key": "select range % 3 as kind from range(9) order by range",
        "no_rows": f"{NUMBERS} where false",
        "pivoted": f"pivot ({NUMBERS}) on kind using sum(id)",
    }
    for name, sql in models.items():
        shop.write_model(name, sql)
    shop.write_model("header", "select 7 / 2 as n", sql_header="set integer_division = true;")
    shop.write_model("indexed", NUMBERS, post_hook="create index i on {{ this }} (id)")
    shop.write_model("contracted", "select 1.25 as b, 2 as a", contract={"enforced": True})
    columns = "[{name: a, data_type: int}, {name: b, data_type: 'decimal(3, 2)'}]"
    shop.write_files({"models/m.yml": f"models: [{{name: contracted, columns: {columns}}}]"})
    shop.run_make()
    content = (shop.root / "shop.duckdb").read_bytes()

    lines = run_verify(shop)

    assert lines["mkgen:"] == "11 equal", lines
    assert lines["sorted"] == "matches: 10 rows"
    assert (shop.root / "shop.duckdb").read_bytes() == content


def test_modified_tables_are_named_without_their_values(shop):
    for name in ("updated", "duplicated", "retyped", "intact"):
        shop.write_model(name, NUMBERS)
    shop.write_model("child", "select * from {{ ref('updated') }}")
    shop.write_model("clock", "select now() as loaded_at")
    shop.run_make()
    shop.query_rows(
        "update updated set kind = 987654 where id < 2; delete from clock;"
        " insert into duplicated from duplicated limit 1; alter table retyped alter kind type int",
        write=True,
    )

    lines = run_verify(shop, exit_code=1)

    modified = "it was modified outside its build"
    assert lines["updated"] == f"differs: 2 missing rows and 2 extra rows (in kind); {modified}"
    assert lines["duplicated"] == f"differs: 0 missing rows and 1 extra row; {modified}"
    assert lines["retyped"] == f"differs: the column kind is INTEGER, not BIGINT; {modified}"
    assert lines["clock"] == f"differs: {modified}"
    assert lines["child"] == "is out of date: updated.kind changed"
    assert run_verify(shop, "intact") == {"intact": "matches: 10 rows", "mkgen:": "1 equal"}
    assert "updated" not in run_verify(shop, "--exclude updated", exit_code=1)


def test_tables_that_are_not_compared_get_a_reason_and_fail_if_named(shop):
    shop.write_model("events", NUMBERS, materialized="incremental")
    shop.write_model("clock", "select now() as loaded_at")
    shop.write_model("hooked", NUMBERS, post_hook="delete from {{ this }} where id = 1")
    shop.write_model("patched", NUMBERS)
    hook = "delete from {{ ref('patched') }} where id = 1"
    shop.write_model("patcher", "select 1 as id", post_hook=hook)
    shop.write_model("edited", NUMBERS)
    shop.write_model("a_view", NUMBERS, materialized="view")
    shop.write_files({"models/py.py": "def model(dbt, session):\n  return session.sql('select 1')"})
    shop.run_make()
    shop.write_model("edited", "select 1 as id")
    shop.write_model("unbuilt", NUMBERS)

    lines = run_verify(shop)

    assert lines["edited"] == "is out of date: its SQL changed"
    reasons = {"events": "incremental", "clock": "now()", "hooked": "post-hooks", "py": "Python"}
    for name, reason in (reasons | {"unbuilt": "not built", "patched": "hook of patcher"}).items():
        assert lines[name].startswith("is not compared") and reason in lines[name], lines
    for arguments in ("edited", "a_view", "--select events"):
        assert "cannot be verified" in run_verify(shop, arguments, exit_code=2)["mkgen:"]
    assert "no model is named" in run_verify(shop, "evnts", exit_code=2)["mkgen:"]


def test_failing_sql_is_reported_without_the_value_in_its_error(shop):
    shop.query_rows("create table raw as select '1' as text", write=True)
    shop.write_model("parsed", "select text::int as n from raw")
    shop.run_make()
    replace_without_record(shop, "update raw set text = 'private'")

    line = run_verify(shop, exit_code=1)["parsed"]

    assert line.startswith("failed") and "private" not in line
    assert "private" in shop.run_command(line.split("`")[1], ok=False).output


def test_ties_sort_order_and_float_noise(shop):
    shop.write_model("top", f"select arg_max(id, kind) id from ({NUMBERS})", materialized="view")
    shop.write_model("tied", "select *, row_number() over (order by id) n from {{ ref('top') }}")
    shop.write_model("sorted", f"{NUMBERS} order by kind desc")
    shop.write_model("tie_order", f"{NUMBERS} order by kind desc")
    shop.write_model("by_all", f"{NUMBERS} order by all desc")
    shop.write_model("total", "select sum(range / 7) as x from range(99)")
    shop.write_model("copied", "select 1e-12::double as x")
    shop.run_make()
    replace_without_record(
        shop,
        "update tied set id = -1",
        "create or replace table sorted as from sorted order by id",
        "create or replace table by_all as from by_all order by id",
        "create or replace table tie_order as from tie_order order by kind desc, hash(id)",
        "update total set x = x * (1 + 1e-13); update copied set x = 2e-12",
    )

    lines = run_verify(shop, exit_code=1)

    assert "ties may be the cause: it uses row_number(), arg_max() in the view top" in lines["tied"]
    assert lines["sorted"] == "differs: its rows are not in the order of its ORDER BY"
    assert lines["by_all"] == lines["sorted"]
    assert lines["tie_order"] == "matches: 10 rows"
    assert lines["total"] == "matches: 1 row, within the float tolerance"
    assert lines["copied"].startswith("differs: 1 missing row and 1 extra row (in x)")


@pytest.mark.parametrize(
    ("stored", "fresh", "expected_counts"),
    [
        ("(null::int)", "(0)", (1, 1)),
        ("(null::double)", "(0e0)", (1, 1)),
        ("('a'), ('a'), ('b')", "('a'), ('b'), ('b'), ('b')", (2, 1)),
        ("('a' collate nocase)", "('A' collate nocase)", (1, 1)),
        ("(1, 2), (2, 1)", "(1, 1), (2, 2)", (2, 2)),
        ("(union_value(n := 1))", "(union_value(n := 2))", (1, 1)),
        ("(0e0)", "('-0.0'::double)", (0, 0)),
        ("(3e-11)", "(-2e-10)", (0, 0)),
        ("(1.49999999999999e0)", "(1.50000000000001e0)", (0, 0)),
        ("(1e0)", "(1.00001e0)", (1, 1)),
        ("(1::float)", "(1.0000002::float)", (0, 0)),
        ("('inf'::double), ('nan'::double)", "('-inf'::double), ('nan'::double)", (1, 1)),
        ("('inf'::double)", "(1e0)", (1, 1)),
        ("(1, 1e0), (2, 2e0)", "(1, 2e0), (2, 1e0)", (2, 2)),
        # The noise in the first column reverses the sorted order.
        ("(1e0, 5e0), (1 + 2e-13, 7e0)", "(1 + 3e-13, 5e0), (1 + 1e-13, 7e0)", (0, 0)),
        ("(1e0, 5e0), (2e0, 7e0)", "(1e0, 7e0), (2e0, 5e0)", (2, 2)),
        ("(1e0), (2e0), (3e0)", "(2 + 1e-13), (3 + 1e-13)", (0, 1)),
        ("(1e0), (1e0), (1e0)", "(1 + 1e-13), (1 - 1e-13)", (0, 1)),
        ("([{x: 1e0, n: 'a'}, null])", "([{x: 1 + 1e-13, n: 'a'}, null])", (0, 0)),
        ("({x: 1e0, n: 1000000000000})", "({x: 1e0, n: 1000000000001})", (1, 1)),
        ("([1e0, 2e0])", "([2e0, 1e0])", (1, 1)),
        ("(map {'a': 1e0})", "(map {'a': 1 + 1e-13})", (0, 0)),
    ],
)
def test_multiset_comparison_counts_missing_and_extra_rows(stored, fresh, expected_counts):
    table_sql, query_sql = (f"from (values {rows})" for rows in (stored, fresh))
    with open_connection({}) as connection:
        schema = connection.describe_query(table_sql)
        difference = compare_multisets(connection, table_sql, query_sql, schema, True)

    assert (difference.missing_count, difference.extra_count) == expected_counts


def test_prune_drops_refresh_tables_with_their_model_and_compact_keeps_them(shop):
    meta = {"mkgen": {"refresh_mode": "incremental"}}
    shop.write_files({"raw/1.csv": "id,n\n1,2\n2,3\n"})
    shop.write_model("kept", "select id, sum(n) as n from 'raw/*.csv' group by id", meta=meta)
    shop.run_make()
    kept_tables = shop.query_rows(REFRESH_TABLES_SQL)
    shop.write_model("old", "select n, count(*) as c from 'raw/*.csv' group by n", meta=meta)
    shop.run_make()
    assert set() < set(kept_tables) < set(shop.query_rows(REFRESH_TABLES_SQL))
    shop.write_files({"models/old.sql": None})

    assert [
        line.split()[0] for line in shop.run_command("mkgen prune").output.splitlines()[2:]
    ] == ["main.old"]
    shop.run_command("mkgen prune --drop")
    assert shop.query_rows(REFRESH_TABLES_SQL) == kept_tables

    filler = "create table filler as select random() from range(300000); checkpoint"
    shop.query_rows(
        f"{filler}; create table last as select 1; checkpoint; drop table filler", write=True
    )
    old_size = (shop.root / "shop.duckdb").stat().st_size
    shop.run_command("mkgen compact")
    assert (shop.root / "shop.duckdb").stat().st_size < old_size
    assert shop.query_rows(REFRESH_TABLES_SQL) == kept_tables
    shop.write_files({"raw/2.csv": "id,n\n1,5\n"})
    shop.run_make()
    assert "INCREMENTAL" in (shop.root / "target/run_results.json").read_text()
    assert run_verify(shop)["kept"] == "matches: 2 rows"
