"""Detects changes to a project's inputs by polling an `InputSnapshot`."""

import contextlib
import os
import re
import time
from collections.abc import Iterable

from mkgen.cache.input_snapshot import InputSnapshot, Observations
from mkgen.database.build_cache import BuildCache
from mkgen.database.locks import lock_project
from mkgen.errors import MkgenError
from mkgen.model.node import ResourceType
from mkgen.model.plan import Plan
from mkgen.model.request import ProjectOptions
from mkgen.planning.edges import find_external_outputs
from mkgen.planning.loaded_project import LoadedProject, load_project
from mkgen.util.digests import compute_digest

POLL_SECONDS = 0.15
DEBOUNCE_SECONDS = 0.05
MIN_IDLE_RATIO = 9  # limits polling to 10% of the elapsed time in a large project
DATE_KIND = "expires_within_day"
WATCHED_KEY_PREFIXES = ("file:", "tree:", "glob:", "database:", f"{DATE_KIND}:")
_FILE_WRITE_PATTERN = re.compile(r"\b(copy|export)\s", re.IGNORECASE)
_EDITOR_TEMP_FILE = re.compile(r"(^|/)[.#][^/]*\Z|~\Z")


class _RecordingSnapshot(InputSnapshot):
    """Records the requested keys, since a project that fails to load has no observations."""

    def __init__(self) -> None:
        super().__init__()
        self.requested_keys: set[str] = set()

    def get_digest(self, key: str) -> str:
        self.requested_keys.add(key)
        return super().get_digest(key)


class InputWatcher:
    def __init__(self, options: ProjectOptions) -> None:
        self._options = options
        self._snapshot = _RecordingSnapshot()
        self._baseline: Observations = {}
        self._project: LoadedProject | None = None
        self._keys_changed_by_last_build: set[str] = set()

    def record_baseline(self) -> None:
        """Call this before a build, so that a change during the build is detected."""
        self._snapshot.invalidate_digests()
        self._snapshot.requested_keys = set()
        self._project = None
        # The build raises the same error, and reports it.
        with contextlib.suppress(MkgenError, OSError), lock_project():
            self._project = load_project(self._options, self._snapshot)
        keys = set(self._snapshot.requested_keys)
        keys |= self._list_data_keys(self._project.plan) if self._project else self._baseline.keys()
        self._baseline = self._observe_keys(keys)

    def update_baseline(self) -> None:
        """After a build, add the inputs that it discovered and accept the files that it wrote."""
        self._snapshot.invalidate_digests()
        written_keys = {key for key in self._baseline if key.startswith("database:")}
        if project := self._project:
            written_keys = {f"database:{path}" for path in project.data_files or ()}
            for entry in BuildCache(project).entries.values():
                self._baseline = entry.observations | self._baseline
            self._baseline = dict(item for item in self._baseline.items() if _is_watched(item[0]))
            self._baseline |= self._observe_keys(_filter_output_keys(self._baseline, project.plan))
            changed_keys = self._find_changes().keys() - project.observations.keys()
            if _may_write_files(project.plan):
                # Assume that the build writes a data file that changes in two consecutive builds.
                written_keys |= changed_keys & self._keys_changed_by_last_build
            self._keys_changed_by_last_build = changed_keys
        self._baseline |= self._observe_keys(written_keys)

    def wait_for_changes(self) -> list[str]:
        """Block until some keys have changed and are stable, and return their labels."""
        previous_changes: Observations = {}
        while True:
            start_time = time.monotonic()
            self._snapshot.invalidate_digests()
            if (changes := self._find_changes()) and changes == previous_changes:
                pairs = (key.split(":", 1) for key in changes)
                return ["the date" if kind == DATE_KIND else path for kind, path in pairs]
            previous_changes = changes
            idle_seconds = max(POLL_SECONDS, (time.monotonic() - start_time) * MIN_IDLE_RATIO)
            time.sleep(DEBOUNCE_SECONDS if changes else idle_seconds)

    def _find_changes(self) -> Observations:
        digests = self._observe_keys(self._baseline)
        return {key: digest for key, digest in digests.items() if digest != self._baseline[key]}

    def _observe_keys(self, keys: Iterable[str]) -> Observations:
        return {key: self._get_digest(key) for key in sorted(keys) if _is_watched(key)}

    def _get_digest(self, key: str) -> str:
        try:
            if not key.startswith("tree:"):
                return self._snapshot.get_digest(key)
            paths = self._snapshot.list_files(key)
            return compute_digest([path for path in paths if not _EDITOR_TEMP_FILE.search(path)])
        except OSError:  # a directory was deleted during the listing
            return "unreadable"

    def _list_data_keys(self, plan: Plan) -> set[str]:
        """Use `plan`, because a failed or volatile model has no cache entry to list its files."""
        globs = {f"glob:{path}" for sql in plan.compiled.values() for path in sql.analysis.files}
        seeds = (node for node in plan.nodes.values() if node.resource_type == ResourceType.SEED)
        paths = [seed.path for seed in seeds]
        for key in globs:
            with contextlib.suppress(OSError):
                paths += self._snapshot.list_files(key)
        return globs | {f"file:{path}" for path in paths}


def _is_watched(key: str) -> bool:
    """A pipe or a device has no content to compare."""
    if key.startswith("file:") and not os.path.isfile(path := key.removeprefix("file:")):
        return not os.path.exists(path)
    return key.startswith(WATCHED_KEY_PREFIXES)


def _filter_output_keys(keys: Iterable[str], plan: Plan) -> list[str]:
    """Return the `keys` whose path is at or below the location of an external model."""
    paths = find_external_outputs(plan.nodes.values(), plan.target)
    roots = tuple(f"{os.path.abspath(path)}/" for path in paths)
    return [key for key in keys if f"{os.path.abspath(key.partition(':')[2])}/".startswith(roots)]


def _may_write_files(plan: Plan) -> bool:
    """Return whether a build may write to paths that `plan` does not declare."""
    sources = [macro.code for macro in plan.macros.values() if macro.package != "dbt"]
    for node in plan.nodes.values():
        if node.language != "sql" or "{" in str(node.config.get("location")):
            return True
        sources += [node.code, str(node.config.get("pre-hook")), str(node.config.get("post-hook"))]
    return any(map(_FILE_WRITE_PATTERN.search, sources))
