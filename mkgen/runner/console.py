"""What a run prints: a line for each node, live progress on a terminal, and a summary."""

import contextlib
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from mkgen.errors import redact_secrets
from mkgen.model.node import TEST_TYPES, Node
from mkgen.model.results import NodeResult, NodeStatus
from mkgen.util.text_tables import format_count

_GREEN, _YELLOW, _RED = 32, 33, 31
_SUCCESS_STATUSES = (NodeStatus.SUCCESS, NodeStatus.PASS)
_LABELS = {
    NodeStatus.SUCCESS: ("built", _GREEN),
    NodeStatus.PASS: ("passed", _GREEN),
    NodeStatus.WARN: ("WARN", _YELLOW),
    NodeStatus.FAIL: ("FAIL", _RED),
    NodeStatus.ERROR: ("ERROR", _RED),
}


class Console:
    def __init__(self, is_quiet: bool = False) -> None:
        self.step_count = self._finished_count = 0
        self.started_at = time.monotonic()
        self._is_quiet = is_quiet
        self._is_live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not is_quiet
        self._uses_color = self._is_live and not os.environ.get("NO_COLOR")
        self._lock = threading.Lock()
        self._running_labels: list[str] = []
        self._printed_messages: set[str] = set()

    def print_message(self, text: str) -> None:
        """A warning is printed once, however many nodes log it."""
        if not text.startswith("warning: ") or text not in self._printed_messages:
            self._printed_messages.add(text)
            self._write_text(redact_secrets(text) + "\n")

    @contextlib.contextmanager
    def show_progress(self, label: str) -> Iterator[None]:
        self._running_labels.append(label)
        self._write_text("")
        yield
        self._running_labels.remove(label)
        self._finished_count += 1
        self._write_text("")

    def print_result(self, node: Node, result: NodeResult) -> None:
        label, color = _LABELS[result.status]
        if self._is_quiet and not result.message and result.status in _SUCCESS_STATUSES:
            return
        label = f"{'kept' if result.is_load_skipped else label:<6}"
        if self._uses_color:
            label = f"\x1b[{color}m{label}\x1b[0m"
        row_count = "" if result.row_count is None else f", {format_count(result.row_count, 'row')}"
        if changes := result.row_changes:
            row_count += f": {changes.added:,} added, {changes.removed:,} removed"
        line = f"{label} {node.label} ({result.duration:.2f}s{row_count})"
        line += f": {result.reason}" if result.reason else ""
        line += "; its hooks ran, and no rows were appended" if result.is_load_skipped else ""
        details = (f"       {text}" for text in _format_details(result).splitlines())
        self.print_message("\n".join([line, *details]))

    def print_summary(self, results: Iterable[NodeResult], up_to_date_count: int) -> None:
        counts = Counter(result.status for result in results)
        test_noun = "test" if counts[NodeStatus.PASS] == 1 else "tests"
        totals = {
            "built": counts[NodeStatus.SUCCESS],
            f"{test_noun} passed": counts[NodeStatus.PASS],
            "warned": counts[NodeStatus.WARN],
            "failed": counts[NodeStatus.FAIL] + counts[NodeStatus.ERROR],
            "skipped": counts[NodeStatus.SKIPPED],
            "up to date": up_to_date_count,
        }
        summary = ", ".join(f"{count:,} {label}" for label, count in totals.items() if count)
        self.step_count = 0
        if not self._is_quiet:
            self.print_message(f"mkgen: {summary} in {time.monotonic() - self.started_at:.1f}s")

    def _write_text(self, text: str) -> None:
        if self._is_live:
            progress = ""
            if self._finished_count < self.step_count:
                labels = ", ".join(self._running_labels)
                progress = f"[{self._finished_count}/{self.step_count}] {labels}"
            text = f"\r\x1b[K{text}{progress[: (os.get_terminal_size().columns or 80) - 1]}"
        if text:
            # A closed pipe or a full disk must not fail a node that has committed.
            with self._lock, contextlib.suppress(OSError):
                print(text, end="", flush=True)


def format_persistent_warning(node: Node, result: NodeResult) -> str:
    """For a node that is up to date."""
    is_test = node.resource_type in TEST_TYPES
    return f"warning: {node.label}: {_format_details(result)}" if is_test else result.message


def format_nothing_to_do(node_count: int, warnings: Iterable[str] = ()) -> str:
    return "\n".join([*warnings, f"mkgen: nothing to do; {node_count:,} up to date"])


def _format_details(result: NodeResult) -> str:
    summary, _, advice = result.message.partition("\n")
    return "\n".join(filter(None, [summary, result.sample, advice]))
