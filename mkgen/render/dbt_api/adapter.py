"""Jinja's `adapter`: the methods that access the database."""

import datetime
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.relation_name import RelationName
from mkgen.render.dbt_api.base_adapter import BaseAdapter
from mkgen.render.dbt_api.column import Column
from mkgen.render.dbt_api.relation import Name, Relation
from mkgen.render.dbt_api.tables import Response, StatementResult, create_agate_table
from mkgen.sql.dialect import SqlDialect

_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\?|%s)""", re.DOTALL)


class Adapter(BaseAdapter):
    def run_statement(self, sql: str, auto_begin: bool = False) -> StatementResult:
        # A hook or macro may render to an empty statement, which some engines reject.
        if not self._can_execute or not str(sql).strip():
            return StatementResult([], [], Response())
        names, rows = self._context.get_session().execute_sql(str(sql), begin=bool(auto_begin))
        return StatementResult(names, rows, Response())

    def execute(
        self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None
    ) -> tuple[Response, Any]:
        result = self.run_statement(sql, auto_begin)
        table = result.table if fetch else create_agate_table([], [])
        return result.response, table.limit(limit) if fetch and limit else table

    def add_query(
        self, sql: str, auto_begin: bool = True, bindings: Any = None, abridge_sql_log: bool = False
    ) -> tuple[None, None]:
        """dbt returns the driver's connection and cursor, which mkgen does not expose."""
        sql = _bind_values(sql, bindings, self._dialect) if bindings else sql
        self.run_statement(sql, auto_begin)
        return None, None

    def commit(self) -> str:
        if self._can_execute:
            self._context.get_session().commit()
        return ""

    def ensure_transaction(self) -> None:
        self.run_statement("begin")

    def location_exists(self, location: str | Relation) -> bool:
        """`location` is a path, a glob or a relation. The session records what the query reads."""
        quote = self._dialect.quote_string
        source = location.render() if isinstance(location, Relation) else quote(str(location))
        try:
            return bool(self._describe_query(f"select * from {source}"))
        except DatabaseError:
            return False

    def get_relation(self, database: Name, schema: Name, identifier: Name) -> Relation | None:
        if not self._can_execute or not identifier:
            return None
        database = self._get_database(database)
        name = RelationName(database if schema else "", schema or "", identifier)
        if not (kind := self._context.get_session().get_relation_type(name)):
            return None
        return self.Relation.create(*name, kind, quote_policy=self._settings.get("quoting"))

    def already_exists(self, schema: str, name: str) -> bool:
        return self.get_relation(None, schema, name) is not None

    def list_relations(self, database: str | None, schema: str | None) -> list[Relation]:
        if not self._can_execute:
            return []
        session = self._context.get_session()
        rows = session.list_relations(self._get_database(database), schema or "")
        return [self.Relation.create(*name, relation_type) for name, relation_type in rows]

    def list_relations_without_caching(self, schema_relation: Mapping[str, Any]) -> list[Relation]:
        return self.list_relations(schema_relation["database"], schema_relation["schema"])

    def list_schemas(self, database: str | None) -> list[str]:
        if not self._can_execute:
            return []
        rows = self._context.call_macro("list_schemas", self._get_database(database))
        return [row[0] for row in rows or ()]

    def check_schema_exists(self, database: str | None, schema: str) -> bool:
        return any(name.lower() == schema.lower() for name in self.list_schemas(database))

    def get_columns_in_relation(self, relation: Relation) -> list[Column]:
        if not self._can_execute:
            return []
        if _require_relation(relation, "get_columns_in_relation").external:
            return self._describe_query(f"select * from {relation.external}")
        name = relation.qualified_name
        if name.schema and not name.database:
            # The session tracks only lookups of fully qualified names.
            full_name = name._replace(database=self._get_database(None))
            name = full_name if self._context.get_session().get_relation_type(full_name) else name
        return [self.Column.from_catalog(*column) for column in self._context.get_columns(name)]

    def get_columns_in_table(self, schema: str, identifier: str) -> list[Column]:
        relation = self.Relation.create(self._get_database(None), schema, identifier)
        return self.get_columns_in_relation(relation)

    def get_missing_columns(self, from_relation: Relation, to_relation: Relation) -> list[Column]:
        names = {column.name for column in self.get_columns_in_relation(to_relation)}
        return [c for c in self.get_columns_in_relation(from_relation) if c.name not in names]

    def get_column_schema_from_query(self, sql: str) -> list[Column]:
        return [leaf for column in self._describe_query(sql) for leaf in column.flatten()]

    def create_schema(self, relation: Relation) -> None:
        self._call_ddl_macro("create_schema", relation)

    def drop_schema(self, relation: Relation) -> None:
        self._call_ddl_macro("drop_schema", relation)

    def drop_relation(self, relation: Relation) -> None:
        self._call_ddl_macro("drop_relation", relation)

    def truncate_relation(self, relation: Relation) -> None:
        self._call_ddl_macro("truncate_relation", relation)

    def rename_relation(self, from_relation: Relation, to_relation: Relation) -> None:
        self._call_ddl_macro("rename_relation", from_relation, to_relation)

    def expand_target_column_types(self, from_relation: Relation, to_relation: Relation) -> None:
        self._call_ddl_macro("widen_text_columns", from_relation, to_relation)

    # The capabilities of a DuckDB catalog.

    def is_ducklake(self, relation: Relation | None) -> bool:
        return relation is not None and self._get_catalog_type(relation) == "ducklake"

    def catalog_supports_rename(self, relation: Relation | None) -> bool:
        return not self.is_ducklake(relation)

    def catalog_supports_drop_cascade(self, relation: Relation | None) -> bool:
        return self._get_catalog_type(relation) not in ("ducklake", "iceberg")

    def catalog_supports_foreign_keys(self, database: str | None) -> bool:
        return self.catalog_rebuilds_indexes_on_alter(self.Relation.create(database))

    def catalog_rebuilds_indexes_on_alter(self, relation: Relation | None) -> bool:
        return self._get_catalog_type(relation) in ("duckdb", "motherduck")

    def uses_remote_temp_schema(self, relation: Relation | None) -> bool:
        return self._get_catalog_type(relation) == "motherduck"

    def _get_catalog_type(self, relation: Relation | None) -> str | None:
        if not self._can_execute or self.type() != "duckdb":
            return None
        database = self._get_database(None if relation is None else relation.database)
        name = self._dialect.quote_string(database.lower())
        sql = f"select type from duckdb_databases() where lower(database_name) = {name}"
        return next((str(row[0]) for row in self.run_statement(sql).data), None)

    def _get_database(self, database: str | None) -> str:
        return database or str(self._target.get("database") or "")

    def _describe_query(self, sql: str) -> list[Column]:
        columns = self._context.get_session().describe_query(sql) if self._can_execute else ()
        return [self.Column.from_catalog(*column) for column in columns]

    def _call_ddl_macro(self, name: str, *relations: Relation) -> None:
        if self._can_execute:
            self._context.call_macro(name, *(_require_relation(value, name) for value in relations))


def _require_relation(value: Any, method: str) -> Relation:
    if not isinstance(value, Relation):
        hint = "pass ref(), source(), this or api.Relation.create()"
        raise MkgenError(f"adapter.{method} requires a relation, got {value!r}", hint=hint)
    return value


def _bind_values(sql: str, bindings: Sequence[Any], dialect: SqlDialect) -> str:
    """Replace each `?` or `%s` in `sql` by a literal, so that SQL analysis covers the values."""
    if (count := sum(map(bool, _PLACEHOLDER.findall(sql)))) != len(bindings):
        raise MkgenError(f"the query has {count} placeholders for {len(bindings)} bindings")
    literals = (_format_literal(value, dialect) for value in bindings)
    return _PLACEHOLDER.sub(lambda match: next(literals) if match[1] else match[0], sql)


def _format_literal(value: Any, dialect: SqlDialect) -> str:
    if value is None or isinstance(value, int | float | Decimal):
        return "null" if value is None else f"({value})"
    literal = dialect.quote_string(str(value))
    if isinstance(value, datetime.date):
        return f"{'timestamp' if isinstance(value, datetime.datetime) else 'date'} {literal}"
    return literal
