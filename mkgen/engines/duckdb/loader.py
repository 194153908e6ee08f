"""Loads seeds, temporary tables and cached source files into DuckDB."""

import contextlib
import threading
from typing import Any

from mkgen.engines.commit_strategy import Destination, Transactional
from mkgen.engines.connection import Connection, Connector
from mkgen.engines.duckdb.connection import DuckDBConnection
from mkgen.engines.duckdb.dialect import quote_identifier, quote_string
from mkgen.engines.loader import Loader, SeedFile
from mkgen.errors import DatabaseError
from mkgen.model.relation_name import RelationName
lazy from mkgen.seeds import SeedQuery, infer_types, load_speculatively

CACHE_DATABASE = "mkgen_files"
MAX_CACHED_FILE_BYTES = 32 * 2**20
MAX_CACHE_BYTES = 256 * 2**20


class DuckDBLoader(Loader[DuckDBConnection]):
    def __init__(self, connect: Connector) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._file_locks: dict[tuple[str, str], threading.Lock] = {}  # by pattern and digest
        self._is_cached: dict[tuple[str, str], bool] = {}
        self._free_bytes = MAX_CACHE_BYTES

    def create_temp_table(
        self, connection: DuckDBConnection, name: RelationName, sql: str
    ) -> RelationName:
        return connection.create_temp_table(name, sql)

    def get_python_session(self, connection: DuckDBConnection) -> Any:
        return connection.get_python_session()

    def load_seed(self, connection: Connection, table: Destination, seed: SeedFile) -> list[str]:
        def create_table(query: SeedQuery) -> None:
            connection.begin()
            try:
                Transactional[Connection]().replace_table(connection, table, query.sql)
                expected, count_sql = query.expected_row_count, f"select count(*) from {table.name}"
                if expected is not None and connection.fetch_value(count_sql) != expected:
                    raise DatabaseError("the file was misread", query.sql)
            except DatabaseError:
                connection.rollback()
                raise

        arguments = seed.path, seed.delimiter, seed.column_types
        # A wrong type guess aborts the transaction, so guess only if none is open.
        query = None if connection.in_transaction else load_speculatively(create_table, *arguments)
        if query is None:
            with contextlib.closing(self._connect()) as reader:
                query = infer_types(lambda sql: reader.execute(sql).rows, *arguments)
            create_table(query)
        return query.warnings

    def cache_file(self, connection: Connection, pattern: str, digest: str, size: int) -> None:
        """Read a small CSV or JSON source once per run; DuckDB would sniff it on every use.

        `from 'raw/orders.csv'` denotes a table of that name if one exists, even inside a view. So
        a temporary view with the file's name serves the rows from memory, and no SQL is rewritten.
        """
        key = (pattern, digest)
        with self._lock:
            if key not in self._file_locks:
                if size > min(MAX_CACHED_FILE_BYTES, self._free_bytes):
                    return
                self._free_bytes -= size
                self._file_locks[key] = threading.Lock()
            table = f"{CACHE_DATABASE}.main.file_{list(self._file_locks).index(key)}"
        with self._file_locks[key]:
            if key not in self._is_cached:
                self._is_cached[key] = self._try_load_file(pattern, table)
        if self._is_cached[key]:
            view = quote_identifier(pattern)
            connection.execute(f"create or replace temporary view {view} as from {table}")

    def _try_load_file(self, pattern: str, table: str) -> bool:
        """A file with errors is not cached: the model's query may skip the invalid part."""
        with contextlib.closing(self._connect()) as connection, contextlib.suppress(DatabaseError):
            with self._lock:
                connection.execute(f"attach if not exists ':memory:' as {CACHE_DATABASE}")
            connection.execute(f"create table {table} as from {quote_string(pattern)}")
            return True
        return False
