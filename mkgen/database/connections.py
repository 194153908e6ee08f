"""Tracks the open connections of a run, so that a signal can cancel their statements."""

import contextlib
from collections.abc import Iterator

from mkgen.engines.base import Engine
from mkgen.engines.connection import Connection
from mkgen.errors import MkgenError


class ConnectionTracker:
    def __init__(self, engine: Engine) -> None:
        self.is_cancelled = False
        self._engine = engine
        self._connections: set[Connection] = set()

    @contextlib.contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a new connection. Whatever it leaves uncommitted is rolled back."""
        self.raise_if_cancelled()
        connection = self._engine.connect()
        self._connections.add(connection)
        try:
            yield connection
        finally:
            self._connections.discard(connection)
            connection.close()

    def cancel(self) -> None:
        self.is_cancelled = True
        for connection in list(self._connections):
            connection.cancel()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise MkgenError("interrupted")
