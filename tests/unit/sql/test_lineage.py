"""Column lineage of single queries, and of a project through `mkgen lineage`."""

import pytest

from mkgen.sql.lineage.column_origins import InputRelation
from mkgen.sql.lineage.tracing import trace_lineage

RELATIONS = {
    ("a",): InputRelation("a", ("id", "x")),
    ("db", "main", "b"): InputRelation("b", ("id", "y")),
    ("u",): InputRelation("u", None),
    ("__dbt__cte__e",): InputRelation("e", ("z",)),
}
TABLE_B = '"db"."main"."b"'

# Each column is `name=inputs` if passed through, `name~inputs` if computed; `?` is incomplete.
CASES = [
    ("select * from a", "id=a.id x=a.x"),
    ('select "ID" as "Key", x + 1 as n, 3 as c from a', "key=a.id n~a.x c~"),
    ("with p as (select * from a), q as (select x as v from p) select * from q", "v=a.x"),
    (f"with a as (select y as x from {TABLE_B}) select x from a", "x=b.y"),
    ("with p(m, n) as (select id, x from a) select n from p", "n=a.x"),
    ("with p as (select id, x from a) select n from p as t(m, n)", "n=a.x"),
    ("select n from a as t(m, n)", "n=a.x"),
    (f"select x, y from a join {TABLE_B} on a.id = b.id", "x=a.x y=b.y"),
    (f"select * from a join {TABLE_B} using (id)", "id~a.id,b.id x=a.x y=b.y"),
    (f"select b.* from a, {TABLE_B}", "id=b.id y=b.y"),
    ("select * exclude (id) from a", "x=a.x"),
    ("select * replace (id + x as x) from a", "id=a.id x~a.id,a.x"),
    ("select * rename (x as w) from a", "id=a.id w=a.x"),
    ("select x * 2 as d, d + id as e from a", "d~a.x e~a.id,a.x"),
    (f"select id, x from a union all select y, id from {TABLE_B}", "id=a.id,b.y x=a.x,b.id"),
    (f"select * from a union all by name select * from {TABLE_B}", "id=a.id,b.id x=a.x y=b.y"),
    (f"(select x from a) union (select y from {TABLE_B}) union select 1", "x~a.x,b.y"),
    (f"select x from a except select y from {TABLE_B}", "x=a.x"),
    (f"select (select max(y) + a.x from {TABLE_B}) as m from a", "m~a.x,b.y"),
    ("select sum(x) over w as s from a window w as (order by id)", "s~a.id,a.x"),
    ("select count(*) as n, max(x) from a", "n~ ~a.x"),
    ("select v from a, unnest(a.x) as t(v)", "v~a.x"),
    ("select t.v from a, lateral (select a.x + 1 as v) as t", "v~a.x"),
    ("select v from (values (1), (2)) as t(v)", "v~"),
    ("select list_transform(x, k -> k + id) as l from a", "l~a.id,a.x"),
    ("select x.field as f from a", "f~a.x"),
    ("select to_json(a) as j from a", "j~a.id,a.x"),
    ("from a", "id=a.id x=a.x"),
    ("with __dbt__cte__e as (select x as z from a) select z from __dbt__cte__e", "z=e.z"),
    ("with p as (select * from u) select k + 1 as n from p", "n~u.k"),
    ("select k from read_csv('secret.csv')", "k=.k"),
    (
        "with recursive r(p, q, s) as (select id, x, 0 from a union all select q, s, p from r)"
        " select s from r",
        "s~a.id,a.x",
    ),
    ("select k + 1 as n from u where n > (select max(j) from u) order by n", "n~u.k"),
    ("select * from u", "?"),
    ("select * from a, u", "id=a.id x=a.x ?"),
    ("select k from u, read_csv('f.csv')", "k=?"),
    ("select x from a union all select * from u", "x=a.x? ?"),
    ("select id, columns('x.*') from a", "id=a.id ?"),
    ("pivot a on x using sum(id)", "?"),
    ("select from where (", "?"),
]


def format_lineage(lineage):
    terms = [
        name
        + ("~" if origin.is_computed else "=")
        + ",".join(sorted(".".join(item) for item in origin.inputs))
        + "?" * bool(origin.incomplete_reason)
        for name, origin in lineage.columns
    ]
    return " ".join(terms + ["?"] * bool(lineage.incomplete_reason))


@pytest.mark.parametrize(("sql", "expected"), CASES)
def test_query_columns_are_traced_to_their_sources(sql, expected):
    assert format_lineage(trace_lineage(sql, "duckdb", RELATIONS)) == expected


def test_a_pivot_in_from_has_incomplete_lineage():
    sql = "select * from a pivot (sum(x) for id in (1 as one, 2 as two))"
    assert trace_lineage(sql, "duckdb", RELATIONS).get_origin("one").incomplete_reason


def test_lineage_command_traces_a_column_through_the_project(shop):
    shop.write_files({"seeds/sales.csv": "id,cents\n1,250\n"})
    shop.write_model("orders", "select id, cents / 100 as Amount from {{ ref('sales') }}")
    shop.write_model("copied", "select * from {{ ref('orders') }}", materialized="ephemeral")
    shop.write_model("revenue", "select sum(amount) as total, count(*) from {{ ref('copied') }}")
    shop.write_model("wide", "pivot {{ ref('orders') }} on id using sum(amount)")
    shop.run_make()

    assert shop.run_command("mkgen lineage orders.amount").output.splitlines() == [
        "Upstream:",
        "  orders.Amount (computed)",
        "    <- sales.cents",
        "",
        "Downstream:",
        "  orders.Amount (computed)",
        "    -> copied.amount",
        "      -> revenue.total (computed)",
        "  wide may use it too: PIVOT and UNPIVOT are not followed",
    ]
    count_output = shop.run_command("mkgen lineage 'revenue.count_star()' --upstream").output
    assert count_output == "Upstream:\n  revenue.count_star() (computed from no column)\n"
    assert (
        "the closest name is 'amount'"
        in shop.run_command("mkgen lineage orders.amont", ok=False).output
    )
    assert "its columns are id, Amount" in shop.run_command("mkgen lineage orders", ok=False).output


def test_lineage_follows_an_edit_that_is_not_built_yet(shop):
    shop.write_model("a", "select 1 as x, 2 as y")
    shop.write_model("b", "select x as v from {{ ref('a') }}")
    shop.run_make()
    shop.write_model("b", "select y as w from {{ ref('a') }}")
    assert "<- a.y" in shop.run_command("mkgen lineage b.w").output
