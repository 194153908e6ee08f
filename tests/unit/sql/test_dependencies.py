"""What SQL reads and writes, as tables of cases."""

import pickle
import random

import duckdb
import pytest

from mkgen.cache.parse_cache import ParseCache
from mkgen.engines import get_engine_type
from mkgen.sql.dependencies.analysis_cache import create_analysis_request, get_analyses
from mkgen.sql.dependencies.analyzer import analyze_sql

DIALECTS = {name: get_engine_type(name).dialect for name in ("duckdb", "postgres", "trino")}
DUCKDB, POSTGRES = DIALECTS["duckdb"], DIALECTS["postgres"]
UNANALYZED_REASON = "has SQL that mkgen cannot analyze"


def format_columns(relations):
    return {
        ".".join(name): "*" if columns is None else " ".join(sorted(columns))
        for name, columns in relations.items()
    }


def format_names(names):
    return " ".join(sorted(".".join(name) for name in names))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("", {}),
        ('select A as z from "DB"."S"."T" where b > 1 order by c', {"db.s.t": "a b c"}),
        ("select count(*) from t", {"t": ""}),
        ("select x.a, y.b from t x join u y using (k)", {"t": "a k x y", "u": "b k x y"}),
        ("select gauges.kph from t", {"t": "gauges"}),
        ("select s.t.a.b from s.t", {"s.t": "a s"}),
        ("select x.a.lower() from t x", {"t": "a x"}),
        ("select list_transform(l, x -> x + a) from t", {"t": "a l x"}),
        ("select upper(doc -> 'k') from t", {"t": "doc"}),
        ("select date_trunc(unit, a) from t", {"t": "a unit"}),
        ("select decode(a, mode) from t", {"t": "a mode"}),
        ("with t as (select a from t) select * from t", {"t": "a"}),
        ("with c as (select a from t) select * from c, s.c", {"t": "a", "s.c": "*"}),
        ("select 1 from (with c as (select 1) from c), c", {"c": ""}),
        ("with recursive r as (select a from t union all from r) from r", {"t": "a"}),
        ("with recursive t as (select a from t union all from t) from t", {"t": "a"}),
        ("select * from (select a from t)", {"t": "a"}),
        ("select x.*, b from t x, u", {"t": "*", "u": "b x"}),
        ("select a from t where a in (from u)", {"t": "a", "u": "*"}),
        ("select 1 from t natural join u", {"t": "*", "u": "*"}),
        ("select j.a from (t join u on true) j", {"t": "*", "u": "*"}),
        ("select to_json(s.t) from d.s.t", {"d.s.t": "*"}),
    ],
)
def test_relations_and_their_columns_are_found(sql, expected):
    analysis = analyze_sql(sql, DUCKDB)
    assert (format_columns(analysis.relations), analysis.volatile_reason) == (expected, None)


@pytest.mark.parametrize(
    "sql",
    [
        "select * exclude (a) from t",
        "from t",
        "select max(columns('a.*')) from t",
        "select t from t",
        "select hash(x) from t x",
        "select (select to_json(x)) from t x",
        "select #1 from t",
        "select a from t x(a)",
        "select rowid from t",
        "pivot t on a using sum(b)",
        "select a from t unpivot (v for k in (b, c))",
        "describe t",
        "summarize t",
        "copy t to 'out.csv'",
    ],
)
def test_every_column_is_read(sql):
    assert analyze_sql(sql, DUCKDB).relations == {("t",): None}


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("with s as (from t) select a from s", "a"),
        ("with s as (select * from t where b order by c) select x.a from s x", "a b c x"),
        ("with s as (from t), r as (select a + 1 as b from s) select * from r", "a"),
        ("with s as (from t), r as (select *, b as c from s) select r.a from r", "a b r"),
        ("with s as (from t) select a from s union select b from s", "a b"),
        ("with s as (from t) select count(*) from s", ""),
        ("with s as (from t) select a_1 from s", "a_1"),
        ("select x.a from (select * from t where b) x", "a b x"),
        ("with s as (from t) from s", "*"),
        ("with s as (from t), r as (from s) select a from s, (from r union from r) x", "*"),
        ("with s as (from t), r as (from s) select hash(x) from r x", "*"),
        ("with s as (from t) select s.* from s", "*"),
        ("with s as (from t) select s.to_json from s", "*"),
        ("with s as (from t) select #1 from s", "*"),
        ("with s as (from t) select min(columns('a')) from s", "*"),
        ("with s as (from t) select a from s x(a)", "*"),
        ("with s as (from t) select a from (s) x(a)", "*"),
        ("with s as (from t) select a from s natural join u", "*"),
        ("with s as (from t) select a from u where (1, 2) in (from s)", "*"),
        ("with s as (from t) delete from u using s", "*"),
        ("with s(a) as (from t) select a from s", "*"),
        ("with recursive s as (from t) select a from s", "*"),
        ("with s as (select distinct * from t) select a from s", "*"),
        ("with s as (select * from t group by all) select a from s", "*"),
        ("with s as (from t order by all limit 1) select a from s", "*"),
        ("with s as (from t order by 2 limit 1) select a from s", "*"),
        ("with s as (from t union all from u) select a from s", "*"),
        ("with s as (select * replace (1 as b) from t) select a from s", "*"),
        ("with s as (select 1 as a, * from t) select a_1 from s", "*"),
        ("with s as (from u, t) select a_1 from s", "*"),
        ("with s as (select * from (u join t on true)) select a_1 from s", "*"),
        ("with s as (from t) select x.a from ((select 1) o join s on true) x", "*"),
        ("select x.a from (((select 1) o cross join t)) x", "*"),
        ("select a from ((from t) order by 2 limit 1) x", "*"),
        ("select a from (from t) x(a)", "*"),
        ("select unnamed_subquery from (from t)", "*"),
        ("select a from u, lateral (from t) x(a)", "*"),
        ("select (from t) as x", "*"),
        ("create table u as (from t)", "*"),
    ],
)
def test_star_reads_only_the_columns_that_outer_queries_name(sql, columns):
    assert format_columns(analyze_sql(sql, DUCKDB).relations)["t"] == columns


def test_each_output_reads_its_own_columns_through_a_star():
    sql = "with s as (from t where c) select s.a, b as e, s::text as h from s"
    outputs = analyze_sql(sql, DUCKDB).outputs
    columns_by_output = {
        name: format_columns(columns.relations)["t"] for name, columns in outputs.items()
    }
    assert columns_by_output == {"": "c", "a": "a s", "e": "b", "h": "*"}


def test_quoted_cte_name_is_case_sensitive_on_postgres():
    sql = 'with "T" as (select 1) select a from t'
    assert format_columns(analyze_sql(sql, POSTGRES).relations) == {"t": "a"}
    assert analyze_sql(sql, DUCKDB).relations == {}


@pytest.mark.parametrize(
    ("sql", "files"),
    [
        ("from 'raw/X.parquet'", ["raw/X.parquet"]),
        ('from "x.csv.gz"', ["x.csv.gz"]),
        ("from x.csv", ["x.csv"]),
        ("summarize 'x.csv'", ["x.csv"]),
        ("from read_csv(['b', 'a'], header = true)", ["a", "b"]),
        ("from read_csv_auto('a'), parquet_scan('b'), read_ndjson('c')", ["a", "b", "c"]),
        ("from glob('raw/*'), read_xlsx('b')", ["b", "raw/*"]),
        ("select content from read_text('a')", ["a"]),
        ("from st_read('a.shp')", ["a.*", "a.shp"]),
        ("copy t from 'a' (header)", ["a"]),
        ('from "d"."s"."csv"', []),
    ],
)
def test_file_reads_are_found(sql, files):
    analysis = analyze_sql(sql, DUCKDB)
    assert (list(analysis.files), analysis.volatile_reason, analysis.unknown_calls) == (
        files,
        None,
        set(),
    )


@pytest.mark.parametrize(
    ("dialect", "sql", "reason"),
    [
        ("duckdb", "from 's3://me:pw@b/k.csv?key=1'", "reads the remote file s3://b/k.csv"),
        ("duckdb", "from read_csv('s3://me:p?w@b/k')", "reads the remote file s3://..."),
        ("duckdb", "from read_csv('a' || 'b')", "reads a file whose path is computed"),
        ("duckdb", "from read_blob('a')", "reads the time at which a file was last modified"),
        ("duckdb", "from t using sample 5", "takes a sample without a seed"),
        ("duckdb", "from t using sample 5% (bernoulli, 1)", None),
        ("duckdb", "from duckdb_tables", "reads the catalog (duckdb_tables)"),
        ("duckdb", "from duckdb_tables()", "reads the catalog through duckdb_tables()"),
        ("duckdb", "from d.s.pg_orders", None),
        ("duckdb", "from query_table('t')", "names what it reads through query_table()"),
        ("duckdb", "from sqlite_scan('a', 't')", "reads another system through sqlite_scan()"),
        ("trino", "select 1 from information_schema.x", "reads the catalog (information_schema.x)"),
        ("postgres", "select 'now'::timestamp", "reads the clock through 'now'"),
        ("postgres", "select 1 from t where d > 'Today'", "reads the clock through 'today'"),
        ("postgres", "select case when a then 'today' end, 'now'::text from t", None),
    ],
)
def test_volatile_sql_has_a_reason(dialect, sql, reason):
    assert analyze_sql(sql, DIALECTS[dialect]).volatile_reason == reason


@pytest.mark.parametrize(
    ("sql", "calls", "unknown"),
    [
        ("select UPPER(a), s.mine(b), 'now()' -- random()", "upper mine", "mine"),
        ("select current_date, localtime", "current_date localtime", ""),
        ("select age(f(a, b))", "age f current_date", "age f"),
        ("select age(a, b)", "age", "age"),
        (
            "from range(3), unnest([1]), json_each('[]'), mine(1)",
            "range unnest json_each mine",
            "mine",
        ),
    ],
)
def test_function_calls_are_found(sql, calls, unknown):
    analysis = analyze_sql(sql, DUCKDB)
    assert (analysis.calls, analysis.unknown_calls) == (set(calls.split()), set(unknown.split()))


@pytest.mark.parametrize(
    ("sql", "order"),
    [
        ("select a from t group by a order by a", "explicit"),
        ("with c as (from t order by a) select a from c where b limit 5", "explicit"),
        ("values (1), (2)", "explicit"),
        ("from range(3)", "explicit"),
        ("from 'x.csv'", "explicit"),
        ("(from t order by a) union all select sum(a) from t group by b", "explicit"),
        ("select row_number() over (order by a) from t", "explicit"),
        ("select a, row_number() over () from (from t) where b", "inherited"),
        ("from t union all from u", "inherited"),
        ("from t union from u", "none"),
        ("select distinct a from (from t order by a)", "none"),
        ("select a from t group by a", "none"),
        ("from t join u using (k)", "none"),
        ("select sum(a) over (partition by b) from t", "none"),
    ],
)
def test_row_order_is_classified(sql, order):
    assert analyze_sql(sql, DUCKDB).order == order


def test_each_output_column_has_separate_dependencies():
    sql = "select a, b + 1 as C, c * d as e, f as g from t where h and g > 0"
    outputs = analyze_sql(sql, DUCKDB).outputs
    columns_by_output = {
        name: format_columns(columns.relations)["t"] for name, columns in outputs.items()
    }
    assert columns_by_output == {"": "f g h", "a": "a", "c": "b", "e": "b c d", "g": "f"}


@pytest.mark.parametrize(
    ("template", "changed"),
    [
        ("select a, {} as b from t", ["b"]),
        ("select a is distinct from {} as b, c from t", ["b"]),
        ("from t select [a, {}] as b, c,", ["b"]),
        ("select {} as b, b + 1 as c, a from t", ["b", "c"]),
        ("select a, {} as b from t order by b", ["", "b"]),
        ("select a from t where a > {}", [""]),
        ("with c as (select {} as a) select a from c", [""]),
        ("select a, unnest([{}]) as b from t", ["", "b"]),
        ("select a, mine({}) as b from t", ["", "b"]),
        ("select 0 as a, sum({}) as b from t", ["", "b"]),
        ("select a, sum({}) as b from t group by a", ["b"]),
        ("select a, sum({}) over (partition by a) as b from t", ["b"]),
    ],
)
def test_edit_changes_only_the_outputs_that_it_can_affect(template, changed):
    before, after = (analyze_sql(template.format(n), DUCKDB).outputs for n in (1, 2))
    assert [name for name in before if before[name].digest != after[name].digest] == changed


@pytest.mark.parametrize(
    "sql",
    [
        "select a, * from t",
        "select t.* from t",
        "select a + 1 from t",
        "select a, b as A from t",
        "select distinct a from t",
        "select a from t group by all",
        "select a from t group by rollup (1)",
        "select a from t order by 1",
        "select a from t order by all",
        "select a from t union all select a from u",
        "select a from t; select a from t",
    ],
)
def test_unsplittable_query_has_no_per_output_analysis(sql):
    assert analyze_sql(sql, DUCKDB).outputs is None


@pytest.mark.parametrize(
    ("sql", "reads", "writes", "creates"),
    [
        ("insert into s.t (a) select a from u", "u", "s.t", ""),
        ("insert into t select * from t", "t", "t", ""),
        ("update t set a = 1 from u where t.k = u.k", "u", "t", ""),
        ("delete from t using u where t.k = u.k", "u", "t", ""),
        ("merge into t using u on true when matched then update set a = 1", "u", "t", ""),
        ("truncate table t, s.u", "", "s.u t", ""),
        ("create or replace view v as from u", "u", "v", "v"),
        ("create table if not exists t (a int)", "", "t", "t"),
        ("create table t (a int); drop table if exists t, u", "", "t u", ""),
        ("alter table s.t rename to u", "", "s.t s.u", "s.u"),
        ("alter table t alter a type int", "", "t", ""),
        ("create unique index i on s.t (a)", "", "s.t", ""),
        ("create macro s.m(a) as a + 1; drop macro table n", "", "n s.m", ""),
        ("comment on column s.t.a is 'x'; comment on view v is 'x'", "", "s.t v", ""),
        ("copy t from 'a.csv'", "", "t", ""),
        ("create temp table x as from u; insert into x from x; drop table x", "u", "", ""),
        ("create temp table t as from t; from t", "t", "", ""),
        ("create temp table t (a int); drop table t; delete from t", "", "t", ""),
        ("set variable latest = (select max(a) from t)", "t", "", ""),
        ("begin; create schema s; grant select on t to r; analyze; commit", "", "", ""),
        ("install json; load json; pragma threads = 2; attach 'a.db'; checkpoint", "", "", ""),
        ("create sequence q; create type e as enum ('a'); create secret (type s3)", "", "", ""),
    ],
)
def test_statement_reads_and_writes_are_found(sql, reads, writes, creates):
    analysis = analyze_sql(sql, DUCKDB)
    assert [*map(format_names, (analysis.relations, analysis.writes, analysis.creates))] == [
        reads,
        writes,
        creates,
    ]
    assert (analysis.is_opaque, analysis.volatile_reason) == (False, None)


def test_export_writes_its_file():
    analysis = analyze_sql("copy (select a from t) to 'Out.csv'", DUCKDB)
    assert (analysis.written_files, analysis.files, analysis.writes) == (("Out.csv",), (), set())


def test_write_inside_a_query_is_found():
    analysis = analyze_sql("with d as (delete from t returning a) select a into u from d", POSTGRES)
    assert (format_names(analysis.writes), format_names(analysis.creates)) == ("t u", "u")


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("duckdb", "drop schema s cascade"),
        ("duckdb", "call dbgen(sf = 1)"),
        ("duckdb", "import database 'a'"),
        ("duckdb", "copy from database a to b"),
        ("duckdb", "pragma create_fts_index(t, k, a)"),
        ("duckdb", "with a as (??) insert into t from a"),
        ("postgres", "do $$ begin end $$"),
        ("postgres", "drop table t cascade"),
        ("trino", "frobnicate t"),
    ],
)
def test_statement_with_unknown_writes_is_opaque(dialect, sql, caplog):
    assert analyze_sql(sql, DIALECTS[dialect]).is_opaque
    assert not caplog.records


@pytest.mark.parametrize(
    "middle", ["?? !!", "(" * 5000 + "1" + ")" * 5000], ids=["invalid", "deep"]
)
def test_unparsable_query_still_reports_its_relations_and_calls(middle):
    analysis = analyze_sql(f'select now(), {middle} from "d"."s"."T"', DUCKDB)
    assert (analysis.volatile_reason, analysis.is_opaque) == (UNANALYZED_REASON, False)
    assert analysis.relations == {("d", "s", "t"): None}
    assert "now" in analysis.calls


def test_long_union_does_not_exceed_the_recursion_limit():
    analysis = analyze_sql(" union all ".join(f"select a from t{n}" for n in range(1500)), DUCKDB)
    assert (len(analysis.relations), analysis.order) == (1500, "inherited")


def test_any_text_gives_a_picklable_analysis():
    words = "select from t . * ( ) , with as a 'x.csv' \" ; create drop table alter comment on copy"
    choices, rng = (
        [*words.split(), "index", "pragma", "rename to", "set", "union"],
        random.Random(1),
    )
    for _ in range(1500):
        sql = " ".join(rng.choices(choices, k=rng.randint(1, 8)))
        analysis = analyze_sql(sql, rng.choice(list(DIALECTS.values())))
        assert pickle.loads(pickle.dumps(analysis)).digest == DUCKDB.compute_token_digest(sql)


@pytest.mark.parametrize("dialect", ["duckdb", "trino"])
def test_cached_analysis_equals_uncached_analysis(dialect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    templates = [
        "select a, {2} from {0} join {1} using (k)",
        "select t.a, u.b from {0}, x JOIN {1} as u on u.k = {2}",
        "with t as (select a from {0}) select t from {1} group by {2}",
        "select a is distinct from {0} from {1}",
        "select 1 from {0}({2}) union all from {1} limit {2}",
        "delete from {0} where a in (select a from {1})",
        "select ?? from {0} join {1}",
        "select decode(a, b, (select c from {0})) from {1}",
        "from read_csv('from {0}'), {1}; from {0}",
    ]
    names = ["t", "T", "u", "a", "orders", "lines", "user", "rowid", "s", "x$y", "csv", "pg_x"]
    schemas = ["s", "s", "s", "main", "information_schema"]
    rng, cache, query_forms = random.Random(3), ParseCache("test"), set()
    for _ in range(600):
        relations = [f'"d"."{rng.choice(schemas)}"."{rng.choice(names)}"' for _ in range(2)]
        sql = rng.choice(templates).format(*relations, rng.randrange(3))
        (analysis,) = get_analyses(
            [request := create_analysis_request(sql, DIALECTS[dialect])], cache
        )
        uncached = analyze_sql(sql, DIALECTS[dialect], by_output=False)
        assert (analysis, list(analysis.relations)) == (uncached, list(uncached.relations)), sql
        query_forms.add(request.cache_key)
    assert len(query_forms) < 450


def test_unread_column_never_changes_the_result():
    rng = random.Random(2)
    values = ["{}", "x.{}", "{} + x.{}", "[n + {} for n in [1]][1]", "hash(x)", "#2", "{}.abs()"]
    values += ["(select max({}) from t)", "{{'k': {}}}.k", "greatest(*columns('[ab]'))"]
    query_forms = ["select {} from t x where {} > 1", "with t as (select {} v, {} from t x) from t"]
    stars = ["from t", "select distinct * from t", "from t order by 3 desc limit 3"]
    stars += ["select *, b as e from t where c > 0", "select 0 as a, * from t join t u using (d)"]
    query_forms += [f"with s as ({star}) select {{}}, {{}} from s x order by all" for star in stars]
    query_forms += ["with s as (from t), x as (from s) select {} from x where {} > 1"]
    query_forms += ["select {}, {} from (from t) x", "select {}, {} from (from t) x(d, c, b, a)"]
    connection = duckdb.connect()
    rows = "select n a, n * 2 b, n * 3 c, n * 5 d from range(4) r(n)"
    compared_count = 0
    for _ in range(250):
        selected = [rng.choice(values).format(*rng.sample("abcd", 2)) for _ in range(2)]
        sql = rng.choice(query_forms).format(*selected)
        read_columns = analyze_sql(sql, DUCKDB).relations[("t",)]
        if unread := [] if read_columns is None else sorted(set("abcd") - read_columns):
            edits = ", ".join(f"{name} + 7 as {name}" for name in unread)
            before = connection.execute(f"create or replace table t as {rows}; {sql}").fetchall()
            edited = f"create or replace table t as select * replace ({edits}) from t"
            assert connection.execute(f"{edited}; {sql}").fetchall() == before, sql
            compared_count += 1
    assert compared_count > 40
