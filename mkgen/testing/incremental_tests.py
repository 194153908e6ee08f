"""Runs a slow test on the changed part of its inputs, such as the new file behind a view.

A test that passed is like a table without rows: it still passes if a refresh would add none.
"""

import contextlib
import time
from collections.abc import Callable

from mkgen.context.compilation import get_sql_header
from mkgen.context.node_context import NodeContext
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.errors import DatabaseError
from mkgen.model.node_config import RefreshMode, parse_refresh_mode
from mkgen.model.results import NodeStatus
from mkgen.refresh.errors import UnprovenError
from mkgen.state.refresh_record import MIN_REBUILD_SECONDS, RefreshRecord
from mkgen.testing.batched_scan import has_default_thresholds
from mkgen.testing.custom_tests import has_custom_test_macros
from mkgen.testing.outcome import TestOutcome
from mkgen.testing.staleness import TestState
lazy from mkgen.refresh import changed_rows, preparation, workspace


def run_incrementally(state: TestState, run_in_full: Callable[[], TestOutcome]) -> TestOutcome:
    """If the outcome has `refresh`, its indexes are in an open transaction."""
    context, decision, _, record = state
    mode = _get_mode(context)
    support = context.engine.refresh_support
    if support is None or mode is RefreshMode.FULL or context.connection.in_transaction:
        return run_in_full()
    old = record.refresh if record and decision.has_only_data_changes else None
    if old and (
        refresh := _run_in_transaction(
            context, support, lambda: _check_changes(context, support, old, mode)
        )
    ):
        return TestOutcome(refresh=refresh)
    started_at = time.monotonic()
    outcome = run_in_full()
    is_slow = time.monotonic() - started_at >= MIN_REBUILD_SECONDS
    if outcome.status is not NodeStatus.PASS or not (is_slow or mode is RefreshMode.INCREMENTAL):
        return outcome
    return outcome._replace(
        refresh=_run_in_transaction(
            context, support, lambda: preparation.prepare_refresh(context, support)
        )
    )


def _get_mode(context: NodeContext) -> RefreshMode:
    """A test has the most cautious mode of the nodes that it tests."""
    modes = {parse_refresh_mode(context.plan.nodes[i]) for i in context.node.depends_on}
    if RefreshMode.FULL in modes:
        return RefreshMode.FULL
    return RefreshMode.INCREMENTAL if modes == {RefreshMode.INCREMENTAL} else RefreshMode.AUTO


def _check_changes(
    context: NodeContext, support: RefreshSupport, old: RefreshRecord, mode: RefreshMode
) -> RefreshRecord | None:
    """Return None if the changes yield a failing row."""
    changes = changed_rows.query_changes(
        workspace.Workspace(context, support), old, mode is RefreshMode.AUTO
    )
    has_failure = context.connection.fetch_value(f"select count(*) from ({changes.added_sql}) as t")
    return None if has_failure else changes.record


def _run_in_transaction(
    context: NodeContext, support: RefreshSupport, function: Callable[[], RefreshRecord | None]
) -> RefreshRecord | None:
    """Call `function` in a transaction, which is rolled back unless it returns a record."""
    test = context.node
    fails_on_any_row = has_default_thresholds(test) and test.config["fail_calc"] == "count(*)"
    is_plain = fails_on_any_row and test.config["limit"] is None and not get_sql_header(context)
    # The indexes must commit with the record, which is in the target's database.
    is_atomic = test.relation.database == context.plan.target["database"]
    if not (is_plain and is_atomic) or context.relation_sql or has_custom_test_macros(context.run):
        return None
    if context.is_in_lake(test.relation):
        return None
    refresh = None
    context.connection.begin()
    with contextlib.suppress(UnprovenError, DatabaseError):
        refresh = None if support.has_default_collation(context.connection) else function()
    if refresh is None:
        context.session.rollback()
        context.database.connections.raise_if_cancelled()
    return refresh
