"""Converts nodes to entries of dbt's manifest, which Jinja's `model` and `graph` also use."""

import os
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from mkgen.model.configs import get_entry_config, to_list
from mkgen.model.node import JsonDict, Node, Package
from mkgen.render.coercion import FIELD_COERCERS, FRESHNESS
from mkgen.render.values import copy_containers

_SECTION_TYPES = "source function exposure metric semantic_model saved_query group unit_test"
GRAPH_SECTIONS = {name: f"{name}s" for name in _SECTION_TYPES.split()}
GRAPH_SECTIONS["saved_query"] = "saved_queries"
_OWN_KEYS = ("subject", "external_sql")  # properties that only mkgen has
_COLUMN: JsonDict = {"description": "", "data_type": None, "quote": None, "granularity": None}
_CONSTRAINT: JsonDict = {"type": None, "name": None, "expression": None, "warn_unenforced": True}
_CONSTRAINT |= {"warn_unsupported": True, "to": None, "to_columns": []}


class Entry(JsonDict):
    """A mapping with `to_dict`, which templates call where dbt provides an object."""

    def to_dict(self, **options: Any) -> JsonDict:
        return dict(copy_containers(self, _format_timestamp))


def _format_timestamp(value: Any) -> Any:
    return f"{value.isoformat()}Z" if isinstance(value, datetime) else value


def create_entry(node: Node, package: Package) -> JsonDict:
    """Return a new mapping, because templates may mutate it."""
    config = copy_containers(node.config)
    properties = {k: copy_containers(v) for k, v in node.properties.items() if k not in _OWN_KEYS}
    path = _get_package_path(package, node.path)
    patch_path = node.patch_path and _get_package_path(package, node.patch_path)
    refs = [ref for ref in node.refs if not ref.is_function]
    fields: JsonDict = {"description": "", "version": None, "latest_version": None} | properties
    fields |= {
        "unique_id": node.unique_id,
        "resource_type": str(node.resource_type),  # `toyaml` rejects an enum
        "name": node.name,
        "package_name": node.package,
        "path": path if node.is_source else path.partition("/")[2] or path,
        "original_file_path": path,
        "patch_path": patch_path and f"{node.package}://{patch_path}",
        "fqn": list(node.fqn),
        "config": config,
        "unrendered_config": copy_containers(node.unrendered_config or {}),
        "database": node.declared_relation.database or None,
        "schema": node.declared_relation.schema,
        "identifier" if node.is_source else "alias": node.declared_relation.identifier,
        "relation_name": node.relation_name,
        "checksum": {"name": "sha256" if node.checksum else "none", "checksum": node.checksum},
        "raw_code": node.code.strip(),
        "language": node.language,
        "columns": {name: _create_column(c) for name, c in properties.get("columns", {}).items()},
        "constraints": [_CONSTRAINT | {"columns": []} | c for c in fields.get("constraints") or ()],
        "refs": [{"name": r.name, "package": r.package, "version": r.version} for r in refs],
        "functions": [list(filter(None, (r.package, r.name))) for r in node.refs if r.is_function],
        "sources": [list(source) for source in node.sources],
        "depends_on": {"macros": list(node.macros), "nodes": list(node.depends_on)},
    }
    if node.is_source:
        fields["quoting"] = config.get("quoting")
        config["freshness"] = FRESHNESS(fields["freshness"])
    elif "test_metadata" in fields:
        fields["path"] = f"{node.declared_relation.identifier or node.name}.sql"
    coercers = FIELD_COERCERS.get(node.resource_type, {})
    fields |= {key: coerce(fields.get(key)) for key, coerce in coercers.items()}
    mirrored_keys = ("tags", "meta", "group", "access", "docs", "contract")
    return Entry(fields | {key: config[key] for key in mirrored_keys if key in config})


def create_graph(nodes: Mapping[str, Node], convert: Callable[[Node], JsonDict]) -> JsonDict:
    """Return the result of `convert` for each node, by manifest section and unique ID."""
    graph: JsonDict = {section: {} for section in ("nodes", *GRAPH_SECTIONS.values())}
    for unique_id, node in nodes.items():
        graph[GRAPH_SECTIONS.get(node.resource_type, "nodes")][unique_id] = convert(node)
    return graph


def _get_package_path(package: Package, path: str) -> str:
    return os.path.relpath(path, package.root) if package.root != "." or path[0] == "/" else path


def _create_column(column: JsonDict) -> JsonDict:
    config = get_entry_config(column)
    merged: JsonDict = {"meta": (column.get("meta") or {}) | (config.get("meta") or {})}
    merged["tags"] = to_list(column.get("tags")) + to_list(config.get("tags"))
    constraints = [_CONSTRAINT | c for c in column.get("constraints") or ()]
    return _COLUMN | column | merged | {"config": config | merged, "constraints": constraints}
