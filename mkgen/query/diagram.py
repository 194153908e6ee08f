"""Formats the project's graph as Mermaid or DOT. Names appear only inside escaped labels."""

from collections.abc import Iterator

from mkgen.model.plan import Plan
from mkgen.util.text_tables import escape_control_characters

# The Mermaid template and the DOT shape, by resource type.
_SHAPES = {
    "source": ('[("%s")]', "cylinder"),
    "seed": ('[/"%s"/]', "parallelogram"),
    "snapshot": ('[["%s"]]', "box3d"),
    "exposure": ('(["%s"])', "ellipse"),
    "test": ('{{"%s"}}', "hexagon"),
    "unit_test": ('{{"%s"}}', "hexagon"),
}


def format_mermaid(plan: Plan, node_ids: set[str]) -> Iterator[str]:
    yield "flowchart LR"
    for index, label, template, _ in _list_vertices(plan, node_ids):
        text = "".join(c if c.isalnum() or c in "_.-" else f"#{ord(c)};" for c in label)
        yield f"  n{index}{template % text}"
    yield from (f"  n{parent} --> n{child}" for parent, child in _list_edges(plan, node_ids))


def format_dot(plan: Plan, node_ids: set[str]) -> Iterator[str]:
    yield "digraph {\n  rankdir=LR;"
    for index, label, _, shape in _list_vertices(plan, node_ids):
        text = label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        yield f'  n{index} [label="{text}", shape={shape}];'
    yield from (f"  n{parent} -> n{child};" for parent, child in _list_edges(plan, node_ids))
    yield "}"


def _list_vertices(plan: Plan, node_ids: set[str]) -> Iterator[tuple[int, str, str, str]]:
    for index, node in enumerate(plan.nodes[node_id] for node_id in sorted(node_ids)):
        prefix = "" if node.package == plan.project.name else f"{node.package}."
        label = escape_control_characters(prefix + node.label)
        yield index, label, *_SHAPES.get(node.resource_type, ('["%s"]', "box"))


def _list_edges(plan: Plan, node_ids: set[str]) -> Iterator[tuple[int, int]]:
    indexes = {node_id: index for index, node_id in enumerate(sorted(node_ids))}
    for node_id, index in indexes.items():
        yield from ((indexes[i], index) for i in sorted(plan.parents[node_id]) if i in indexes)
