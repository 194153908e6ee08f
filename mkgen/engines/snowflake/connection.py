"""A connection that commits each statement. It borrows a session at its first one."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from snowflake.connector import errors
from snowflake.connector.constants import FIELD_ID_TO_NAME

from mkgen.engines.connection import Connection, QueryResult, Row
from mkgen.engines.snowflake.dialect import DIALECT, quote_identifier, standardize_type
from mkgen.engines.snowflake.sessions import Session, SessionPool
from mkgen.errors import DatabaseError
from mkgen.model.node import JsonDict, Node
from mkgen.sql.dialect import Schema

FETCH_SIZE = 2048
_ERROR_LOCATION = re.compile(r"\bline (\d+) at position \d+")
_ROW_VALUES = re.compile(r"(?s)(Row Values:|Duplicate field key) .*")
# These match the leading words of a statement, in lower case.
_CREATE = r"create (or replace |or alter )?"
_SCHEMA_CHANGE = re.compile(
    rf"({_CREATE}(transient )?|undrop |drop |alter )(schema|database) |(call|execute) "
)
_SESSION_CHANGE = re.compile(
    rf"(use|set|unset|alter session|with \S+ as procedure) "
    rf"|{_CREATE}(local |global |secure )?(temp|temporary|volatile|warehouse) "
)


def get_leading_words(sql: str) -> str:
    return "".join(f"{token.lower()} " for token, _ in itertools.islice(DIALECT.tokenize(sql), 6))


@dataclass
class TransactionTracker:
    """A killed run's transaction can never commit, but it keeps its table locks for minutes."""

    transaction_name: str
    has_orphans: bool = False

    def list_running(self, connection: Connection) -> list[str]:
        rows = fetch_records(connection, "show transactions")
        return [str(row["id"]) for row in rows if row["name"] == self.transaction_name]

    def kill_query(self, connection: Connection, query_id: str) -> None:
        connection.execute(f"select system$abort_transaction({int(query_id)})")


def fetch_records(connection: Connection, sql: str) -> list[JsonDict]:
    """The columns of SHOW and DESCRIBE vary between releases, so they are read by name."""
    names, rows = connection.execute(sql)
    return [dict(zip(map(str.lower, names), row, strict=True)) for row in rows]


class SnowflakeConnection(Connection):
    def __init__(self, pool: SessionPool, transactions: TransactionTracker) -> None:
        super().__init__(DIALECT)
        self._pool = pool
        self._transactions = transactions
        self._session: Session | None = None
        self._is_reusable = True
        self._is_running = False
        self._column_names: list[str] = []
        self._query_tag: str | None = None
        self._warehouse: str | None = None  # as SQL; None for the session's initial one
        self._active_warehouse: str | None = None
        self._initial_warehouse: str | None = None

    def bind_node(self, node: Node) -> None:
        self._query_tag = node.config.get("query_tag") or None
        self._warehouse = node.config.get("snowflake_warehouse") or None

    def execute(self, sql: str) -> QueryResult:
        rows = list(self.stream_rows(sql))
        return QueryResult(self._column_names, rows)

    def stream_rows(self, sql: str) -> Iterator[Row]:
        self._note_session_changes(get_leading_words(sql))
        parameters = {"QUERY_TAG": str(self._query_tag)} if self._query_tag else None
        with self._open_cursor(sql) as cursor:
            cursor.execute(sql, statement_parameters=parameters)
            self._column_names = [column.name for column in cursor.description or ()]
            while rows := cursor.fetchmany(FETCH_SIZE):
                yield from map(tuple, rows)

    def describe_query(self, sql: str) -> Schema:
        """The server compiles the query and does not run it, so no warehouse resumes."""
        with self._open_cursor(sql) as cursor:
            return tuple((column.name, _format_type(column)) for column in cursor.describe(sql))

    def create_temporary_table(self, statement: str) -> None:
        """The name must be unique, so that the session can be reused while the table exists."""
        is_reusable = self._is_reusable
        self.execute(statement)
        self._is_reusable = is_reusable

    def cancel(self) -> None:
        if self._is_running and (session := self._session):
            self._is_reusable = False
            other = SnowflakeConnection(self._pool, self._transactions)
            with contextlib.suppress(DatabaseError), contextlib.closing(other):
                other.execute(f"select system$cancel_all_queries({session.handle.session_id})")

    def close(self) -> None:
        if not self._session:
            return
        self._warehouse = None
        try:
            if self._is_reusable:
                self._switch_warehouse(self._session)
        except DatabaseError:
            self._is_reusable = False
        session, self._session = self._session, None
        self._pool.release_session(session, self._is_reusable)

    def record_write(self) -> None:
        """Keep later connections from reusing a session that may not see this one's commits."""
        if self._session:
            self._pool.record_write(self._session)

    def discard_session(self) -> None:
        """Make `close` end the session, because its state is unknown."""
        self._is_reusable = False

    def _note_session_changes(self, words: str) -> None:
        if _SCHEMA_CHANGE.match(words):
            # A session that began before the target's schema existed has no current schema.
            self._pool.schema_change_count += 1
            self._pool.close_idle_sessions()
            self._is_reusable = False
        elif _SESSION_CHANGE.match(words):
            self._is_reusable = False
            if words.startswith("alter session set query_tag "):
                self._query_tag = None

    def _switch_warehouse(self, session: Session) -> None:
        if self._warehouse == self._active_warehouse:
            return
        if self._active_warehouse is None and (name := session.handle.warehouse):
            self._initial_warehouse = quote_identifier(name)
        if warehouse := self._warehouse or self._initial_warehouse:
            sql = f"use warehouse {warehouse}"
            with self._translate_errors(sql), session.handle.cursor() as cursor:
                cursor.execute(sql)
        self._is_reusable &= self._initial_warehouse is not None
        self._active_warehouse = self._warehouse

    @contextlib.contextmanager
    def _open_cursor(self, sql: str) -> Iterator[Any]:
        self._session = session = self._session or self._pool.acquire_session()
        self._switch_warehouse(session)
        self._is_running = True
        try:
            with self._translate_errors(sql), session.handle.cursor() as cursor:
                yield cursor
        finally:
            self._is_running = False

    @contextlib.contextmanager
    def _translate_errors(self, sql: str) -> Iterator[None]:
        """No statement is sent again: the connector retries a request under its own request id."""
        try:
            yield
        except errors.Error as error:
            message = _ROW_VALUES.sub(r"\1 [redacted]", " ".join(error.raw_msg.split()))
            if isinstance(error, errors.OperationalError | errors.InterfaceError):
                self._transactions.has_orphans, self._is_reusable = True, False
                message = f"no connection to Snowflake at {self._pool.host}: {message}"
            elif isinstance(error, errors.InternalError | errors.ReauthenticationRequest):
                # The statement's outcome is unknown, or the session has expired.
                self._transactions.has_orphans, self._is_reusable = True, False
            location = _ERROR_LOCATION.search(message)
            # The connector strips the statement, and the server counts lines from there.
            raise DatabaseError(
                message, sql.strip(), int(location[1]) if location else None
            ) from None


def _format_type(column: Any) -> str:
    """Return the type of a result column, as DESCRIBE TABLE would spell it."""
    match name := FIELD_ID_TO_NAME[column.type_code]:
        case "FIXED":
            name = f"NUMBER({column.precision},{column.scale})"
        case "REAL":
            name = "FLOAT"
        case "TEXT" | "BINARY":
            size = f"({column.internal_size})" if column.internal_size else ""
            name = name.replace("TEXT", "VARCHAR") + size
        case "TIME" | "TIMESTAMP_NTZ" | "TIMESTAMP_LTZ" | "TIMESTAMP_TZ":
            name += f"({column.scale})"
    return standardize_type(name)
