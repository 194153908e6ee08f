"""The output of `mkgen show`, `mkgen.read` and `mkgen graph`."""

import json
import os
import random
import subprocess
import sys
from decimal import Decimal

import pytest

import mkgen
from mkgen.engines.duckdb.profile import generate_setup_statements
from mkgen.errors import MkgenError
from mkgen.util.text_tables import format_csv_line, format_table, parse_csv_rows

EDGE_CASE_SQL = """
    select 9007199254740993 as id, 12345678901234567890123.40::decimal(38, 2) as amount,
        '' as empty, null::varchar as missing, 'a,"b"' || chr(10) as text, 'nan'::double as nan,
        timestamp_ns '2020-01-01 00:00:00.123456789' as created_at,
        {'days': [date '2020-01-02', null], 'rate': 0.10, 'on': true} as nested
"""
RANGE_SQL = "select range as id from range({})"


def test_csv_and_json_preserve_exact_values(shop):
    shop.write_model("orders", EDGE_CASE_SQL)
    shop.run_make()

    (row,) = json.loads(
        shop.run_command("mkgen show orders --format json").output, parse_float=Decimal
    )
    csv_output = shop.run_command("mkgen show orders --format csv").output

    assert row == {
        "id": 9007199254740993,
        "amount": Decimal("12345678901234567890123.40"),
        "empty": "",
        "missing": None,
        "text": 'a,"b"\n',
        "nan": "nan",
        "created_at": "2020-01-01 00:00:00.123456789",
        "nested": {"days": ["2020-01-02", None], "rate": Decimal("0.10"), "on": True},
    }
    assert '\n9007199254740993,12345678901234567890123.40,"",,"a,""b""\n",nan,' in csv_output


def test_only_table_format_is_truncated_with_a_notice(shop):
    shop.write_model("orders", RANGE_SQL.format(50_000))
    shop.run_make()

    assert shop.run_command("mkgen show orders").output.endswith(
        "(20 rows shown; --limit -1 shows all)\n"
    )
    assert shop.run_command("mkgen show orders --format csv").output.count("\n") == 50_001
    assert shop.run_command("mkgen show orders --format csv | head -2").output == "id\n0\n"
    dbt_output = shop.run_command("mkgen show -s orders --limit 1 --output json").output
    assert json.loads(dbt_output) == {"node": "orders", "show": [{"id": 0}]}


def test_paused_reader_does_not_block_a_build(shop):
    shop.write_model("orders", RANGE_SQL.format(50_000))
    shop.run_make()
    process = shop.start_command("mkgen show orders --format csv")
    assert process.stdout.readline() == "id\n"

    shop.write_model("orders", RANGE_SQL.format(1))

    assert shop.run_make().built_nodes == {"orders"}
    assert process.stdout.read().count("\n") == 50_000
    assert process.wait() == 0


def test_stale_rows_print_a_warning_to_stderr(shop):
    shop.write_model("orders", "select 1 as id")
    shop.write_model("report", "select * from {{ ref('orders') }}")
    assert "report is not built" in shop.run_command("mkgen show report", ok=False).output
    assert not (shop.root / "shop.duckdb").exists()
    shop.run_make()

    shop.write_model("orders", "select 2 as id")

    assert shop.run_command("mkgen show report --format csv 2>stderr.txt").output == "id\n1\n"
    assert (shop.root / "stderr.txt").read_text() == (
        "warning: report may be stale (orders: its SQL changed);"
        " run `mkgen build --select +report`\n"
    )
    assert "may be stale" in shop.run_command("mkgen show --inline 'select * from report'").output


def test_show_reads_ephemeral_models_sources_analyses_and_inline_sql(shop):
    shop.query_rows("create table raw as select 7 as id", write=True)
    shop.write_files(
        {"models/s.yml": "sources: [{name: app, schema: main, tables: [{name: raw}]}]"}
    )
    shop.write_model(
        "step", "select id + 1 as id from {{ source('app', 'raw') }}", materialized="ephemeral"
    )
    shop.write_files({"analyses/twice.sql": "select id * 2 as id from {{ ref('step') }};"})
    inline = """--inline "select id + {{ var('n', 2) }} as id from {{ ref('step') }} -- end" """

    for arguments, value in {"app.raw": 7, "step": 8, "twice": 16, inline: 10}.items():
        assert shop.run_command(f"mkgen show {arguments} --format csv").output == f"id\n{value}\n"


@pytest.mark.parametrize(
    "sql",
    [
        "drop table orders",
        "select 1; copy orders to 'out.csv'",
        "copy orders to 'out.csv'",
        "with one as (select 1) insert into orders from one",
        "{% do run_query('copy orders to ' ~ dbt.string_literal('out.csv')) %} select 1",
        "{% do run_query('set log_query_path = ' ~ dbt.string_literal('out.csv')) %} select 1",
        "{% do adapter.get_column_schema_from_query('copy orders to out.csv') %} select 1",
        "from checkpoint()",
        "from enable_logging(storage = 'file', storage_path = 'out.csv')",
        "from postgres_execute('app', 'delete from orders')",
    ],
)
def test_inline_sql_cannot_write(shop, sql):
    shop.query_rows("create table orders as select 1 as id", write=True)

    assert "only reads" in shop.run_command(f'mkgen show --inline "{sql}"', ok=False).output
    assert shop.query_rows("from orders") == [(1,)]
    assert not (shop.root / "out.csv").exists()


@pytest.mark.parametrize("call", ["nextval('ids')", "nextval('prod.ids')", "next_id()"])
def test_show_does_not_advance_sequences(shop, call):
    profile = "{type: duckdb, path: shop.duckdb, attach: [{path: prod.duckdb}]}"
    shop.write_files({"profiles.yml": f"shop: {{target: a, outputs: {{a: {profile}}}}}"})
    for file in ("shop.duckdb", "prod.duckdb"):
        shop.query_rows("create sequence ids; create macro next_id() as nextval('ids')", file, True)

    assert "read-only" in shop.run_command(f'mkgen show --inline "select {call}"', ok=False).output
    for file in ("shop.duckdb", "prod.duckdb"):
        assert shop.query_rows("select next_id()", file, write=True) == [(1,)]


def test_attachments_are_read_only_and_are_not_created(tmp_path):
    attach = [{"path": "dbname=app", "type": "postgres", "alias": "app"}]
    attach += [{"path": f"{tmp_path}/new.db", "type": "sqlite"}]
    assert list(generate_setup_statements({"attach": attach}, is_read_only=True)) == [
        """attach if not exists 'dbname=app' as "app" (type postgres, read_only True)""",
        """attach if not exists ':memory:' as "new\"""",
    ]


def test_sql_header_can_configure_the_session_but_not_write(shop):
    shop.write_model("orders", "select one() as id", sql_header="create temp macro one() as 1;")
    assert shop.run_command("mkgen show -s orders --format csv").output == "id\n1\n"

    inline = "{{ config(sql_header='set variable n = 2') }} select getvariable('n') as id"
    assert shop.run_command(f'mkgen show --inline "{inline}" --format csv').output == "id\n2\n"

    for header in ("export database 'out';", "set log_query_path = 'out';"):
        shop.write_model("orders", "select 1 as id", sql_header=header)
        assert "only reads" in shop.run_command("mkgen show -s orders", ok=False).output
        assert not (shop.root / "out").exists()


def test_failing_rows_are_readable_after_a_rollback(shop):
    shop.write_model("orders", "select unnest([1, 2]) as id")
    shop.write_files(
        {"tests/small.sql": "select id, '' a, null b from {{ ref('orders') }} where id > 5"}
    )
    shop.run_make()
    assert "passed when it last ran" in shop.run_command("mkgen show small").output

    shop.write_model("orders", "select unnest([1, 9]) as id")
    shop.run_make(ok=False)

    assert shop.run_command("mkgen show small --format csv 2>/dev/null").output == 'id,a,b\n9,"",\n'


def test_read_returns_a_dataframe_without_side_effects(shop):
    shop.write_model(
        "orders", "select unnest([9007199254740993, null]) as id, {{ var('n', 1) }}.10 as n"
    )
    shop.run_make()
    directory = os.getcwd()

    frame = mkgen.read("orders", project_dir=shop.root)

    assert frame["id"][0] == 9007199254740993
    assert frame["n"].tolist() == [Decimal("1.10")] * 2
    assert os.getcwd() == directory
    shop.query_rows("create table unlocked (id int)", write=True)
    with pytest.warns(mkgen.StaleWarning, match="its SQL changed"):
        rows = mkgen.read("orders", project_dir=shop.root, vars={"n": 2}, limit=1, into="dicts")
    assert rows == [{"id": 9007199254740993, "n": Decimal("1.10")}]
    with pytest.raises(MkgenError, match="not built in the target 'prod'"):
        mkgen.read("orders", project_dir=shop.root, target="prod")


def test_importing_mkgen_imports_nothing_else():
    code = "import sys; old = set(sys.modules); import mkgen; print(set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'mkgen'}\n"


def test_csv_round_trips_any_rows():
    rng = random.Random(1)
    cells = [None, "", '"', ",", "\n", "\r\n", "a\r", 'a""b', " é "]
    for width in (1, 2, 5):
        rows = [tuple(rng.choices(cells, k=width)) for _ in range(200)]
        lines = [f"{line}\n" for line in "".join(map(format_csv_line, rows)).split("\n")[:-1]]
        assert list(parse_csv_rows(lines)) == rows


def test_table_format_distinguishes_values_and_escapes_control_characters():
    rows = [(None, 1), ("NULL", 20), ("", 3), ("\x1b[2J", 4), ("日本", 5)]
    assert format_table(["text", "n"], rows, numeric_indexes={1}).split("\n") == [
        "text      n",
        "-------  --",
        "NULL      1",
        "'NULL'   20",
        "''        3",
        "\\x1b[2J   4",
        "日本      5",
    ]


def test_graph_applies_the_selection_and_escapes_names(shop):
    shop.write_files({"models/s.yml": """sources: [{name: app, tables: [{name: 'a"]<b>\\'}]}]"""})
    shop.write_model("end", """select * from {{ source('app', 'a"]<b>\\\\') }}""")
    shop.write_model("other", "select 1")

    assert shop.run_command("mkgen graph end").output.splitlines() == [
        "flowchart LR",
        '  n0["end"]',
        '  n1[("app.a#34;#93;#60;b#62;#92;")]',
        "  n1 --> n0",
    ]
    dot = shop.run_command("mkgen graph --format dot --exclude end").output
    assert 'label="app.a\\"]<b>\\\\"' in dot
    assert '"other"' in dot
    assert "->" not in dot
