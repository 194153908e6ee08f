"""Determines whether an append may skip its load, because the batch is already in its table."""

from itertools import chain

from mkgen.build.input_tracker import InputTracker
from mkgen.build.staleness_check import StalenessResult, create_node_state
from mkgen.context.node_context import NodeContext
from mkgen.staleness.decision import Action, OutputState, decide_load
from mkgen.staleness.outputs import compute_output_digest
from mkgen.state.build_record import RecordState
from mkgen.state.inputs import InputScope
lazy from mkgen.materializations.batch_comparison import contains_batch


def restore_dropped_view(context: NodeContext, staleness: StalenessResult) -> None:
    """Create the view over an append's files again, since a skipped load would not."""
    sql = staleness.record and staleness.record.view_sql
    if sql and context.existing_type is None:
        destination = context.get_destination()
        context.engine.commit_strategy.replace_view(context.connection, destination, sql)
        context.session.mark_view_built(context.relation, sql)


def is_resuming_post_hooks(context: NodeContext, staleness: StalenessResult) -> bool:
    """Whether the last run loaded the rows, and the pre-hooks have no new batch to stage."""
    decision, _, record, *_ = staleness
    if not (record and record.state is RecordState.HOOKS_PENDING):
        return False
    has_new_input = any(change.key.scope is InputScope.HOOK for change in decision.changes)
    return decision.action is Action.RUN_HOOKS and not (context.config.pre_hooks and has_new_input)


def is_batch_loaded(tracker: InputTracker, old_digest: str | None) -> bool:
    """Call this after the pre-hooks. `old_digest` is the table's from before them, if any."""
    context, staleness = tracker.context, tracker.staleness
    is_modified = old_digest is not None and old_digest != compute_output_digest(context)
    output = OutputState.MODIFIED if is_modified else OutputState.INTACT
    state = create_node_state(tracker.collected, staleness.record, output)
    statements = chain.from_iterable(tracker.preview.post_statements or ())
    modifies_input = any(s.written_keys & tracker.collector.tables.keys() for s in statements)
    action = decide_load(staleness.decision.action, state, staleness.record, modifies_input)
    return contains_batch(context) if action is Action.RUN_IF_ABSENT else action is Action.RUN_HOOKS
