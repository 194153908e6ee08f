"""Digests of files and environment variables. On the no-op path: standard library only.

An observation maps a key, such as `file:models/a.sql`, to a digest of that input. A result that
was derived from a set of observations is valid while all of their digests are unchanged.
"""

import hashlib
import marshal
import operator
import os
import time
lazy import glob

from mkgen.cache.files import CACHE_DIRECTORY, compute_cache_version, read_cache, save_cache
from mkgen.util.digests import compute_digest

Observations = dict[str, str]
type StatSignature = tuple[int, int, int, int]

MISSING = ""
DOTENV_PATH_VARIABLE = "MKGEN_DOTENV"  # set to the `.env` file that was loaded
FILE_DIGESTS_PATH = f"{CACHE_DIRECTORY}/hashes"
# Two writes within the file system's timestamp resolution may give the same stat signature, so a
# file's digest is cached only if its last change is older than that.
FINE_RESOLUTION_NS = 30_000_000
COARSE_RESOLUTION_NS = 2_100_000_000
DATABASE_HEADER_BYTES = 12288

_get_stat_signature = operator.attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


class InputSnapshot:
    """Computes each digest once per run, and reads a file only if its stat signature changed."""

    def __init__(self) -> None:
        self._digests: Observations = {}
        self._listings: dict[str, list[str]] = {}
        self._is_dirty = False
        data = read_cache(FILE_DIGESTS_PATH)
        self._files: dict[str, tuple[StatSignature, str]] = marshal.loads(data) if data else {}

    def get_digest(self, key: str) -> str:
        if (digest := self._digests.get(key)) is None:
            digest = self._digests[key] = self._compute_digest(key)
        return digest

    def is_unchanged(self, observations: Observations) -> bool:
        return all(self.get_digest(key) == digest for key, digest in observations.items())

    def list_files(self, key: str) -> list[str]:
        """Return the sorted paths that match a `tree:` or `glob:` key."""
        if (paths := self._listings.get(key)) is None:
            kind, _, argument = key.partition(":")
            find_paths = _walk_directory if kind == "tree" else _expand_glob
            paths = self._listings[key] = sorted(find_paths(argument))
        return paths

    def invalidate_digests(self) -> None:
        """Discard the digests and listings of this run. Call it after writing files."""
        self._digests, self._listings = {}, {}

    def save_file_digests(self) -> None:
        if self._is_dirty:
            self._is_dirty = False
            files = {path: item for path, item in list(self._files.items()) if os.path.exists(path)}
            save_cache(FILE_DIGESTS_PATH, marshal.dumps(files))

    def _compute_digest(self, key: str) -> str:
        kind, _, argument = key.partition(":")
        match kind:
            case "file":
                return self._compute_file_digest(argument)
            case "env":
                return compute_digest(os.environ[argument]) if argument in os.environ else MISSING
            case "database":
                return _compute_database_signature(argument)
            case "expires_within_day":
                return str(0 < float(argument) - time.time() <= 86400)
            case "clock":
                return str(time.time_ns())
            case "cache_version":
                return compute_cache_version()
        return compute_digest(self.list_files(key))

    def _compute_file_digest(self, path: str) -> str:
        try:
            signature = _get_stat_signature(status := os.stat(path))
            if (entry := self._files.get(path)) and entry[0] == signature:
                return entry[1]
            resolution = FINE_RESOLUTION_NS if status.st_ctime_ns % 10**9 else COARSE_RESOLUTION_NS
            is_cacheable = time.time_ns() - status.st_ctime_ns > resolution
            if not os.path.isfile(path):
                return f"not a plain file {time.time_ns()}"
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return MISSING
        if is_cacheable:
            self._files[path] = (signature, digest)
            self._is_dirty = True
        return digest


def _compute_database_signature(path: str) -> str:
    """Return a value that changes with every write: DuckDB's header has a checkpoint counter.

    This process must not have the database open, since closing any descriptor releases its lock.
    """
    try:
        with open(path, "rb") as file:
            header_digest = hashlib.sha256(file.read(DATABASE_HEADER_BYTES)).hexdigest()
    except OSError:
        return MISSING
    return f"{compute_database_stat_digest(path)} {header_digest}"


def compute_database_stat_digest(path: str) -> str:
    """Return the prefix of the `database:` digest. Safe while the database is open."""
    files = [file for file in (path, f"{path}.wal") if os.path.exists(file)]
    return compute_digest([_get_stat_signature(os.stat(file)) for file in files])


def _walk_directory(root: str) -> list[str]:
    """List the files below `root`. Symbolic links are followed unless they form a cycle."""
    paths = []
    stack: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while stack:
        directory, ancestors = stack.pop()
        if (real_path := os.path.realpath(directory)) in ancestors or not os.path.isdir(directory):
            continue
        for entry in os.scandir(directory):
            if entry.is_dir():
                stack.append((entry.path, (*ancestors, real_path)))
            else:
                paths.append(entry.path.removeprefix("./"))
    return paths


def _expand_glob(pattern: str) -> set[str]:
    """Return a superset of the files that DuckDB reads for `pattern`."""
    pattern = os.path.expanduser(pattern.removeprefix("file://"))
    matches = [pattern] if os.path.exists(pattern) else []
    if any(char in pattern for char in "*?["):
        matches += glob.glob(pattern, recursive=True, include_hidden=True)
    listings = (_walk_directory(match) if os.path.isdir(match) else [match] for match in matches)
    return set().union(*listings)
