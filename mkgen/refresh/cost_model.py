"""Decides when a refresh would be slower than a full rebuild, and when an index would be wasted."""

from typing import NamedTuple

from mkgen.refresh.errors import UnprovenError

# A refreshed row is compared, deleted, inserted and stored in a delta, so it costs several times
# as much as a rebuilt one.
MAX_AFFECTED_SHARE = 0.25
MIN_SIGNIFICANT_SHARE = 0.02
MAX_SMALL_INPUT_ROWS = 100_000  # the indexes of such an input cost next to nothing
MAX_INDEX_BACKOFF = 16  # in consecutive full rebuilds


class CostExceededError(UnprovenError):
    def __init__(self) -> None:
        super().__init__("the share of rows that the change affects")


class CostLimit(NamedTuple):
    is_enforced: bool  # False under `refresh_mode: incremental`
    input_size: float  # of all inputs; see `TrackedInput.size`
    output_size: int = 0  # the row count of the refreshed table

    @property
    def max_mapped_rows(self) -> int:
        """The most rows whose keys may be mapped through a join or a window."""
        return int(max(self.input_size, self.output_size) * MAX_AFFECTED_SHARE)

    def check_input_rows(self, size: float) -> None:
        self.check_share(size, self.input_size)

    def is_significant(self, size: float) -> bool:
        return size > self.input_size * MIN_SIGNIFICANT_SHARE

    def check_share(self, part: float, whole: float, limit: float = MAX_AFFECTED_SHARE) -> None:
        if self.is_enforced and part > whole * limit:
            raise CostExceededError


def count_large_changes(old_count: int, error: Exception) -> int:
    """Return the number of full rebuilds since the first that a large change forced."""
    return old_count + 1 if old_count or isinstance(error, CostExceededError) else 0


def is_indexing_deferred(large_change_count: int, error: Exception) -> bool:
    """Large changes tend to recur, so large inputs are indexed with exponential backoff."""
    is_due = large_change_count.bit_count() <= 1 or large_change_count % MAX_INDEX_BACKOFF == 0
    return isinstance(error, CostExceededError) or not is_due
