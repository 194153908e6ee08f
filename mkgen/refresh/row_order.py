"""Finds the tables that must keep the row order of a full rebuild, which a refresh changes."""

import re

from mkgen.database.database import Database
from mkgen.model.node import Node
from mkgen.model.sql_analysis import RowOrder

_JOIN = re.compile(r"\bjoin\b", re.IGNORECASE)


def find_order_reader(database: Database, node: Node) -> Node | None:
    """Return a descendant of `node` whose result depends on the order of its rows."""
    readers = database.get_or_compute(_find_order_readers, lambda: _find_order_readers(database))
    return readers.get(node.unique_id)


def inherits_changed_order(database: Database, node: Node) -> bool:
    """Whether `node` passes on the order of a table that a refresh has reordered."""
    plan = database.plan
    nodes = [node]
    for child in nodes:
        for parent in map(
            plan.nodes.__getitem__,
            plan.parents[child.unique_id] if _passes_order(database, child) else (),
        ):
            record = database.records.get(parent.relation.key)
            if record and record.is_reordered:
                return True
            if (parent.is_ephemeral or (record and record.view_sql)) and parent not in nodes:
                nodes.append(parent)
    return False


def _find_order_readers(database: Database) -> dict[str, Node]:
    plan = database.plan
    readers: dict[str, Node] = {}
    for unique_id, node in reversed(plan.nodes.items()):
        if node.resource_type in ("analysis", "unit_test"):
            continue
        reader = node if _depends_on_order(database, node) else None
        if not reader and unique_id in readers and _passes_order(database, node):
            reader = readers[unique_id]
        if reader:
            readers |= dict.fromkeys(plan.parents[unique_id], reader)
    return readers


def _depends_on_order(database: Database, node: Node) -> bool:
    if node.language == "python":
        return True
    if (compiled := database.plan.compiled.get(node.unique_id)) is None:
        return False
    analyses = [compiled.analysis]
    names = set[str]()
    for analysis in analyses:
        for name in analysis.unknown_calls - names:
            names.add(name)
            if (function := database.catalog.functions.get(name)) and function.body:
                analyses.append(database.analyze_sql(function.body))
    return any(analysis.depends_on_order for analysis in analyses)


def _passes_order(database: Database, node: Node) -> bool:
    """A join defines no order, but in practice often preserves that of one side."""
    compiled = database.plan.compiled.get(node.unique_id)
    return (
        not compiled
        or compiled.analysis.order is RowOrder.INHERITED
        or bool(_JOIN.search(compiled.sql))
    )
