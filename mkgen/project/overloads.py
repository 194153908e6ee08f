"""Merges the file of each overload into its user-defined function."""

from mkgen.errors import MkgenError, find_line, suggest_name
from mkgen.model.node import Node
from mkgen.project.files import read_text


def merge_overloads(nodes: list[Node]) -> list[Node]:
    """An overload's file is not a node. Its code becomes the `raw_body` of its entry."""
    functions = {(node.package, node.name): node for node in nodes if node.is_function}
    owners: dict[str, Node] = {}  # by the unique ID of an overload's file

    def claim_code(function: Node, name: str) -> str:
        overload, hint = functions.get((function.package, name)), None
        if overload is None:
            problem = f"there is no function file named '{name}'"
            hint = suggest_name(name, (key[1] for key in functions))
        elif overload.properties.get("overloads"):
            problem = f"'{name}' has overloads, so it cannot be one"
        elif owner := owners.get(overload.unique_id):
            problem = f"'{name}' is already an overload of '{owner.name}'"
        else:
            owners[overload.unique_id] = function
            return overload.code.strip()
        path = function.patch_path or function.path
        line = find_line(read_text(path), function.name, "defined_in", name)
        raise MkgenError(problem, path=path, line=line, hint=hint)

    def merge_into(node: Node) -> Node:
        if not (node.is_function and (entries := node.properties.get("overloads"))):
            return node
        overloads = [e | {"raw_body": claim_code(node, str(e["defined_in"]))} for e in entries]
        return node._replace(properties=node.properties | {"overloads": overloads})

    return [node for node in list(map(merge_into, nodes)) if node.unique_id not in owners]
