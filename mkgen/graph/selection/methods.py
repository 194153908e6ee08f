"""The selector methods that need only the plan. Each builds a node predicate from a value."""

import glob
import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from mkgen.errors import MkgenError
from mkgen.graph.selection.syntax import validate_choice
from mkgen.model.node import BUILDABLE_TYPES, Node, ResourceType
from mkgen.model.plan import Plan

type Matcher = Callable[[Node], bool]

CODE_TYPES = BUILDABLE_TYPES | {ResourceType.ANALYSIS, ResourceType.OPERATION, ResourceType.TEST}
# The resource types that are also method names, as in `exposure:NAME`.
METHOD_TYPES = ("exposure", "metric", "saved_query", "semantic_model", "source", "unit_test")
PLAN_METHODS = {*METHOD_TYPES, "access", "file", "fqn", "group", "package", "path", "resource_type"}
PLAN_METHODS |= {"tag", "test_name", "test_type", "version"}


def _split_fqn_selector(value: str) -> tuple[list[str], str]:
    """Return the segments of `value` before the first wildcard, and the pattern for the rest."""
    segments = value.split(".")
    index = next((i for i, text in enumerate(segments) if {*text} & {*"*?[]"}), len(segments))
    return segments[:index], ".".join(segments[index:])


def _is_versioned(node: Node) -> bool:
    return node.is_model and node.version is not None


class FqnIndex:
    """Indexes nodes by FQN segment, so that a long list of names is not quadratic to match."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._versioned_nodes = list(filter(_is_versioned, nodes))  # these also match `NAME_vN`
        self._nodes_by_segment: dict[str, list[Node]] = {}
        for node in nodes:
            for segment in ".".join(node.fqn).split("."):
                self._nodes_by_segment.setdefault(segment, []).append(node)

    def get_candidates(self, value: str) -> list[Node]:
        if prefix := _split_fqn_selector(value)[0]:
            return self._nodes_by_segment.get(prefix[-1], []) + self._versioned_nodes
        return self._nodes


def _build_fqn_matcher(value: str) -> Matcher:
    segments, (prefix, pattern) = value.split("."), _split_fqn_selector(value)

    def matches_fqn(fqn: Sequence[str]) -> bool:
        fqn_segments = ".".join(fqn).split(".")
        if len(fqn_segments) < len(segments) or fqn_segments[: len(prefix)] != prefix:
            return False
        return not pattern or fnmatchcase(".".join(fqn_segments[len(prefix) :]), pattern)

    def matches_node(node: Node) -> bool:
        if node.is_source:
            return False
        is_versioned = _is_versioned(node)
        if is_versioned and "_".join(node.fqn[-2:]) == "_".join(segments[-2:]):
            return True
        name = node.fqn[-2 if is_versioned else -1]
        if name == value or (pattern and len(segments) == 1 and fnmatchcase(name, value)):
            return True
        return matches_fqn(node.fqn) or matches_fqn(node.fqn[1:])

    return matches_node


def _build_path_matcher(plan: Plan, value: str) -> Matcher:
    paths = set(map(os.path.relpath, glob.glob(value, recursive=True, include_hidden=True)))
    directories = tuple("" if path == "." else f"{path}/" for path in paths if os.path.isdir(path))

    def has_path(node: Node, path: str, prefixes: tuple[str, ...] = ()) -> bool:
        # dbt matches a package's file by its path relative to the package root.
        variants = path, path.removeprefix(f"{plan.packages[node.package].root}/")
        return any(variant in paths or variant.startswith(prefixes) for variant in variants)

    return lambda n: has_path(n, n.path, directories) or has_path(n, n.patch_path or "")


def _list_names(method: str, node: Node) -> list[str]:
    """Return the names of `node` that the value of `method` is matched with."""
    match method, node.resource_type:
        case "file", _:
            return [name := os.path.basename(node.path), os.path.splitext(name)[0]]
        case "tag", _:
            return node.tags
        case "test_name", _ if node.is_generic_test:
            return [node.properties["test_metadata"]["name"]]
        case "test_name", ResourceType.UNIT_TEST:
            return [node.name]
        case "test_type", ResourceType.TEST:
            return ["data", "generic", "schema"] if node.is_generic_test else ["data", "singular"]
        case "test_type", ResourceType.UNIT_TEST:
            return ["unit"]
        case "group", kind if kind in CODE_TYPES or kind == ResourceType.METRIC:
            # The group that a test inherits from its model is ignored.
            config = node.unrendered_config if kind == ResourceType.TEST else node.config
            return [config["group"]] if config and config.get("group") else []
    return []


def get_access(node: Node) -> str:
    return str(node.config.get("access") or "protected")


def _build_name_matcher(resource_type: str, value: str) -> Matcher:
    """Match `[package.]name`, or `[[package.]source.]table` where a single part is the source."""
    is_source = resource_type == ResourceType.SOURCE
    usage = "package.source.table" if is_source else "package.name"
    patterns = [value, "*"] if is_source and "." not in value else value.split(".")
    if len(patterns) > len(usage.split(".")):
        hint = f"write {resource_type}:{usage}"
        raise MkgenError(f"'{resource_type}:{value}' has too many parts", hint=hint)

    def matches_node(node: Node) -> bool:
        source_name = [node.properties["source_name"]] if is_source else []
        parts = [node.package, *source_name, node.name][-len(patterns) :]
        return all(map(fnmatchcase, parts, patterns, strict=True))

    return lambda node: node.resource_type == resource_type and matches_node(node)


def _classify_version(node: Node) -> str:
    version, latest_version = node.version, node.properties.get("latest_version")
    if version is None:
        return "none"
    if str(version) == str(latest_version):
        return "latest"
    try:
        is_older = float(version) < float(str(latest_version))
    except ValueError:
        is_older = str(version) < str(latest_version)
    return "old" if is_older else "prerelease"


def build_config_matcher(keys: list[str], expected: object) -> Matcher:
    """Match the nodes whose config, at the nested path `keys`, equals or contains `expected`."""

    def is_expected(value: object) -> bool:
        if isinstance(value, bool) or keys == ["severity"]:
            return str(value).lower() == str(expected).lower()
        return value == expected

    def matches_node(node: Node) -> bool:
        value: object = node.config if node.resource_type in CODE_TYPES or node.is_source else None
        for key in keys:
            if not isinstance(value, dict):
                return False
            value = value.get(key, value.get(key.replace("_", "-")))
        return any(map(is_expected, value if isinstance(value, list | tuple) else [value]))

    return matches_node


def build_matcher(plan: Plan, method: str, value: str) -> Matcher:
    match method:
        case "access":
            return lambda node: node.is_model and get_access(node) == value
        case "file" | "group" | "tag" | "test_name":
            return lambda node: any(fnmatchcase(str(n), value) for n in _list_names(method, node))
        case "fqn":
            return _build_fqn_matcher(value)
        case "package":
            pattern = plan.project.name if value == "this" else value
            return lambda node: fnmatchcase(node.package, pattern)
        case "path":
            return _build_path_matcher(plan, value)
        case "resource_type":
            validate_choice("resource type", value, [*ResourceType, "doc", "macro"])
            return lambda node: node.resource_type == value
        case "test_type":
            validate_choice("test type", value, ("data", "generic", "schema", "singular", "unit"))
            return lambda node: value in _list_names(method, node)
        case "version":
            validate_choice("version type", value, ("latest", "none", "old", "prerelease"))
            return lambda node: node.is_model and _classify_version(node) == value
    return _build_name_matcher(method, value)  # one of METHOD_TYPES
