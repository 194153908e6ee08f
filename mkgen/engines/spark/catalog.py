"""Spark's metadata. There is no information_schema, so each schema is listed by itself."""

import itertools
import re
from collections.abc import Collection
from operator import itemgetter
from typing import NamedTuple

from mkgen.engines.catalog import ANY_NAME, Catalog, Function, Relations
from mkgen.engines.connection import Connection, QueryResult, Row
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.engines.search_path import SearchPath
from mkgen.engines.spark.dialect import DEFAULT_SCHEMA, DIALECT, format_relation, resolve_key
from mkgen.engines.spark.metadata import RelationInfo, complete_info, fetch_view_sql, list_schema
from mkgen.engines.spark.session_registry import SessionRegistry
from mkgen.engines.staging import RelationTypes, StagingConnection
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import Schema

# Other settings affect how a query runs, not its result.
_RESULT_SETTING = re.compile(
    r"spark\.sql\.(legacy\.|ansi\.|decimalOperations|caseSensitive|storeAssignmentPolicy"
    r"|mapKeyDedupPolicy|timestampType|parser\.|defaultCatalog|(group|order)By|function\."
    r"|sources\.default|parquet\.(binaryAsString|int96|mergeSchema)|session\.collation)"
)


class _Listing(NamedTuple):
    write_count: int  # of this run, when the listing started
    infos: list[RelationInfo]


class SparkCatalog(Catalog[StagingConnection]):
    """One listing has a schema's names, view definitions and table versions.

    `list_relations` fetches it. The other methods reuse it until this run writes.
    """

    current_date_sql = (
        "select cast(current_date() as string),"
        " unix_seconds(cast(date_add(current_date(), 1) as timestamp_ltz))"
    )

    def __init__(self, name_prefix: str, registry: SessionRegistry) -> None:
        self._name_prefix = name_prefix
        self._registry = registry
        self._schemas = frozenset({RECORDS_SCHEMA})
        self._listings: dict[str, _Listing] = {}
        self._is_prefetched = False  # the next `list_relations` may reuse the listings

    def list_candidate_keys(
        self, parts: NameParts, search_path: SearchPath | None, view: RelationName | None
    ) -> list[str]:
        """In a view, a name without a schema is resolved as it was when the view was created."""
        settings = search_path.schema_settings if search_path and not view else ()
        name = DIALECT.parse_relation_name(settings[-1] if settings else DEFAULT_SCHEMA)
        return [resolve_key(parts, ".".join(filter(None, name)))]

    def include_schema(self, key: str) -> bool:
        schema = key[1:].rpartition(".")[0]
        if not key.startswith(".") or not schema or schema in self._schemas:
            return False
        self._schemas |= {schema}
        return True

    def prefetch_relations(self, connection: Connection) -> RelationTypes:
        """Return the committed relations, including temporary ones."""
        self._listings.clear()
        self._is_prefetched = True
        return {info.name: info.relation_type for info in self._list_all(connection)}

    def list_relations(
        self, connection: StagingConnection, pattern: RelationName = ANY_NAME
    ) -> Relations:
        if pattern == ANY_NAME:
            if not self._is_prefetched:
                self._listings.clear()
            self._is_prefetched = False
            infos = self._list_all(connection.inner)
        else:
            identifiers = [pattern.identifier] if pattern.identifier else []
            schemas = [pattern.schema.lower()] if pattern.schema else sorted(self._schemas)
            infos = [i for s in schemas for i in list_schema(connection.inner, s, identifiers)]
        types = {info.name: info.relation_type for info in infos}
        types |= {stage.name: stage.new_type for stage in connection.stages.values()}
        return [
            (name, relation_type)
            for name, relation_type in types.items()
            if pattern.schema.lower() in ("", name.schema.lower())
            and pattern.identifier.lower() in ("", name.identifier.lower())
            and not name.identifier.startswith(self._name_prefix)
        ]

    def describe_relations(
        self, connection: Connection, names: Collection[RelationName]
    ) -> list[RelationInfo]:
        """Omits the relations that do not exist."""
        keys, infos = {name.key for name in names}, []
        for schema in sorted({name.schema.lower() for name in names}):
            identifiers = [name.identifier for name in names if name.schema.lower() == schema]
            infos += self._find_listing(schema) or list_schema(connection, schema, identifiers)
        return [complete_info(connection, info) for info in infos if info.name.key in keys]

    def list_view_definitions(self, connection: StagingConnection) -> dict[str, str]:
        return {
            info.name.key: fetch_view_sql(connection.inner, info)
            for info in self._list_all(connection.inner)
            if info.relation_type is RelationType.VIEW and info.name.schema != RECORDS_SCHEMA
            if not info.name.identifier.startswith(self._name_prefix)
        }

    def list_functions(self, connection: StagingConnection) -> dict[str, Function]:
        """A user-defined function is omitted, so that its callers always run."""
        rows = connection.execute("show system functions").rows
        return {name: Function(name in DIALECT.volatile_functions) for (name,) in rows}

    def get_settings(self, connection: StagingConnection) -> dict[str, str]:
        sql = "select current_timezone(), version(), current_user() from values (1)"
        zone, version, user = connection.execute(sql).rows[0]
        rows = connection.execute("set").rows
        settings = {key: value for key, value in rows if _RESULT_SETTING.match(key)}
        return settings | {"timezone": zone.removeprefix("Etc/"), "version": version, "user": user}

    def get_columns(self, connection: StagingConnection, name: RelationName) -> Schema:
        if name.key not in connection.column_cache:
            connection.column_cache[name.key] = super().get_columns(connection, name)
        return connection.column_cache[name.key]

    def query_information_schema(
        self, connection: StagingConnection, names: list[RelationName], view: str
    ) -> QueryResult:
        fields = ["table_catalog", "table_schema", "table_name"]
        if view == "tables":
            infos = self.describe_relations(connection, names)
            return QueryResult([*fields, "table_comment"], [(*i.name, i.comment) for i in infos])
        rows: list[Row] = []
        for name in names:
            columns = connection.execute(f"describe {format_relation(name)}").rows
            # A row without a type starts the section about partitioning.
            for position, column in enumerate(itertools.takewhile(itemgetter(1), columns), 1):
                rows.append((*name, position, *column))
        fields += ["ordinal_position", "column_name", "data_type", "column_comment"]
        return QueryResult(fields, rows)

    def _find_listing(self, schema: str) -> list[RelationInfo] | None:
        listing = self._listings.get(schema)
        is_current = listing and listing.write_count == self._registry.write_count
        return listing.infos if listing and is_current else None

    def _list_all(self, connection: Connection) -> list[RelationInfo]:
        all_infos = []
        for schema in sorted(self._schemas):
            if (infos := self._find_listing(schema)) is None:
                # Each target has its own relations in the schema of the records.
                patterns = [f"*{self._name_prefix[:-1]}*"] if schema == RECORDS_SCHEMA else []
                write_count = self._registry.write_count
                infos = list_schema(connection, schema, patterns)
                self._listings[schema] = _Listing(write_count, infos)
            all_infos += infos
        return all_infos
