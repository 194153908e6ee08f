"""Caches the results of pure, slow functions (parsing YAML, Jinja and SQL) by their input text."""

import contextlib
import os
import pickle
import sqlite3
import threading
from collections.abc import Callable
from typing import Any, cast

from mkgen.cache.authentication import decrypt_bytes, encrypt_bytes
from mkgen.cache.files import CACHE_DIRECTORY, create_cache_directory
from mkgen.errors import redact_secrets
from mkgen.util.digests import compute_digest
from mkgen.util.files import remove_entry

STORE_PATH = f"{CACHE_DIRECTORY}/parse-cache"
MAX_ENTRIES = 100_000
SCHEMA = "CREATE TABLE memo (key text primary key, value blob)"
EVICTION = "delete from memo where rowid < (select max(rowid) from memo) - ?"
# sqlite3 raises UnicodeDecodeError, a ValueError, if its message quotes a corrupt schema.
STORE_ERRORS = (sqlite3.Error, OSError, ValueError)


class ParseCache:
    """`cache_version` is part of every key, so values from other versions are never returned."""

    def __init__(self, cache_version: str) -> None:
        self._cache_version = cache_version
        self._values: dict[tuple[str, str], Any] = {}
        self._unsaved_entries: list[tuple[str, bytes]] = []
        self._lock = threading.Lock()
        self._stores: dict[int, sqlite3.Connection] = {}

    def get_or_compute[T](self, kind: str, text: str, compute: Callable[[str], T]) -> T:
        """Return `compute(text)`. The value is shared between callers, who must not mutate it."""
        if (value := self.get_value(kind, text)) is None:
            self.store_value(kind, text, value := compute(text), source_text=text)
        return cast(T, value)

    def get_value(self, kind: str, text: str) -> Any:
        if (kind, text) not in self._values:
            key = compute_digest(self._cache_version, kind, text)
            pickled = decrypt_bytes(message, key) if (message := self._read_entry(key)) else None
            self._values.setdefault((kind, text), pickled and pickle.loads(pickled))
        return self._values[kind, text]

    def store_value(self, kind: str, text: str, value: object, source_text: str) -> None:
        """Cache `value`. It is persisted only if `source_text` contains no secret."""
        self._values[kind, text] = value
        if redact_secrets(source_text) == source_text:
            key = compute_digest(self._cache_version, kind, text)
            self._unsaved_entries.append((key, encrypt_bytes(pickle.dumps(value), key)))

    def pop_unsaved_entries(self) -> list[tuple[str, bytes]]:
        """Remove and return new entries. A child process passes them to its parent's cache."""
        entries, self._unsaved_entries = self._unsaved_entries, []
        return entries

    def add_unsaved_entries(self, entries: list[tuple[str, bytes]]) -> None:
        self._unsaved_entries += entries

    def save_entries(self) -> None:
        with self._lock:
            try:
                if entries := self.pop_unsaved_entries():
                    with self._open_store() as store:
                        store.executemany("insert or replace into memo values (?, ?)", entries)
                        store.execute(EVICTION, [MAX_ENTRIES])
            except STORE_ERRORS as error:
                self._discard_store(error)
            self._close_store()

    def _read_entry(self, key: str) -> bytes | None:
        with self._lock:
            try:
                query = "select cast(value as blob) from memo where key = ?"
                row = self._open_store().execute(query, [key]).fetchone()
            except STORE_ERRORS as error:
                self._discard_store(error)
                return None
        return row[0] if row else None

    def _open_store(self) -> sqlite3.Connection:
        """A connection must not be used or closed across a fork, so each process has its own."""
        if os.getpid() not in self._stores:
            create_cache_directory()
            # mkgen writes no journal, and SQLite deletes any file that a restored one names.
            for suffix in ("journal", "wal", "shm"):
                remove_entry(f"{STORE_PATH}-{suffix}")
            store = sqlite3.connect(STORE_PATH, check_same_thread=False, timeout=1)
            try:
                store.execute("pragma synchronous = off")
                store.execute("pragma journal_mode = memory")
                store.execute(SCHEMA.replace("TABLE", "TABLE IF NOT EXISTS"))
                # A view or a trigger would run the SQL of its author.
                schemas = store.execute("select sql from sqlite_master where sql not null")
                if schemas.fetchall() != [(SCHEMA,)]:
                    raise sqlite3.DatabaseError(f"{STORE_PATH} has an unexpected schema")
            except BaseException:
                store.close()
                raise
            self._stores[os.getpid()] = store
        return self._stores[os.getpid()]

    def _close_store(self) -> None:
        if store := self._stores.pop(os.getpid(), None):
            store.close()

    def _discard_store(self, error: Exception) -> None:
        """Delete the file, unless `error` only means that another process has locked it."""
        self._close_store()
        if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
            with contextlib.suppress(OSError):
                create_cache_directory()
                os.unlink(STORE_PATH)
