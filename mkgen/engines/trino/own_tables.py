"""mkgen's own relations on Trino: the lease and the records. Catalogs differ in what they allow."""

import re

from mkgen.engines.connection import Connection
from mkgen.engines.lease_storage import LeaseStorage
from mkgen.engines.record_storage import format_record_columns
from mkgen.engines.staged_writes import StagedRecordStorage
from mkgen.engines.staging import StagingArea, StagingConnection
from mkgen.engines.trino.dialect import format_relation, quote_string
from mkgen.errors import DatabaseError
from mkgen.model.relation_name import RelationName

MAX_RECORD_FILE_COUNT = 30
# Nessie, JDBC with schema V0 and some REST catalogs have no views, so a lease is a table there.
_TABLE_LEASE_ERROR = re.compile(
    r"(?i)createView is not|not support .*views|Cannot create views|^Table already exists"
)
_LOCATION_ERROR = re.compile(r"location (cannot be determined|is not set)")
_SCHEMA_LOCATION = re.compile(r"\blocation = '((?:[^']|'')*)'")


class TrinoLeaseStorage(LeaseStorage):
    def __init__(self, connection: Connection, target: RelationName, name_prefix: str) -> None:
        super().__init__(connection, target.database, name_prefix)
        self._target = target

    def write_holder(self, holder: str, command: str = "create or replace") -> None:
        if self.keyword == "view":
            try:
                super().write_holder(holder, command)
            except DatabaseError as error:
                if not _TABLE_LEASE_ERROR.search(error.message):
                    raise
                self.keyword = "table"
        if self.keyword == "table":
            head = f"{command} table {format_relation(self.name)}"
            query = f"as select '{holder}' as holder"
            _create_own_table(self.connection, self._target, holder.partition(" ")[0], head, query)


class TrinoRecordStorage(StagedRecordStorage):
    def create_table(self, connection: StagingConnection, table: RelationName) -> None:
        columns = format_record_columns(connection)
        head = f"create table if not exists {format_relation(table)} ({columns})"
        _create_own_table(connection, _get_target(connection.area), table.identifier, head)

    def compact_table(self, connection: StagingConnection, table: RelationName) -> None:
        """Every commit adds a file, even a DELETE, so rewrite the table once there are many."""
        name = format_relation(table)
        files = format_relation(table._replace(identifier=f"{table.identifier}$files"))
        if connection.fetch_value(f"select count(*) from {files}") > MAX_RECORD_FILE_COUNT:
            serials = f"select max(serial) from {name} group by record_key"
            query = f"select * from {name} where serial in ({serials})"
            connection.execute(f"create or replace table {name} as {query}")
            connection.execute(f"alter table {name} execute expire_snapshots")


def _get_target(area: StagingArea) -> RelationName:
    return RelationName(area.database, area.schema, "")


def _create_own_table(
    connection: Connection, target: RelationName, directory: str, head: str, query: str = ""
) -> None:
    """On Glue, `_mkgen` may have no location. The files then go under the schema `target`."""
    try:
        connection.execute(f"{head} {query}")
    except DatabaseError as error:
        if not _LOCATION_ERROR.search(error.message):
            raise
        definition = connection.fetch_value(f"show create schema {format_relation(target)}")
        if not (match := _SCHEMA_LOCATION.search(definition)):
            error.hint = f"create the schema _mkgen or {target.schema} with a `location`"
            raise
        location = f"{match[1].replace("''", "'").rstrip('/')}/_mkgen_{directory}"
        connection.execute(f"{head} with (location = {quote_string(location)}) {query}")
