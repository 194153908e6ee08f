"""A marker is an empty file that is make's target for one step."""

import contextlib
import os
from collections.abc import Iterable

from mkgen.util.files import escape_file_name, remove_file


def format_marker_name(step_id: str) -> str:
    """A recipe also names its step this way, in a justfile too."""
    return escape_file_name(step_id)


class MarkerDirectory:
    """Markers are links to one file where possible: allocating an inode can take 1 ms."""

    def __init__(self, cache_directory: str) -> None:
        self.path = f"{cache_directory}/markers"
        self._shared_path = f"{self.path}/shared"

    def reset_markers(self, names: Iterable[str]) -> None:
        """Remove the markers `names`. Call this before `touch_marker`."""
        os.makedirs(self.path, exist_ok=True)
        for name in names:
            remove_file(f"{self.path}/{name}")
        with contextlib.suppress(OSError):
            if os.path.islink(self._shared_path):
                os.remove(self._shared_path)
            os.close(os.open(self._shared_path, os.O_CREAT, 0o666))

    def touch_marker(self, name: str) -> None:
        path = f"{self.path}/{name}"
        with contextlib.suppress(OSError):
            os.link(self._shared_path, path)
        with contextlib.suppress(OSError), open(path, "ab"):
            os.utime(path)
