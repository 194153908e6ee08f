"""Formats the lineage of one column as indented trees, for `mkgen lineage`."""

from dataclasses import dataclass

from mkgen.errors import MkgenError, suggest_name
from mkgen.graph.selection.requested_nodes import find_node
from mkgen.model.command_hints import format_build_command
from mkgen.model.plan import Plan
from mkgen.model.request import BuildRequest
from mkgen.query.column_lineage import TYPES_WITH_COLUMNS, NodeColumns, format_external_owner
from mkgen.sql.lineage.column_origins import InputColumn
from mkgen.util.text_tables import escape_control_characters


def parse_column_reference(plan: Plan, reference: str) -> tuple[str, str | None]:
    """Split `NAME.COLUMN` into a node ID and a column name, if any. Both may contain dots."""
    ids = {n.label: i for i, n in plan.nodes.items() if n.resource_type in TYPES_WITH_COLUMNS}
    if reference in ids:
        return ids[reference], None
    if not (name := reference.rpartition(".")[0]):
        raise MkgenError(f"the column must have the form NAME.COLUMN, got '{reference}'")
    name = max((label for label in ids if reference.startswith(f"{label}.")), key=len, default=name)
    return ids.get(name) or find_node(plan, name).unique_id, reference[len(name) + 1 :]


@dataclass(frozen=True)
class LineageFormatter:
    plan: Plan
    columns: dict[str, NodeColumns]
    request: BuildRequest

    def find_column(self, node_id: str, name: str | None) -> InputColumn:
        label = self.plan.nodes[node_id].label
        by_name, is_complete, lineage_error = self.columns.get(node_id, NodeColumns({}, True))
        names = ", ".join(column.name for column in by_name.values())
        hint = f"its columns are {names}" if names else None
        if name is None:
            raise MkgenError(f"the column must have the form NAME.COLUMN, got '{label}'", hint=hint)
        if name.lower() in by_name:
            return node_id, name.lower()
        if not is_complete:
            message = f"the columns of {label} are not known: {lineage_error or 'it is not built'}"
            raise MkgenError(message, hint=f"run `{format_build_command(self.request)}` first")
        hint = suggest_name(name.lower(), by_name) or hint
        raise MkgenError(f"{label} has no column '{name}'", hint=hint)

    def format_upstream(self, root: InputColumn) -> list[str]:
        return ["Upstream:", *self._format_tree(root, self._list_sources(), "<- ")[0]]

    def format_downstream(self, root: InputColumn) -> list[str]:
        consumers: dict[InputColumn, list[InputColumn]] = {}
        for column, sources in self._list_sources().items():
            for source in sources:
                consumers.setdefault(source, []).append(column)
        lines, visited = self._format_tree(root, consumers, "-> ")
        owners = {owner for owner, _ in visited}
        for node_id, (by_name, _, lineage_error) in self.columns.items():
            reasons = (column.origin.incomplete_reason for column in by_name.values())
            reason = lineage_error or next(filter(None, reasons), None)
            if reason and not owners.isdisjoint(self.plan.parents[node_id]):
                lines.append(f"  {self.plan.nodes[node_id].label} may use it too: {reason}")
        return ["Downstream:", *lines]

    def _list_sources(self) -> dict[InputColumn, list[InputColumn]]:
        return {
            (node_id, name): sorted(column.origin.inputs)
            for node_id, node_columns in self.columns.items()
            for name, column in node_columns.by_name.items()
        }

    def _format_tree(
        self, root: InputColumn, edges: dict[InputColumn, list[InputColumn]], arrow: str
    ) -> tuple[list[str], set[InputColumn]]:
        """Return the lines and the visited columns. Each column is expanded only once."""
        lines, visited, stack = [], set(), [(root, 0)]
        while stack:
            column, depth = stack.pop()
            prefix = "  " * (depth + 1) + (arrow if depth else "")
            suffix = " (see above)" if column in visited and edges.get(column) else ""
            lines.append(prefix + self._format_column(*column) + suffix)
            if column not in visited:
                visited.add(column)
                stack += [(neighbor, depth + 1) for neighbor in reversed(edges.get(column, []))]
        return lines, visited

    def _format_column(self, owner: str, name: str) -> str:
        if owner not in self.columns:
            return f"{name} in {format_external_owner(owner)}"
        display_name, _, origin = self.columns[owner].by_name[name]
        text = f"{self.plan.nodes[owner].label}.{display_name}"
        if origin.incomplete_reason:
            text += f" (unresolved: {origin.incomplete_reason})"
        elif origin.is_computed:
            text += " (computed)" if origin.inputs else " (computed from no column)"
        return escape_control_characters(text)
