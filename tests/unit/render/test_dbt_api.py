"""The objects and built-in macros that templates see, run on a real DuckDB."""

import datetime
import pickle
import random
import re
import subprocess
import sys
from decimal import Decimal
from functools import cache, partial
from pathlib import Path

import duckdb
import pytest
from jinja2.sandbox import SandboxedEnvironment

from mkgen.engines.duckdb.dialect import DIALECT
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.node import Package
from mkgen.model.relation_name import RelationName
from mkgen.model.request import BuildRequest, ProjectOptions
from mkgen.render.context import PARSE, RUN
from mkgen.render.dbt_api.adapter import Adapter
from mkgen.render.dbt_api.column import Column
from mkgen.render.dbt_api.filters import FILTERS
from mkgen.render.dbt_api.functions import create_functions
from mkgen.render.dbt_api.tables import Response, StatementResult
from mkgen.render.environment import RenderEnvironment
from mkgen.render.jinja import Templates

JINJA = SandboxedEnvironment(extensions=["jinja2.ext.do"])
JINJA.filters.update(FILTERS)
compile_template = cache(JINJA.from_string)


def parse_macros(paths):
    text = "".join(path.read_text() for path in paths)
    text = text.replace("{% test ", "{% macro test_").replace("endtest", "endmacro")
    blocks = re.finditer(r"(?s)\{%-?\s*macro (\w+).*?endmacro\s*-?%\}", text)
    return {block[1]: block[0] for block in blocks}


BUILT_IN_MACROS = parse_macros((Path(__file__).parents[3] / "templates/macros").glob("*.sql"))


class MacroReturn(Exception):
    pass


def raise_return(value):
    raise MacroReturn(value)


class Config(dict):
    def persist_relation_docs(self):
        return self.get("persist_docs", {}).get("relation")

    def persist_column_docs(self):
        return self.get("persist_docs", {}).get("columns")


class FakeContext:
    """A minimal `RenderState` and `AdapterSession` for calling the built-in macros."""

    mode = RUN

    def __init__(self):
        self.target = {"type": "duckdb", "database": "memory", "schema": "main", "name": "dev"}
        packages, request = {"shop": Package("shop", ".", {})}, BuildRequest(ProjectOptions())
        self.environment = RenderEnvironment(
            packages, self.target, {}, {}, Templates(None), request
        )
        self.database = duckdb.connect()
        relation_class = self.environment.relation_class
        self.config, self.model, self.warnings = Config(), {}, []
        self.warn = self.warnings.append
        results = {}
        names = {name.split("__")[-1] for name in BUILT_IN_MACROS} | set(BUILT_IN_MACROS)
        namespace = {name: partial(self.call_macro, name) for name in names}
        self.variables = {
            **namespace,
            **create_functions(warn=self.warn),
            "dbt": namespace,
            "adapter": Adapter(self),
            "api": {"Relation": relation_class, "Column": self.environment.column_class},
            "return": raise_return,
            "execute": True,
            "flags": {},
            "target": self.target,
            "config": self.config,
            "model": self.model,
            "this": relation_class("memory", "main", "t", type="table"),
            "new": relation_class("memory", "main", "new", type="table"),
            "render": self.render,
            "store_result": lambda name, result: results.update({name: result}),
            "load_result": results.get,
        }

    def render(self, text):
        return compile_template(text).render(self.variables)

    def dispatch_macro(self, macro_name, macro_namespace):
        adapter_macro = f"duckdb__{macro_name}"
        return partial(
            self.call_macro,
            adapter_macro if adapter_macro in BUILT_IN_MACROS else f"default__{macro_name}",
        )

    def call_macro(self, macro_name, *args, **kwargs):
        if macro_name not in BUILT_IN_MACROS:
            return self.dispatch_macro(macro_name, None)(*args, **kwargs)
        module = compile_template(BUILT_IN_MACROS[macro_name]).make_module(self.variables)
        try:
            return getattr(module, macro_name)(*args, **kwargs)
        except MacroReturn as macro_return:
            return macro_return.args[0]

    def execute_sql(self, sql, *, begin=False):
        try:
            cursor = self.database.execute(sql)
            return [column[0] for column in cursor.description or ()], cursor.fetchall()
        except duckdb.Error as error:
            raise DatabaseError(str(error), sql) from None

    def fetch_rows(self, template):
        return self.execute_sql(self.render(template))[1]

    def list_relations(self, database, schema):
        actual = self.fetch_rows(f"from information_schema.tables where table_schema='{schema}'")
        return [(RelationName(*row[:3]), "view" if row[3] == "VIEW" else "table") for row in actual]

    def get_relation_type(self, name):
        return dict(self.list_relations(name.database, name.schema)).get(name)

    def get_session(self):
        return self

    def get_columns(self, name):
        return self.describe_query(f"from {DIALECT.format_relation(name)}")

    def describe_query(self, sql):
        return [row[:2] for row in self.execute_sql(f"describe {sql}")[1]]

    def run_strategy(self, strategy, **arguments):
        target, source = self.variables["this"], self.variables["new"]
        arguments.update(target_relation=target, temp_relation=source)
        arguments["dest_columns"] = self.variables["adapter"].get_columns_in_relation(target)
        self.execute_sql(self.call_macro(f"get_incremental_{strategy}_sql", arguments))
        return self.fetch_rows("select * from t order by 1, 2")


@pytest.fixture
def context():
    context = FakeContext()
    context.execute_sql(
        "create table t as from (values (1, 'a'), (2, 'b'), (null, 'c')) v(id, x);"
        "create table new as from (values (2, 'B'), (3, 'D'), (null, 'C')) v(id, x)"
    )
    return context


def test_every_built_in_macro_parses():
    assert len(BUILT_IN_MACROS) > 100
    for code in BUILT_IN_MACROS.values():
        JINJA.parse(code)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("this is mapping and this.get('metadata').type", "DuckDBRelation"),
        ("this is iterable or this is sequence", "False"),
        ("this['__class__'] is defined", "False"),
        ("this.include(database=false).quote(schema=false)", 'main."t"'),
        ("this.incorporate(path={'identifier': 'a\"b'})", '"memory"."main"."a""b"'),
        ("this.without_identifier()", '"memory"."main"'),
        ("this.information_schema('tables')", '"memory".INFORMATION_SCHEMA.tables'),
        ("api.Relation.create(identifier='a', limit=0)", '(select * from "a" where false limit 0)'),
        ("api.Relation.create(identifier='a', where='b').render()", '"a"'),
        ("load_relation(this) == this", "True"),
        ("adapter.get_relation('memory', 'main', 'absent')", "None"),
        ("adapter.get_columns_in_relation(this)[1].data_type", "character varying(256)"),
        ("get_columns_in_relation(this.incorporate(external='range(1)'))[0].name", "range"),
        ("adapter.check_schema_exists('memory', 'MAIN')", "True"),
        ("list_relations_without_caching(this) | length", "2"),
        ("adapter.location_exists('absent.csv')", "False"),
        ("adapter.convert_type(run_query('select 1.5'), 0)", "float8"),
        ("run_query('select 1 as a, 2 as a').rows[0].a_2", "2"),
        ("get_columns_in_query('from t')", "['id', 'x']"),
        ("generate_schema_name(' x ', none)", "main_x"),
        ("generate_alias_name(none, {'name': 'm', 'version': 1.5})", "m_v1_5"),
        ("partition_range('20240228,20240301')", "['20240228', '20240229', '20240301']"),
        ("fromjson('{', 7) ~ fromyaml('a: 1').a ~ set(3, 'x')", "71x"),
        ("toyaml([modules.datetime.date(2024, 1, 2)])", "- 2024-01-02\n"),
        ("[modules.datetime.date(2024, 1, 2)]", "[datetime.date(2024, 1, 2)]"),
        ("modules.pytz.timezone('UTC').zone ~ modules.re.sub('a', 'b', 'a')", "UTCb"),
        ("diff_of_two_dicts({'S': ['A', 'b']}, {'s': ['a']})", "{'S': ['b']}"),
        ("['False' | as_bool, '2.5' | as_number, '[1]' | as_native]", "['False', '2.5', '[1]']"),
    ],
)
def test_expression_renders_the_expected_text(context, expression, text):
    assert context.render("{{ " + expression + " }}") == text


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("exceptions.raise_compiler_error('no {good}')", "no {good}"),
        ("adapter.drop_relation('t')", "requires a relation"),
        ("validation.any['a', 'b']('c')", "'c' is not one of a, b"),
        ("process_schema_changes('sync', new, this)", "got 'sync'"),
        ("get_create_index_sql(this, 'id')", "an index must be"),
    ],
)
def test_invalid_expression_raises_a_clear_error(context, expression, message):
    with pytest.raises(MkgenError, match=re.escape(message)):
        context.render("{{ " + expression + " }}")


@pytest.mark.parametrize(
    ("expression", "clock_reads"),
    [
        ("date(2024, 1, 1).strftime('%Y')", 0),
        ("date.today()", 1),
        ("datetime.now()", 1),
        ("datetime(2024, 1, 1).replace(day=2).now()", 1),
        ("datetime(2024, 1, 1).date().today()", 1),
    ],
)
def test_clock_read_is_detected(context, expression, clock_reads):
    reasons = []
    Templates(None, reasons.append).render_source(
        f"{{{{ modules.datetime.{expression} }}}}", context.variables
    )
    assert reasons == ["reads the clock"] * clock_reads


def test_date_from_a_template_can_be_pickled(context):
    day = context.variables["modules"].datetime["date"](2024, 1, 2)
    assert pickle.loads(pickle.dumps(day)) == datetime.date(2024, 1, 2)


def test_parsing_does_not_access_the_database(context):
    context.mode = PARSE
    context.variables.update(execute=False, adapter=Adapter(context))
    context.database.close()
    text = (
        "{{ run_query('x') is none }} {{ get_columns_in_relation(this) }} {{ load_relation(this) }}"
    )
    assert context.render(text + "{% do adapter.drop_relation(this) %}") == "False [] None"


def test_cells_have_the_same_types_as_in_dbt():
    row = (1, 0.1, "", "null", True, [Decimal("1.5")], datetime.time(1), None)
    result = StatementResult(list("abcdefgh"), [row], Response())
    expected = (1, Decimal("0.1"), "", "null", True, "[1.5]", "01:00:00", None)
    assert repr(result["data"][0]) == repr(result.table.rows[0].values()) == repr(expected)


def test_reading_data_does_not_import_agate():
    script = (
        "import sys, mkgen.render.dbt_api.adapter as a; a.StatementResult(['a'], [(1,)],"
        " None).data;"
        "sys.exit('agate' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_struct_flattens_to_its_leaves():
    column = Column("s", 'STRUCT("a, b" DECIMAL(9,2), c STRUCT(d INTEGER), e STRUCT(f DATE)[])')
    assert [(leaf.name, leaf.dtype) for leaf in column.flatten()] == [
        ("s.a, b", "DECIMAL(9,2)"),
        ("s.c.d", "INTEGER"),
        ("s.e", "STRUCT(f DATE)[]"),
    ]


@pytest.mark.parametrize(
    ("call", "value"),
    [
        ("dateadd('quarter', -1, \"date '2024-05-31'\")", datetime.datetime(2024, 2, 29)),
        ("datediff(\"'2024-01-06'\", \"'2024-01-07'\", 'week')", 1),
        ("datediff(\"'2024-01-10'\", \"'2024-01-03'\", 'week')", -2),
        ("datediff(\"'2023-12-31'\", \"'2024-01-01'\", 'year')", 1),
        ("last_day(\"date '2024-02-03'\", 'quarter')", datetime.date(2024, 3, 31)),
        ("split_part(\"'a-b'\", \"'-'\", -1)", "b"),
        ("safe_cast(\"'x'\", type_int())", None),
        ("listagg('x', order_by_clause='order by x desc', limit_num=2) ~ ' from t'", "c,b"),
        ("array_append(array_construct(), 1)", [1]),
        ("snapshot_hash_arguments(['1', 'null']) ~ \" = md5('1|')\"", True),
        ("'count(*) from (' ~ date_spine('day', date(2024, 1, 1), date(2024, 2, 1)) ~ ')'", 31),
    ],
)
def test_cross_database_macros(context, call, value):
    assert context.fetch_rows("select {{ " + call + " }}") == [(value,)]


@pytest.mark.parametrize(
    ("call", "failures"),
    [
        ("unique(this, 'length(x)')", [(1, 3)]),
        ("not_null(this, 'id')", [(None,)]),
        ("accepted_values(this, 'x', ['a', 'b'])", [("c", 1)]),
        ("accepted_values(this, 'id', [1], quote=false)", [(2, 1)]),
        ("relationships(this, 'id', new, 'id')", [(1,)]),
    ],
)
def test_generic_tests_select_failing_rows(context, call, failures):
    assert context.fetch_rows("{{ test_" + call + " }}") == failures


@pytest.mark.parametrize(
    ("strategy", "key"),
    [("default", "id"), ("delete_insert", ["id"]), ("default", "abs(id) + 1"), ("merge", "id")],
)
def test_rows_are_replaced_by_key_including_null_keys(context, strategy, key):
    assert context.run_strategy(strategy, unique_key=key) == [
        (1, "a"),
        (2, "B"),
        (3, "D"),
        (None, "C"),
    ]


@pytest.mark.parametrize("strategy", ["delete_insert", "merge"])
def test_each_key_ends_with_its_latest_row(context, strategy):
    rng, expected = random.Random(1), {}
    keys = [(a, b) for a in (1, 2, None) for b in ("", "x", None)]
    context.execute_sql("create or replace table t (a int, b text, v int); drop table new")
    for run in range(5):
        batch = dict.fromkeys(rng.sample(keys, 4), run)
        expected |= batch
        context.execute_sql("create or replace table new as from t limit 0")
        context.database.executemany("insert into new values (?, ?, ?)", [(*k, run) for k in batch])
        rows = context.run_strategy(strategy, unique_key=["a", "b"])
        assert sorted(rows, key=repr) == sorted([(*k, v) for k, v in expected.items()], key=repr)


def test_incremental_predicate_preserves_old_rows(context):
    predicates = ["DBT_INCREMENTAL_TARGET.x = 'c' or false"]
    rows = context.run_strategy(
        "delete_insert", unique_key=["id"], incremental_predicates=predicates
    )
    assert "".join(x for _, x in rows) == "aBbDC"


@pytest.mark.parametrize(
    ("config", "expected_values"),
    [
        ({"merge_update_condition": "DBT_INTERNAL_DEST.id = 2"}, "aBDc"),
        ({"merge_insert_condition": "false"}, "aBC"),
        ({"merge_exclude_columns": ["X"]}, "abDc"),
        ({"merge_update_set_expressions": {"x": "'z'"}}, "azDz"),
        ({"merge_on_using_columns": ["id"]}, "aBDCc"),
        ({"merge_clauses": {"when_matched": [{"action": "delete"}]}}, "aD"),
        ({"merge_clauses": {"when_not_matched": [{"by": "source", "action": "delete"}]}}, "BC"),
    ],
)
def test_merge_options(context, config, expected_values):
    context.execute_sql("alter table new add column ignored int")
    context.config.update(config)
    assert "".join(x for _, x in context.run_strategy("merge", unique_key="id")) == expected_values


def test_batch_replaces_only_its_window(context):
    context.config["event_time"] = "id"
    context.model["batch"] = {"event_time_start": 2, "event_time_end": 3}
    assert context.run_strategy("microbatch") == [(1, "a"), (2, "B"), (None, "c")]


def test_schema_change_preserves_indexes(context):
    context.config["indexes"] = [{"columns": ["id"]}]
    context.execute_sql("create or replace table new as select 1::bigint as ID, 2 as y")
    context.render("{{ create_indexes(this) }}")
    with pytest.raises(MkgenError, match=r"added: y\s+removed: x\s+of another type: id"):
        context.render("{{ process_schema_changes('fail', new, this) }}")

    context.execute_sql("begin")
    context.render("{{ process_schema_changes('sync_all_columns', new, this) }}")
    rows = context.run_strategy("default", unique_key="id")
    context.execute_sql("commit")

    assert rows == [(1, 2), (2, None), (None, None)]
    assert context.describe_query("t") == [("id", "BIGINT"), ("y", "INTEGER")]
    assert context.fetch_rows("select count(*) from duckdb_indexes()") == [(1,)]


def test_descriptions_become_comments(context):
    context.config["persist_docs"] = {"relation": True, "columns": True}
    context.model.update(description="it's; $$", columns={"ID": {"description": "a"}, "gone": {}})
    context.render("{{ persist_docs(this, model) }}")
    assert context.fetch_rows("select max(comment) from duckdb_tables()") == [("it's; $$",)]
    assert context.fetch_rows("select max(comment) from duckdb_columns()") == [("a",)]
    assert "'gone'" in context.warnings[0]


def test_create_table_as_enforces_a_contract(context):
    column = {"name": "id", "data_type": "int", "constraints": [{"type": "not_null"}]}
    context.config["contract"] = {"enforced": True}
    context.model["columns"] = {"id": column}
    create = partial(
        context.call_macro,
        "create_table_as",
        False,
        context.environment.relation_class(None, None, "output"),
    )
    with pytest.raises(MkgenError, match="x is VARCHAR in the query and missing in the contract"):
        create("from t")
    with pytest.raises(DatabaseError, match="NOT NULL"):
        context.execute_sql(create("select id from t"))
