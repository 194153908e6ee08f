"""Tracks the sessions that write, because Spark has no SQL that lists or stops statements.

Each one has a file on this machine until it is closed. A Thrift handle authorizes statements, so
it cannot be stored in the database, and only its user may read the file.
"""

import glob
import os
import tempfile
from pathlib import Path

from mkgen.engines.connection import Connection
from mkgen.engines.spark.session import SparkSession
from mkgen.util.digests import compute_digest
from mkgen.util.files import remove_file


class SessionRegistry:
    """The `QueryTracker` of one target. The holder of the lease ends the sessions that it finds."""

    def __init__(self, address: str, name_prefix: str) -> None:
        self.write_count = 0
        self._file_prefix = f"mkgen-spark-{compute_digest(address, name_prefix, os.getuid())}-"
        self._paths: dict[str, str] = {}  # of this run's open sessions, by id
        self._is_cancelled = False

    @property
    def has_orphans(self) -> bool:
        return self._is_cancelled or bool(self._paths)

    @has_orphans.setter
    def has_orphans(self, value: bool) -> None:
        self._is_cancelled = value

    def add_session(self, session_id: str) -> None:
        descriptor, self._paths[session_id] = tempfile.mkstemp(prefix=self._file_prefix)
        with open(descriptor, "w") as file:
            file.write(session_id)

    def remove_session(self, session_id: str) -> None:
        remove_file(self._paths.pop(session_id))

    def count_write(self) -> None:
        self.write_count += 1

    def list_running(self, connection: Connection) -> list[str]:
        """Return the paths of the files."""
        pattern = os.path.join(glob.escape(tempfile.gettempdir()), f"{self._file_prefix}*")
        return [path for path in glob.glob(pattern) if _read_session_id(path) is not None]

    def kill_query(self, connection: Connection, query_id: str) -> None:
        assert isinstance(connection, SparkSession)
        if session_id := _read_session_id(query_id):
            connection.end_session(session_id)
        remove_file(query_id)


def _read_session_id(path: str) -> str | None:
    """Return None if the file is gone or belongs to another user."""
    try:
        return Path(path).read_text() if os.lstat(path).st_uid == os.getuid() else None
    except FileNotFoundError:
        return None
