"""An exclusive lock between the runs on one machine."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from mkgen.engines.base import print_wait_notice
from mkgen.util.files import remove_file


@contextlib.contextmanager
def lock_file(path: str) -> Iterator[None]:
    """The kernel releases the lock when its process exits, so a killed run blocks no other."""
    while True:
        with open(path, "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print_wait_notice()
                fcntl.flock(file, fcntl.LOCK_EX)
            # The previous holder unlinks the file, and a lock on an unlinked file excludes nobody.
            if os.path.exists(path) and os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                try:
                    yield
                finally:
                    remove_file(path)
                return
