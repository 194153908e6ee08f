"""What running a data test or a unit test returns."""

from typing import NamedTuple

from mkgen.model.results import NodeStatus
from mkgen.state.refresh_record import RefreshRecord


class TestOutcome(NamedTuple):
    status: NodeStatus = NodeStatus.PASS
    message: str = ""
    failure_count: int | None = 0
    rows_sql: str = ""  # a query for the failing rows
    refresh: RefreshRecord | None = None  # see `mkgen.testing.incremental_tests`
