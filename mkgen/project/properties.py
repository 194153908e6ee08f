"""Loads YAML property files: patches existing nodes, and adds sources, tests and other nodes."""

import os
from typing import Any, NamedTuple

from mkgen.errors import MkgenError, find_line, suggest_name
from mkgen.model import configs
from mkgen.model.node import JsonDict, Macro, Node, PackagesByName, ResourceType
from mkgen.model.warnings import DbtEvent, EventWarning
from mkgen.project import semantic_layer
from mkgen.project.code import compute_checksum
from mkgen.project.files import KeyPath, create_key_error, find_key_line, format_location, read_text
from mkgen.project.generic_tests import TEST_KEYS, create_tests
from mkgen.project.locations import PropertyFile, create_missing_warning
from mkgen.project.packages import HOOK_KEYS, RESOURCE_KINDS, PackageTree, is_installed
from mkgen.project.sources import SourceEntry, SourceOverrides, create_source
from mkgen.project.unit_tests import create_unit_test
from mkgen.project.versions import expand_versions
from mkgen.project.yaml_schema import PROPERTIES_SCHEMA, validate_yaml
from mkgen.render.values import ValueRenderer
from mkgen.sql.dialect import SqlDialect

# The resource type of each section whose entries describe nodes defined in code files.
REFERABLE_SECTIONS = {"models": "model", "seeds": "seed", "snapshots": "snapshot"}
PATCH_SECTIONS = REFERABLE_SECTIONS | {"analyses": "analysis", "data_tests": "test"}
PATCH_SECTIONS |= {"functions": "function"}
# The resource type of each section whose entries define nodes.
DECLARATION_SECTIONS = {
    "exposures": ResourceType.EXPOSURE,
    "metrics": ResourceType.METRIC,
    "semantic_models": ResourceType.SEMANTIC_MODEL,
    "saved_queries": ResourceType.SAVED_QUERY,
    "groups": ResourceType.GROUP,
}
# Jinja under these keys is rendered on use, or by MetricFlow.
DEFERRED_KEYS = frozenset({*TEST_KEYS, *HOOK_KEYS, "loaded_at_query"})
SEMANTIC_DEFERRED_KEYS = DEFERRED_KEYS | {"filter", "where", "expr", "group_by", "order_by"}


class _Patch(NamedTuple):
    """The YAML entry of a node, or of one model version, that a code file defines."""

    resource_type: str
    node_names: list[str]  # candidates, in order of preference
    entry: JsonDict
    unrendered_config: JsonDict
    file: PropertyFile
    key_path: KeyPath


class PropertyLoader:
    """Updates `nodes` and `macros` in place from the property files of each package."""

    def __init__(
        self, packages: PackagesByName, nodes: list[Node], macros: dict[str, Macro]
    ) -> None:
        self._packages, self._nodes, self._macros = packages, nodes, macros
        self._warnings: list[str] = []
        self._unmatched_patches: list[_Patch] = []
        self._overrides = SourceOverrides()
        self._node_indexes: dict[tuple[str, str], list[int]] = {}  # by resource type and name
        for index, node in enumerate(nodes):
            self._node_indexes.setdefault((node.resource_type, node.name), []).append(index)

    def load_package(self, tree: PackageTree, renderer: ValueRenderer, dialect: SqlDialect) -> None:
        """Load the root project first, since its files may override a package's source."""
        for path, relative_path in tree.find_files(RESOURCE_KINDS, ".yml", ".yaml"):
            directories = tuple(relative_path.split("/")[:-1])
            file = PropertyFile(path, tree.package.name, directories, tree, renderer, dialect)
            try:
                self._load_file(file)
            except configs.InvalidConfigError as error:
                line = find_line(read_text(path), f"{error.key}:")
                raise error.attach_location(path, line) from None
            except MkgenError as error:
                raise error.attach_location(path) from None

    def resolve_unmatched_entries(self) -> list[str]:
        """Return all warnings. Call after `load_package` for every package."""
        warnings = [self._resolve_unmatched_patch(patch) for patch in self._unmatched_patches]
        return [*self._warnings, *warnings, *self._overrides.find_unused_overrides(self._nodes)]

    def _load_file(self, file: PropertyFile) -> None:
        path, unrendered = file.path, file.tree.files.read_yaml(file.path)
        sections = filter(unrendered.get, PROPERTIES_SCHEMA)
        content = {name: _render_section(name, unrendered[name], file) for name in sections}
        validate_yaml(content, PROPERTIES_SCHEMA, path)
        for section, resource_type in PATCH_SECTIONS.items():
            for index, entry in enumerate(content.get(section, ())):
                entry["name"] = str(entry["name"])
                if resource_type == "snapshot" and entry.get("relation"):
                    self._add_snapshot(entry, file)
                for version in expand_versions(entry, unrendered[section][index], path):
                    self._apply_patch(_Patch(resource_type, *version, file, (section, index)))
        for index, entry in enumerate(content.get("sources", ())):
            source = SourceEntry(entry, unrendered["sources"][index], path, ("sources", index))
            self._add_source(source, file)
        for section, resource_type in DECLARATION_SECTIONS.items():
            for index, entry in enumerate(content.get(section, ())):
                try:
                    self._nodes += _create_declared_nodes(resource_type, entry, file)
                except configs.InvalidConfigError:
                    raise
                except MkgenError as error:
                    line = find_key_line(path, (section, index))
                    raise error.attach_location(path, line) from None
        self._nodes += [create_unit_test(entry, file) for entry in content.get("unit_tests", ())]
        for index, entry in enumerate(content.get("macros", ())):
            self._patch_macro(entry, file, ("macros", index))

    def _add_source(self, source: SourceEntry, file: PropertyFile) -> None:
        if source.rendered.get("overrides"):
            self._overrides.add_override(source)
            return
        source = self._overrides.apply_override(source, file.package)
        for table in map(_index_columns, source.rendered.get("tables") or ()):
            node = create_source(source.rendered, source.unrendered, _remove_tests(table), file)
            self._nodes.append(node)
            self._nodes += create_tests(node, table, file)

    def _patch_macro(self, entry: JsonDict, file: PropertyFile, key_path: KeyPath) -> None:
        if macro := self._macros.get(f"macro.{file.package}.{entry['name']}"):
            patch_path = os.path.relpath(file.path, file.tree.package.root)
            properties = entry | configs.parse_entry_config(entry) | {"patch_path": patch_path}
            self._macros[macro.unique_id] = macro._replace(properties=properties)
        elif not is_installed(file.tree.package, file.tree.project):
            description = f"macro named '{entry['name']}'"
            self._warnings.append(create_missing_warning(file.path, key_path, description))

    def _add_snapshot(self, entry: JsonDict, file: PropertyFile) -> None:
        name = entry["name"]
        code = f"select * from {{{{ {entry['relation']} }}}}"
        self._node_indexes.setdefault(("snapshot", name), []).append(len(self._nodes))
        line = find_line(read_text(file.path), name, "relation") or 1
        node = file.create_node(ResourceType.SNAPSHOT, [name], {}, {})
        self._nodes.append(node._replace(code=code, line=line, checksum=compute_checksum(code)))

    def _apply_patch(self, patch: _Patch) -> None:
        resource_type, node_names, entry, unrendered_config, file, key_path = patch
        matches = (self._find_indexes(resource_type, name, file.package) for name in node_names)
        if not (indexes := next(filter(None, matches), None)):
            self._unmatched_patches.append(patch)
            return
        is_latest = str(entry.get("version")) == str(entry.get("latest_version"))
        if resource_type == "model" and is_latest:
            semantic_entries = semantic_layer.extract_entries(entry)
            self._nodes += [_create_declared_node(*pair, file) for pair in semantic_entries]
        entry = _index_columns(entry)
        for index in indexes:
            node = self._nodes[index]
            if node.patch_path:
                subject = f"the {resource_type} '{node_names[0]}'"
                message = f"{subject} is already described in {node.patch_path}"
                if node.package == file.package:
                    hint = "merge the two entries"
                    raise create_key_error(message, file.path, *key_path, hint=hint)
                location = format_location(file.path, key_path)
                self._warnings.append(f"{location}: the entry and its tests are ignored; {message}")
                return
            properties, config = _remove_tests(entry), configs.parse_entry_config(entry)
            node = node._replace(properties=properties, config=config, patch_path=file.path)
            if entry.get("versions"):
                name, version = entry["name"], f"v{entry['version']}"
                unique_id = f"model.{node.package}.{name}.{version}"
                fqn = (*node.fqn[:-1], name, version)
                node = node._replace(name=name, unique_id=unique_id, fqn=fqn)
            self._nodes[index] = node._replace(unrendered_config=unrendered_config)
        self._nodes += create_tests(node, entry, file)

    def _resolve_unmatched_patch(self, patch: _Patch) -> str:
        """Return a warning. As in dbt, only the tests of an entry in the wrong section apply."""
        resource_type, (name, *_), entry, _, file, key_path = patch
        sections = REFERABLE_SECTIONS if key_path[0] in REFERABLE_SECTIONS else {}
        for section, actual_type in sections.items():
            if indexes := self._find_indexes(actual_type, name, file.package):
                self._nodes += create_tests(self._nodes[indexes[0]], _index_columns(entry), file)
                problem = f"'{name}' is a {actual_type}, so only the tests of this entry apply"
                location, fix = format_location(file.path, key_path), f"move it under `{section}:`"
                return EventWarning(f"{location}: {problem}; {fix}", DbtEvent.WRONG_SECTION)
        hint = suggest_name(name, [key[1] for key in self._node_indexes if key[0] == resource_type])
        description = f"{resource_type} named '{name}'" + (f"; {hint}" if hint else "")
        return create_missing_warning(file.path, key_path, description)

    def _find_indexes(self, resource_type: str, name: str, package: str) -> list[int]:
        """Among the nodes with this `name`, prefer enabled ones, then those in `package`."""
        nodes, packages = self._nodes, self._packages
        indexes = self._node_indexes.get((resource_type, name), [])
        if len(indexes) > 1:
            enabled = [i for i in indexes if configs.resolve_config(nodes[i], packages)["enabled"]]
            indexes = enabled or indexes
        return [index for index in indexes if nodes[index].package == package] or indexes


def _render_section(name: str, section: object, file: PropertyFile) -> Any:
    """Skip semantic filters and expressions, even inside a model: MetricFlow renders them."""

    def render_entry(value: object, is_semantic: bool) -> Any:
        deferred_keys = SEMANTIC_DEFERRED_KEYS if is_semantic else DEFERRED_KEYS
        return file.renderer.render_value(value, file.path, deferred_keys)

    def render_model(model: JsonDict) -> JsonDict:
        semantic_keys = semantic_layer.MODEL_KEYS
        return {key: render_entry({key: model[key]}, key in semantic_keys)[key] for key in model}

    if name != "models" or not isinstance(section, list):
        return render_entry(section, name in DECLARATION_SECTIONS)
    return [render_model(model) if isinstance(model, dict) else model for model in section]


def _create_declared_nodes(kind: ResourceType, entry: JsonDict, file: PropertyFile) -> list[Node]:
    if kind == "metric":
        return [_create_declared_node(kind, semantic_layer.convert_metric(entry), file)]
    node = _create_declared_node(kind, entry, file)
    metrics = semantic_layer.extract_measure_metrics(entry) if kind == "semantic_model" else ()
    return [node, *(_create_declared_node(ResourceType.METRIC, metric, file) for metric in metrics)]


def _create_declared_node(kind: ResourceType, entry: JsonDict, file: PropertyFile) -> Node:
    """Return a node that builds nothing. Its code has the `ref` and `source` calls of `entry`."""
    calls = configs.to_list(entry.get("depends_on") or entry.get("model"))
    code = "".join(f"{{{{ {call} }}}}" for call in calls if "(" in str(call))
    node = file.create_node(kind, [str(entry["name"])], entry, configs.parse_entry_config(entry))
    return node._replace(code=code, unrendered_config=entry.get("config"))


def _index_columns(entry: JsonDict) -> JsonDict:
    """Key `columns` by name. A repeated column keeps its last properties and all of its tests."""
    columns: dict[str, JsonDict] = {}
    for column in entry.get("columns") or ():
        name = str(column["name"])
        column = column | {"name": name}
        if previous := columns.get(name):
            tests = [test for key in TEST_KEYS for test in column.pop(key, None) or ()]
            previous_tests = [test for key in TEST_KEYS for test in previous.get(key) or ()]
            column["data_tests"] = [test for test in previous_tests if test not in tests] + tests
        columns[name] = column
    return entry | {"columns": columns}


def _remove_tests(entry: JsonDict) -> JsonDict:
    columns = {
        name: {key: value for key, value in column.items() if key not in TEST_KEYS}
        for name, column in entry["columns"].items()
    }
    properties = {key: value for key, value in entry.items() if key not in (*TEST_KEYS, "versions")}
    return properties | {"columns": columns}
