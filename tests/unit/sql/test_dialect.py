"""Quoting, case folding and tokenizing follow the dialect's data."""

import dataclasses
import subprocess
import sys

import pytest
import sqlglot

from mkgen.engines import get_engine_type
from mkgen.engines.duckdb.dialect import DIALECT
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.sql.dependencies.analyzer import analyze_sql
from mkgen.sql.tokenizer import LexicalRules
from mkgen.state.stable_digest import compute_stable_digest
from mkgen.util.digests import compute_digest

BACKTICK_DIALECT = dataclasses.replace(
    DIALECT,
    sqlglot_name="bigquery",
    lexical_rules=LexicalRules(
        identifier_quote="`",
        string_quotes="'\"",
        has_backslash_escapes=True,
        raw_string_prefixes="rR",
        has_dollar_quotes=False,
        has_nested_comments=False,
        line_comment_starters=("--", "#"),
    ),
)


@pytest.mark.parametrize(
    "template", [r"'it\'s -- {}'", r'"a\" -- {}"', "`a -- {}`", "/* /* */ {} /* */ /* */"]
)
def test_different_sql_has_different_digests(template):
    first, second = (f"select {template.format(value)}" for value in "xy")
    digest = BACKTICK_DIALECT.compute_token_digest
    assert digest(first) != digest(second)


@pytest.mark.parametrize("text", ["", "it's", "\\", "\\'; -- x", "a\nb\r", '"`', "\\n"])
@pytest.mark.parametrize("dialect", [DIALECT, BACKTICK_DIALECT], ids=["standard", "backtick"])
def test_quote_string_round_trips(dialect, text):
    literal = dialect.quote_string(text)
    assert [token for token, _ in dialect.tokenize(f"{literal}; x")] == [literal, ";", "x"]
    assert sqlglot.parse_one(literal, read=dialect.sqlglot_name).name == text


def test_statement_splitting_follows_the_lexical_rules():
    sql = "a r'\\'; b # ;\n `;`; c $$; d $$"
    assert BACKTICK_DIALECT.split_statements(sql) == ["a r'\\'", "b # ;\n `;`", "c $$", "d $$"]
    assert BACKTICK_DIALECT.strip_terminator("select 1 # note") == "select 1"


def test_relation_name_round_trips_and_unquoted_names_are_folded():
    name = RelationName("a.b", "c`d", "Orders")
    assert BACKTICK_DIALECT.parse_relation_name(BACKTICK_DIALECT.format_relation(name)) == name
    dialect = dataclasses.replace(DIALECT, normalize_name=str.upper)
    assert dialect.parse_relation_name('shop."Orders"') == ("", "SHOP", "Orders")


def test_analysis_uses_the_identifier_quote():
    analysis = analyze_sql("drop table `Shop`.`Orders`", BACKTICK_DIALECT)
    assert analysis.writes == {("shop", "orders")}


def test_relation_name_cannot_be_formatted_without_a_dialect():
    with pytest.raises(TypeError, match="format_relation"):
        f"{RelationName('a', 'b', 'c')}"


def test_relation_type_has_the_digest_of_its_stored_string():
    assert compute_stable_digest(RelationType.VIEW) == compute_digest("view")


@pytest.mark.parametrize("adapter_type", ["duckdb", "postgres", "trino"])
def test_token_digest_matches_the_released_version(adapter_type):
    sql = "select e'\\'', 'a'\n'b', \"c\"\"\", $x$ -- $x$, 1e+5=-a`b /* /* */ */ -- d\n; u&'e'"
    assert (
        get_engine_type(adapter_type).dialect.compute_token_digest(sql)
        == "efc73860d898cded09028b984d45bbfd"
    )


def test_engine_types_import_no_driver():
    code = (
        "import sys, mkgen.engines as engines;"
        " [engines.get_engine_type(name) for name in engines.ENGINE_PACKAGES];"
        " sys.exit(bool({'duckdb', 'psycopg', 'trino', 'sqlglot'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
