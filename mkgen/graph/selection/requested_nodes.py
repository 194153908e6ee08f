"""Resolves a request to the nodes that it builds and the nodes that it fully refreshes."""

from typing import NamedTuple

from mkgen.errors import MkgenError, suggest_name
from mkgen.graph.order import find_reachable
from mkgen.model.configs import POINTER_TARGET
from mkgen.model.node import TEST_TYPES, Node, ResourceType
from mkgen.model.plan import Plan
from mkgen.model.request import RESERVED_GOALS, BuildRequest
from mkgen.model.warnings import LogFunction
lazy from mkgen.graph.selection.evaluation import evaluate_selectors


class Selection(NamedTuple):
    node_ids: frozenset[str]
    full_refresh_ids: frozenset[str]


def list_goal_names(node: Node) -> list[str]:
    """Return the make goals that build `node`, shortest first."""
    names = [node.label, f"{node.resource_type}.{node.label}", node.unique_id]
    if str(node.version) == str(node.properties.get("latest_version", "")):
        names.insert(0, node.name)
    return [name for name in dict.fromkeys(names) if name not in RESERVED_GOALS]


def find_node(plan: Plan, name: str) -> Node:
    """Return the node named `name`, preferring models to tests and the project to packages."""

    def get_rank(node: Node) -> tuple[bool, ...]:
        is_goal, is_own = name in list_goal_names(node), node.package == plan.project.name
        return node.is_buildable, not node.is_function, is_goal, is_own

    nodes = [node for node in plan.nodes.values() if node.resource_type != ResourceType.OPERATION]
    if matches := [node for node in nodes if name in (node.name, *list_goal_names(node))]:
        return max(matches, key=get_rank)
    if disabled := next((node for node in plan.disabled if name in list_goal_names(node)), None):
        raise MkgenError(f"the {disabled.resource_type} '{name}' is disabled", path=disabled.path)
    labels = [node.label for node in nodes if node.is_buildable]
    raise MkgenError(f"no model is named '{name}'", hint=suggest_name(name, labels))


def resolve_selection(plan: Plan, request: BuildRequest, warn: LogFunction) -> Selection:
    """Intersect the goals, selectors and resource types of `request`."""
    goals, parents = request.goals, plan.parents
    goal_ids = {find_node(plan, goal).unique_id for goal in goals if goal not in RESERVED_GOALS}
    selected = set(plan.nodes)
    if goals and "all" not in goals:
        test_ids = {i for i, node in plan.nodes.items() if node.resource_type in TEST_TYPES}
        selected = find_reachable(parents, goal_ids | test_ids if "test" in goals else goal_ids)
        selected |= {i for i in test_ids if parents[i] and selected.issuperset(parents[i])}
    uses_default = not goal_ids and any(entry.get("default") for entry in plan.selectors.values())
    if request.exact_ids is not None:
        selected &= request.exact_ids
    elif request.select or request.exclude or request.selector or uses_default:
        selected &= evaluate_selectors(plan, request, warn)
    selected |= {i for i, n in plan.nodes.items() if n.properties.get(POINTER_TARGET) in selected}
    nodes = [plan.nodes[unique_id] for unique_id in selected]
    nodes = [n for n in nodes if n.resource_type in request.resource_types and not n.is_ephemeral]
    full_refresh_ids = frozenset(
        node.unique_id
        for node in nodes
        if request.full_refresh and (not goal_ids or node.unique_id in goal_ids)
        if node.resource_type in (ResourceType.MODEL, ResourceType.SEED)
        if node.config.get("full_refresh") is not False
    )
    return Selection(frozenset(node.unique_id for node in nodes), full_refresh_ids)
