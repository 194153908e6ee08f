"""Detects the effect of `--empty` on a node's SQL, and on the relations that the node reads."""

from mkgen.context.compilation import compile_node
from mkgen.context.node_context import NodeContext, open_node_context
from mkgen.context.run_context import RunContext
from mkgen.database.read_only import WriteAttempt
from mkgen.errors import MkgenError
from mkgen.model.node import Node
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.build_record import BuildRecord
from mkgen.state.inputs import SQL_KEY, InputKey, InputKind

ROW_LIMIT_KEY = InputKey(InputKind.ROW_LIMIT)


def add_row_limit_input(context: NodeContext, collector: InputCollector) -> None:
    if is_limited_by_empty_flag(context):
        collector.inputs[ROW_LIMIT_KEY] = collector.disable_caching()


def is_limited_by_empty_flag(context: NodeContext) -> bool:
    """Whether this is an `--empty` run, and the flag limits the rows that the node reads."""
    run, node = context.run, context.node
    if not run.request.empty:
        return False
    if node.resource_type == "seed":
        return True
    if node.language != "sql":
        parent_ids = run.plan.parents[node.unique_id]
        return any(run.plan.nodes[i].resource_type == "source" for i in parent_ids)
    return _compute_sql_digest(run, node, is_empty=False) != context.compiled.analysis.digest


def find_emptied_ancestor(context: NodeContext) -> Node | None:
    """Return an ancestor that was last built with `--empty`, if the node's query is affected."""
    run, plan = context.run, context.plan
    # Each entry has a node, and the time at which the path from this node last read it.
    queue = [(parent_id, float("inf")) for parent_id in plan.parents[context.node.unique_id]]
    visited = set(queue)
    for unique_id, read_at in queue:
        node = plan.nodes[unique_id]
        record = run.database.records.get(node.relation.key) if node.relation_name else None
        if record and record.node_id == unique_id:
            if record.is_stateful and record.row_count:
                continue
            is_current = unique_id in run.selected_ids and not run.request.empty
            if not is_current and record.written_at <= read_at and _was_emptied(run, node, record):
                return node
            if record.row_count is not None:
                read_at = min(read_at, record.written_at)
        parents = {(parent_id, read_at) for parent_id in plan.parents.get(unique_id, ())} - visited
        visited |= parents
        queue += sorted(parents)
    return None


def _was_emptied(run: RunContext, node: Node, record: BuildRecord) -> bool:
    if ROW_LIMIT_KEY in record.inputs:
        return True
    digest = record.inputs.get(SQL_KEY)
    if digest is None or node.resource_type == "seed" or node.language != "sql":
        return False
    is_different = digest != _compute_sql_digest(run, node, is_empty=False)
    return is_different and digest == _compute_sql_digest(run, node, is_empty=True)


def _compute_sql_digest(run: RunContext, node: Node, is_empty: bool) -> str | None:
    """Return the digest of the SQL with or without `--empty`, or None if it cannot be rendered."""
    planned = run.plan.compiled.get(node.unique_id)
    if planned and planned.is_final and not (is_empty or run.request.defer_state):
        return planned.analysis.digest
    with open_node_context(run, node, is_read_only=True) as context:
        try:
            render_context = context.create_render_context(is_empty=is_empty)
            return compile_node(context, render_context).compiled.analysis.digest
        except MkgenError, WriteAttempt:
            return None
