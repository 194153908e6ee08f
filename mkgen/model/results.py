"""The result of running a node."""

from enum import StrEnum, auto
from typing import NamedTuple


class NodeStatus(StrEnum):
    """The values of `status` in run_results.json."""

    SUCCESS = auto()
    ERROR = auto()
    SKIPPED = auto()
    PASS = auto()
    WARN = auto()
    FAIL = auto()
    NO_OP = "no-op"


FAILED_STATUSES = frozenset({NodeStatus.ERROR, NodeStatus.FAIL})


class RowChanges(NamedTuple):
    added: int
    removed: int


class NodeResult(NamedTuple):
    unique_id: str
    status: NodeStatus
    reason: str = ""  # why the node ran
    message: str = ""
    started_at: float = 0.0  # seconds since the epoch
    duration: float = 0.0
    failure_count: int | None = None
    row_count: int | None = None
    thread: str = "main"
    sample: str = ""  # a test's first failing rows; printed, but never written to an artifact
    is_load_skipped: bool = False  # only the hooks of an append ran
    row_changes: RowChanges | None = None  # set if a table was refreshed incrementally
