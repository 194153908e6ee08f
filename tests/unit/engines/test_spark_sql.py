"""Spark's names, clauses and error messages, without a server."""

import pytest

from mkgen.engines.connection import QueryResult
from mkgen.engines.spark.definitions import parse_clauses
from mkgen.engines.spark.dialect import DIALECT, resolve_key
from mkgen.engines.spark.metadata import list_schema
from mkgen.engines.spark.session import create_statement_error
from mkgen.errors import DatabaseError


def test_catalog_is_part_of_the_schema():
    name = DIALECT.parse_relation_name("Lake.`sales`.2024_orders")

    assert name.key == resolve_key(("lake", "sales", "2024_orders"))
    assert DIALECT.format_relation(name) == "`lake`.`sales`.`2024_orders`"
    assert resolve_key(("orders",)) == ".default.orders"


def test_location_is_separated_from_the_other_clauses():
    sql = "USING Iceberg partitioned by (location) LOCATION '/a b' comment 'location x'"

    definition = parse_clauses(sql)

    assert (definition.provider, definition.location) == ("iceberg", "'/a b'")
    assert definition.clauses == "USING Iceberg partitioned by (location)  comment 'location x'"


@pytest.mark.parametrize(
    ("sql", "is_untracked"),
    [
        ("select * from s.t VERSION AS OF 'audit'", True),
        ("select unix_timestamp()", True),
        ("select '${env:DAY}'", True),
        ("select unix_timestamp(at) as version from s.t", False),
    ],
)
def test_input_that_is_not_a_table_is_reported(sql, is_untracked):
    tokens = [token for token, _ in DIALECT.tokenize(sql)]

    assert bool(DIALECT.find_untracked_input(tokens)) == is_untracked


def test_error_has_a_line_and_no_stack_trace():
    text = (
        "org.apache.hive.service.cli.HiveSQLException: Error running query: [BAD] "
        "org.apache.spark.sql.AnalysisException: [BAD] No column.; line 3 pos 2;\n"
        "'Project ['x]\n\tat org.apache.Main.run(Main.java:1)"
    )

    error = create_statement_error(text, "")

    assert (error.message, error.sql_line) == ("[BAD] No column.", 3)


class ChangingSchema:
    """Spark fails the detailed listing if a relation is dropped while it runs."""

    def execute(self, sql):
        if sql.startswith("show table extended"):
            raise DatabaseError("[TABLE_OR_VIEW_NOT_FOUND] The table or view `t` cannot be found.")
        names = ["shown"] if sql.startswith("show views") else ["orders", "shown"]
        return QueryResult([], [("s", name, False) for name in names])


def test_listing_survives_a_concurrent_drop():
    types = {info.name.key: info.relation_type for info in list_schema(ChangingSchema(), "s")}

    assert types == {".s.orders": "table", ".s.shown": "view"}
