"""The inputs, rebuild decision and record of a data test or a unit test."""

import time
from typing import NamedTuple

from mkgen.context.compilation import compile_node, get_sql_header
from mkgen.context.node_context import NodeContext
from mkgen.model.node import JsonDict, Node
from mkgen.model.results import NodeStatus
from mkgen.staleness.decision import Cause, Decision, NodeState, OutputState, decide_rebuild
from mkgen.staleness.input_collector import InputCollector, InputDepth
from mkgen.staleness.node_inputs import add_config_sql_inputs, add_settings_inputs, add_sql_inputs
from mkgen.state.build_record import BuildRecord
from mkgen.state.inputs import InputKind
from mkgen.testing import failing_rows
from mkgen.testing.custom_tests import has_custom_test_macros, list_test_macro_inputs
from mkgen.testing.outcome import TestOutcome
lazy from mkgen.testing.unit_test import compile_unit_test

_RESULT_CONFIGS = ("severity", "warn_if", "error_if", "fail_calc", "limit", "store_failures_as")


class TestState(NamedTuple):
    context: NodeContext  # compiled
    decision: Decision
    collector: InputCollector
    record: BuildRecord | None


def get_test_record_key(test: Node, target: JsonDict) -> str:
    return f"{test.unique_id} {target['schema']} {target['database']}"


def find_test_record(context: NodeContext) -> BuildRecord | None:
    return context.database.records.get(get_test_record_key(context.node, context.plan.target))


def check_test_staleness(context: NodeContext) -> TestState:
    is_data_test = context.node.resource_type == "test"
    context = compile_node(context) if is_data_test else compile_unit_test(context)
    session = context.session
    record = find_test_record(context)
    collector = InputCollector(session, InputDepth.ORDERED_ROWS)
    search_path = session.search_path
    for statement in context.dialect.parse_statements(get_sql_header(context) or ""):
        search_path = search_path.apply_statement(statement.tokens, context.dialect)
    with session.override_options(search_path=search_path):
        add_sql_inputs(context, collector, context.compiled.analysis)
        add_config_sql_inputs(context, collector)
    configs = [context.node.config.get(key) for key in _RESULT_CONFIGS]
    collector.add_input(InputKind.CONFIG, configs, context.relation_sql)
    if is_data_test and has_custom_test_macros(context.run):
        collector.add_input(InputKind.TEST_MACROS, *list_test_macro_inputs(context.run))
    add_settings_inputs(context, collector, with_version=True)
    forced_cause = Cause.FORCED if context.run.request.force else None
    if record and record.status is NodeStatus.FAIL:
        forced_cause = Cause.TEST_FAILED
    elif record and record.status is NodeStatus.WARN:
        rows_path = failing_rows.get_node_rows_path(context)
        collector.observe_key(f"file:{rows_path}")
        if not (forced_cause or failing_rows.has_failing_rows(rows_path)):
            forced_cause = Cause.FAILING_ROWS_MISSING
    is_missing = record is None or (context.relation_sql and context.existing_type is None)
    state = NodeState(
        collector.inputs,
        OutputState.MISSING if is_missing else OutputState.INTACT,
        forced_cause if record else None,
        context.rerun_policy,
        collector.volatility.description if collector.volatility else None,
    )
    return TestState(context, decide_rebuild(state, record), collector, record)


def create_test_record(state: TestState, outcome: TestOutcome) -> BuildRecord:
    """Also updates the file of failing rows."""
    context = state.context
    if outcome.status is NodeStatus.PASS:
        failing_rows.remove_failing_rows(context)
    elif outcome.rows_sql:
        failing_rows.save_failing_rows(context, outcome.rows_sql)
        state.collector.observe_key(f"file:{failing_rows.get_node_rows_path(context)}")
    return BuildRecord(
        get_test_record_key(context.node, context.plan.target),
        context.node.unique_id,
        state.collector.inputs,
        written_at=time.time(),
        status=outcome.status,
        message=outcome.message,
        failure_count=outcome.failure_count,
        refresh=outcome.refresh,
    )
