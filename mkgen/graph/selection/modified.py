"""Compares a node with `old_entry`, its entry in a previous manifest, for `state:modified`."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from mkgen.graph.selection.methods import CODE_TYPES, get_access
from mkgen.model.node import JsonDict, Node, ResourceType

RELATION_KEYS = ("database", "schema", "alias")
# dbt derives these configs from a Python model's code, which is compared separately.
PYTHON_KEYS = ("config_keys_used", "config_keys_defaults", "meta_keys_used", "meta_keys_defaults")
IGNORED_KEYS = frozenset({*RELATION_KEYS, *PYTHON_KEYS, "tags", "group"})
TEST_KEYS = {"error_if", "fail_calc", "limit", "severity", "sql_header", "warn_if", "where"}
TEST_KEYS |= {"store_failures", "store_failures_as"}
# These configs are top-level fields of a source's manifest entry.
SOURCE_KEYS = frozenset({"freshness", "loaded_at_field", "loaded_at_query", "quoting"})
# The compared keys of the resource types that have no code, and of the items in their lists.
_SEMANTIC_LIST_KEYS = ("entities", "dimensions", "measures")
DECLARATION_KEYS = {
    "exposure": ("type", "owner", "maturity", "url", "description", "label"),
    "metric": ("type", "description", "label"),
    "saved_query": ("description", "label", "exports"),
    "semantic_model": ("description", "defaults", "primary_entity", *_SEMANTIC_LIST_KEYS),
    "source": ("freshness", "loaded_at_field", "loaded_at_query", "external"),
}
LIST_ITEM_KEYS = ("name", "type", "expr", "agg", "description", "label")
OVERLOAD_KEYS = ("defined_in", "arguments", "returns", "raw_body")
CONSTRAINT_KEYS = ("type", "name", "expression", "columns", "to_columns")


def _normalize_value(value: object) -> object:
    """Remove the empty fields that a manifest includes and a project's YAML omits."""
    if isinstance(value, dict):
        return {k: item for k, v in value.items() if (item := _normalize_value(v))} or None
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value] or None
    if isinstance(value, str):
        return value.strip() or None
    return None if value is None or value is False else str(value)


def _extract_fields(entry: JsonDict, keys: Iterable[str]) -> object:
    return _normalize_value({key: entry.get(key) for key in keys})


def _normalize_code(code: str) -> str:
    return code.replace("\r\n", "\n").strip()


def is_same_code(new_code: str, old_code: str | None) -> bool:
    return old_code is not None and _normalize_code(new_code) == _normalize_code(old_code)


def _is_body_changed(node: Node, old_entry: JsonDict) -> bool:
    if node.resource_type == ResourceType.SEED:
        return bool(node.checksum != old_entry.get("checksum", {}).get("checksum"))
    return not node.is_generic_test and not is_same_code(node.code, old_entry.get("raw_code"))


def _extract_compared_config(node: Node, config: JsonDict) -> JsonDict:
    """Return the compared keys of `config`, after a JSON round trip like that of a manifest."""
    is_test = node.resource_type == ResourceType.TEST
    keys = config.keys() & TEST_KEYS if is_test else config.keys() - IGNORED_KEYS
    return dict(json.loads(json.dumps({key: config[key] for key in keys}, default=str)))


def _differs_unrendered(node: Node, new_config: JsonDict, old_config: JsonDict) -> bool:
    """A manifest from before dbt 1.12 has a rendered value where later ones have source text."""
    return new_config.keys() != old_config.keys() or not all(
        ("{{" in str(value) and old_config[key] == node.config.get(key))
        or value in (old_config[key], str(old_config[key]))
        for key, value in new_config.items()
    )


def _is_config_changed(node: Node, old_entry: JsonDict) -> bool:
    if node.resource_type in CODE_TYPES:
        new_config = _extract_compared_config(node, node.unrendered_config or {})
        old_config = _extract_compared_config(node, old_entry.get("unrendered_config") or {})
        return _differs_unrendered(node, new_config, old_config)
    # A config that depends on the target differs only after rendering, so both forms must differ.
    pairs = [(node.config, old_entry.get("config") or {})]
    if node.unrendered_config is not None and "unrendered_config" in old_entry:
        pairs.append((node.unrendered_config, old_entry["unrendered_config"]))
    for new, old in pairs:
        keys = (new.keys() | old.keys()) - SOURCE_KEYS - IGNORED_KEYS - {"enabled"}
        if _extract_fields(new, keys) == _extract_fields(old, keys):
            return False
    return True


def _is_relation_changed(node: Node, old_entry: JsonDict) -> bool:
    if not node.is_source:
        configs = (
            {key: config[key] for key in RELATION_KEYS if config and config.get(key) is not None}
            for config in (node.unrendered_config, old_entry.get("unrendered_config"))
        )
        return node.resource_type != ResourceType.TEST and _differs_unrendered(node, *configs)
    # A source's database and schema are compared unrendered, since they may depend on the target.
    for key in ("database", "schema"):
        source_text = node.properties.get(f"unrendered_{key}")
        if f"unrendered_{key}" in old_entry:
            if str(source_text) != str(old_entry[f"unrendered_{key}"]):
                return True
        elif (source_text or key == "schema") and getattr(
            node.declared_relation, key
        ) != old_entry.get(key):
            return True
    return node.declared_relation.identifier != old_entry.get("identifier")


def _is_persisted_description_changed(node: Node, old_entry: JsonDict) -> bool:
    def extract_descriptions(entry: JsonDict) -> object:
        persist_docs = node.config.get("persist_docs") or {}
        columns = (entry.get("columns") or {}) if persist_docs.get("columns") else {}
        texts = {name: column.get("description") for name, column in columns.items()}
        return _normalize_value([persist_docs.get("relation") and entry.get("description"), texts])

    return extract_descriptions(node.properties) != extract_descriptions(old_entry)


class Contract(NamedTuple):
    column_types: dict[str, str]
    constraints: frozenset[tuple[str, str]]  # column name ("" at model level) and definition


def parse_contract(entry: JsonDict, config: JsonDict) -> Contract | None:
    if not (config.get("contract") or {}).get("enforced"):
        return None
    columns = entry.get("columns") or {}
    owners = columns | {"": entry} if config.get("materialized") in ("table", "incremental") else {}
    pairs = ((name, c) for name, owner in owners.items() for c in owner.get("constraints") or ())
    constraints = frozenset((name, repr(_extract_fields(c, CONSTRAINT_KEYS))) for name, c in pairs)
    return Contract({name: str(c.get("data_type")) for name, c in columns.items()}, constraints)


def _is_contract_changed(node: Node, old_entry: JsonDict) -> bool:
    old_contract = parse_contract(old_entry, old_entry.get("config") or {})
    return node.is_model and parse_contract(node.properties, node.config) != old_contract


# By aspect: the compared resource types, whose new nodes count as changed, and the comparison.
COMPARATORS = {
    "body": (CODE_TYPES, _is_body_changed),
    "configs": (CODE_TYPES.union(DECLARATION_KEYS), _is_config_changed),
    "contract": (CODE_TYPES, _is_contract_changed),
    "persisted_descriptions": (CODE_TYPES, _is_persisted_description_changed),
    "relation": (CODE_TYPES | {ResourceType.SOURCE}, _is_relation_changed),
}


def _normalize_fixture(fixture: JsonDict) -> object:
    if isinstance(rows := fixture.get("rows") or [], str):
        return fixture.get("input"), _normalize_code(rows)
    # Row order is ignored, because dbt moves a row without nulls to the front.
    sorted_rows = sorted(sorted((str(k), str(v)) for k, v in row.items()) for row in rows)
    return fixture.get("input"), sorted_rows


def _extract_declaration(node: Node, entry: JsonDict) -> object:
    """Return the compared fields of `entry`, which is a YAML or manifest entry of `node`."""
    if node.resource_type == ResourceType.UNIT_TEST:
        fixtures = map(_normalize_fixture, [*(entry.get("given") or ()), entry.get("expect") or {}])
        return list(fixtures), _extract_fields(entry, ("model", "versions", "overrides"))
    if node.is_function:
        overloads = [_extract_fields(item, OVERLOAD_KEYS) for item in entry.get("overloads") or ()]
        return _extract_fields(entry, ("arguments", "returns")), overloads
    if node.is_model:
        deprecation_date = str(entry.get("deprecation_date") or "")[:10]
        return _extract_fields(entry, ["latest_version"]), deprecation_date
    values = [
        [_extract_fields(i, LIST_ITEM_KEYS) for i in value] if isinstance(value, list) else value
        for value in map(entry.get, DECLARATION_KEYS.get(node.resource_type, ()))
    ]
    return _normalize_value(values)


def _get_quoting(entry: JsonDict) -> JsonDict:
    return {key: value for key, value in (entry.get("quoting") or {}).items() if value is not None}


def is_modified(node: Node, old_entry: JsonDict) -> bool:
    """Return whether `node` differs from `old_entry` in any aspect except its macros."""
    match node.resource_type:
        case ResourceType.MODEL if get_access(node) != (old_entry.get("access") or "protected"):
            return True
        case ResourceType.SOURCE if _get_quoting(node.config) != _get_quoting(old_entry):
            return True
        case ResourceType.EXPOSURE if {*node.depends_on} != {*old_entry["depends_on"]["nodes"]}:
            return True
    comparators = (check for types, check in COMPARATORS.values() if node.resource_type in types)
    return (
        list(node.fqn) != old_entry.get("fqn")
        or _extract_declaration(node, node.properties) != _extract_declaration(node, old_entry)
        or any(is_changed(node, old_entry) for is_changed in comparators)
    )


def list_breaking_changes(old: Contract, new: Contract | None) -> list[str]:
    if new is None:
        return ["the contract was removed"]
    changes, new_types = [], new.column_types
    for name, old_type in old.column_types.items():
        if name not in new_types:
            changes.append(f"the column {name} was removed")
        # A change of size or precision is not breaking.
        elif len({t.partition("(")[0].strip().lower() for t in (old_type, new_types[name])}) > 1:
            changes.append(f"the column {name} changed from {old_type} to {new_types[name]}")
    owners = {name for name, _ in old.constraints - new.constraints} & {"", *new_types}
    return changes + [f"{name or 'the model'} lost a constraint" for name in sorted(owners)]
