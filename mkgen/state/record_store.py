"""The table of build records, in the schema `_mkgen` of each database that holds models.

A run only appends records, so parallel builds never conflict. The newest record of each key is
the valid one, and the others are deleted when the run ends. A record is written in the transaction
that it describes, unless `can_defer_record_write` allows it to be buffered.
"""

import contextlib
import itertools
import threading
from collections.abc import Container, Iterable

from mkgen.engines.base import Engine
from mkgen.engines.connection import Connection
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.node import TEST_TYPES
from mkgen.model.relation_name import RelationName
from mkgen.state.build_record import BuildRecord
from mkgen.state.record_codec import FORMAT_VERSION, decode_record, encode_record

FLUSH_DELAY_SECONDS = 0.5
FINGERPRINT_PREFIX = "fingerprint "  # of the rows of `StoredFingerprints`


class RecordStore:
    """Thread-safe. Loads the records tables that exist, according to the relation `keys`."""

    def __init__(self, engine: Engine, connection: Connection, keys: Container[str]) -> None:
        self._engine = engine
        self._storage = storage = engine.record_storage
        tables = [storage.locate_table(connection, database) for database in storage.databases]
        self._tables = {table.database.lower(): table for table in tables}
        self._main_table = tables[0]
        self._existing_tables = {t for t in self._tables.values() if t.key in keys}
        self._writable_tables: set[RelationName] = set()
        self._uncompacted_tables: set[RelationName] = set()
        self._encoded: dict[str, tuple[int, str]] = {}  # the format version and the content
        self._loaded_serials: dict[str, int] = {}
        self._decoded: dict[str, BuildRecord] = {}
        self.fingerprints: dict[str, str] = {}  # the content of those rows, by relation key
        self._former_keys: dict[str, str] = {}  # from before the database file was renamed
        self._buffer: dict[RelationName, list[str]] = {}
        self._flush_timer: threading.Timer | None = None
        self._buffer_lock = threading.Lock()
        self._flush_lock = threading.Lock()
        last_serials = [self._load_table(connection, table) for table in self._existing_tables]
        self._serials = itertools.count(max(last_serials, default=0) + 1)

    def _load_table(self, connection: Connection, table: RelationName) -> int:
        """Return the highest serial number in `table`."""
        name = connection.dialect.format_relation(table)
        serial = 0
        own_databases = {table.database.lower()}
        if own_databases.isdisjoint(self._storage.relocated_databases):
            own_databases |= self._storage.relocated_databases
        sql = f"select record_key, serial, format, content from {name} order by serial"
        for key, serial, version, content in connection.execute(sql).rows:
            if version > FORMAT_VERSION:
                raise MkgenError(
                    f"{name} is in format {version}, and this mkgen reads up to {FORMAT_VERSION}",
                    hint="a newer mkgen has built this database: upgrade mkgen",
                )
            if key.startswith(FINGERPRINT_PREFIX):
                self._add_fingerprint(table, key.removeprefix(FINGERPRINT_PREFIX), content)
                continue
            prefix, _, rest = key.partition(".")
            if version == 1 and prefix in TEST_TYPES and " " in rest:
                key = f"{key} {table.database}"  # format 1 omitted the target's database
            elif prefix not in TEST_TYPES and prefix not in own_databases:
                if prefix in self._tables:  # the original of this copy is attached too
                    key = f"{table.key} {key}"
                self._former_keys[f"{table.database.lower()}.{rest}"] = key
            if key in self._encoded:
                self._uncompacted_tables.add(table)
            if serial >= self._loaded_serials.get(key, serial):  # two tables may have the key
                self._encoded[key], self._loaded_serials[key] = (version, content), serial
        return serial

    def get(self, key: str) -> BuildRecord | None:
        if key not in self._decoded and key in self._encoded:
            try:
                self._decoded.setdefault(key, decode_record(key, *self._encoded[key]))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise MkgenError(
                    f"the build record '{key}' cannot be decoded: {error!r}",
                    hint=f"delete its rows from {'.'.join(self._main_table[1:])};"
                    " the next run then checks the node as if another tool had built it",
                ) from None
        return self._decoded.get(key)

    def get_with_former_key(self, name: RelationName) -> BuildRecord | None:
        """Like `get`, but also finds a record from before the database was copied or renamed."""
        return self.get(name.key) or self.get(self._former_keys.get(name.key, ""))

    def list_records(self) -> list[BuildRecord]:
        return [record for key in {*self._encoded, *self._decoded} if (record := self.get(key))]

    def has_table_in(self, database: str) -> bool:
        """Whether a record can share a transaction with a table in `database`."""
        return database.lower() in self._tables

    def is_writable(self, database: str) -> bool:
        """Whether this run builds in `database`. Others may be attached read-only."""
        return self._get_table(database) in self._writable_tables

    def mark_writable(self, database: str) -> None:
        """For a command that has written to `database` without `create_tables`."""
        self._writable_tables |= {self._get_table(database)} & self._existing_tables

    def create_tables(self, connection: Connection, databases: Iterable[str]) -> None:
        if not self._storage.is_writable:
            return
        self._writable_tables |= {self._main_table, *map(self._get_table, databases)}
        for table in self._writable_tables - self._existing_tables:
            self._engine.loader.create_schema(connection, table.database, table.schema)
            self._storage.create_table(connection, table)
            self._existing_tables.add(table)

    def insert_records(
        self, connection: Connection, database: str, records: list[BuildRecord]
    ) -> None:
        """Insert in the transaction of `connection`. Call `mark_committed` after its commit."""
        table = self._get_table(database)
        if self._storage.is_writable:
            self._storage.append_rows(connection, table, self._format_rows(table, records))

    def mark_committed(self, records: list[BuildRecord]) -> None:
        self._decoded.update((record.key, record) for record in records)

    def commit_record(self, database: str, record: BuildRecord) -> None:
        """Commit `record` on a separate connection, outside the caller's transaction."""
        with contextlib.closing(self._engine.connect()) as connection:
            self.insert_records(connection, database, [record])
        self.mark_committed([record])

    def buffer_records(self, database: str, records: list[BuildRecord]) -> None:
        table = self._get_table(database)
        rows = self._format_rows(table, records) if self._storage.is_writable else []
        with self._buffer_lock:
            self._buffer.setdefault(table, []).extend(rows)

    def buffer_fingerprint(self, key: str, content: str) -> None:
        """Does nothing in a command that builds nothing."""
        if (table := self._main_table) in self._writable_tables:
            row = self._format_row(FINGERPRINT_PREFIX + key, content)
            with self._buffer_lock:
                self._add_fingerprint(table, key, content)
                self._buffer.setdefault(table, []).append(row)

    def _add_fingerprint(self, table: RelationName, key: str, content: str) -> None:
        if key in self.fingerprints:
            self._uncompacted_tables.add(table)
        self.fingerprints[key] = content

    def schedule_flush(self) -> None:
        with self._buffer_lock:
            if self._flush_timer is None:
                self._flush_timer = threading.Timer(FLUSH_DELAY_SECONDS, self.try_flush)
                self._flush_timer.daemon = True
                self._flush_timer.start()

    def flush(self) -> None:
        """When this returns, every record that was buffered before the call is committed."""
        with self._flush_lock:
            with self._buffer_lock:
                if self._flush_timer:
                    self._flush_timer.cancel()
                self._flush_timer = None
                batches = {table: list(rows) for table, rows in self._buffer.items() if rows}
            for table, rows in batches.items():
                with contextlib.closing(self._engine.connect()) as connection:
                    self._storage.append_rows(connection, table, rows)
                with self._buffer_lock:
                    del self._buffer[table][: len(rows)]

    def try_flush(self) -> None:
        """After an error the records stay buffered, and the run's last `flush` reports it."""
        with contextlib.suppress(MkgenError):
            self.flush()

    def delete_records(self, connection: Connection, name: RelationName) -> None:
        table = connection.dialect.format_relation(self._get_table(name.database))
        keys = map(connection.dialect.quote_string, (name.key, FINGERPRINT_PREFIX + name.key))
        connection.execute(f"delete from {table} where record_key in ({', '.join(keys)})")

    def mark_deleted(self, key: str) -> None:
        """Call this after the commit of `delete_records`."""
        self._encoded.pop(key, None)
        self._decoded.pop(key, None)

    def compact_tables(self) -> None:
        """If this conflicts with a run on another target, it is left to the next run."""
        self.flush()
        with contextlib.closing(self._engine.connect()) as connection:
            for table in self._uncompacted_tables & self._writable_tables:
                with contextlib.suppress(DatabaseError):
                    self._storage.compact_table(connection, table)

    def _format_rows(self, table: RelationName, records: list[BuildRecord]) -> list[str]:
        if any(record.key in self._encoded or record.key in self._decoded for record in records):
            self._uncompacted_tables.add(table)
        return [self._format_row(record.key, encode_record(record)) for record in records]

    def _format_row(self, key: str, content: str) -> str:
        quote = self._engine.dialect.quote_string
        return f"({quote(key)}, {next(self._serials)}, {FORMAT_VERSION}, {quote(content)})"

    def _get_table(self, database: str) -> RelationName:
        return self._tables.get(database.lower(), self._main_table)
