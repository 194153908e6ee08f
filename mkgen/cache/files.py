"""Reads and writes the files in the cache directory."""

import contextlib
import os
import sys

from mkgen.cache.authentication import compute_keyed_digest, decrypt_bytes, encrypt_bytes
from mkgen.cache.file_types import prepare_output_path, repair_cache_directory
from mkgen.util.files import read_regular_file, remove_file
from mkgen.util.resources import PACKAGE_DIRECTORY, TEMPLATE_DIRECTORY

# Independent of `target-path`, because the no-op path parses no YAML.
CACHE_DIRECTORY = "target/mkgen"

_repaired_directories: set[str] = set()


def write_atomically(path: str, content: bytes | str) -> None:
    """Replace `path` by rename, following no symbolic link below a target directory."""
    prepare_output_path(path)
    temporary_path = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with open(temporary_path, "xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        os.replace(temporary_path, path)
    except BaseException:
        remove_file(temporary_path)
        raise


def create_cache_directory() -> None:
    """Create `CACHE_DIRECTORY`. The first call in a process also repairs its file types."""
    if (absolute_path := os.path.abspath(CACHE_DIRECTORY)) not in _repaired_directories:
        repair_cache_directory(CACHE_DIRECTORY)
        _repaired_directories.add(absolute_path)
    if not os.path.exists(f"{CACHE_DIRECTORY}/.gitignore"):
        write_atomically(f"{CACHE_DIRECTORY}/.gitignore", "*\n")


def save_cache(path: str, content: bytes) -> None:
    """Store `content` encrypted. If the write fails, remove the outdated file and raise nothing."""
    with contextlib.suppress(OSError):
        create_cache_directory()
        try:
            write_atomically(path, encrypt_bytes(content, path))
        except OSError:
            os.unlink(path)


def read_cache(path: str) -> bytes | None:
    """Return what this user's `save_cache` stored at `path`, or None for any other content."""
    message = read_regular_file(path)
    return decrypt_bytes(message, path) if message else None


def compute_cache_version() -> str:
    """Return a digest that changes when mkgen, Python or a library is replaced.

    The digest is keyed, so it also salts each digest that includes it.
    """
    directories = [PACKAGE_DIRECTORY, TEMPLATE_DIRECTORY]
    mtimes = []
    while directories:
        for entry in os.scandir(directories.pop()):
            if not entry.is_dir():
                mtimes.append(entry.stat().st_mtime_ns)
            elif entry.name != "__pycache__":
                directories.append(entry.path)
    # Installing, upgrading or removing a package changes the mtime of site-packages.
    site_directories = [path for path in sys.path if "-packages" in path and os.path.isdir(path)]
    mtimes += [os.stat(path).st_mtime_ns for path in site_directories]
    return compute_keyed_digest(sys.version, PACKAGE_DIRECTORY, site_directories, sorted(mtimes))
