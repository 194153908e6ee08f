"""Trino's metadata. Listing a whole metastore is slow, so each query names its schemas."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from mkgen.engines.catalog import ANY_NAME, Catalog, ChangeDetector, Function, Relations
from mkgen.engines.connection import Connection
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.engines.search_path import SearchPath, qualify_key
from mkgen.engines.staging import RelationTypes, StagingConnection
from mkgen.engines.trino.dialect import format_relation, quote_identifier, quote_string
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import Schema
from mkgen.util.digests import compute_digest

type SchemaNames = Iterable[tuple[str, str]]  # pairs of catalog and schema

VERSION_BATCH_SIZE = 30  # each table is a stage of the query, and Trino limits those
# Other session properties affect how a query runs, not its result.
_RESULT_PROPERTY = re.compile("legacy|time_?zone|decimal")


class TrinoCatalog(Catalog[StagingConnection]):
    current_date_sql = (
        "select cast(current_date as varchar),"
        " to_unixtime(cast(current_date + interval '1' day as timestamp with time zone))"
    )

    def __init__(self, output: JsonDict, connectors: dict[str, str]) -> None:
        self._output = output
        self._connectors = connectors  # by catalog name
        self._schemas = frozenset({(output["database"].lower(), RECORDS_SCHEMA)})

    def require_iceberg(self, catalog: str) -> None:
        if (connector := self._connectors.get(catalog.lower())) == "iceberg":
            return
        cause = f"uses the connector {connector}" if connector else "is not visible to this user"
        hint = "mkgen builds in Iceberg catalogs"
        raise MkgenError(f"Trino's catalog {catalog} {cause}", hint=hint)

    def list_candidate_keys(
        self, parts: NameParts, search_path: SearchPath | None, view: RelationName | None
    ) -> list[str]:
        return [qualify_key(parts, self._output)]

    def include_schema(self, key: str) -> bool:
        database, schema, *_ = *key.split(".", 2), ""
        if not database or not schema or (database, schema) in self._schemas:
            return False
        self._schemas |= {(database, schema)}
        return True

    def list_relations(
        self, connection: StagingConnection, pattern: RelationName = ANY_NAME
    ) -> Relations:
        schemas = [connection.qualify_name(pattern)[:2]] if pattern.schema else []
        types = self.fetch_relations(connection, schemas)
        for stage in connection.stages.values():
            types[RelationName(*map(str.lower, stage.name))] = stage.new_type
        return [
            (name, relation_type)
            for name, relation_type in types.items()
            if all(part.lower() in ("", actual) for part, actual in zip(pattern, name, strict=True))
            and not name.identifier.startswith(connection.area.name_prefix)
        ]

    def fetch_relations(self, connection: Connection, schemas: SchemaNames = ()) -> RelationTypes:
        """Return the committed relations, including temporary ones."""
        types = {}
        for catalog, literals in self._group_schemas(schemas or self._schemas):
            sql = (
                "select table_schema, table_name, if(table_type = 'VIEW', 'view', 'table')"
                f" from {quote_identifier(catalog)}.information_schema.tables"
                f" where table_schema in ({', '.join(literals)})"
            )
            for literal in literals:  # with an IN list, this table would scan every schema
                sql += (
                    " union all select schema_name, name, 'materialized_view'"
                    " from system.metadata.materialized_views"
                    f" where catalog_name = {quote_string(catalog)} and schema_name = {literal}"
                )
            rows = connection.execute(sql).rows
            for row in sorted(rows, key=lambda row: row[2] == RelationType.MATERIALIZED_VIEW):
                types[RelationName(catalog, *row[:2])] = RelationType(row[2])
        return types

    def _group_schemas(self, schemas: SchemaNames) -> Iterator[tuple[str, list[str]]]:
        """Yield each catalog that exists, with its schemas as string literals."""
        groups: dict[str, set[str]] = {}
        for catalog, schema in schemas:
            groups.setdefault(catalog.lower(), set()).add(schema.lower())
        for catalog in sorted(groups.keys() & self._connectors.keys()):
            yield catalog, [quote_string(schema) for schema in sorted(groups[catalog])]

    def list_view_definitions(self, connection: StagingConnection) -> dict[str, str]:
        definitions = {}
        for catalog, literals in self._group_schemas(self._schemas):
            views = f"{quote_identifier(catalog)}.information_schema.views"
            condition = f"table_schema in ({', '.join(literals)})"
            sql = f"select table_schema, table_name, view_definition from {views} where {condition}"
            for schema, name, definition in connection.execute(sql).rows:
                definitions[RelationName(catalog, schema, name).key] = definition or ""
        return definitions

    def list_functions(self, connection: StagingConnection) -> dict[str, Function]:
        """With a SQL path, the list would include stored routines, whose bodies are unknown."""
        if connection.fetch_value("select current_path"):
            return {}
        rows = connection.execute("show functions").rows
        volatile_names = {row[0] for row in rows if not row[4]}
        return {row[0]: Function(row[0] in volatile_names) for row in rows}

    def get_settings(self, connection: StagingConnection) -> dict[str, str]:
        sql = "select current_timezone(), version(), current_user"
        zone, version, user = connection.execute(sql).rows[0]
        properties = self._output.get("session_properties", {}).items()
        settings = {key: str(value) for key, value in properties if _RESULT_PROPERTY.search(key)}
        return settings | {"timezone": zone.removeprefix("Etc/"), "version": version, "user": user}

    def get_columns(self, connection: StagingConnection, name: RelationName) -> Schema:
        if name.key not in connection.column_cache:
            connection.column_cache[name.key] = super().get_columns(connection, name)
        return connection.column_cache[name.key]


class TrinoChangeDetector(ChangeDetector):
    """A version covers an Iceberg table's snapshot, and its columns, which change without one."""

    def __init__(self, connectors: dict[str, str]) -> None:
        self._catalogs = {name for name, connector in connectors.items() if connector == "iceberg"}

    def get_versions(self, connection: Connection, tables: list[RelationName]) -> dict[str, str]:
        iceberg_tables = [table for table in tables if table.database.lower() in self._catalogs]
        versions: dict[str, str] = {}
        for batch in itertools.batched(iceberg_tables, VERSION_BATCH_SIZE, strict=False):
            versions |= _fetch_versions(connection, batch)
        return versions


def _fetch_versions(connection: Connection, tables: Sequence[RelationName]) -> dict[str, str]:
    queries = []
    for table in tables:
        refs = format_relation(table._replace(identifier=f"{table.identifier}$refs"))
        schema, name = (quote_string(part.lower()) for part in table[1:])
        queries += [
            f"select {quote_string(table.key)}, 0, cast(snapshot_id as varchar)"
            f" from {refs} where name = 'main'",
            f"select {quote_string(table.key)}, ordinal_position, column_name || ' ' || data_type"
            f" from {quote_identifier(table.database)}.information_schema.columns"
            f" where table_schema = {schema} and table_name = {name}",
        ]
    try:
        rows = sorted(connection.execute(" union all ".join(queries)).rows)
    except DatabaseError:  # one is not an Iceberg table, or this user cannot read its metadata
        results = [_fetch_versions(connection, [table]) for table in tables if len(tables) > 1]
        return {key: version for result in results for key, version in result.items()}
    keys = {key for key, position, _ in rows if position == 0}
    return {key: compute_digest([row for row in rows if row[0] == key]) for key in keys}
