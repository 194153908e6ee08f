"""PostgreSQL's metadata. Only `get_versions` locks tables, so nothing else can block."""

import contextlib
import functools
import itertools
import re
import secrets
from typing import NamedTuple

from mkgen.engines.catalog import ANY_NAME, Catalog, ChangeDetector, Function, Relations
from mkgen.engines.connection import Connection
from mkgen.engines.postgres import catalog_sql, profile
from mkgen.engines.postgres.connection import (
    INSUFFICIENT_PRIVILEGE,
    PostgresConnection,
    ServerError,
)
from mkgen.engines.postgres.dialect import DIALECT, format_oid, format_relation, quote_string
from mkgen.engines.search_path import SearchPath
from mkgen.errors import DatabaseError
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import Schema

TYPES_BY_RELKIND = dict.fromkeys("rpf", RelationType.TABLE)
TYPES_BY_RELKIND |= {"v": RelationType.VIEW, "m": RelationType.MATERIALIZED_VIEW}
VERSION_BATCH_SIZE = 100
# Also an unpopulated materialized view, a lock timeout, or a foreign table without a user mapping.
_UNREADABLE_SQLSTATES = (INSUFFICIENT_PRIVILEGE, "55", "42704")


class Overload(NamedTuple):
    signature: str
    oid: int
    digest: str
    row_version: str


def fetch_overloads(connection: PostgresConnection, name: RelationName) -> list[Overload]:
    _, schema, identifier = map(quote_string, name.without_function_suffix())
    sql = catalog_sql.OVERLOADS.format(schema=schema, name=identifier)
    with connection.suspend_timeouts():
        result = connection.try_execute(sql, INSUFFICIENT_PRIVILEGE)
    return list(map(Overload._make, result.rows)) if result else []


def _add_overload(functions: dict[str, Function], key: str, new: Function, source: str) -> None:
    """The entry `key` stands for all overloads, since a call's argument types are unknown."""
    old = functions.get(key, Function(False, is_read_only=True))
    if old.is_volatile or new.is_volatile:
        # `prune` searches the source for table names.
        merged = Function(True, signature=f"{old.body or ''} {old.signature} {source}")
    else:
        merged = Function(False, f"{old.body or ''}{new.body}", old.signature + new.signature)
    functions[key] = merged._replace(is_read_only=old.is_read_only and new.is_read_only)


class PostgresCatalog(Catalog[PostgresConnection]):
    current_date_sql = catalog_sql.CURRENT_DATE

    def __init__(self, output: JsonDict, server_search_path: str) -> None:
        self.schemas: set[str] = set()  # those that the project uses, in lower case
        self._output = output
        self._database: str = output["database"]
        self._server_search_path = server_search_path
        self._create_name = functools.partial(RelationName, self._database)

    def list_candidate_keys(
        self, parts: NameParts, search_path: SearchPath | None, view: RelationName | None
    ) -> list[str]:
        settings = (self._server_search_path, *(search_path.schema_settings if search_path else ()))
        return profile.list_candidate_keys(parts, self._output, settings[-1])

    def list_relations(
        self, connection: PostgresConnection, pattern: RelationName = ANY_NAME
    ) -> Relations:
        if pattern.database.lower() not in ("", self._database.lower()):
            return []
        pairs = zip((catalog_sql.SCHEMA, "c.relname"), pattern[1:], strict=True)
        terms = [f"lower({sql}) = lower({quote_string(part)}::name)" for sql, part in pairs if part]
        rows = connection.query_catalog(" and ".join([catalog_sql.RELATIONS, *terms]))
        return [(self._create_name(*row[:2]), TYPES_BY_RELKIND[row[2]]) for row in rows]

    def include_schema(self, key: str) -> bool:
        """Listings always cover every schema."""
        self.schemas.update(key.split(".")[1:2])
        return False

    def list_view_definitions(self, connection: PostgresConnection) -> dict[str, str]:
        return dict(connection.query_catalog(catalog_sql.VIEW_DIGESTS))

    def get_view_query(self, connection: PostgresConnection, name: RelationName) -> str | None:
        rows = connection.execute(catalog_sql.VIEW_QUERY.format(name=_format_name(name))).rows
        return str(rows[0][0]) if rows else None

    def is_view_opaque(self, connection: PostgresConnection, name: RelationName) -> bool:
        sql = catalog_sql.HIDDEN_VIEW_INPUTS.format(name=_format_name(name))
        return bool(connection.query_catalog(sql))

    def get_columns(self, connection: PostgresConnection, name: RelationName) -> Schema:
        """Like information_schema, this omits the columns that the user cannot read."""
        try:
            with connection.isolate_errors():
                return super().get_columns(connection, name)
        except ServerError as error:
            if not error.sqlstate.startswith(_UNREADABLE_SQLSTATES):
                raise
        sql = catalog_sql.READABLE_COLUMNS.format(name=_format_name(name))
        return tuple(connection.query_catalog(sql))

    def list_functions(self, connection: PostgresConnection) -> dict[str, Function]:
        """A SQL function's body is analyzed. Any other must be immutable and read no table."""
        with connection.suspend_timeouts():
            built_in = connection.try_execute(
                catalog_sql.BUILT_IN_FUNCTIONS, INSUFFICIENT_PRIVILEGE
            )
        if built_in is None:
            return {}  # see `get_settings`
        functions = {name: Function(is_volatile) for name, is_volatile in built_in.rows}
        rows = connection.query_catalog(catalog_sql.STORED_FUNCTIONS)
        stored_names = {row[0] for row in rows}
        for (
            name,
            schema,
            volatility,
            is_sql,
            source,
            defaults,
            signature,
            callees,
            may_read,
        ) in rows:
            is_volatile = not (is_sql or (volatility == "i" and not may_read))
            named_callees = {*callees, *re.findall(r'(\w+)"?\s*\(', source.lower())}
            # A qualified entry leaves the calls in a SQL body to the analysis, which sees schemas.
            qualified_callees = set(callees) if is_sql else named_callees
            for key, names in ((name, named_callees), (f"{schema}.{name}", qualified_callees)):
                calls = (f"{DIALECT.quote_identifier(n)}()" for n in sorted(stored_names & names))
                body = f"{source if is_sql else ''}\n;select {', '.join([defaults, *calls])};"
                function = Function(is_volatile, body, signature, is_read_only=volatility != "v")
                _add_overload(functions, key, function, source)
        return functions

    def list_overloads(self, connection: PostgresConnection, name: RelationName) -> dict[str, str]:
        return {item.signature: item.digest for item in fetch_overloads(connection, name)}

    def list_types(self, connection: PostgresConnection) -> dict[str, str]:
        return dict(connection.query_catalog(catalog_sql.TYPES))

    def list_foreign_keys(
        self, connection: PostgresConnection
    ) -> list[tuple[RelationName, RelationName]]:
        rows = connection.query_catalog(catalog_sql.FOREIGN_KEYS)
        return [(self._create_name(*row[:2]), self._create_name(*row[2:])) for row in rows]

    def get_settings(self, connection: PostgresConnection) -> dict[str, str]:
        """If pg_proc cannot be read, any function may have changed: one value never repeats."""
        with connection.suspend_timeouts():
            sql = f"{catalog_sql.SETTINGS} union all {catalog_sql.OPERATORS}"
            if result := connection.try_execute(sql, INSUFFICIENT_PRIVILEGE):
                return dict(result.rows)
            settings: dict[str, str] = dict(connection.execute(catalog_sql.SETTINGS).rows)
        return settings | {catalog_sql.OPERATORS_SETTING: secrets.token_hex()}

    def get_collations(self, connection: PostgresConnection, name: RelationName) -> str:
        sql = catalog_sql.COLLATIONS.format(oid=format_oid(name))
        return str(connection.query_catalog(sql)[0][0])


class PostgresChangeDetector(ChangeDetector):
    """After an error, such as a timeout or a revoked function, it reports no epoch or version."""

    def get_epoch(self, connection: Connection) -> str | None:
        with contextlib.suppress(DatabaseError), connection.isolate_errors():
            return str(connection.fetch_value(catalog_sql.EPOCH))
        return None

    def get_versions(self, connection: Connection, tables: list[RelationName]) -> dict[str, str]:
        assert isinstance(connection, PostgresConnection)
        versions: dict[str, str] = {}
        for batch in itertools.batched(tables, VERSION_BATCH_SIZE, strict=False):
            names = ", ".join(map(_format_name, batch))
            with contextlib.suppress(DatabaseError), connection.isolate_errors():
                rows = connection.query_catalog(catalog_sql.VERSIONED_TABLES.format(names=names))
                by_name = {table[1:]: table for table in batch}
                digests = {by_name[row[:2]]: row[2] for row in rows}
                for table, checksum in _scan_row_versions(connection, list(digests)).items():
                    versions[table.key] = f"{digests[table]} {checksum}"
        return versions


def _scan_row_versions(
    connection: PostgresConnection, tables: list[RelationName]
) -> dict[RelationName, str]:
    """Omit the tables whose scan fails. The server's timeouts limit only the scans of sources."""
    if not tables:
        return {}
    scans = (f"(select {catalog_sql.ROW_VERSIONS} from {format_relation(t)})" for t in tables)
    is_managed = all(connection.options.target.is_managed(table.key) for table in tables)
    try:
        with connection.suspend_timeouts() if is_managed else contextlib.nullcontext():
            checksums = connection.execute(f"select {', '.join(scans)}").rows[0]
    except DatabaseError:
        if len(tables) == 1 or connection.is_cancelled:
            return {}
        return {k: v for t in tables for k, v in _scan_row_versions(connection, [t]).items()}
    return dict(zip(tables, checksums, strict=True))


def _format_name(name: RelationName) -> str:
    """Unlike a cast to regclass, a comparison with this needs no privilege on the schema."""
    return f"({quote_string(name.schema)}, {quote_string(name.identifier)})"
