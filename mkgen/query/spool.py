"""Buffers standard output in a temporary file, so that a slow reader never blocks the writer.

A pager, or one half of `diff <(mkgen show a) <(mkgen show b)`, would otherwise keep the database
locked for as long as it does not read.
"""

import contextlib
import itertools
import os
import queue
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator

_LINES_PER_WRITE = 1024


@contextlib.contextmanager
def spool_stdout() -> Iterator[Callable[[Iterable[str]], None]]:
    """Yield a function that writes lines. On exit, wait until the reader has received them."""
    chunk_sizes: queue.SimpleQueue[int] = queue.SimpleQueue()
    errors: list[OSError] = []

    def copy_to_stdout() -> None:
        offset = 0
        try:
            while size := chunk_sizes.get():
                chunk = memoryview(os.pread(file.fileno(), size, offset))
                offset += size
                while chunk:
                    chunk = chunk[os.write(sys.stdout.fileno(), chunk) :]
        except OSError as error:
            errors.append(error)

    def write_lines(lines: Iterable[str]) -> None:
        for batch in itertools.batched(lines, _LINES_PER_WRITE, strict=False):
            if errors:
                return
            size = file.write("".join(batch).encode())
            file.flush()
            chunk_sizes.put(size)

    with tempfile.TemporaryFile() as file:
        thread = threading.Thread(target=copy_to_stdout, daemon=True)
        thread.start()
        yield write_lines
        chunk_sizes.put(0)
        thread.join()
    if errors:
        raise errors[0]
