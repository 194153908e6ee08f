"""Lets a command in a user's rule inherit the settings of the make or just that runs it."""

import os

from mkgen.cli.options import make_environment
from mkgen.cli.options.make_environment import get_setting
from mkgen.model.request import BuildRequest
from mkgen.util.files import read_regular_file

JUSTFILE_MARKER = b"export MKGEN_FILE := justfile()"


def read_parent_request() -> BuildRequest | None:
    """Return the base request of the make or just that runs in the working directory, if any.

    The settings of another project's make are in the environment too, and must be ignored.
    """
    content = read_regular_file(path := get_setting("FILE")) or b""
    if not path or not _is_parent_directory(os.getcwd(), path, content):
        return None
    if JUSTFILE_MARKER in content:
        return make_environment.create_base_request("just")
    make_environment.check_setting_names()
    return make_environment.create_base_request("make")


def _is_parent_directory(directory: str, build_file: str, content: bytes) -> bool:
    if get_setting("DIRECTORY") and os.path.realpath(get_setting("DIRECTORY")) == directory:
        return True
    # Files from mkgen 0.1.0 export no directory, so they are recognized by their graph digest.
    if b"MKGEN_DIRECTORY" in content or get_setting("GRAPH").encode() not in content:
        return False
    if JUSTFILE_MARKER in content:
        return os.path.realpath(os.path.dirname(build_file)) == directory
    # A copy of the project has the same digest. Only Linux exposes the ancestors' directories.
    process_id = os.getppid()
    while status := read_regular_file(f"/proc/{process_id}/stat"):
        name, _, fields = status.rpartition(b")")
        link = f"/proc/{process_id}/cwd"
        if b"make" in name and os.path.exists(link) and os.path.realpath(link) == directory:
            return True
        process_id = int(fields.split()[1])
    return not os.path.isdir("/proc/self")
