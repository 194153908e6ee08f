"""Runs tests: on their own, or inside a new table's transaction, before its commit."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mkgen.build.cached_files import cache_source_files
from mkgen.build.reporter import Reporter, create_result, mark_up_to_date
from mkgen.build.staleness_check import is_up_to_date
from mkgen.context.node_context import NodeContext, create_node_context, open_node_context
from mkgen.context.run_context import RunContext
from mkgen.errors import MkgenError
from mkgen.graph.order import find_reachable
from mkgen.materializations.registry import get_built_in_properties
from mkgen.model.node import Node
from mkgen.model.results import NodeResult, NodeStatus
from mkgen.staleness.decision import Action
from mkgen.staleness.file_guard import FileGuard
from mkgen.staleness.input_collector import InputCollector
from mkgen.staleness.reasons import format_reason
from mkgen.state.build_record import BuildRecord
from mkgen.state.inputs import CONFIG_KEY, SQL_KEY
from mkgen.testing.batched_scan import BatchedTestScan
from mkgen.testing.data_test import BufferedRows, buffer_failures, run_data_test, store_failures
from mkgen.testing.failing_rows import format_sample
from mkgen.testing.incremental_tests import run_incrementally
from mkgen.testing.outcome import TestOutcome
from mkgen.testing.staleness import check_test_staleness, create_test_record, find_test_record
lazy from mkgen.testing.unit_test import run_unit_test


class TestFailedError(BaseException):
    """A new table failed a test and must not be committed. A hook's Jinja must not catch this."""


class TestResult(NamedTuple):
    context: NodeContext
    collector: InputCollector
    record: BuildRecord
    node_result: NodeResult
    has_run: bool  # otherwise `record` is from an earlier run on the same inputs

    @property
    def is_failure(self) -> bool:
        status, request = self.record.status, self.context.run.request
        return status is NodeStatus.FAIL or (status is NodeStatus.WARN and request.warn_error)


def run_tests(run: RunContext, reporter: Reporter, tests: list[Node]) -> bool:
    """Return whether all of `tests` pass. A failure does not prevent the others from running."""
    scan = BatchedTestScan(tests)
    is_passing = True
    for test in tests:
        with open_node_context(run, test) as context:
            try:
                is_passing &= _run_separate_test(context, reporter, scan)
            except (MkgenError, OSError) as error:
                reporter.report_error(context, error)
                is_passing = False
    return is_passing


class PreCommitTests:
    """A table's own tests. They run inside its transaction, and are reported after it ends."""

    def __init__(self, reporter: Reporter, tests: list[Node]) -> None:
        self.remaining_tests = list(tests)  # those that must still run after the commit
        self._reporter = reporter
        self._results: list[TestResult] = []
        self._error: tuple[NodeContext, MkgenError] | None = None
        self._buffered_rows: dict[str, BufferedRows] = {}

    def run_tests(self, table: NodeContext) -> list[BuildRecord]:
        """Return the records to commit with the table. Raise `TestFailedError` to reject it."""
        tests, self.remaining_tests = self.remaining_tests, []
        scan = BatchedTestScan(tests)
        for test in tests:
            context = create_node_context(table.run, table.session, test)
            try:
                self._results.append(_run_test(context, scan))
            except MkgenError as error:
                self._error = (context, error)
                raise TestFailedError from None
        if any(result.is_failure for result in self._results):
            contexts = (result.context for result in self._results if result.context.relation_sql)
            self._buffered_rows = {c.node.unique_id: buffer_failures(c) for c in contexts}
            raise TestFailedError
        return [result.record for result in self._results if result.has_run]

    @property
    def is_inconclusive(self) -> bool:
        """Whether a test could not run, and none failed."""
        statuses = (result.record.status for result in self._results)
        return self._error is not None and NodeStatus.FAIL not in statuses

    def report_results(self, table: NodeContext, is_committed: bool) -> bool:
        """Return whether all tests that ran passed."""
        reporter = self._reporter
        is_passing = True
        for result in self._results:
            context = result.context
            buffered = self._buffered_rows.get(context.node.unique_id)
            try:
                if context.relation_sql and result.has_run and (is_committed or buffered):
                    store_failures(context, buffered)
            except MkgenError as error:
                reporter.report_error(context, error)
                is_passing = False
                continue
            # The table's own commit must not invalidate the test's cache entry.
            sequence_number = context.database.writes.next_sequence_number()
            context = replace(context, sequence_number=sequence_number)
            is_passing &= _report_test(reporter, result._replace(context=context))
            if not is_committed:
                reporter.cache.entries.pop(context.node.unique_id, None)
                if result.is_failure:
                    _record_rejection(table, result.record)
            elif table.config.post_hooks:  # they may have modified the table since
                self.remaining_tests.append(context.node)
        if self._error:
            reporter.report_error(*self._error)
            with contextlib.suppress(MkgenError):
                outcome = TestOutcome(NodeStatus.FAIL, "it had an error on the new rows", None)
                state = check_test_staleness(self._error[0])
                _record_rejection(table, create_test_record(state, outcome))
        return is_passing


def _run_separate_test(context: NodeContext, reporter: Reporter, scan: BatchedTestScan) -> bool:
    if rejection := _find_unresolved_rejection(context):
        reporter.report_result(rejection)
        return False
    result = _run_test(context, scan)
    if result.has_run:
        if context.relation_sql:
            store_failures(result.context)
        # Losing such a record only makes the test run again.
        can_defer = result.record.status is NodeStatus.PASS and not context.relation_sql
        context.session.write_records("", [result.record], can_defer and not result.record.refresh)
        if result.record.refresh:
            context.session.commit()
    return _report_test(reporter, result)


def _run_test(context: NodeContext, scan: BatchedTestScan) -> TestResult:
    context, decision, collector, record = state = check_test_staleness(context)
    has_run = decision.action is not Action.SKIP
    if has_run or record is None:
        file_guard = FileGuard(context.database.input_snapshot, collector)
        with context.locate_errors():
            if context.node.resource_type == "unit_test":
                outcome = run_unit_test(context)
            else:
                if not context.connection.in_transaction:
                    cache_source_files(context, collector)
                outcome = run_incrementally(state, partial(run_data_test, scan, state))
        record = create_test_record(state, outcome)
        if file_guard.is_outdated or file_guard.find_changed_file():
            record = record._replace(invalidation_reason="a file changed during its last run")
    status = record.status or NodeStatus.PASS
    node_result = create_result(context, status, record.message, format_reason(decision))
    return TestResult(context, collector, record, node_result, has_run)


def _report_test(reporter: Reporter, result: TestResult) -> bool:
    """Return whether the test's descendants may run."""
    context, collector, record, node_result, has_run = result
    if result.is_failure:
        message = node_result.message + _format_advice(context)
        node_result = node_result._replace(status=NodeStatus.FAIL, message=message)
    elif has_run:
        mark_up_to_date(reporter.cache, context, collector, record)
    else:
        reporter.report_up_to_date(context, collector, record)
        return True
    sample = "" if record.status is NodeStatus.PASS else format_sample(context)
    reporter.report_result(node_result._replace(failure_count=record.failure_count, sample=sample))
    return not result.is_failure


def _format_advice(context: NodeContext) -> str:
    parent_ids = context.node.depends_on if context.node.resource_type == "test" else ()
    for parent in map(context.plan.nodes.__getitem__, parent_ids):
        if get_built_in_properties(parent).is_incremental:
            command = context.run.format_command(parent, full_refresh=True)
            advice = f"delete them there, or fix the input and run `{command}`"
            return f"\nthe rows are already in {parent.label}: {advice}"
    return ""


def _record_rejection(table: NodeContext, record: BuildRecord) -> None:
    record = record._replace(status=NodeStatus.FAIL, rejected_key=table.node.relation.key)
    with contextlib.suppress(MkgenError):
        table.session.write_records("", [record])


def _find_unresolved_rejection(context: NodeContext) -> NodeResult | None:
    """Return a failure if this test rejected a table that still has its older rows."""
    record = find_test_record(context)
    if not (record and record.rejected_key):
        return None
    run, plan = context.run, context.plan
    inputs = check_test_staleness(context).collector.inputs
    ancestors = (plan.nodes[i] for i in find_reachable(plan.parents, context.node.depends_on))
    table = next((node for node in ancestors if node.relation.key == record.rejected_key), None)
    if table is None or any(inputs[key] != record.inputs.get(key) for key in (SQL_KEY, CONFIG_KEY)):
        return None
    table_record = run.database.records.get(table.relation.key)
    if (table_record and table_record.written_at > record.written_at) or is_up_to_date(run, table):
        return None
    message = f"{record.message}; `{run.format_command(table)}` builds it again"
    reason = f"the last build of {table.label} was rolled back"
    result = create_result(context, NodeStatus.FAIL, message, reason)
    return result._replace(failure_count=record.failure_count, sample=format_sample(context))
