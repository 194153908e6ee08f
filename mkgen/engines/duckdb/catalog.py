"""DuckDB's metadata: relations, types, functions and settings."""

import contextlib
from collections import defaultdict
from threading import Event

from mkgen.engines.catalog import ANY_NAME, Catalog, Function, Relations
from mkgen.engines.connection import Connection, Connector
from mkgen.engines.duckdb import profile, storage
from mkgen.engines.duckdb.connection import translate_errors
from mkgen.engines.duckdb.dialect import format_relation, quote_string
from mkgen.engines.duckdb.name_resolution import list_candidate_keys
from mkgen.engines.search_path import SearchPath
from mkgen.errors import DatabaseError
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts


class DuckDBCatalog(Catalog[Connection]):
    current_date_sql = "select current_date::varchar, epoch((current_date + 1)::timestamptz)"

    def __init__(
        self, output: JsonDict, databases: set[str], collation_seen: Event, connect: Connector
    ) -> None:
        self._output = output
        self._databases = databases
        self._collation_seen = collation_seen  # the lookup is slow, so it is skipped until then
        self._connect = connect
        settings = profile.get_configured_settings(output)
        schemas = tuple(filter(None, [output.get("search_path")]))
        directories = settings.get("file_search_path", ""), settings.get("home_directory", "")
        self.default_search_path = SearchPath(schemas, *directories)

    def list_candidate_keys(
        self, parts: NameParts, search_path: SearchPath | None, view: RelationName | None
    ) -> list[str]:
        settings = search_path.schema_settings if search_path else ()
        settings = settings or self.default_search_path.schema_settings
        return list_candidate_keys(parts, self._output["database"], settings, self._databases, view)

    def list_relations(self, connection: Connection, pattern: RelationName = ANY_NAME) -> Relations:
        pairs = zip(("database_name", "schema_name", "name"), pattern, strict=True)
        filters = [f"lower({name}) = lower({quote_string(part)})" for name, part in pairs if part]
        rows = connection.execute(
            "select * replace (sql like '%COLLATE%' as sql) from ("
            " select database_name, schema_name, table_name as name, 'table', sql"
            " from duckdb_tables() union all"
            " select database_name, schema_name, view_name, 'view', sql"
            f" from duckdb_views() where not internal) where {' and '.join(filters) or 'true'}"
        ).rows
        if any(row[4] for row in rows):
            self._collation_seen.set()
        return [(RelationName(*row[:3]), RelationType(row[3])) for row in rows]

    def list_types(self, connection: Connection) -> dict[str, str]:
        definitions = defaultdict[str, str](str)
        query = "select database_name, schema_name, type_name, labels from duckdb_types()"
        rows = connection.execute(f"{query} where not internal order by all").rows
        for database, schema, name, labels in rows:
            type_name = format_relation(RelationName(database, schema, name))
            [(_, data_type)] = connection.describe_query(f"select null::{type_name}")
            definitions[name.lower()] += f" {data_type} {labels}"
        return dict(definitions)

    def get_collations(self, connection: Connection, name: RelationName) -> str:
        if not self._collation_seen.is_set():
            return ""
        key = "lower(concat_ws('.', database_name, schema_name, table_name))"
        query = f"select sql from duckdb_tables() where {key} = {quote_string(name.key)}"
        return "".join(sql for (sql,) in connection.execute(query).rows if "COLLATE" in sql)

    def get_lake_format(self, connection: Connection, database: str) -> str | None:
        filters = f"database_name = {quote_string(database)} and type in ('ducklake', 'iceberg')"
        rows = connection.execute(f"select type from duckdb_databases() where {filters}").rows
        return rows[0][0] if rows else None

    def list_view_definitions(self, connection: Connection) -> dict[str, str]:
        columns = "database_name, schema_name, view_name, sql"
        rows = connection.execute(f"select {columns} from duckdb_views() where not internal").rows
        return {RelationName(*row[:3]).key: row[3] or "" for row in rows}

    def find_equivalent_views(self, views: dict[str, tuple[str, str]]) -> set[str]:
        """A view retains the spelling of the storage version that wrote it, even after upgrades."""
        with contextlib.closing(self._connect()) as connection, translate_errors():
            sql = "select distinct tags['storage_version'] from duckdb_databases() where path != ''"
            current_versions = [tag.rstrip("+") for (tag,) in connection.execute(sql).rows if tag]
            unmatched = dict(views)
            for version in dict.fromkeys([*current_versions, *storage.WRITTEN_VERSIONS]):
                for key in storage.find_equivalent_views(unmatched, version) if unmatched else ():
                    del unmatched[key]
            return views.keys() - unmatched.keys()

    def list_functions(self, connection: Connection) -> dict[str, Function]:
        rows = connection.execute(
            "select lower(function_name),"
            " coalesce(bool_or(stability = 'VOLATILE' and function_name != 'error' or internal"
            "   and regexp_matches(macro_definition, 'current_timestamp|duckdb_')), false),"
            " string_agg(if(function_type = 'macro', 'select ', '') || macro_definition, ';'"
            "   order by macro_definition) filter (not internal),"
            " coalesce(string_agg(row(schema_name, parameters, parameter_types)::varchar, ';'"
            "   order by macro_definition) filter (not internal), ''),"
            " bool_and(function_type like 'table%' or function_type = 'pragma'),"
            " list(distinct [database_name, schema_name, function_type])"
            "   filter (not internal and len(parameters) > 0)"
            " from duckdb_functions() group by all"
        ).rows
        return {
            name: Function(
                is_volatile,
                body,
                signature,
                is_table,
                self._read_defaults(connection, name, macros or []),
            )
            for name, is_volatile, body, signature, is_table, macros in rows
        }

    def _read_defaults(self, connection: Connection, name: str, macros: list[list[str]]) -> str:
        """No catalog view has the defaults, but the error for a bad call lists each overload."""
        overloads = []
        for database, schema, function_type in sorted(macros):
            keyword = "from" if function_type == "table_macro" else "select"
            macro = format_relation(RelationName(database, schema, name))
            try:
                # Unlike a failed statement, a failed binding leaves a transaction usable.
                connection.describe_query(f"{keyword} {macro}(mkgen_probe := 1)")
            except DatabaseError as error:
                overloads.append(error.message.partition("Candidate macros:")[2])
        return "".join(text for text in overloads if ":=" in text)

    def list_foreign_keys(self, connection: Connection) -> list[tuple[RelationName, RelationName]]:
        columns = "database_name, schema_name, table_name, referenced_table"
        constraints = "duckdb_constraints() where constraint_type = 'FOREIGN KEY'"
        rows = connection.execute(f"select distinct {columns} from {constraints}").rows
        return [(RelationName(*row[:3]), RelationName(row[0], row[1], row[3])) for row in rows]

    def get_settings(self, connection: Connection) -> dict[str, str]:
        zone, version = connection.execute("select current_setting('TimeZone'), version()").rows[0]
        settings = profile.get_result_settings(self._output)
        return settings | {"timezone": zone.removeprefix("Etc/"), "version": version}
