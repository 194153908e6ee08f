"""Runs one step: its unit tests, its node if that is stale, and the node's data tests."""

import contextlib
from functools import partial

from mkgen.build.cached_files import cache_source_files
from mkgen.build.input_tracker import InputTracker
from mkgen.build.reporter import Reporter, create_result, join_messages, mark_up_to_date
from mkgen.build.staleness_check import check_staleness, format_skipped_load
from mkgen.build.test_runner import PreCommitTests, TestFailedError, run_tests
from mkgen.build.transaction import BuildTransaction
from mkgen.context.node_context import open_node_context
from mkgen.context.run_context import RunContext
from mkgen.errors import MkgenError
from mkgen.graph.steps import Step
from mkgen.materializations.registry import get_materialization
from mkgen.model.node import TEST_TYPES, Node
from mkgen.model.results import NodeStatus
from mkgen.staleness.decision import Action
from mkgen.staleness.reasons import format_reason
lazy from mkgen.build.convergence import check_convergence


def run_step(run: RunContext, reporter: Reporter, pending_ids: frozenset[str], step: Step) -> bool:
    """Return whether the steps that depend on `step` may run."""
    nodes = run.plan.nodes
    node = nodes[step.node_id]
    if not run_tests(run, reporter, [nodes[i] for i in step.unit_tests if i in pending_ids]):
        return False
    if node.resource_type in TEST_TYPES:
        return run_tests(run, reporter, [node])
    tests = [nodes[i] for i in step.tests if i in pending_ids]
    remaining = _run_node(run, reporter, node, tests) if step.node_id in pending_ids else tests
    return remaining is not None and run_tests(run, reporter, remaining)


def _run_node(
    run: RunContext, reporter: Reporter, node: Node, tests: list[Node]
) -> list[Node] | None:
    """Return those of `tests` that must still run, or None if the step has failed."""
    pre_commit_tests = PreCommitTests(reporter, tests)
    materialization = None
    reason = ""
    with open_node_context(run, node) as context:
        try:
            materialization = get_materialization(run, node)
            materialization.clean_up_failed_write(context)
            context = materialization.compile_node(context)
            staleness = check_staleness(context, materialization)  # collect_inputs, decide_rebuild
            decision, collected, record, _, notice = staleness
            reason = format_reason(decision)
            if record and decision.action is Action.SKIP:
                if record != run.database.records.get(record.key):
                    context.write_record(record)
                reporter.report_up_to_date(context, collected.collector, record, notice)
                return tests
            tracker = InputTracker(context, materialization, staleness)
            _build_node(tracker, reporter, pre_commit_tests, reason)
        except TestFailedError:
            context.session.rollback()
            is_inconclusive = pre_commit_tests.is_inconclusive
            if is_inconclusive and not context.existing_type:
                # There are no previous rows to protect, and no test says that these are wrong.
                return None if _run_node(run, reporter, node, []) is None else tests
            effect = "keeps its last good contents" if context.existing_type else "is not published"
            cause = "a test of it had an error" if is_inconclusive else "it failed a test"
            message = f"{cause}, so it {effect}"
            reporter.report_result(create_result(context, NodeStatus.ERROR, message, reason))
            pre_commit_tests.report_results(context, is_committed=False)
            return None
        except (MkgenError, OSError) as error:
            reporter.report_error(context, error, reason)
            with contextlib.suppress(MkgenError, OSError):
                if materialization:
                    materialization.clean_up_failed_write(context)
            continues = node.resource_type == "model" and node.config.get("on_error") == "continue"
            is_stopping = run.database.connections.is_cancelled or run.request.fail_fast
            return tests if continues and not is_stopping else None
        is_passing = pre_commit_tests.report_results(context, is_committed=True)
        return pre_commit_tests.remaining_tests if is_passing else None


def _build_node(
    tracker: InputTracker, reporter: Reporter, tests: PreCommitTests, reason: str
) -> None:
    context, materialization = tracker.context, tracker.materialization
    action = tracker.staleness.decision.action
    if action is Action.FAIL:
        rerun_command = context.run.format_command(context.node, force=True)
        refresh_command = context.run.format_command(context.node, full_refresh=True)
        raise MkgenError(
            f"{reason}, and mkgen cannot tell whether {context.node.label} got all of its rows",
            hint=f"inspect the table; then `{rerun_command}` runs it again on the existing rows,"
            f" and `{refresh_command}` rebuilds it",
        )
    transaction = BuildTransaction(tracker, partial(tests.run_tests, context))
    if materialization.properties.reads_cached_files:
        cache_source_files(context, tracker.collector)
    with transaction.lock_hooks():
        if request := transaction.begin_write():  # pre-hooks
            transaction.execute_write(materialization.plan_write(context, request))
        record = transaction.commit()  # post-hooks, tests, and the rows with their record
    if not record.has_converged:
        record = check_convergence(tracker, record)
    warning = mark_up_to_date(reporter.cache, tracker.context, tracker.collector, record)
    notice = ""
    if request is None and action is Action.RUN_IF_ABSENT:
        notice = format_skipped_load(context, "it already has every row of the batch")
    result = create_result(context, NodeStatus.SUCCESS, join_messages(warning, notice), reason)
    result = result._replace(row_count=record.row_count, is_load_skipped=request is None)
    reporter.report_result(result._replace(row_changes=transaction.write_result.row_changes))
