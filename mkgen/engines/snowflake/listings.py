"""Lists schemas and relations with SHOW, which needs no warehouse, unlike INFORMATION_SCHEMA."""

import re
from collections.abc import Callable, Iterator

from mkgen.engines.connection import Connection
from mkgen.engines.snowflake.connection import fetch_records
from mkgen.engines.snowflake.dialect import format_relation, quote_identifier, quote_string
from mkgen.errors import DatabaseError
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName

PAGE_SIZE = 10_000  # the most rows that one SHOW returns
MISSING_OBJECT = re.compile(r"does not exist")

type RowsByName = dict[str, JsonDict]


class ObjectListings:
    """Thread-safe. A schema is a `RelationName` with an empty identifier."""

    def __init__(self, count_schema_changes: Callable[[], int]) -> None:
        self.write_count = 0  # the rows of SHOW OBJECTS are reused until this run writes
        self._count_schema_changes = count_schema_changes
        self._schemas: dict[tuple[str, int], list[RelationName]] = {}
        self._objects: dict[RelationName, tuple[int, RowsByName]] = {}

    def invalidate_objects(self) -> None:
        self.write_count += 1

    def list_schemas(self, connection: Connection, database: str) -> list[RelationName]:
        """`database` is case-insensitive, as in a relation's key."""
        cache_key = (database.lower(), self._count_schema_changes())
        if cache_key not in self._schemas:
            schemas = _fetch_schemas(connection, database.upper())
            if not schemas:
                sql = f"show terse databases like {quote_string(database)}"
                for row in fetch_records(connection, sql):
                    if row["name"].lower() == database.lower():
                        schemas += _fetch_schemas(connection, row["name"])
            self._schemas[cache_key] = schemas
        return self._schemas[cache_key]

    def fetch_objects(self, connection: Connection, schema: RelationName) -> RowsByName:
        write_count = self.write_count
        rows = {row["name"]: row for row in iter_schema_rows(connection, "objects", schema)}
        self._objects[schema] = (write_count, rows)
        return rows

    def get_objects(
        self, connection: Connection, schema: RelationName, identifiers: list[str]
    ) -> RowsByName:
        """The result includes those of `identifiers` that exist."""
        write_count, rows = self._objects.get(schema, (-1, {}))
        if write_count == self.write_count and rows.keys() >= set(identifiers):
            return rows
        if len(identifiers) > 1:
            return self.fetch_objects(connection, schema)
        prefix = f"starts with {quote_string(identifiers[0])} limit 1"
        sql = f"show objects in schema {format_relation(schema)} {prefix}"
        return {row["name"]: row for row in _fetch_if_present(connection, sql)}


def iter_schema_rows(connection: Connection, kind: str, schema: RelationName) -> Iterator[JsonDict]:
    return _iter_pages(connection, f"show {kind} in schema {format_relation(schema)}")


def _fetch_schemas(connection: Connection, database: str) -> list[RelationName]:
    rows = _iter_pages(connection, f"show terse schemas in database {quote_identifier(database)}")
    return [RelationName(database, row["name"], "") for row in rows]


def _iter_pages(connection: Connection, sql: str) -> Iterator[JsonDict]:
    start = ""
    while True:
        yield from (rows := _fetch_if_present(connection, f"{sql} limit {PAGE_SIZE}{start}"))
        if len(rows) < PAGE_SIZE:
            return
        start = f" from {quote_string(rows[-1]['name'])}"


def _fetch_if_present(connection: Connection, sql: str) -> list[JsonDict]:
    try:
        return fetch_records(connection, sql)
    except DatabaseError as error:
        if MISSING_OBJECT.search(error.message):
            return []
        raise
