"""Determines how a table would be brought up to date, without writing to any database."""

from collections.abc import Callable, Iterator, Mapping

from mkgen.build.pending_node import PendingNode
from mkgen.context.node_context import NodeContext, open_node_context
from mkgen.context.run_context import RunContext
from mkgen.database.read_only import WriteAttempt
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.errors import MkgenError
from mkgen.materializations import table_refresh
from mkgen.materializations.registry import get_built_in_properties, get_materialization
from mkgen.model.macro_overrides import find_custom_materialization
from mkgen.model.node import Node
from mkgen.model.node_config import RefreshMode, parse_refresh_mode
from mkgen.model.plan import Plan
from mkgen.model.relation_name import RelationType
from mkgen.refresh.description import describe_refresh
from mkgen.refresh.errors import UnprovenError
from mkgen.staleness.decision import Action, Cause, Decision
from mkgen.state.inputs import SQL_KEY, InputKind
from mkgen.state.refresh_record import RefreshRecord
lazy from mkgen.refresh import obstacles, preparation, workspace

type PendingNodes = Mapping[str, PendingNode]

# For the causes whose own text is not a clause.
_CAUSE_CLAUSES = {
    Cause.FIRST_RUN: "it has never been built",
    Cause.VOLATILE: "it is volatile",
    Cause.ALWAYS_RERUN: "it is set to rerun always",
}
_AUTO_CONDITION = "under `refresh_mode: auto`, in full if it builds in under about a second"


def explain_refresh(
    run: RunContext,
    node: Node,
    pending: PendingNodes,
    is_named: bool = False,
    conceal: Callable[[RefreshRecord], RefreshRecord] | None = None,
) -> str:
    """Return "" if there is nothing to say.

    With `is_named`, the current SQL is analyzed where the record does not answer. Otherwise only
    the record is used, after `conceal` has removed private text from it.
    """
    mode = parse_refresh_mode(node) if node.is_model else None
    properties = get_built_in_properties(node)
    is_table = properties.relation_type is RelationType.TABLE and properties.is_reproducible
    if mode is None or not (is_table or (is_named and mode is RefreshMode.INCREMENTAL)):
        return ""
    if mode is RefreshMode.AUTO and not is_named and not _get_refresh_record(run, node):
        return ""
    if not is_table:
        setting = f"`materialized: {node.materialized}`"
        return (
            f"`refresh_mode: incremental` has no effect with {setting}; it applies only to tables"
        )
    support = run.database.engine.refresh_support
    if mode is RefreshMode.FULL:
        return describe_refresh(RefreshRecord(fallback_reason="`refresh_mode: full`"))
    if support is None:
        text = f"always in full, because {run.plan.target['type']} does not support a refresh"
        is_requested = mode is RefreshMode.INCREMENTAL
        return text + ("; `refresh_mode: incremental` has no effect" if is_requested else "")
    if find_custom_materialization(run.plan, "table", True):
        return describe_refresh(RefreshRecord(fallback_reason="a custom table materialization"))
    if not is_named:
        refresh, rebuild_reason = _predict_refresh(run, node, pending)
        refresh = refresh or RefreshRecord()
        return describe_refresh(conceal(refresh) if conceal else refresh, rebuild_reason)
    return _explain_current_sql(run, node, pending, support)


def _predict_refresh(
    run: RunContext, node: Node, pending: PendingNodes
) -> tuple[RefreshRecord | None, str]:
    """Return the table's record, and a clause if the next build cannot use that record."""
    refresh = _get_refresh_record(run, node)
    status = pending.get(node.unique_id)
    if status and (reason := _find_rebuild_reason(run, node, status, pending)):
        return refresh, reason
    if refresh is None:
        return None, "its last build did not prepare a refresh"
    if parse_refresh_mode(node) is RefreshMode.AUTO:
        is_slow = refresh.was_slow
        return refresh, "its last refresh took longer than a rebuild" if is_slow else ""
    if refresh.retry_row_count:  # only `auto` waits for that row count
        return None, "its last build did not prepare a refresh"
    return refresh, ""


def _get_refresh_record(run: RunContext, node: Node) -> RefreshRecord | None:
    record = run.database.records.get(node.relation.key)
    return record.refresh if record else None


def _find_rebuild_reason(
    run: RunContext, node: Node, status: PendingNode, pending: PendingNodes
) -> str:
    record, support = (
        run.database.records.get(node.relation.key),
        run.database.engine.refresh_support,
    )
    if (decision := status.decision) is None:
        return "its SQL cannot be checked yet" if record else _CAUSE_CLAUSES[Cause.FIRST_RUN]
    if (
        decision.cause is Cause.VOLATILE
        and record
        and record.refresh
        and not record.refresh.definition
    ):
        return ""  # the record names what is volatile
    if decision.action is not Action.SKIP and (reason := _format_cause(decision)):
        return reason
    for parent in _iterate_inputs(run.plan, node):
        if _is_edited_view(parent, pending):
            return f"the SQL of {parent.label} changed"
    if not (record and record.refresh and record.refresh.definition and support):
        return ""
    with open_node_context(run, node, is_read_only=True) as context:
        if decision.changes and not table_refresh.has_only_data_changes(context, decision, record):
            return "more than the rows of its inputs changed"
        obstacle = table_refresh.find_node_obstacle(context, support)
    return f"of {obstacle}" if obstacle else ""


def _format_cause(decision: Decision) -> str:
    if decision.cause is not Cause.INPUTS_CHANGED:
        return _CAUSE_CLAUSES.get(decision.cause, decision.cause.value)
    kinds = {change.key.kind for change in decision.changes}
    if kinds & {InputKind.SQL, InputKind.CODE}:
        return "its SQL changed"
    return "its config changed" if InputKind.CONFIG in kinds else ""


def _iterate_inputs(plan: Plan, node: Node) -> Iterator[Node]:
    """Yield the parents of `node`, and those of the views and ephemeral models among them."""
    queue = list(plan.parents[node.unique_id])
    for parent in map(plan.nodes.__getitem__, queue):
        yield parent
        if parent.is_ephemeral or not get_built_in_properties(parent).stores_rows:
            queue += [i for i in plan.parents[parent.unique_id] if i not in queue]


def _is_edited_view(node: Node, pending: PendingNodes) -> bool:
    status = None if get_built_in_properties(node).stores_rows else pending.get(node.unique_id)
    return bool(status and any(change.key == SQL_KEY for change in status.changes))


def _explain_current_sql(
    run: RunContext, node: Node, pending: PendingNodes, support: RefreshSupport
) -> str:
    stored, rebuild_reason = _predict_refresh(run, node, pending)
    if (
        stored
        and not rebuild_reason
        and (stored.retry_row_count or (stored.definition and not stored.obstacles))
    ):
        return describe_refresh(stored)
    status = pending.get(node.unique_id)
    is_built = not (status and (status.decision is None or (status.reason and rebuild_reason)))
    with open_node_context(run, node, is_read_only=True) as context:
        for parent in _iterate_inputs(run.plan, node):
            has_relation = parent.is_buildable and not parent.is_ephemeral
            is_missing = has_relation and not context.session.find_relation(parent.relation.key)
            if is_missing or _is_edited_view(parent, pending):
                return f"not known until {parent.label} is built"
        try:
            current = _analyze_refresh(context, support, is_built)
        except WriteAttempt:
            return "not known, because its template writes to the database"
        except MkgenError as error:
            return f"not known yet: {error.message.splitlines()[0]}"
    if stored and not rebuild_reason:
        # An edit of comments or whitespace rebuilds nothing, but moves the recorded lines.
        if stored.definition and stored.key == current.key and current.definition:
            stored = stored._replace(obstacles=current.obstacles)
        return describe_refresh(stored if stored.definition or current.definition else current)
    text = describe_refresh(current)
    if not current.definition:
        return text
    if current.key and not is_built:
        text += "; the build may choose a more selective key"
    if parse_refresh_mode(node) is RefreshMode.AUTO and stored is None:
        return f"{_AUTO_CONDITION}; otherwise {text}"
    return f"{describe_refresh(current, rebuild_reason)}; after that, {text}"


def _analyze_refresh(
    context: NodeContext, support: RefreshSupport, is_built: bool
) -> RefreshRecord:
    """Return the record that a full rebuild would store."""
    if obstacle := table_refresh.find_node_obstacle(context, support):
        return RefreshRecord(fallback_reason=obstacle)
    context = get_materialization(context.run, context.node).compile_node(context)
    # The analysis would report an invalid query as an unsupported one.
    context.connection.describe_query(context.compiled.sql)
    try:
        return preparation.plan_refresh(workspace.Workspace(context, support), is_built).record
    except UnprovenError as error:
        return RefreshRecord(fallback_reason=obstacles.format_obstacle(context, error))
