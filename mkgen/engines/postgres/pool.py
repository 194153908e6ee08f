"""Reuses sessions between nodes, and serializes runs with advisory locks."""

import contextlib
import functools
import secrets
import threading
from collections.abc import Iterator

from psycopg.pq import TransactionStatus

from mkgen.engines.base import print_wait_notice
from mkgen.engines.postgres.connection import (
    ConnectionOptions,
    PostgresConnection,
    Session,
    open_session,
)
from mkgen.engines.postgres.dialect import quote_string
from mkgen.errors import DatabaseError, MkgenError

# Equivalent to DISCARD ALL, except that advisory locks are retained.
RESET_SESSION = (
    "close all; reset session authorization; reset role; reset all; deallocate all; unlisten *;"
    " discard temp; discard sequences"
)
# A thread that waits for its second session may hold a lock that the other threads need.
NESTED_WAIT_SECONDS = 30


class ConnectionPool:
    """Needs one session for each thread, and `control`, which holds the run lock.

    A thread that already has a session borrows `control`, typically for one catalog query. If the
    server refuses another session, the thread waits for one that is in use.
    """

    def __init__(self, options: ConnectionOptions, control: Session) -> None:
        self._options = options
        self._control = control
        self._is_control_idle = True
        self._idle_sessions: list[Session] = []
        self._borrower_ids: list[int] = []  # a thread's id, once for each session that it has
        self._condition = threading.Condition()
        self._fence_sql: str | None = None
        self._is_closed = False

    def connect(self) -> PostgresConnection:
        thread_id = threading.get_ident()
        is_nested = thread_id in self._borrower_ids
        session = self._take_session(is_nested) or self._open_or_wait(thread_id, is_nested)
        with self._condition:
            self._borrower_ids.append(thread_id)
        on_close = functools.partial(self._recycle_session, thread_id)
        return PostgresConnection(session, self._options, on_close)

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """`control` holds the run lock, and each other session shares a fence lock.

        The next run waits for both, so a commit that a killed run had already sent completes before
        any staleness check.
        """
        schema = self._options.target.output["schema"]
        names = (f"mkgen turn {schema}", f"mkgen work {schema}", secrets.token_hex())
        run_key, fence_key, own_key = (f"hashtextextended({quote_string(n)}, 0)" for n in names)
        control = PostgresConnection(self._control, self._options)
        with control.suspend_timeouts():
            if not control.fetch_value(f"select pg_try_advisory_lock({run_key})"):
                print_wait_notice()
                control.execute(f"select pg_advisory_lock({run_key})")
            control.execute(
                f"select pg_advisory_lock({fence_key}); select pg_advisory_unlock({fence_key});"
                f" select pg_advisory_lock({own_key})"
            )
        self._close_idle_sessions()  # they have not joined the fence
        # If `own_key` is free, `control` has ended, and another run may hold the run lock.
        self._fence_sql = (
            f"select pg_advisory_lock_shared({fence_key});"
            f" select not pg_try_advisory_lock_shared({own_key})"
        )
        with contextlib.closing(self):
            yield

    def close(self) -> None:
        """A session that is in use is closed when it is returned."""
        with self._condition:
            self._is_closed = True
            self._close_idle_sessions()
            if self._is_control_idle:
                self._control.close()
            self._condition.notify_all()

    def _close_idle_sessions(self) -> None:
        while self._idle_sessions:
            self._idle_sessions.pop().close()

    def _take_session(self, is_nested: bool) -> Session | None:
        with self._condition:
            if self._is_closed:
                raise _create_lock_error()
            while self._idle_sessions:
                session = self._idle_sessions.pop()
                if PostgresConnection(session, self._options).is_usable():
                    return session
                session.close()
            if not (is_nested and self._is_control_idle):
                return None
            self._is_control_idle = False
            return self._control

    def _open_or_wait(self, thread_id: int, is_nested: bool) -> Session:
        def has_other_borrowers() -> bool:
            return any(other_id != thread_id for other_id in self._borrower_ids)

        with contextlib.suppress(MkgenError):  # such as the role's connection limit
            return self._open_session(retry_count=0)
        with self._condition:
            while not (session := self._take_session(is_nested)) and has_other_borrowers():
                if not self._condition.wait(NESTED_WAIT_SECONDS if is_nested else None):
                    break
        return session or self._open_session()

    def _open_session(self, retry_count: int | None = None) -> Session:
        session = open_session(self._options.target.output, retry_count)
        with contextlib.ExitStack() as on_error:
            on_error.callback(session.close)
            connection = PostgresConnection(session, self._options)
            connection.execute(self._options.setup_sql)
            if self._fence_sql and not connection.fetch_value(self._fence_sql):
                raise _create_lock_error()
            on_error.pop_all()
        return session

    def _recycle_session(self, thread_id: int, connection: PostgresConnection) -> None:
        """Reset the session, so that no state of one node reaches the next."""
        session = connection.session
        try:
            if session.info.transaction_status is not TransactionStatus.IDLE:
                connection.execute("rollback")
            connection.execute(f"{RESET_SESSION}; {self._options.setup_sql}")
        except DatabaseError:
            session.close()
        with self._condition:
            self._borrower_ids.remove(thread_id)
            if self._is_closed:
                session.close()
            elif session is self._control:
                self._is_control_idle = True
            else:
                self._idle_sessions.append(session)
            self._condition.notify_all()


def _create_lock_error() -> MkgenError:
    message = "lost the connection to PostgreSQL that holds this run's lock"
    return MkgenError(message, hint="no partial write was committed: run again")
