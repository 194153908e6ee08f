"""Names the construct that forces a full rebuild, with its line in the project's files."""

lazy from sqlglot import exp

from mkgen.context.node_context import NodeContext, find_source_line
from mkgen.refresh.errors import UnprovenError

EPHEMERAL_PREFIX = "__dbt__cte__"


def format_obstacle(context: NodeContext, error: UnprovenError) -> str:
    text, part = error.text, error.node
    if text is None:
        return error.construct
    node = context.node
    if text.view:
        if (view_node := context.database.usage.managed_nodes.get(text.view.key)) is None:
            return f"{error.construct} in the view {text.view.identifier}"
        node = view_node
    ephemerals = {
        EPHEMERAL_PREFIX + n.name: n for n in context.plan.nodes.values() if n.is_ephemeral
    }
    cte = part
    while cte and (cte := cte.find_ancestor(exp.CTE)):
        node = ephemerals.get(cte.alias, node)
    index = find_source_line(text.get_line(part), node.code) if part else None
    return f"{error.construct} at {node.path}" + ("" if index is None else f":{node.line + index}")
