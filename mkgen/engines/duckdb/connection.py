"""One thread's cursor, which upgrades a file's storage version when a statement requires it.

The requirement is detected from DuckDB's error, or from the column types of the table that was
created or altered. The transaction is then rolled back, the file is upgraded, and the
transaction's writes are replayed.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Event

lazy import duckdb

from mkgen.engines.connection import Connection, Connector, QueryResult, Row
from mkgen.engines.duckdb import dialect, storage
from mkgen.engines.duckdb.dialect import DIALECT, quote_identifier, quote_string
from mkgen.engines.duckdb.storage import Cursor, StorageUpgrader
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.relation_name import RelationName
from mkgen.sql.dialect import Schema

_COLUMN_CHANGE = re.compile(r"\b(?:add|type)\s", re.IGNORECASE)
_COLLATE = re.compile(r"collate\s", re.IGNORECASE)
_ERROR_EXCERPT = re.compile(r"\n+LINE (\d+):.*", re.DOTALL)


@contextlib.contextmanager
def translate_errors(sql: str = "") -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        excerpt = _ERROR_EXCERPT.search(str(error))
        message = _ERROR_EXCERPT.sub("", str(error)).strip()
        raise DatabaseError(message, sql, int(excerpt[1]) if excerpt else None) from None


@dataclass
class _UpgradeRequired(Exception):
    database: str
    version: str


class DuckDBConnection(Connection):
    def __init__(
        self, cursor: Cursor, collation_seen: Event, upgrader: StorageUpgrader, connect: Connector
    ) -> None:
        super().__init__(DIALECT)
        self._cursor = cursor
        self._collation_seen = collation_seen
        self._upgrader = upgrader
        self._connect = connect
        # The writes of the open transaction with their results; None outside a transaction.
        self._journal: list[tuple[str, QueryResult]] | None = None
        self._has_python_session = False  # its statements bypass the journal
        self._cancelled = Event()
        # A new table is described for its storage version, and again for its fingerprint.
        self._described_schemas: dict[str, Schema] = {}

    def execute(self, sql: str) -> QueryResult:
        self._described_schemas.clear()
        if _COLLATE.search(sql):
            self._collation_seen.set()
        keyword = DIALECT.get_first_keyword(sql)
        while True:
            journal = self._journal
            try:
                return self._execute_checked(sql, keyword)
            except _UpgradeRequired as requirement:
                self._upgrade_database(requirement.database, requirement.version)
                if journal is not None:
                    self._replay_transaction(journal)

    def stream_rows(self, sql: str) -> Iterator[Row]:
        with self._upgrader.track_statement(), translate_errors(sql):
            self._cursor.execute(sql)
            while rows := self._cursor.fetchmany(2048):
                yield from rows

    def describe_query(self, sql: str) -> Schema:
        if schema := self._described_schemas.get(sql):
            return schema
        with self._upgrader.track_statement(), translate_errors(sql):
            query = self._cursor.sql(sql)
            return tuple(zip(query.columns, map(str, query.types), strict=True))

    def cancel(self) -> None:
        self._cancelled.set()
        with contextlib.suppress(duckdb.Error):
            self._cursor.interrupt()

    def close(self) -> None:
        with self._upgrader.track_statement():
            self._cursor.close()
            self._set_journal(None)

    def get_python_session(self) -> Cursor:
        self._has_python_session = True
        return self._cursor

    def create_temp_table(self, name: RelationName, sql: str) -> RelationName:
        """A Python model cannot be replayed, so its result is committed as a temporary table."""
        is_first_write = self._journal == []
        table = quote_identifier(name.identifier)
        self.execute(f"create or replace temporary table {table} as (\n{sql}\n)")
        if self._has_python_session:
            self._check_session_tables()
        if self._has_python_session and is_first_write:
            schema = self.describe_query(f"from temp.main.{table}")
            version = storage.get_version_for_types(data_type for _, data_type in schema)
            if version and self._requires_upgrade(name.database, version):
                self.execute("commit")
                self._upgrade_database(name.database, version)
                self.execute("begin")
        return RelationName("temp", "main", name.identifier)

    def _check_session_tables(self) -> None:
        """A table that a Python model created would lose its CRS with no error from DuckDB."""
        tables = "table_oid in (select table_oid from duckdb_tables())"
        columns = f"duckdb_columns() where data_type like '%GEOMETRY(%' and {tables}"
        query = f"select database_name, list(data_type) from {columns} group by all"
        for database, column_types in self.execute(query).rows:
            version = storage.get_version_for_types(column_types)
            if version and self._requires_upgrade(database, version):
                self.execute("rollback")
                self._upgrade_database(database, version)
                self._replay_transaction([])

    def _execute_unchecked(self, sql: str) -> QueryResult:
        with translate_errors(sql):
            self._cursor.execute(sql)
            names = [column[0] for column in self._cursor.description or ()]
            return QueryResult(names, self._cursor.fetchall())

    def _execute_checked(self, sql: str, keyword: str) -> QueryResult:
        is_ddl = keyword in ("create", "alter")
        object_type, name = dialect.parse_ddl_target(sql) if is_ddl else ("", [])
        # The column types are checked before the commit, so the statement needs a transaction.
        is_wrapped = object_type == "table" and self._journal is None
        with self._upgrader.track_statement():
            try:
                if is_wrapped:
                    self._execute_unchecked("begin")
                result = self._execute_unchecked(sql)
                if object_type == "table":
                    self._check_column_types(name, sql, keyword)
                if is_wrapped:
                    self._execute_unchecked("commit")
            except (DatabaseError, _UpgradeRequired) as error:
                requirement = error if isinstance(error, _UpgradeRequired) else None
                if isinstance(error, DatabaseError):
                    version = storage.get_version_for_error(error.message)
                    statements = [*(text for text, _ in self._journal or ()), sql]
                    requirement = self._create_requirement(version, statements) if version else None
                if requirement or is_wrapped or keyword == "commit":
                    with contextlib.suppress(DatabaseError):
                        self._execute_unchecked("rollback")
                    self._set_journal(None)
                raise requirement or error from None
            if keyword in ("begin", "commit", "rollback"):
                self._set_journal([] if keyword == "begin" else None)
            elif self._journal is not None and not dialect.survives_rollback(sql, keyword):
                self._journal.append((sql, result))
        return result

    def _set_journal(self, journal: list[tuple[str, QueryResult]] | None) -> None:
        self._journal = journal
        self._described_schemas.clear()
        self._upgrader.track_transaction(self, is_open=journal is not None)

    def _check_column_types(self, name: list[str], sql: str, keyword: str) -> None:
        if keyword == "create":
            query = f"select * from {'.'.join(name)}"
            schema = self.describe_query(query)
            if self._journal is not None and not self._has_python_session:
                self._described_schemas[query] = schema
            column_types = [data_type for _, data_type in schema]
        elif _COLUMN_CHANGE.search(sql):
            # Under IF EXISTS the table may be absent, and an error would abort the transaction.
            table = quote_string(name[-1].strip('"').lower())
            query = f"select data_type from duckdb_columns() where lower(table_name) = {table}"
            column_types = [data_type for (data_type,) in self._execute_unchecked(query).rows]
        else:
            return
        version = storage.get_version_for_types(column_types)
        if version and (requirement := self._create_requirement(version, [sql])):
            raise requirement

    def _create_requirement(self, version: str, statements: list[str]) -> _UpgradeRequired | None:
        """Return None if the database of the last DDL statement is not older than `version`."""
        targets = [name for _, name in map(dialect.parse_ddl_target, statements) if name]
        qualifier = quote_string(targets[-1][0].strip('"') if targets and targets[-1][1:] else "")
        databases = f"duckdb_databases() where lower(database_name) = lower({qualifier})"
        sql = f"select coalesce(any_value(database_name), current_database()) from {databases}"
        with contextlib.closing(self._connect()) as connection:  # this transaction may be aborted
            database = connection.fetch_value(sql)
        is_required = self._requires_upgrade(database, version)
        return _UpgradeRequired(database, version) if is_required else None

    def _requires_upgrade(self, database: str, version: str) -> bool:
        with translate_errors():
            return self._upgrader.requires_upgrade(database, version)

    def _upgrade_database(self, database: str, version: str) -> None:
        try:
            with translate_errors():
                self._upgrader.upgrade_database(database, version, self._cancelled)
        except BaseException:
            self.in_transaction = False
            raise

    def _replay_transaction(self, journal: list[tuple[str, QueryResult]]) -> None:
        self.execute("begin")
        if self._has_python_session or any(self.execute(sql) != result for sql, result in journal):
            self.execute("rollback")
            self.in_transaction = False
            cause = "the transaction was rolled back to upgrade the storage version"
            hint = "nothing was changed, and the upgrade is complete: run again"
            raise MkgenError(f"{cause}, and its statements cannot be replayed", hint=hint)
