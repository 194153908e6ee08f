"""Serializes the runs that write to one DuckLake. Other programs' writes are not blocked."""

import contextlib
import os
import time
import zlib
from collections.abc import Iterable, Iterator

from mkgen.engines.base import print_wait_notice
from mkgen.engines.duckdb.connection import translate_errors
from mkgen.engines.duckdb.dialect import quote_string
from mkgen.engines.duckdb.lakes import Lake
from mkgen.engines.duckdb.storage import Cursor
from mkgen.engines.file_lock import lock_file

POLL_INTERVAL_SECONDS = 0.2
ADVISORY_LOCK_CLASS = zlib.crc32(b"mkgen ducklake") >> 1


@contextlib.contextmanager
def lock_files(paths: Iterable[str]) -> Iterator[None]:
    """The suffix differs from that of `lock_data_files`, which this process may hold."""
    with contextlib.ExitStack() as stack:
        for path in sorted(set(map(os.path.realpath, paths))):
            if os.access(os.path.dirname(path), os.W_OK):
                stack.enter_context(lock_file(f"{path}.lake-lock"))
        yield


@contextlib.contextmanager
def lock_shared_catalogs(instance: Cursor, lakes: list[Lake]) -> Iterator[None]:
    """Lock the writable lakes whose catalogs admit several processes, in a global order."""
    lakes = [lake for lake in lakes if lake.is_writable]
    paths = [lake.catalog_path for lake in lakes if lake.catalog_type == "sqlite"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock_files(path.removeprefix("sqlite:") for path in paths))
        postgres_lakes = {
            _identify_catalog(instance, lake): lake
            for lake in lakes
            if lake.catalog_type == "postgres"
        }
        for _, lake in sorted(postgres_lakes.items()):
            _acquire_advisory_lock(stack.enter_context(instance.cursor()), lake)
        yield


def _query_postgres(cursor: Cursor, lake: Lake, sql: str) -> object:
    with translate_errors():
        call = f"postgres_query({quote_string(lake.metadata_database)}, {quote_string(sql)})"
        return cursor.execute(f"from {call}").fetchall()[0][0]


def _identify_catalog(instance: Cursor, lake: Lake) -> tuple[str, str]:
    """A lake that is attached twice must be locked once."""
    sql = "select current_database() || extract(epoch from pg_postmaster_start_time())"
    return str(_query_postgres(instance, lake, sql)), lake.metadata_schema or "public"


def _acquire_advisory_lock(cursor: Cursor, lake: Lake) -> None:
    """The lock lasts for a transaction, which keeps its connection out of DuckDB's pool."""
    schema_hash = zlib.crc32((lake.metadata_schema or "public").lower().encode()) >> 1
    sql = (
        f"select pg_try_advisory_xact_lock({ADVISORY_LOCK_CLASS}, {schema_hash}),"
        " set_config('idle_in_transaction_session_timeout', '0', true)"
    )
    with translate_errors():
        cursor.execute("begin")
    if not _query_postgres(cursor, lake, sql):
        print_wait_notice()
        while not _query_postgres(cursor, lake, sql):
            time.sleep(POLL_INTERVAL_SECONDS)
