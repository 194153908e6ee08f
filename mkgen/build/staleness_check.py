"""Determines the current state of a seed, snapshot or model, and passes it to `decide_rebuild`."""

import re
import time
from typing import NamedTuple

from mkgen.build.hook_preview import HookPreview, preview_hooks
from mkgen.build.input_collection import CollectedInputs, collect_inputs
from mkgen.build.write_intent import recover_record
from mkgen.context.node_context import NodeContext, open_node_context
from mkgen.context.run_context import RunContext
from mkgen.database.read_only import WriteAttempt
from mkgen.errors import MkgenError
from mkgen.materializations.base import Materialization
from mkgen.materializations.registry import get_materialization
from mkgen.model.node import Node
from mkgen.staleness.decision import Action, Cause, Decision, NodeState, OutputState, decide_rebuild
from mkgen.staleness.outputs import is_output_modified
from mkgen.state.build_record import BuildRecord, HookDependencies
lazy from mkgen.build.batch_origins import find_changed_origin, find_redelivered_input
lazy from mkgen.build.input_migration import migrate_inputs
lazy from mkgen.refresh.deltas import skip_unread_changes
lazy from mkgen.refresh.row_order import find_order_reader
lazy from mkgen.staleness.definitions import compute_upstream_definition

_DELETE_FROM_THIS = re.compile(r"(?i)(?:delete\s+from|truncate(?:\s+table)?)\s+\{\{-?\s*this\b")


class StalenessResult(NamedTuple):
    decision: Decision
    collected: CollectedInputs
    record: BuildRecord | None  # if the node is skipped, this may be newer than the stored one
    preview: HookPreview
    notice: str = ""  # for the user, if the node is skipped


def check_staleness(context: NodeContext, materialization: Materialization) -> StalenessResult:
    """`context` must be compiled. Writes nothing."""
    record = recover_record(context, context.database.records.get(context.relation.key))
    preview = preview_hooks(context, materialization)
    dependencies = record.hook_dependencies if record else HookDependencies()
    collected = collect_inputs(context, materialization, preview, dependencies)
    is_append = collected.is_non_idempotent_append
    if record and record.has_format_1_inputs and (is_append or record.is_stateful):
        record = migrate_inputs(context, materialization, preview, collected, record)
    output = materialization.get_output_state(context, record)
    exists = output is OutputState.INTACT
    if exists and record and is_output_modified(context.session, context.relation, record):
        output = OutputState.MODIFIED
    state = create_node_state(collected, record, output)._replace(
        forced_cause=_find_forced_cause(
            context, record, is_append and output is OutputState.MODIFIED
        ),
        rerun_policy=context.rerun_policy,
        has_unrecorded_writers=context.engine.record_storage.has_sibling_tables,
    )
    decision = decide_rebuild(state, record)
    notice = ""
    if record and decision.action is Action.SKIP:
        if materialization.properties.is_incremental:
            # An upstream edit that leaves this node's inputs unchanged is a refactoring.
            definition = compute_upstream_definition(context.database, context.node)
            record = record._replace(upstream_definition=definition)
        origins = collected.origins
        if origins is not None and (name := find_redelivered_input(context, record, origins)):
            record = record._replace(written_at=time.time())
            notice = format_skipped_load(context, f"{name} is new, but yields the previous batch")
        record = record._replace(origins=origins)
        if record.refresh and record.refresh.definition:
            refresh = skip_unread_changes(
                context.session, record.refresh, collected.collector.tables
            )
            record = record._replace(refresh=refresh)
    return StalenessResult(decision, collected, record, preview, notice)


def create_node_state(
    collected: CollectedInputs, record: BuildRecord | None, output: OutputState
) -> NodeState:
    collector, is_append, origins = collected
    return NodeState(
        collector.inputs,
        output,
        volatility=collector.volatility.description if collector.volatility else None,
        hook_volatility=collector.hook_volatility,
        is_non_idempotent_append=is_append,
        changed_origin=find_changed_origin(record, origins) if record and origins else None,
    )


def is_up_to_date(run: RunContext, node: Node, allows_volatile: bool = False) -> bool:
    """With `allows_volatile`, a node that runs every time needs only equal inputs."""
    try:
        with open_node_context(run, node, is_read_only=True) as context:
            materialization = get_materialization(run, node)
            context = materialization.compile_node(context)
            decision, collected, record, *_ = check_staleness(context, materialization)
            if allows_volatile and record and record.inputs == collected.collector.inputs:
                return not is_output_modified(context.session, context.relation, record)
            return decision.action is Action.SKIP
    except MkgenError, WriteAttempt:
        return False


def format_skipped_load(context: NodeContext, cause: str) -> str:
    command = context.run.format_command(context.node, force=True)
    label = context.node.label
    return f"warning: no rows were appended to {label}: {cause}; `{command}` appends them again"


def _find_forced_cause(
    context: NodeContext, record: BuildRecord | None, is_modified_append: bool
) -> Cause | None:
    if context.node.unique_id in context.run.full_refresh_ids:
        return Cause.FULL_REFRESH
    if context.run.request.force:
        return Cause.FORCED
    if record and record.is_reordered and find_order_reader(context.database, context.node):
        return Cause.ORDER_REQUIRED
    # Rows cannot be duplicated in an empty table, nor if a hook first deletes the batch's rows.
    if is_modified_append and (
        any(_DELETE_FROM_THIS.search(hook.sql) for hook in context.config.pre_hooks)
        or context.session.get_fingerprint(context.relation).row_count == 0
    ):
        return Cause.OUTPUT_MODIFIED
    return None
