"""Parses the clauses of CREATE TABLE, to copy a table's layout, and redefines views."""

from typing import NamedTuple

from mkgen.engines.commit_strategy import Destination
from mkgen.engines.connection import Connection
from mkgen.engines.spark.dialect import DIALECT, escape_variables, format_relation
from mkgen.engines.spark.metadata import RelationInfo, fetch_view_sql
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.relation_name import RelationType


class TableDefinition(NamedTuple):
    columns: str  # in parentheses; empty for CREATE TABLE AS
    clauses: str  # all but the location
    provider: str  # empty for the server's default
    location: str  # a string literal, or empty

    @property
    def location_clause(self) -> str:
        return f"location {self.location}" if self.location else ""


def parse_clauses(sql: str, columns: str = "") -> TableDefinition:
    """`sql` is what follows the columns in CREATE TABLE."""
    provider = location = previous_token = ""
    clauses, depth, previous_offset = sql, 0, 0
    for token, offset in DIALECT.tokenize(sql):
        if not depth and previous_token == "using":
            provider = token.strip("`").lower()
        elif not depth and previous_token == "location":
            location, clauses = token, sql[:previous_offset] + sql[offset + len(token) :]
        depth += (token == "(") - (token == ")")
        previous_token, previous_offset = token.lower(), offset
    return TableDefinition(columns, clauses, provider, location)


def fetch_definition(connection: Connection, info: RelationInfo) -> TableDefinition:
    table = format_relation(info.name)
    suffix = " as serde" if info.provider == "hive" else ""
    sql: str = connection.fetch_value(f"show create table {table}{suffix}")
    if "*(redacted)" in sql:
        message = f"{table} must be copied, and Spark redacts one of its options or properties"
        raise MkgenError(message, hint="run a full refresh of the model")
    sql = escape_variables(sql)
    depth = start = 0
    for token, offset in DIALECT.tokenize(sql):
        start = start or (offset if token == "(" else 0)
        depth += (token == "(") - (token == ")")
        if start and not depth:
            break
    return parse_clauses(sql[offset + 1 :], sql[start : offset + 1])


def redefine_view(connection: Connection, view: Destination, sql: str) -> None:
    """In Spark's own catalog, `create or replace view` drops the view before it creates it."""
    if not view.options:
        try:
            connection.execute(f"alter view {view.name} as\n{sql}\n")
            return
        except DatabaseError as error:
            if "Use CREATE OR REPLACE VIEW" not in error.message:  # for Iceberg, that is one commit
                raise
    definition = f"view {view.name} {view.options} as\n{sql}\n"
    connection.execute(f"create or replace {definition}")
    info = RelationInfo(DIALECT.parse_relation_name(view.name), RelationType.VIEW, "")
    digests = map(DIALECT.compute_token_digest, (sql, fetch_view_sql(connection, info)))
    if len(set(digests)) > 1:
        # Iceberg 1.10 leaves the old query in the Hive metastore, from which Spark reads it.
        connection.execute(f"drop view {view.name}")
        connection.execute(f"create {definition}")
