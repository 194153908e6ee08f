"""Converts a node's Jinja representation to its entry in manifest.json, in dbt's schema.

dbt's checksums hash the Python `repr` of its own classes, so this module reproduces that text.
"""

import hashlib
import json

from mkgen.artifacts.common import format_json
from mkgen.artifacts.secrets import redact_values
from mkgen.model.configs import MANIFEST_DEFAULTS, POINTER_KEY, parse_pointer_config
from mkgen.model.node import JsonDict, Node, ResourceType
from mkgen.model.plan import Plan
from mkgen.render.coercion import FIELD_COERCERS, Coercer, to_list_of, to_record, to_text
from mkgen.render.manifest import create_entry

CONSTRAINT_FIELDS = "name expression warn_unenforced warn_unsupported to to_columns"
_FIXTURE_FORMATS = {"dict": "Dict", "csv": "CSV", "sql": "SQL"}
_BASE_KEYS = "name resource_type package_name path original_file_path unique_id description config"
_GRAPH_KEYS = f"{_BASE_KEYS} fqn unrendered_config depends_on"
_RELATION_KEYS = f"{_GRAPH_KEYS} database schema alias checksum tags columns meta group docs"
_RELATION_KEYS += " patch_path relation_name raw_code"
_CODE_KEYS = f"{_RELATION_KEYS} language refs sources functions contract"
_CODE_KEYS += " compiled compiled_code compiled_path"
COPIED_KEYS: dict[str, str] = {
    ResourceType.SEED: _RELATION_KEYS,
    ResourceType.MODEL: f"{_CODE_KEYS} access version latest_version",
    ResourceType.SNAPSHOT: _CODE_KEYS,
    ResourceType.FUNCTION: _CODE_KEYS,
    ResourceType.ANALYSIS: _CODE_KEYS,
    ResourceType.OPERATION: f"{_CODE_KEYS} index",
    ResourceType.TEST: f"{_CODE_KEYS} column_name attached_node test_metadata",
    ResourceType.SOURCE: f"{_BASE_KEYS} fqn unrendered_config database schema identifier"
    " source_name columns meta source_meta tags patch_path relation_name loaded_at_field"
    " loaded_at_query external unrendered_database unrendered_schema",
    ResourceType.UNIT_TEST: f"{_BASE_KEYS} fqn depends_on model schema versions version checksum",
    ResourceType.EXPOSURE: f"{_GRAPH_KEYS} type label maturity meta tags url refs sources",
    ResourceType.GROUP: _BASE_KEYS,
    ResourceType.METRIC: f"{_GRAPH_KEYS} meta tags group refs sources",
    ResourceType.SEMANTIC_MODEL: f"{_GRAPH_KEYS} group refs",
    ResourceType.SAVED_QUERY: f"{_GRAPH_KEYS} group refs tags",
}
COERCED_KEYS: dict[str, dict[str, Coercer]] = {
    ResourceType.MODEL: {"constraints": to_list_of(to_record(f"type {CONSTRAINT_FIELDS} columns"))},
    ResourceType.UNIT_TEST: {
        "given": to_list_of(to_record("input rows format fixture")),
        "expect": to_record("rows format fixture"),
        "overrides": to_record("macros vars env_vars"),
    },
}
# These contain rendered Jinja, which may include a secret.
REDACTED_KEYS = ["compiled_code", "description", "meta", "config", "unrendered_config", "columns"]
REDACTED_KEYS += ["external", "url", "source_meta", "source_description", "overrides"]


def build_manifest_entry(plan: Plan, node: Node) -> JsonDict:
    fields = create_entry(node, plan.packages[node.package])
    node_type = node.resource_type
    fields["description"] = to_text(fields["description"])
    for column in fields["columns"].values():
        column["description"] = to_text(column["description"])
        for role in ("dimension", "entity"):
            if isinstance(column.get(role), dict):
                column[role] = column[role] | {"name": column[role].get("name") or column["name"]}
    if (compiled := plan.compiled.get(node.unique_id)) and compiled.is_final:
        fields |= {"compiled": True, "compiled_code": compiled.sql}
    if node_type == ResourceType.SEMANTIC_MODEL and node.depends_on:
        model = plan.nodes[node.depends_on[0]]
        relation = dict(
            zip(("database", "schema_name", "alias"), model.declared_relation, strict=True)
        )
        fields["node_relation"] = relation | {"relation_name": model.relation_name}
    elif node_type == ResourceType.SEED:
        fields["depends_on"] = {"macros": fields["depends_on"]["macros"]}
    defaults = MANIFEST_DEFAULTS.get(node_type, {})
    config = fields["config"] = defaults | fields["config"]
    if POINTER_KEY in defaults:
        config[POINTER_KEY] = defaults[POINTER_KEY] | parse_pointer_config(config[POINTER_KEY])
    keys = (*COPIED_KEYS[node_type].split(), *FIELD_COERCERS.get(node_type, ()))
    result = {key: fields[key] for key in keys if key in fields}
    for key, coerce in COERCED_KEYS.get(node_type, {}).items():
        result[key] = coerce(fields.get(key))
    _normalize_state_fields(result, node)
    if "external_sql" in node.properties:  # a path, which may include a secret `external_root`
        result["relation_name"] = redact_values(result["relation_name"])
    return result | {key: redact_values(result[key]) for key in REDACTED_KEYS if key in result}


def _normalize_state_fields(entry: JsonDict, node: Node) -> None:
    """Give the fields that `state:modified` compares exactly the values that dbt would write."""
    match node.resource_type:
        case ResourceType.MODEL:
            checksum = _compute_contract_checksum(entry) if entry["contract"]["enforced"] else None
            entry["contract"] = entry["contract"] | {"checksum": checksum}
        case ResourceType.SNAPSHOT:
            entry["raw_code"] = node.code
        case ResourceType.FUNCTION:  # dbt's value for a function without a YAML entry
            entry["returns"] = entry["returns"] or {"data_type": "INVALID_TYPE"}
        case ResourceType.SOURCE:
            config = entry.get("unrendered_config", {})
            config |= {key: entry.get(key) for key in ("loaded_at_field", "loaded_at_query")}
            config |= {"meta": config.get("meta") or {}, "tags": config.get("tags") or []}
            if node.properties["freshness"]:
                config["freshness"] = entry["freshness"]
            elif "freshness" in config:
                entry["freshness"] = None
        case ResourceType.UNIT_TEST:  # the JSON round trip converts dates to strings
            entry["checksum"] = _compute_unit_test_checksum(json.loads(format_json(entry)))
        case ResourceType.SEMANTIC_MODEL | ResourceType.SAVED_QUERY:
            entry["config"].pop("tags", None)
            entry["description"] = entry["description"] or None
            for key in ("entities", "measures", "dimensions"):
                for member in entry.get(key, ()):
                    member_meta = member.get("config", {}).get("meta", {})
                    member["config"] = {"meta": entry["config"]["meta"] | member_meta}


def _compute_contract_checksum(entry: JsonDict) -> str:
    parts = [
        f"|{name}{column['data_type']}{_format_constraints('Column', column, CONSTRAINT_FIELDS)}"
        for name, column in sorted(entry["columns"].items())
    ]
    if (materialized := entry["config"]["materialized"]) in ("table", "incremental"):
        parts += [materialized, _format_constraints("Model", entry, f"{CONSTRAINT_FIELDS} columns")]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def _compute_unit_test_checksum(entry: JsonDict) -> str:
    inputs = ", ".join(_format_fixture("Input", fixture) for fixture in entry["given"])
    output = _format_fixture("Output", entry["expect"])
    versions = _format_object("UnitTestNodeVersions", entry.get("versions"), "include exclude")
    overrides = _format_object("UnitTestOverrides", entry["overrides"], "macros vars env_vars", {})
    parts = [entry["model"], versions, f"[{inputs}]", output, overrides]
    parts += [str(_normalize_rows(fixture)) for fixture in entry["given"] if fixture.get("fixture")]
    return hashlib.sha256("-".join(parts).encode()).hexdigest()


def _format_constraints(level: str, owner: JsonDict, fields: str) -> str:
    def format_constraint(constraint: JsonDict) -> str:
        type_text = f"type=<ConstraintType.{constraint['type']}: {constraint['type']!r}>"
        return f"{level}LevelConstraint({type_text}, {_format_fields(constraint, fields)})"

    return f"[{', '.join(map(format_constraint, owner['constraints']))}]"


def _format_fixture(role: str, fixture: JsonDict) -> str:
    fields = [f"input={fixture['input']!r}"] if "input" in fixture else []
    fields += [
        f"rows={_normalize_rows(fixture)!r}",
        f"format=<UnitTestFormat.{_FIXTURE_FORMATS[fixture['format']]}: {fixture['format']!r}>",
        f"fixture={fixture.get('fixture')!r}",
    ]
    return f"UnitTest{role}Fixture({', '.join(fields)})"


def _normalize_rows(fixture: JsonDict) -> object:
    """As in dbt, swap the first row with the first row that has no null."""
    rows = fixture.get("rows")
    if not isinstance(rows, list):
        return str(rows).strip() if fixture.get("fixture") else str(rows).removesuffix("\n")
    swap_index = next((index for index, row in enumerate(rows) if None not in row.values()), 0)
    return [rows[{0: swap_index, swap_index: 0}.get(index, index)] for index in range(len(rows))]


def _format_object(name: str, values: JsonDict | None, fields: str, default: object = None) -> str:
    return "None" if values is None else f"{name}({_format_fields(values, fields, default)})"


def _format_fields(values: JsonDict, fields: str, default: object = None) -> str:
    return ", ".join(f"{field}={values.get(field, default)!r}" for field in fields.split())
