"""Determines what a request would run, and why, without writing to any database."""

from typing import NamedTuple

from mkgen.build.operations import RunPhase, list_run_hooks
from mkgen.build.pending_node import PendingNode
from mkgen.build.reporter import mark_up_to_date
from mkgen.build.staleness_check import check_staleness
from mkgen.context.node_context import NodeContext, open_node_context
from mkgen.context.run_context import RunContext
from mkgen.database.build_cache import BuildCache
from mkgen.database.opening import open_database
from mkgen.database.read_only import WriteAttempt
from mkgen.errors import MkgenError
from mkgen.graph.selection.requested_nodes import Selection, find_node
from mkgen.materializations.registry import get_materialization
from mkgen.model.node import TEST_TYPES
from mkgen.model.plan import Plan
from mkgen.model.request import RESERVED_GOALS, BuildRequest
from mkgen.planning.loaded_project import LoadedProject
from mkgen.staleness.decision import Action
from mkgen.staleness.reasons import format_reason
from mkgen.testing.staleness import check_test_staleness
lazy from mkgen.build.refresh_explanation import explain_refresh

MAX_NAMED_PARENTS = 4


class Explanation(NamedTuple):
    pending: dict[str, PendingNode]  # the selected nodes not known to be up to date, in order
    refresh_texts: dict[str, str]  # by unique id, for pending nodes and for named ones


def explain_request(
    project: LoadedProject, request: BuildRequest, selection: Selection, explains_refresh: bool
) -> Explanation:
    node_ids, full_refresh_ids = selection
    names = [goal for goal in request.goals if explains_refresh and goal not in RESERVED_GOALS]
    named_ids = {find_node(project.plan, name).unique_id for name in names}
    cache = BuildCache(project, node_ids)
    cache.invalidate_stale_entries(forced_ids=node_ids if request.force else full_refresh_ids)
    pending = {}
    for key, digest in cache.start_effects.observations.items():
        if project.input_snapshot.get_digest(key) != digest:
            name = key.partition(":")[2]
            reason = f"{name} changed; nodes that read the hooks' tables may follow"
            for hook in list_run_hooks(project.plan, RunPhase.START)[:1]:
                pending[hook.unique_id] = PendingNode(reason)
    if node_ids <= cache.entries.keys() and not named_ids:
        return Explanation(pending, {})
    with open_database(project, cache, is_read_only=True) as database:
        run = RunContext(project, request, database, node_ids, full_refresh_ids)
        pending |= list_pending_nodes(run, cache, node_ids)
        texts = {
            unique_id: text
            for unique_id, node in run.plan.nodes.items()
            if explains_refresh and (unique_id in pending or unique_id in named_ids)
            if (text := explain_refresh(run, node, pending, is_named=unique_id in named_ids))
        }
    return Explanation(pending, texts)


def list_pending_nodes(
    run: RunContext, cache: BuildCache, node_ids: frozenset[str]
) -> dict[str, PendingNode]:
    pending: dict[str, PendingNode] = {}
    nearest_pending: dict[str, tuple[str, ...]] = {}  # among a node and its ancestors
    for unique_id, node in run.plan.nodes.items():
        inherited = (i for parent in run.plan.parents[unique_id] for i in nearest_pending[parent])
        nearest_pending[unique_id] = parents = tuple(dict.fromkeys(inherited))
        if unique_id not in node_ids or unique_id in cache.entries:
            continue
        with open_node_context(run, node, is_read_only=True) as context:
            status = _check_node(context, cache)
        if parents and status.is_unknown:  # building the parents may remove the error
            status = PendingNode(None)
        if status.reason or parents:
            pending[unique_id] = status._replace(parents=parents)
            nearest_pending[unique_id] = (unique_id,)
    return pending


def format_explanation(plan: Plan, explanation: Explanation) -> list[str]:
    pending, refresh_texts = explanation
    headings = {}
    for unique_id, (reason, parents, *_) in pending.items():
        names = ", ".join(plan.nodes[parent_id].label for parent_id in parents[:MAX_NAMED_PARENTS])
        if len(parents) > MAX_NAMED_PARENTS:
            names += f" or {len(parents) - MAX_NAMED_PARENTS} more"
        prediction = f"will run: {reason}" if reason else f"may run: if the data of {names} changes"
        headings[unique_id] = prediction
    headings |= {
        unique_id: "will not run" for unique_id in refresh_texts if unique_id not in pending
    }
    lines = []
    for unique_id, heading in headings.items():
        lines.append(f"{plan.nodes[unique_id].label} {heading}")
        if text := refresh_texts.get(unique_id):
            lines.append(f"  refresh: {text}")
    return lines if pending else [*lines, "mkgen: everything is up to date"]


def _check_node(context: NodeContext, cache: BuildCache) -> PendingNode:
    try:
        if context.node.resource_type in TEST_TYPES:
            context, decision, collector, record = check_test_staleness(context)
        else:
            materialization = get_materialization(context.run, context.node)
            context = materialization.compile_node(context)
            decision, collected, record, *_ = check_staleness(context, materialization)
            collector = collected.collector
    except WriteAttempt:
        return PendingNode("writes while it is rendered")
    except MkgenError as error:
        reason = f"cannot be checked yet: {error.message.splitlines()[0]}"
        return PendingNode(reason, is_unknown=True)
    if decision.action is not Action.SKIP or record is None:
        return PendingNode(format_reason(decision), decision=decision)
    if record == context.database.records.get(record.key):  # otherwise a build must store it
        mark_up_to_date(cache, context, collector, record)
    return PendingNode(None, decision=decision)
