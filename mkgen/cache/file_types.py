"""Repairs the file types under the target directory, which may be restored from any archive.

mkgen never writes through a symbolic link below the target directory, and never fails because a
file is where it needs a directory, or the reverse. The target directory itself may be a link.
"""

import contextlib
import os
import stat
import sys

from mkgen.util.files import remove_entry

# A mapping is a directory, in which "*" matches every name. A string is a regular file.
type Layout = dict[str, Layout] | str

REPLACED = "replaced by rename, or never written to"
OVERWRITTEN = "written in place, so it must have no other hard link"
TARGET_LAYOUT: Layout = {
    **dict.fromkeys(("build-cache", "Makefile"), REPLACED),
    "markers": {"*": REPLACED},
    "failures": {"*": OVERWRITTEN},
}
# Other names are ignored: a profile may put a database into the cache directory.
CACHE_LAYOUT: Layout = {
    **dict.fromkeys((".gitignore", "dotenv", "hashes", "manifest", "written.json"), REPLACED),
    **dict.fromkeys(("plans", "noop", "stamps"), {"*": REPLACED}),  # noqa: RUF024
    "lock": REPLACED,
    "parse-cache": OVERWRITTEN,
    "targets": {"*": TARGET_LAYOUT},
}

_target_directories = {"target"}


def repair_cache_directory(path: str, layout: Layout = CACHE_LAYOUT) -> None:
    """Delete each entry at or below `path` whose file type differs from `layout`."""
    # A concurrent run may delete an entry, and the file system may be read-only.
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        if isinstance(layout, str):
            is_shared = layout == OVERWRITTEN and status.st_nlink > 1
            if is_shared or not stat.S_ISREG(status.st_mode):
                remove_entry(path)
            elif status.st_mode & 0o600 != 0o600:
                os.chmod(path, status.st_mode | 0o600)
        elif not stat.S_ISDIR(status.st_mode):
            os.unlink(path)
        else:
            if status.st_mode & 0o700 != 0o700:
                os.chmod(path, status.st_mode | 0o700)
            for entry in list(os.scandir(path)):
                # There is a marker for each node, so regular ones skip the `lstat`.
                if layout.get("*") == REPLACED and entry.is_file(follow_symlinks=False):
                    continue
                if entry_layout := layout.get(entry.name, layout.get("*")):
                    repair_cache_directory(entry.path, entry_layout)


def register_target_directory(path: str) -> None:
    """Make `prepare_output_path` treat a project's `target-path` like `target`."""
    if not f"{os.getcwd()}/".startswith(os.path.join(os.path.realpath(path), "")):
        _target_directories.add(path)


def prepare_output_path(path: str) -> None:
    """Create the parent directories of `path`, for a file that is then renamed to `path`.

    Below a target directory, a conflicting entry is renamed, not deleted: it may be the user's.
    """
    absolute_path = os.path.abspath(path)
    roots = [f"{os.path.abspath(directory)}/" for directory in _target_directories]
    root = max((root for root in roots if absolute_path.startswith(root)), key=len, default="")
    names = absolute_path.removeprefix(root).split("/") if root else []
    for depth in range(1, len(names) + 1):
        entry_path = root + "/".join(names[:depth])
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(entry_path).st_mode) != (depth < len(names)):
                os.rename(entry_path, new_path := f"{entry_path}.conflict-{os.urandom(4).hex()}")
                message = f"warning: {os.path.relpath(entry_path)} has an unexpected file type"
                print(f"{message}; renamed it to {os.path.basename(new_path)}", file=sys.stderr)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
