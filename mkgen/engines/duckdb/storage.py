"""DuckDB's storage versions: which one a file requires, how to raise it, and how views differ."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple
lazy import tempfile

lazy import duckdb

from mkgen.engines.connection import Row
from mkgen.engines.duckdb import profile
from mkgen.engines.duckdb.dialect import quote_identifier, quote_string
from mkgen.errors import MkgenError, redact_secrets
from mkgen.model.node import JsonDict

type Cursor = duckdb.DuckDBPyConnection

VERSION_OPTION = "storage_compatibility_version"
# A transaction that stays idle this long may be waiting for a lock that the upgrading thread holds.
IDLE_TRANSACTION_TIMEOUT_SECONDS = 300.0
# The version of a new file. It compresses text faster than v1.0.0, and DuckDB 1.4 LTS reads it.
INITIAL_VERSION = "v1.4.0"
# The versions that mkgen has given to files, any of which may have serialized a view.
WRITTEN_VERSIONS = ("v1.0.0", INITIAL_VERSION, "v1.5.0", "v2.0.0")
# The version that each column type requires, newest first. DuckDB itself rejects only some of
# them: it drops a CRS with no error, and writes nanosecond types that older readers fail on.
TYPE_VERSIONS = (
    ("v2.0.0", re.compile(r"\b(TUPLE\(|TIMESTAMPTZ_NS\b|AGGREGATE_STATE\b|STRUCT\b(?!\())")),
    ("v1.5.0", re.compile(r"\b(VARIANT\b|GEOMETRY\(')")),
    ("v1.4.0", re.compile(r"\bTIME_NS\b")),
)
HEADER_BYTES = 12288
_VIEW_START = re.compile(r'CREATE VIEW (?:"[^"]*"|[^" ])+ AS ')
_QUOTED_TEXT = re.compile(r"'[^']*'|\"[^\"]*\"")  # enum labels and field names
_VERSION_ERROR = re.compile(r'storage versions? (?:prior to |older than )?"?(v\d+\.\d+\.\d+)')
_CRS_ERROR = "Cannot create GEOMETRY type with coordinate system without a connection"


def parse_version(version: str) -> tuple[int, ...]:
    """Accepts the `storage_version` tag of `duckdb_databases()`, such as `v1.0.0+`."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def get_version_for_types(column_types: Iterable[str]) -> str | None:
    """Return the storage version that the types require, or None if every version stores them."""
    text = _QUOTED_TEXT.sub("''", " ".join(column_types))
    return next((version for version, pattern in TYPE_VERSIONS if pattern.search(text)), None)


def get_version_for_error(message: str) -> str | None:
    """Return the storage version that the error `message` requires, if any."""
    if _CRS_ERROR in message:  # a cast to that type in a view or macro
        return "v2.0.0"
    return max(_VERSION_ERROR.findall(message), key=parse_version, default=None)


def remove_incomplete_file(file: str) -> None:
    """DuckDB cannot open a file that it was killed while creating. Such a file holds no data."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(file) < HEADER_BYTES:
            with open(file, "rb") as stream:
                if stream.read(12)[8:] in (b"", b"DUCK"):
                    os.unlink(file)


def _format_header_rewrite(database: str) -> str:
    """Return SQL that forces a checkpoint, which writes the attached version to the header."""
    name = quote_identifier(database)
    schema = f"{name}.mkgen_bump"
    return f"create schema if not exists {schema}; drop schema {schema}; checkpoint {name}"


def upgrade_file(file: str, version: str) -> None:
    """Raise the storage version of `file`, if it exists. Only ATTACH can do that."""
    if os.path.exists(file):
        # This fails if the file is newer or is locked; opening it afterwards reports the latter.
        with duckdb.connect() as connection, contextlib.suppress(duckdb.Error):
            options = f"storage_version {quote_string(version)}"
            connection.execute(f"attach {quote_string(file)} as old ({options})")
            connection.execute(_format_header_rewrite("old"))


class _DatabaseFile(NamedTuple):
    database: str
    path: str
    version: str
    is_encrypted: bool


class StorageUpgrader:
    """Raises an attached file's version. Thread-safe; raises the driver's errors untranslated.

    Only ATTACH sets the version, so the file is detached and attached again within the same
    instance, which preserves its cursors, temporary objects and settings. That is safe only while
    no connection is executing a statement or has a transaction open.
    """

    def __init__(self, output: JsonDict, instance: Cursor) -> None:
        self._output = output
        self._instance = instance
        self._condition = threading.Condition()
        self._statement_count = 0
        self._last_activity = 0.0
        self._transaction_owners: set[object] = set()

    @contextlib.contextmanager
    def track_statement(self) -> Iterator[None]:
        """No file is detached within the block."""
        with self._condition:
            self._statement_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._statement_count -= 1
                self._last_activity = time.monotonic()
                self._condition.notify_all()

    def track_transaction(self, owner: object, is_open: bool) -> None:
        with self._condition:
            if is_open:
                self._transaction_owners.add(owner)
            else:
                self._transaction_owners.discard(owner)
                self._condition.notify_all()

    def requires_upgrade(self, database: str, version: str) -> bool:
        """Return whether `database` is a writable file with a storage version below `version`."""
        with self.track_statement(), self._instance.cursor() as cursor:
            return _find_older_file(cursor, database, version) is not None

    def upgrade_database(self, database: str, version: str, cancelled: threading.Event) -> None:
        """The calling thread must have no transaction open."""
        with self._condition:
            while self._statement_count or self._transaction_owners:
                if cancelled.is_set():
                    raise MkgenError("interrupted")
                idle_seconds = time.monotonic() - self._last_activity
                if not self._statement_count and idle_seconds > IDLE_TRANSACTION_TIMEOUT_SECONDS:
                    goal = f"to upgrade the database {database} to storage version {version}"
                    message = f"timed out waiting for other transactions, {goal}"
                    raise MkgenError(message, hint="run again without -j")
                self._condition.wait(0.1)
            with self._instance.cursor() as cursor:
                if file := _find_older_file(cursor, database, version):
                    self._reattach_file(cursor, file, version)

    def _reattach_file(self, cursor: Cursor, file: _DatabaseFile, version: str) -> None:
        database, full_path, old_version, is_encrypted = file
        path, name = os.path.relpath(full_path), quote_identifier(database)
        requirement = f"{path} has storage version {old_version}, and this requires {version}"
        if setting := self._find_version_setting(database):
            raise MkgenError(requirement, hint=f"in profiles.yml, set `{setting}` to {version}")
        if is_encrypted:
            hint = f"the file is encrypted: add `storage_version: {version}` to its ATTACH options"
            raise MkgenError(requirement, hint=hint)
        cursor.execute("attach if not exists ':memory:' as mkgen_upgrade")
        cursor.execute(f"use mkgen_upgrade; detach {name}")
        cursor.execute(f"attach {quote_string(full_path)} as {name} (storage_version '{version}')")
        cursor.execute(f"use {name}; detach mkgen_upgrade")
        cursor.execute(_format_header_rewrite(database))
        notice = f"mkgen: upgraded {path} from storage version {old_version} to {version}"
        print(redact_secrets(f"{notice}; DuckDB before {version} cannot open it"), file=sys.stderr)

    def _find_version_setting(self, database: str) -> str | None:
        """Return the profile setting that pins the storage version of `database`, if any."""
        for attachment in self._output.get("attach") or ():
            alias = attachment.get("alias") or profile.get_database_name(str(attachment["path"]))
            options = map(str.lower, attachment.get("options") or ())
            if alias.lower() == database.lower() and "storage_version" in options:
                return "attach.options.storage_version"
        for section in ("config_options", "settings"):
            if (self._output.get(section) or {}).get(VERSION_OPTION):
                return f"{section}.{VERSION_OPTION}"
        return None


def _find_older_file(cursor: Cursor, database: str, version: str) -> _DatabaseFile | None:
    row = cursor.execute(
        "select database_name, path, rtrim(tags['storage_version'], '+') as version, encrypted"
        " from duckdb_databases()"
        " where type = 'duckdb' and path != '' and not readonly and version is not null"
        f" and lower(database_name) = lower({quote_string(database)})"
    ).fetchone()
    file = _DatabaseFile(*row) if row else None
    return file if file and parse_version(file.version) < parse_version(version) else None


def find_equivalent_views(views: dict[str, tuple[str, str]], version: str) -> set[str]:
    """Return the keys whose query, when stored in `version`, equals the view's definition.

    An older format rewrites casts, unions and more, so each query is round-tripped through a
    file. It is wrapped in a table macro, whose parameter prevents DuckDB from binding it.
    """
    keys, definitions = list(views), list[Row]()
    macros_sql = "select function_name, macro_definition from duckdb_functions() where not internal"
    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(duckdb.Error):
        path = f"{directory}/views.duckdb"
        with duckdb.connect(path, config={VERSION_OPTION: version}) as connection:
            connection.begin()
            for index, key in enumerate(keys):
                body = f"from range(mkgen_n), (\n{views[key][0]}\n)"
                connection.execute(f"create macro v{index}(mkgen_n) as table {body}")
            definitions += connection.execute(macros_sql).fetchall()
            connection.commit()
        with duckdb.connect(path, read_only=True) as connection:
            definitions += connection.execute(macros_sql).fetchall()
    equal_keys = set()
    for name, definition in definitions:
        key = keys[int(name[1:])]
        view_sql, macro_sql = _VIEW_START.sub("", views[key][1], 1), definition.partition(", (")[2]
        # A stored view omits the name of its own database.
        database = re.compile(rf'(?i)(?<=[ (])"?{re.escape(key.partition(".")[0])}"?\.')
        if database.sub("", view_sql[:-1]) == database.sub("", macro_sql[:-1]):
            equal_keys.add(key)
    return equal_keys
