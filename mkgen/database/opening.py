"""Opens a target's database together with its build cache."""

import contextlib
from collections.abc import Iterable, Iterator

from mkgen.database.build_cache import BuildCache
from mkgen.database.database import Database, connect_database
from mkgen.database.locks import lock_data_files
from mkgen.planning.loaded_project import LoadedProject
from mkgen.util.cancellation import call_on_cancel


@contextlib.contextmanager
def open_database(
    project: LoadedProject, cache: BuildCache, is_read_only: bool
) -> Iterator[Database]:
    """Saves `cache` on exit, also after an error. The caller holds the project and file locks."""
    with (
        contextlib.ExitStack() as after_close,
        connect_database(project, is_read_only) as database,
        call_on_cancel(database.connections.cancel),
    ):
        try:
            cache.load_into(database)
            yield database
        finally:
            database.finalize_records()
            if not database.connections.is_cancelled:
                cache.detect_concurrent_writes(database)
                cache.store_fingerprints(database)
                after_close.callback(project.save_caches)
                after_close.callback(cache.save_entries, database)


@contextlib.contextmanager
def open_without_build(
    project: LoadedProject, is_read_only: bool, required_ids: Iterable[str] | None = None
) -> Iterator[tuple[BuildCache, Database]]:
    """For a command that builds no node. The caller holds the project's lock."""
    with lock_data_files(project.data_files):
        cache = BuildCache(project, required_ids)
        cache.invalidate_stale_entries()
        with open_database(project, cache, is_read_only) as database:
            yield cache, database
