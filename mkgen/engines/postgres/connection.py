"""Connections to PostgreSQL."""

import contextlib
import itertools
import re
import select
import time
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.types.datetime import DateLoader, TimestampLoader, TimestamptzLoader
from psycopg.types.string import TextLoader

from mkgen.engines.base import OpenOptions
from mkgen.engines.connection import Connection, QueryResult, Row
from mkgen.engines.postgres.dialect import DIALECT
from mkgen.engines.postgres.profile import LIBPQ_KEYS
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.node import JsonDict
from mkgen.sql.dialect import Schema

type Session = psycopg.Connection[Any]
type Callback = Callable[[PostgresConnection], None]

FIRST_USER_OID = 16384
INSUFFICIENT_PRIVILEGE = "42501"
_TIMEOUTS = ("statement_timeout", "lock_timeout")
# The names of built-in types, which are the same on every server, by OID and type modifier.
_built_in_names: dict[tuple[int, int], str] = {}


def _accept_infinity(base: Any, minimum: date, maximum: date) -> type[psycopg.adapt.Loader]:
    """Return a subclass of the loader `base` that maps the infinities to these limits."""
    limits = {b"-infinity": minimum, b"infinity": maximum}

    class InfinityLoader(base):  # type: ignore[misc]
        def load(self, data: psycopg.abc.Buffer) -> date:
            return limits.get(bytes(data)) or super().load(data)

    return InfinityLoader


_UTC_LIMITS = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
# The result types of psycopg2, on which macros written for dbt depend.
_LOADERS = dict.fromkeys(("uuid", "inet", "cidr", "record"), TextLoader) | {
    "date": _accept_infinity(DateLoader, date.min, date.max),
    "timestamp": _accept_infinity(TimestampLoader, datetime.min, datetime.max),
    "timestamptz": _accept_infinity(TimestamptzLoader, *_UTC_LIMITS),
}


class ConnectionOptions(NamedTuple):
    target: OpenOptions
    setup_sql: str = ""  # for each new or recycled session
    has_timeouts: bool = False  # one of `_TIMEOUTS` is set after `setup_sql`
    can_create_temp_tables: bool = True


class ServerError(DatabaseError):
    sqlstate = ""


@contextlib.contextmanager
def _translate_errors(sql: str) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        diagnostic, sqlstate = error.diag, error.sqlstate or ""
        parts = (diagnostic.message_primary or str(error), diagnostic.message_detail)
        position = int(diagnostic.statement_position or 0)
        line = sql.count("\n", 0, position) + 1 if position else None
        failure = ServerError("\n".join(part.strip() for part in parts if part), sql, line)
        failure.sqlstate, failure.hint = sqlstate, diagnostic.message_hint
        is_client_error = not sqlstate and isinstance(error, psycopg.OperationalError)
        if is_client_error or sqlstate.startswith(("08", "57P")):
            failure.message = f"lost the connection to PostgreSQL: {failure.message}"
            failure.hint = "no partial write was committed: run again when the server is up"
        elif sqlstate == INSUFFICIENT_PRIVILEGE:
            failure.hint = "grant the privilege to the profile's `user`, or set `role`"
        raise failure from None


class PostgresConnection(Connection):
    def __init__(
        self, session: Session, options: ConnectionOptions, on_close: Callback = lambda _: None
    ) -> None:
        super().__init__(DIALECT)
        self.session = session
        self.options = options
        self.recreated_views: set[str] = set()  # relation keys
        self.scratch_tables: list[str] = []  # dropped before the open transaction commits
        self.is_cancelled = False
        self._on_close = on_close
        self._has_timeouts = options.has_timeouts
        self._is_isolating_errors = False

    def execute(self, sql: str) -> QueryResult:
        """If `sql` has several statements, return the result of the last."""
        cursor = self._send_query(sql)
        if not (columns := cursor.description):
            return QueryResult([], [])
        with _translate_errors(sql):
            return QueryResult([column.name for column in columns], cursor.fetchall())

    def query_catalog(self, sql: str) -> list[Row]:
        with self.suspend_timeouts():
            return self.execute(sql).rows

    def try_execute(self, sql: str, ignored_sqlstates: str | tuple[str, ...]) -> QueryResult | None:
        """On an error whose SQLSTATE has such a prefix, keep the transaction and return None."""
        try:
            with self.isolate_errors():
                return self.execute(sql)
        except ServerError as error:
            if not error.sqlstate.startswith(ignored_sqlstates):
                raise
            return None

    @contextlib.contextmanager
    def isolate_errors(self) -> Iterator[None]:
        previous, self._is_isolating_errors = self._is_isolating_errors, True
        try:
            yield
        finally:
            self._is_isolating_errors = previous

    @contextlib.contextmanager
    def suspend_timeouts(self) -> Iterator[None]:
        if not self._has_timeouts:
            yield
            return
        scope = "local" if self._has_status(TransactionStatus.INTRANS) else "session"

        def set_timeouts(values: Row) -> None:
            pairs = zip(_TIMEOUTS, map(DIALECT.quote_string, values), strict=True)
            self.execute("; ".join(f"set {scope} {name} = {value}" for name, value in pairs))

        settings = ", ".join(f"current_setting('{name}')" for name in _TIMEOUTS)
        previous_values = self.execute(f"select {settings}").rows[0]
        set_timeouts(("0", "0"))
        try:
            yield
        finally:
            if self._has_status(TransactionStatus.IDLE, TransactionStatus.INTRANS):
                set_timeouts(previous_values)

    def commit(self) -> None:
        if self.scratch_tables:
            self.execute(f"drop table if exists {', '.join(self.scratch_tables)}")
            self.scratch_tables = []
        super().commit()

    def is_usable(self) -> bool:
        """For an idle session. The server sends one only the error with which it ends it."""
        if self.session.closed:
            return False
        poller = select.poll()
        poller.register(self.session.fileno(), select.POLLIN)
        return not poller.poll(0)

    def _has_status(self, *statuses: TransactionStatus) -> bool:
        return self.session.info.transaction_status in statuses

    def _send_query(self, sql: str) -> psycopg.Cursor[Any]:
        """Return a cursor on the result of the last statement of `sql`."""
        # A hook or `sql_header` may set one.
        self._has_timeouts |= sql.lstrip()[:3].lower() == "set" and "_timeout" in sql.lower()
        has_savepoint = self._is_isolating_errors and self._has_status(TransactionStatus.INTRANS)
        text = f"savepoint mkgen; {sql}\n; release savepoint mkgen" if has_savepoint else sql
        with _translate_errors(text):
            try:
                return self.session.execute(text.encode()).set_result(-2 if has_savepoint else -1)
            except psycopg.Error:
                if has_savepoint:  # it is missing after a syntax error, which rejects all of `text`
                    with contextlib.suppress(psycopg.Error):
                        self.session.execute("rollback to savepoint mkgen; release savepoint mkgen")
                raise

    def stream_rows(self, sql: str) -> Iterator[Row]:
        chunk_size = 1000 if psycopg.capabilities.has_stream_chunked() else 1
        with _translate_errors(sql):
            yield from self.session.cursor().stream(sql.encode(), size=chunk_size)

    def describe_query(self, sql: str) -> Schema:
        cursor = self._send_query(f"select * from (\n{sql}\n) as described limit 0")
        result, columns = cursor.pgresult, cursor.description or []
        assert result is not None
        keys = [(result.ftype(index), result.fmod(index)) for index in range(len(columns))]
        names = _built_in_names
        if missing_keys := [key for key in keys if key not in names]:
            calls = ", ".join(f"format_type({oid}, {modifier})" for oid, modifier in missing_keys)
            type_names = self.execute(f"select {calls}").rows[0]
            names = names | dict(zip(missing_keys, type_names, strict=True))
            _built_in_names.update({key: names[key] for key in keys if key[0] < FIRST_USER_OID})
        return tuple((column.name, names[key]) for column, key in zip(columns, keys, strict=True))

    def copy_csv(self, table: str, path: str) -> None:
        sql = f"copy {table} from stdin (format csv)"
        cursor = self.session.cursor()
        with _translate_errors(sql), open(path, "rb") as file, cursor.copy(sql.encode()) as copy:
            while block := file.read(1 << 20):
                copy.write(block)

    def cancel(self) -> None:
        self.is_cancelled = True
        with contextlib.suppress(psycopg.Error):
            self.session.cancel_safe(timeout=0.5)

    def close(self) -> None:
        # A partially consumed stream still occupies the session.
        if self._has_status(TransactionStatus.ACTIVE):
            self.cancel()
            self.session.close()
        on_close, self._on_close = self._on_close, lambda _: None
        on_close(self)


def open_session(output: JsonDict, retry_count: int | None = None) -> Session:
    """`retry_count` defaults to the profile's `retries`."""
    retry_count = output.get("retries", 1) if retry_count is None else retry_count
    settings = {key: output[key] for key in ("host", "port", "user", "dbname")}
    settings |= {"connect_timeout": 10, "application_name": "mkgen", "client_encoding": "utf8"}
    settings |= {key: output[key] for key in LIBPQ_KEYS if output.get(key)}
    for attempt in itertools.count(1):
        try:
            session = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
            break
        except psycopg.Error as error:
            reason = str(error).splitlines()[0].rpartition("failed: ")[2].removeprefix("FATAL:")
            is_permanent = re.search("password|SSL|ssl|not exist", reason)
            if is_permanent or attempt > retry_count:
                address = f"{output['host']}:{output['port']} as {output['user']}"
                message = f"cannot connect to PostgreSQL at {address}: {reason.strip()}"
                raise MkgenError(message, hint="check the target in profiles.yml") from None
            time.sleep(attempt)
    for type_name, loader in _LOADERS.items():
        session.adapters.register_loader(type_name, loader)
    return session
