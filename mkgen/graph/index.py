"""Resolves a `ref` or `source` call to a node."""

from collections.abc import Iterable

from mkgen.errors import MkgenError, suggest_name
from mkgen.model.node import Node, Ref

type SourceName = tuple[str, str]  # source and table

PACKAGE_FIRST_FLAG = "require_ref_searches_node_package_before_root"
_PRECEDES_PROJECT = "precedes_project"


def mark_shadowing_nodes(nodes: list[Node], project_name: str) -> list[Node]:
    """Mark each package node that shadows, within its package, a project node of the same name."""
    project_names = {node.name for node in nodes if node.package == project_name}
    return [
        node._replace(properties=node.properties | {_PRECEDES_PROJECT: True})
        if node.package != project_name and node.name in project_names
        else node
        for node in nodes
    ]


class ReferenceIndex:
    def __init__(self, nodes: Iterable[Node], project_name: str) -> None:
        self._project_name = project_name
        self._nodes: dict[str | SourceName, list[Node]] = {}
        for node in nodes:
            if node.is_buildable:
                self._nodes.setdefault(node.name, []).append(node)
            elif node.is_source:
                self._nodes.setdefault((node.properties["source_name"], node.name), []).append(node)

    def resolve_reference(self, reference: Ref | SourceName, package: str) -> Node | None:
        """Resolve `reference` from `package`: search the project, then `package`, then the rest."""
        if isinstance(reference, Ref):
            matches = [n for n in self._nodes.get(reference.name, ()) if _matches_ref(n, reference)]
        else:
            matches = self._nodes.get(reference, [])
        is_shadowed = package in (n.package for n in matches if _PRECEDES_PROJECT in n.properties)
        for preferred_package in (package,) if is_shadowed else (self._project_name, package):
            if match := next((n for n in matches if n.package == preferred_package), None):
                return match
        if len(matches) > 1:
            name, packages = matches[0].name, [node.package for node in matches]
            call = "function" if matches[0].is_function else "ref"
            hint = f"specify the package: {call}('{packages[0]}', '{name}')"
            raise MkgenError(f"'{name}' is in both {' and '.join(packages)}", hint=hint)
        return matches[0] if matches else None

    def create_not_found_error(self, reference: Ref | SourceName) -> MkgenError:
        if isinstance(reference, Ref):
            nodes = (node for nodes in self._nodes.values() for node in nodes if not node.is_source)
            names = {n.name for n in nodes if n.is_function == reference.is_function}
            names.discard(reference.name)
            kind = "function" if reference.is_function else "model"
            version = f" with version {reference.version}" if reference.version else ""
            package = f" in the package '{reference.package}'" if reference.package else ""
            message = f"no {kind} is named '{reference.name}'{version}{package}"
            return MkgenError(message, hint=suggest_name(reference.name, names))
        source_names = [".".join(name) for name in self._nodes if isinstance(name, tuple)]
        name = ".".join(reference)
        return MkgenError(f"no source is named '{name}'", hint=suggest_name(name, source_names))


def _matches_ref(node: Node, ref: Ref) -> bool:
    version = ref.version if ref.version is not None else node.properties.get("latest_version")
    is_match = str(node.version) == str(version) and ref.package in (None, node.package)
    return is_match and node.is_function == ref.is_function
