"""`--defer`: a ref to a node that is not selected may read another environment's relation."""

import json
from dataclasses import replace

from mkgen.build.staleness_check import is_up_to_date
from mkgen.context.run_context import RunContext
from mkgen.errors import MkgenError
from mkgen.graph.order import find_reachable
from mkgen.graph.selection.evaluation import evaluate_selectors
from mkgen.model.node import BUILDABLE_TYPES
from mkgen.model.relation_name import RelationName


def apply_deferral(run: RunContext) -> RunContext:
    """A local relation is read if it is up to date, or if the other environment's code differs."""
    plan, request = run.plan, run.request
    path = f"{request.defer_state}/manifest.json"
    try:
        with open(path, "rb") as file:
            manifest = json.load(file)
        entries = manifest["nodes"] | (manifest.get("functions") or {})
    except OSError, ValueError, KeyError:
        raise MkgenError("is missing, or is not a manifest", path=path) from None
    remote_names = {
        unique_id: RelationName(entry["database"] or "", entry["schema"], entry["alias"])
        for unique_id, node in plan.nodes.items()
        if node.resource_type in BUILDABLE_TYPES and unique_id not in run.selected_ids
        if (entry := entries.get(unique_id))
    }
    local_keys = () if request.favor_state else run.database.catalog.relations
    missing_ids = [i for i in remote_names if plan.nodes[i].relation.key not in local_keys]
    deferred = {i: remote_names[i] for i in missing_ids}
    ancestor_ids = find_reachable(plan.parents, run.selected_ids) - deferred.keys()
    local_ids = [i for i in remote_names if i in ancestor_ids and plan.nodes[i].relation_name]
    modified_ids = _list_modified_ids(run) if local_ids else set()
    for unique_id in local_ids:  # in topological order, since a node's SQL names deferred parents
        if unique_id not in modified_ids:
            partial_run = replace(run, deferred_relations=deferred)
            if not is_up_to_date(partial_run, plan.nodes[unique_id], allows_volatile=True):
                deferred[unique_id] = remote_names[unique_id]
    return replace(run, deferred_relations=deferred)


def _list_modified_ids(run: RunContext) -> set[str]:
    request = run.request._replace(
        select=("state:modified+",), exclude=(), selector=None, state=run.request.defer_state
    )
    return set(evaluate_selectors(run.plan, request, lambda message: None))
