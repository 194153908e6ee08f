"""Chooses the table for build records among those that the user can write or create."""

from collections.abc import Collection
from typing import NamedTuple

from mkgen.engines.postgres.connection import PostgresConnection
from mkgen.engines.postgres.dialect import quote_string
from mkgen.engines.record_storage import RECORDS_SCHEMA, RecordStorage
from mkgen.model.relation_name import RelationName

# The fallback table's name has a digest of the target's schema, and then one of its creator.
_FALLBACK_PREFIX = "'_mkgen_records_' || left(md5({schema}), 8)"
_PERMISSIONS = f"""
select current_setting('transaction_read_only') = 'off',
  has_database_privilege(current_database(), 'create'),
  {_FALLBACK_PREFIX} || left(md5(current_user), 8),
  (select coalesce(json_object_agg(nspname,
      has_schema_privilege(oid, 'usage') and has_schema_privilege(oid, 'create')
      order by pg_get_userbyid(nspowner) != current_user, nspname), '{{{{}}}}')
    from pg_namespace where lower(nspname) in ({{schemas}}))
"""
# A fallback table precedes the shared one, so that a later grant does not hide its records.
_TABLES = f"""
select nspname, relname,
  has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select'),
  has_table_privilege(c.oid, 'insert'),
  relname = 'records' or nspname = {{schema}} or pg_get_userbyid(relowner) = current_user
from pg_class c join pg_namespace n on n.oid = relnamespace
where relkind = 'r' and ((nspname, relname) = ('{RECORDS_SCHEMA}', 'records')
  or starts_with(relname, {_FALLBACK_PREFIX}))
order by relname = 'records', c.oid
"""


class ExistingTable(NamedTuple):
    name: RelationName
    can_select: bool
    can_insert: bool
    is_trusted: bool  # any user could create a table with this name in a schema of their own


class PostgresRecordStorage(RecordStorage[PostgresConnection]):
    """`project_schemas` is in lower case, and is complete when `locate_table` is called."""

    def __init__(self, database: str, schema: str, project_schemas: Collection[str]) -> None:
        super().__init__([database])
        self._schema = schema
        self._project_schemas = project_schemas

    def locate_table(self, connection: PostgresConnection, database: str) -> RelationName:
        shared_table = super().locate_table(connection, database)
        schemas = {RECORDS_SCHEMA, self._schema.lower(), *self._project_schemas}
        literals = {"schema": quote_string(self._schema)}
        literals["schemas"] = ", ".join(map(quote_string, sorted(schemas)))
        tables = [
            ExistingTable(RelationName(database, *row[:2]), *row[2:])
            for row in connection.query_catalog(_TABLES.format_map(literals))
        ]
        self.has_sibling_tables = len(tables) > 1
        tables = [table for table in tables if table.is_trusted]
        permissions = connection.query_catalog(_PERMISSIONS.format_map(literals))[0]
        self.is_writable, can_create_schema, fallback_name, can_create_in = permissions
        for table in tables:
            if table.can_select and table.can_insert:
                return table.name
        candidates = [shared_table] + [
            RelationName(database, schema, fallback_name)
            for schema in (self._schema, *can_create_in)
            if schema != RECORDS_SCHEMA
        ]
        existing_names = {table.name for table in tables}
        for name in candidates if self.is_writable else ():
            if name not in existing_names and can_create_in.get(name.schema, can_create_schema):
                return name
        self.is_writable = False
        readable_names = (table.name for table in tables if table.can_select)
        return next(readable_names, shared_table._replace(identifier=""))
