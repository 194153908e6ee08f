"""Detects input files that change while a node reads them."""

import contextlib
import copy
import os
from collections.abc import Iterable

from mkgen.cache.input_snapshot import InputSnapshot
from mkgen.staleness.input_collector import InputCollector

type FileSignatures = dict[str, tuple[int, ...]]


def read_file_signatures(paths: Iterable[str]) -> FileSignatures:
    """A signature changes with every write, even one that restores the content."""
    signatures: FileSignatures = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            signatures[path] = (status.st_size, status.st_ctime_ns, status.st_ino)
    return signatures


class FileGuard:
    """Create it after `collector` is complete, and before the node reads its files."""

    def __init__(self, snapshot: InputSnapshot, collector: InputCollector) -> None:
        self._patterns = frozenset(collector.file_patterns)
        self._output_patterns = collector.output_patterns
        # Whether a file has changed since its digest was computed, possibly when the run began.
        self.is_outdated = False
        if self._patterns:
            self._snapshot = copy.copy(snapshot)
            self._signatures = self._read_signatures()
            keys = [f"glob:{pattern}" for pattern in self._patterns - self._output_patterns]
            keys += [f"file:{path}" for path in self._signatures]
            observed = {k: collector.observations[k] for k in collector.observations.keys() & keys}
            self.is_outdated = not self._snapshot.is_unchanged(observed)

    def find_changed_file(self) -> str | None:
        if not self._patterns:
            return None
        before, after = self._signatures, self._read_signatures()
        return next((path for path in before | after if before.get(path) != after.get(path)), None)

    def _read_signatures(self) -> FileSignatures:
        self._snapshot.invalidate_digests()
        inputs, outputs = (
            {path for pattern in patterns for path in self._snapshot.list_files(f"glob:{pattern}")}
            for patterns in (self._patterns, self._output_patterns)
        )
        if output_paths := {os.path.abspath(path) for path in outputs}:
            inputs = {path for path in inputs if os.path.abspath(path) not in output_paths}
        return read_file_signatures(inputs)
