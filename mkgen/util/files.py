"""File system helpers."""

import contextlib
import os
import re
import stat
lazy import shutil

from mkgen.util.digests import compute_digest

MAX_FILE_BYTES = 2**29
_UNSAFE_CHARACTER = re.compile(r"[^A-Za-z0-9_.-]")


def escape_file_name(text: str) -> str:
    """Encode `text` as a file name that needs no quoting in make, a shell or any file system."""
    name = _UNSAFE_CHARACTER.sub(lambda match: f"+{ord(match[0]):x}+", text)
    return name if len(name) <= 180 else f"{name[:140]}+{compute_digest(text)}"


def remove_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def remove_entry(path: str) -> None:
    """Remove the file, link or directory tree at `path`, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        remove = shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink
        remove(path)


def read_regular_file(path: str) -> bytes | None:
    """Return None if `path` is unreadable, a special file, or over `MAX_FILE_BYTES`."""
    try:
        with open(path, "rb", opener=lambda _, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            is_readable = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
            return file.read() if is_readable else None
    except OSError:
        return None
