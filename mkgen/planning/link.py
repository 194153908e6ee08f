"""Resolves the refs and sources of parsed nodes, and validates the resulting graph."""

import graphlib
import re
from collections.abc import Iterator

from mkgen.errors import MkgenError, find_line
from mkgen.graph.index import ReferenceIndex, SourceName
from mkgen.graph.order import sort_topologically
from mkgen.model.configs import to_list
from mkgen.model.node import TEST_TYPES, Node, NodesById, PackagesByName, Ref
from mkgen.model.warnings import DbtEvent, EventWarning, LogFunction
from mkgen.project.files import read_text
from mkgen.project.locations import find_entry_line

MEASURE_KEYS = ("measure", "base_measure", "conversion_measure")
_METRIC_CALL = re.compile(r"""\bmetric\(\s*['"](\w+)""")
METRIC_KEYS = ("numerator", "denominator", "metrics", "metric", "base_metric", "conversion_metric")


def link_nodes(
    parsed: list[Node], packages: PackagesByName, warn: LogFunction
) -> tuple[NodesById, list[Node]]:
    """Return the enabled nodes with `depends_on` in topological order, and the disabled nodes."""
    project = next(iter(packages))
    disabled = [node for node in parsed if not node.config["enabled"]]
    enabled = _index_nodes([node for node in parsed if node.config["enabled"]])
    index = ReferenceIndex(enabled.values(), project)
    disabled_index = ReferenceIndex(disabled, project)

    def resolve_parent(node: Node, reference: Ref | SourceName) -> Node | None:
        """Return None if `node` is a test that must be disabled because its parent is missing."""
        if parent := index.resolve_reference(reference, node.package):
            return parent
        parent = disabled_index.resolve_reference(reference, node.package)
        if parent and node.resource_type in TEST_TYPES:
            return None
        line = _find_name_line(node, reference.name if isinstance(reference, Ref) else reference[1])
        if parent:
            hint = f"enable it ({parent.path}), or disable '{node.label}' too"
            message = f"the {parent.resource_type} '{parent.label}' is disabled"
            raise MkgenError(message, path=node.path, line=line, hint=hint)
        error = index.create_not_found_error(reference)
        if node.resource_type != "test":
            raise error.attach_location(node.path, line)
        warn(_create_disabled_warning(node, line or 1, error.message))
        return None

    nodes = {}
    for node in list(_expand_unit_tests(enabled, warn)):
        references: list[Ref | SourceName] = [*node.sources, *node.refs]
        parents = [parent for ref in references if (parent := resolve_parent(node, ref))]
        if len(parents) < len(references):
            disabled.append(node)
            continue
        if node.resource_type in TEST_TYPES:
            node = _inherit_group(node, enabled)
        for parent in parents:
            _check_access(node, parent, packages)
        has_hooks = node.config.get("pre-hook") or node.config.get("post-hook")  # may ref the node
        parent_ids = dict.fromkeys(p.unique_id for p in parents if p is not node or not has_hooks)
        nodes[node.unique_id] = node._replace(depends_on=tuple(parent_ids))
    _link_metrics(nodes)
    _check_groups(nodes)
    _check_relations(nodes)
    return {unique_id: nodes[unique_id] for unique_id in _sort_nodes(nodes)}, disabled


def _index_nodes(nodes: list[Node]) -> NodesById:
    nodes_by_id: NodesById = {}
    nodes_by_label: dict[tuple[str, str], Node] = {}
    for node in nodes:
        other = nodes_by_id.setdefault(node.unique_id, node)
        if other is node and node.is_buildable and not node.is_function:
            other = nodes_by_label.setdefault((node.package, node.label), node)
        if other is not node:
            message = f"the {node.resource_type} '{node.label}' is also defined in {other.path}"
            line = find_entry_line(node)
            raise MkgenError(message, path=node.path, line=line, hint="rename either node")
    return nodes_by_id


def _expand_unit_tests(nodes: NodesById, warn: LogFunction) -> Iterator[Node]:
    """Yield `nodes`, with one copy of a unit test for each model version that it covers."""
    versions: dict[str, list[str]] = {}
    for node in nodes.values():
        if node.is_model and "version" in node.properties:
            versions.setdefault(node.name, []).append(str(node.version))
    for node in nodes.values():
        if node.resource_type != "unit_test" or node.refs[0].name not in versions:
            yield node
            continue
        model = node.refs[0].name
        selection = node.properties.get("versions") or {}
        included = list(map(str, to_list(selection.get("include")))) or versions[model]
        covered = [v for v in included if v not in map(str, to_list(selection.get("exclude")))]
        if not covered:
            reason = f"it excludes every version of '{model}'"
            warn(_create_disabled_warning(node, _find_name_line(node, node.name), reason))
        for v in covered:
            yield node._replace(unique_id=f"{node.unique_id}_v{v}", refs=(Ref(model, None, v),))


def _create_disabled_warning(test: Node, line: int | None, reason: str) -> str:
    message = f"{test.path}:{line}: the test '{test.name}' is disabled: {reason}"
    return EventWarning(message, DbtEvent.MISSING_TEST_PARENT)


def _find_name_line(node: Node, name: str) -> int | None:
    text = read_text(node.path)
    return find_line(text, f"'{name}'") or find_line(text, f'"{name}"') or find_line(text, name)


def _inherit_group(test: Node, nodes: NodesById) -> Node:
    tested_node = nodes.get(test.properties.get("attached_node") or "")
    if tested_node and tested_node.config.get("group") and not test.config.get("group"):
        return test._replace(config=test.config | {"group": tested_node.config["group"]})
    return test


def _check_access(node: Node, parent: Node, packages: PackagesByName) -> None:
    access, group = parent.config.get("access"), parent.config.get("group")
    is_restricted = packages[parent.package].settings.get("restrict-access")
    is_external = is_restricted and node.package != parent.package
    if node.resource_type in ("unit_test", "operation") or not parent.is_model:
        return
    if access == "private" and (is_external or node.config.get("group") != group):
        problem = f"is private to the group '{group}'"
    elif access == "protected" and is_external:
        problem = f"is protected within the package '{parent.package}'"
    else:
        return
    line = _find_name_line(node, parent.name)
    hint = "change its `access`, or use a public model"
    raise MkgenError(f"the model '{parent.label}' {problem}", path=node.path, line=line, hint=hint)


def _check_groups(nodes: NodesById) -> None:
    groups = {node.name for node in nodes.values() if node.resource_type == "group"}
    for node in nodes.values():
        if (group := node.config.get("group")) and group not in groups:
            hint = "declare it under `groups:` in a YAML file"
            path = node.patch_path or node.path
            line = find_line(read_text(path), node.name, "group")
            raise MkgenError(f"there is no group named '{group}'", path=path, line=line, hint=hint)


def _check_relations(nodes: NodesById) -> None:
    owners: NodesById = {}
    for node in nodes.values():
        if node.has_relation and (other := owners.setdefault(node.relation.key, node)) is not node:
            message = f"this node and {other.path} both build {node.relation_name}"
            hint = "change the name, `alias` or `schema` of either node"
            raise MkgenError(message, path=node.path, hint=hint)


def _sort_nodes(nodes: NodesById) -> list[str]:
    try:
        return sort_topologically({unique_id: node.depends_on for unique_id, node in nodes.items()})
    except graphlib.CycleError as error:
        cycle = [nodes[unique_id] for unique_id in reversed(error.args[1])]
        message = f"dependency cycle: {' -> '.join(node.label for node in cycle)}"
        line = _find_name_line(cycle[0], cycle[1].name)
        hint = "remove one of the refs; a model reads its own table as {{ this }}"
        raise MkgenError(message, path=cycle[0].path, line=line, hint=hint) from None


def _link_metrics(nodes: NodesById) -> None:
    """Add the metrics and semantic models that each node names, without `ref`, to `depends_on`."""
    node_ids: dict[tuple[str, str], str] = {}  # by type and name
    for unique_id, node in nodes.items():
        if node.resource_type in ("metric", "semantic_model"):
            node_ids[node.resource_type, node.name] = unique_id
        if node.resource_type == "semantic_model":
            measures = node.properties.get("measures") or ()
            node_ids |= {("measure", str(measure["name"])): unique_id for measure in measures}
    for unique_id, node in nodes.items():
        if node.resource_type in ("metric", "saved_query", "exposure"):
            parameters = node.properties.get("type_params", node.properties.get("query_params"))
            metric_calls = [("metric", name) for name in _METRIC_CALL.findall(node.code)]
            inputs = [*_iter_metric_inputs(parameters), *metric_calls]
            parents = dict.fromkeys(filter(None, map(node_ids.get, inputs)))
            nodes[unique_id] = node._replace(depends_on=(*node.depends_on, *parents))


def _iter_metric_inputs(parameters: object) -> Iterator[tuple[str, str]]:
    if not isinstance(parameters, dict):
        return
    for input_type, keys in (("measure", MEASURE_KEYS), ("metric", METRIC_KEYS)):
        for entry in (entry for key in keys for entry in to_list(parameters.get(key))):
            yield input_type, str(entry.get("name") if isinstance(entry, dict) else entry)
    if semantic_model := parameters.get("semantic_model"):
        yield "semantic_model", str(semantic_model)
    for key in ("conversion_type_params", "cumulative_type_params", "metric_aggregation_params"):
        yield from _iter_metric_inputs(parameters.get(key))
