"""A lock across machines for an engine that has no locks.

The holder rewrites its `LeaseStorage` every `RENEWAL_SECONDS`; if that is unchanged for
`LEASE_SECONDS`, the holder is dead. On the holder's machine, a file lock reveals that immediately.
"""

import contextlib
import fcntl
import functools
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import Protocol

from mkgen.engines.base import print_wait_notice
from mkgen.engines.connection import Connection
from mkgen.engines.lease_storage import LeaseStorage
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.relation_name import RelationName
from mkgen.util.files import remove_file

RENEWAL_SECONDS = 10
LEASE_SECONDS = 60
POLL_SECONDS = 1.0


class QueryTracker(Protocol):
    """The queries that writing runs have started on one target."""

    has_orphans: bool  # a query of this run may be running with no client waiting for it

    def list_running(self, connection: Connection) -> list[str]: ...
    def kill_query(self, connection: Connection, query_id: str) -> None: ...


class Lease:
    def __init__(self, storage: LeaseStorage, queries: QueryTracker) -> None:
        self.queries = queries
        self.tombstone: RelationName | None = None  # the renamed relation of an expired lease
        self._storage = storage
        self._token = os.urandom(8).hex()
        self._renewal_time: float | None = None
        self._print_notice_once = functools.cache(print_wait_notice)

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        path = _get_liveness_path(self._token)
        with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)) as liveness_file:
            fcntl.flock(liveness_file, fcntl.LOCK_EX)
            try:
                self._wait_for_lease()
                self._kill_queries()
            except BaseException:
                if self._renewal_time is None:
                    remove_file(path)
                raise
            stop_event = threading.Event()
            renewer = threading.Thread(target=self._renew_until, args=[stop_event], daemon=True)
            renewer.start()
            try:
                yield
            finally:
                stop_event.set()
                renewer.join()
                self._release_lock()

    def check_held(self) -> None:
        """Call before each write. Raises well before another run could take over the lease."""
        if self._renewal_time is None:
            raise MkgenError("this SQL writes, and this command only reads")
        if time.time() - self._renewal_time > LEASE_SECONDS - 2 * RENEWAL_SECONDS:
            message = "the lease on this target was not renewed in time; another run may hold it"
            raise MkgenError(message, hint="run again")

    def _release_lock(self) -> None:
        """If this fails the relation remains, and the next run recovers as it does after a kill."""
        with contextlib.suppress(MkgenError):
            self.check_held()
            if self.queries.has_orphans:
                self._kill_queries()
            for name in filter(None, (self.tombstone, self._storage.name)):
                self._storage.drop_relation(name)
            remove_file(_get_liveness_path(self._token))

    def _wait_for_lease(self) -> None:
        last_holder, change_time = "", 0.0
        while not self._try_create():
            holder = self._storage.read_holder()
            if holder != last_holder:
                last_holder, change_time = holder, time.monotonic()
            token = holder.partition(" ")[0]
            if holder and (_is_dead(token) or time.monotonic() - change_time > LEASE_SECONDS):
                if self._try_revoke(token):
                    continue
            elif holder:
                self._print_notice_once()
            time.sleep(POLL_SECONDS)

    def _try_create(self) -> bool:
        start_time = time.time()
        if is_created := self._storage.try_create(f"{self._token} {start_time}"):
            self._renewal_time = start_time
        return is_created

    def _renew_lease(self) -> None:
        start_time = time.time()
        self._storage.write_holder(f"{self._token} {start_time}")
        self._renewal_time = start_time

    def _try_revoke(self, token: str) -> bool:
        if tombstone := self._storage.try_revoke(token):
            self.tombstone = tombstone
            remove_file(_get_liveness_path(token))
        return bool(tombstone)

    def _renew_until(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(RENEWAL_SECONDS):
            with contextlib.suppress(MkgenError):
                self.check_held()
                if self._storage.read_holder().startswith(self._token):
                    self._renew_lease()
                else:
                    self._renewal_time = 0.0

    def _kill_queries(self) -> None:
        """A query outlives its client by minutes, and could commit during the next run."""
        while query_ids := self.queries.list_running(self._storage.connection):
            for query_id in query_ids:
                try:
                    self.queries.kill_query(self._storage.connection, query_id)
                except DatabaseError:  # it has just ended, or this user may not kill it
                    self._print_notice_once()
            time.sleep(POLL_SECONDS)  # a commit in progress is not stopped
            self._renew_lease()


def _get_liveness_path(token: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"mkgen-turn-{token.encode().hex()}")


def _is_dead(token: str) -> bool:
    """Return True only if the holder ran on this machine and has released its file lock."""
    try:
        with open(_get_liveness_path(token)) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
