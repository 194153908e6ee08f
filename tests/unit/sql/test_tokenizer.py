"""Tokenizing SQL: terminators, statement splitting, prepended CTEs and digests."""

import subprocess
import sys
import time

import duckdb
import pytest

from mkgen.engines.duckdb.dialect import DIALECT


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select 1;", "select 1"),
        ("\n-- why\nselect 1 ; -- done\n/* a /* b */ */ ;\n", "\n-- why\nselect 1"),
        ("select ';' -- it's", "select ';'"),
        ('select 1 as "a--;"', 'select 1 as "a--;"'),
        ("select $x$ -- $$; $x$;", "select $x$ -- $$; $x$"),
        ("select 1 /* never closed", "select 1 /* never closed"),
        ("-- nothing\n;", ""),
    ],
)
def test_terminator_is_stripped(sql, expected):
    assert DIALECT.strip_terminator(sql) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("", []),
        ("a; b;; -- c;\n /* d; */", ["a", "b"]),
        ("a 'x;''y'; b \"x;\"\"y\"", ["a 'x;''y'", 'b "x;""y"']),
        (r"a '\'; b e'\';'; c", [r"a '\'", r"b e'\';'", "c"]),
        (r"a date'\'; b", [r"a date'\'", "b"]),
        ("do $$ a; b $$; c$$; d $1", ["do $$ a; b $$", "c$$", "d $1"]),
        ("a -- c\r; b", ["a", "b"]),
    ],
)
def test_statements_are_split(sql, expected):
    assert DIALECT.split_statements(sql) == expected


@pytest.mark.parametrize(
    ("sql", "word"), [("/* a */ -- b\n((SELECT 1))", "select"), ("With a", "with"), ("--", "")]
)
def test_first_keyword_skips_comments_and_parentheses(sql, word):
    assert DIALECT.get_first_keyword(sql) == word


@pytest.mark.parametrize(
    "sql",
    [
        "select n from b",
        "-- with\nWITH c as (select n from b) select n from c",
        "/* x */ with /* y */ recursive c as (select n from b) select n from c",
        'with"c"as (select n from b) select n from c',
        "with recursive_c as (select n from b) from recursive_c",
        "(select n from b)",
    ],
)
def test_prepended_ctes_are_visible_to_the_query(sql):
    ctes = [("a", "select 1 as n -- one"), ("b", "select n + 1 as n from a;")]
    assert duckdb.connect().sql(DIALECT.prepend_ctes(sql, ctes)).fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a+b", "a + b"),
        ("f(a,b)", "f( a, b )"),
        ("a=-1", "a = - 1"),
        ("a*-b", "a * -b"),
        ("a::int", "a :: int"),
        ("a+/* x */b", "a+--x\nb"),
        ("select 1;", "-- why\r\nselect\n\t1 /* a /* b */ c */"),
    ],
)
def test_digest_ignores_whitespace_and_comments(first, second):
    assert DIALECT.compute_token_digest(first) == DIALECT.compute_token_digest(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("select 1 as a", "select 1 as A"),
        ("a - -b", "a --b"),
        ("1 .5", "1.5"),
        ("1e5", "1 e5"),
        ("1e+5", "1e +5"),
        ("a @-b", "a @ -b"),
        ("a < = b", "a <= b"),
        ("'a'\n'b'", "'a' 'b'"),
        ("'a''b'", "'a' 'b'"),
        ("x'ab'", "x 'ab'"),
        ("'a  b'", "'a b'"),
        ("'-- a'", "'-- b'"),
        ('"a""b"', '"a" "b"'),
        ("$$ a $$", "$$a$$"),
        ("e'\\' -- a'", "e'\\' -- b'"),
        ("a; b", "a b"),
        ("/* raw/*.csv */ select 1", "/* raw/*.csv */ select 2"),
    ],
)
def test_digest_distinguishes_different_tokens(first, second):
    assert DIALECT.compute_token_digest(first) != DIALECT.compute_token_digest(second)


@pytest.mark.parametrize(
    "fragment", ["'", "' ", '"', "/*", "/**/", "+", "<+", "$a", "--\n", "e'\\", " "]
)
def test_repetitive_text_takes_linear_time(fragment):
    start_time = time.process_time()
    assert len(DIALECT.compute_token_digest("'a'" + fragment * 50_000 + "x")) == 32
    assert time.process_time() - start_time < 2


def test_sqlglot_is_not_imported():
    code = "import sys, mkgen.sql.dialect; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
