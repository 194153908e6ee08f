"""File locks that serialize the runs in one project directory, or on one database file."""

import contextlib
import os

from mkgen.cache.files import CACHE_DIRECTORY, create_cache_directory
from mkgen.engines.file_lock import lock_file


def lock_project() -> contextlib.AbstractContextManager[None]:
    create_cache_directory()
    return lock_file(f"{CACHE_DIRECTORY}/lock")


def lock_data_files(paths: list[str] | None) -> contextlib.AbstractContextManager[None]:
    """Other checkouts of the project may build the same database file."""
    if not paths or not os.access(os.path.dirname(paths[0]) or ".", os.W_OK):
        return contextlib.nullcontext()
    return lock_file(f"{os.path.realpath(paths[0])}.lock")
