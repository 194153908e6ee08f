"""The location of a YAML entry: its file, and its line in that file."""

from typing import NamedTuple

from mkgen.errors import find_line
from mkgen.model.node import JsonDict, Node, ResourceType
from mkgen.model.warnings import DbtEvent, EventWarning
from mkgen.project.files import KeyPath, format_location, read_text
from mkgen.project.packages import PackageTree
from mkgen.render.values import ValueRenderer
from mkgen.sql.dialect import SqlDialect


class PropertyFile(NamedTuple):
    path: str
    package: str
    directories: tuple[str, ...]  # between the resource directory and the file
    tree: PackageTree
    renderer: ValueRenderer
    dialect: SqlDialect

    def create_node(
        self, kind: ResourceType, names: list[str], properties: JsonDict, config: JsonDict
    ) -> Node:
        """Return a node declared in this file. `names` is the suffix of its unique id and fqn."""
        unique_id = ".".join((kind, self.package, *names))
        fqn = (self.package, *self.directories, *names)
        return Node(unique_id, kind, names[-1], self.package, self.path, fqn, properties, config)


def create_missing_warning(path: str, key_path: KeyPath, description: str) -> str:
    """Return the warning for the entry at `key_path`, which names a nonexistent resource."""
    message = f"{format_location(path, key_path)}: there is no {description}"
    return EventWarning(message, DbtEvent.MISSING_NODE)


def find_entry_line(node: Node) -> int | None:
    """Return the line that declares `node`, or None if it is not declared in a YAML file."""
    if not node.path.endswith((".yml", ".yaml")):
        return None
    search_terms = [node.name]
    if metadata := node.properties.get("test_metadata"):
        column = str(node.properties["column_name"] or "")
        search_terms = [f"name: {node.properties['subject'][1][-1]}", column, metadata["name"]]
    elif node.is_source:
        search_terms = [node.properties["source_name"], f"name: {node.name}"]
    return find_line(read_text(node.path), *search_terms)
