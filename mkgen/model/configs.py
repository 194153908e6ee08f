"""Resolves a node's config from dbt's defaults and the layers that override them."""

import json
from collections.abc import Iterable
from typing import Any

from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict, Node, Package, PackagesByName, ResourceType

type Layers = Iterable[JsonDict]

HOOK_KEYS = ("pre-hook", "post-hook")
_HOOK_ALIASES = {"pre_hook": "pre-hook", "post_hook": "post-hook"}
APPENDED_KEYS = frozenset({"tags", "packages", *HOOK_KEYS})
UPDATED_KEYS = frozenset({"meta", "column_types", "quoting", "docs", "contract"})
BOOLEAN_KEYS = frozenset(
    {"enabled", "full_refresh", "store_failures", "quote_columns", "invalidate_hard_deletes"}
)
MAPPING_KEYS = UPDATED_KEYS | {"grants", "persist_docs", "snapshot_meta_column_names", "options"}
_STRING_NAMES = """materialized schema database alias group access incremental_strategy strategy
    target_schema target_database on_schema_change hard_deletes sql_header severity fail_calc
    warn_if error_if where event_time on_error"""
STRING_KEYS = frozenset(_STRING_NAMES.split())
# Older projects omit the `+` that distinguishes these mappings from directory names.
UNPREFIXED_MAPPING_KEYS = {"column_types", "persist_docs", *HOOK_KEYS, *_HOOK_ALIASES}
POINTER_KEY = "latest_version_pointer"
POINTER_TARGET = "points_to"  # the property of a pointer's node that names the latest version
# Older projects set these at the top level of a YAML entry, outside `config`.
TOP_LEVEL_KEYS = ("meta", "docs", "access", "group", "tags", "contract")
_REGULAR_TYPES = (
    "model",
    "seed",
    "snapshot",
    "source",
    "unit_test",
    "exposure",
    "metric",
    "function",
)
SECTIONS = {"test": ("tests", "data_tests")} | {name: (f"{name}s",) for name in _REGULAR_TYPES}
SECTIONS |= {"semantic_model": ("semantic-models",), "saved_query": ("saved-queries",)}
# dbt's behavior flags, which only `flags:` in dbt_project.yml can set.
UNRENDERED_STATE_FLAG = "state_modified_compare_more_unrendered_values"
_ENABLED_FLAGS = f"""{UNRENDERED_STATE_FLAG} require_all_warnings_handled_by_warn_error
    require_batched_execution_for_custom_microbatch_strategy
    require_explicit_package_overrides_for_builtin_materializations
    require_generic_test_arguments_property require_nested_cumulative_type_params
    require_resource_names_without_spaces require_yaml_configuration_for_mf_time_spines
    skip_nodes_if_on_run_start_fails source_freshness_run_project_hooks validate_macro_args"""
_DISABLED_FLAGS = """allow_jinja_file_extensions duckdb_float_as_double
    enable_grouped_warn_error_parser_logs enable_truthy_nulls_equals_macro
    latest_version_pointer_enabled_by_default require_certificate_validation
    require_corrected_analysis_fqns require_event_names_in_deprecations
    require_ref_searches_node_package_before_root
    require_source_and_semantic_model_names_without_spaces require_sql_header_in_test_configs
    require_unique_project_resource_names require_valid_schema_from_generate_schema_name
    state_modified_compare_vars support_custom_ref_kwargs use_catalogs_v2"""
BEHAVIOR_FLAG_DEFAULTS = dict.fromkeys(_ENABLED_FLAGS.split(), True)
BEHAVIOR_FLAG_DEFAULTS |= dict.fromkeys(_DISABLED_FLAGS.split(), False)

_BASE_DEFAULTS: JsonDict = {"enabled": True, "tags": [], "meta": {}}
_RELATION_DEFAULTS = _BASE_DEFAULTS | dict.fromkeys(("alias", "schema", "database", "group"))
_BUILD_DEFAULTS: JsonDict = (
    _RELATION_DEFAULTS
    | dict.fromkeys(("incremental_strategy", "batch_size", "begin", "full_refresh", "unique_key"))
    | {"event_time": None, "concurrent_batches": None, "materialized": "view", "lookback": 1}
    | {"persist_docs": {}, "post-hook": [], "pre-hook": [], "quoting": {}, "column_types": {}}
    | {"on_schema_change": "ignore", "grants": {}, "on_configuration_change": "apply"}
    | {"packages": [], "docs": {"show": True, "node_color": None}}
    | {"contract": {"enforced": False, "alias_types": True}}
)
DEFAULTS: dict[str, JsonDict] = {
    "model": _BUILD_DEFAULTS | {"access": "protected"},
    "analysis": _BUILD_DEFAULTS,
    "operation": _BUILD_DEFAULTS,
    "seed": _BUILD_DEFAULTS | {"materialized": "seed", "quote_columns": None},
    "snapshot": _BUILD_DEFAULTS
    | {"materialized": "snapshot"}
    | dict.fromkeys(("strategy", "target_schema", "target_database", "updated_at", "check_cols")),
    "function": _BUILD_DEFAULTS
    | {"materialized": "function", "type": "scalar"}
    | dict.fromkeys(("volatility", "runtime_version", "entry_point")),
    "test": _RELATION_DEFAULTS
    | dict.fromkeys(("store_failures", "store_failures_as", "where", "limit"))
    | {"schema": "dbt_test__audit", "materialized": "test", "severity": "ERROR"}
    | {"fail_calc": "count(*)", "warn_if": "!= 0", "error_if": "!= 0"},
}
_FUNCTION_CHOICES = {
    "materialized": ("function",),
    "type": ("scalar", "aggregate", "table"),
    "volatility": (None, "deterministic", "stable", "non-deterministic"),
}
# Only the manifest has these defaults: each key of DEFAULTS is part of a digest in the database.
MANIFEST_DEFAULTS: dict[str, JsonDict] = {
    "model": {"on_error": None, POINTER_KEY: {"enabled": None, "alias": None}},
    "function": {"snowflake": {"quote_args": True}},
    "test": {"sql_header": None},
}


class InvalidConfigError(MkgenError):
    """The caller that has the node uses `key` to find the file and line."""

    def __init__(self, key: str, expected: str, value: object) -> None:
        super().__init__(f"the config `{key}` must be {expected}, got {value!r:.60}")
        self.key = key


def is_flag_enabled(project: Package, name: str) -> bool:
    """`project` must be the root project: the flags of installed packages have no effect."""
    value = project.flags.get(name)
    return BEHAVIOR_FLAG_DEFAULTS[name] if value is None else bool(value)


def get_entry_config(entry: object) -> JsonDict:
    """Return the mapping under `config`. It is empty if an unrendered `entry` has Jinja there."""
    config = entry.get("config") if isinstance(entry, dict) else None
    return config if isinstance(config, dict) else {}


def parse_entry_config(entry: JsonDict) -> JsonDict:
    """Return the config that the YAML `entry` sets, in its `config` key or at its top level."""
    top_level = {key: entry[key] for key in TOP_LEVEL_KEYS if entry.get(key) is not None}
    return merge_configs({}, [top_level, entry.get("config") or {}])


def resolve_config(node: Node, packages: PackagesByName, inline_configs: Layers = ()) -> JsonDict:
    """Return the final config. `node.config` is from YAML, `inline_configs` from `config()`."""
    layers = _list_layers(node, packages, node.config, inline_configs)
    config = merge_configs(DEFAULTS.get(node.resource_type, _BASE_DEFAULTS), layers)
    if node.resource_type == ResourceType.TEST:
        _normalize_test_config(config)
    elif node.is_function:
        for key, choices in _FUNCTION_CHOICES.items():
            if config[key] not in choices:
                raise InvalidConfigError(key, " or ".join(filter(None, choices)), config[key])
    elif config.get("access") not in (None, "private", "protected", "public"):
        raise InvalidConfigError("access", "private, protected or public", config["access"])
    elif config.get("on_error") not in (None, "skip_children", "continue"):
        raise InvalidConfigError("on_error", "skip_children or continue", config["on_error"])
    elif node.language == "python" and config["materialized"] in ("view", "ephemeral"):
        expected = "a kind of table in a Python model"
        raise InvalidConfigError("materialized", expected, config["materialized"])
    return config


def resolve_unrendered_config(
    node: Node, packages: PackagesByName, inline_configs: Layers
) -> JsonDict:
    """Return the unrendered config, for `state:modified`. `packages` must be unrendered too."""
    if node.is_function:  # dbt reads `models:` instead of `functions:` here
        node = node._replace(resource_type=ResourceType.MODEL)
    layers = _list_layers(node, packages, node.unrendered_config or {}, inline_configs)
    is_verbatim = is_flag_enabled(next(iter(packages.values())), UNRENDERED_STATE_FLAG)
    aliases = {} if is_verbatim else _HOOK_ALIASES
    return {aliases.get(key) or str(key): value for layer in layers for key, value in layer.items()}


def _list_layers(node: Node, packages: PackagesByName, yaml: JsonDict, inline: Layers) -> Layers:
    """Return the config layers of `node`, in increasing order of precedence."""
    project = next(iter(packages.values()))
    sections = get_sections(node.resource_type, project)
    layers = list(_iter_project_layers(packages[node.package], node, sections))
    if node.language == "python" and node.is_model:
        layers.append({"materialized": "table"})
    layers += [*inline, yaml] if node.is_generic_test else [yaml, *inline]
    if node.package != project.name:
        layers += _iter_project_layers(project, node, sections)
    if node.resource_type == ResourceType.OPERATION:
        # `models:` can disable a package's on-run hooks; its other configs do not affect them.
        return [yaml, *({"enabled": c["enabled"]} for c in layers if "enabled" in c)]
    return layers


def get_sections(resource_type: str, project: Package) -> tuple[str, ...]:
    """Return the keys of dbt_project.yml that configure nodes of `resource_type`."""
    is_analysis = resource_type == ResourceType.ANALYSIS
    if is_analysis and is_flag_enabled(project, "require_corrected_analysis_fqns"):
        return ("analyses",)
    if is_analysis or resource_type == ResourceType.OPERATION:
        return ("models",)
    return SECTIONS.get(resource_type, ())


def _iter_project_layers(package: Package, node: Node, sections: Iterable[str]) -> Layers:
    """Yield the configs of `node` in the dbt_project.yml of `package`, least specific first."""
    for section in sections:
        level = package.settings.get(section)
        for name in (*node.fqn, None):
            if not isinstance(level, dict):
                break
            yield {
                str(key).removeprefix("+").strip(): value
                for key, value in level.items()
                if str(key).startswith("+")
                or not isinstance(value, dict)
                or (key in UNPREFIXED_MAPPING_KEYS and key not in node.fqn)
            }
            level = level.get(name)


def merge_configs(base: JsonDict, layers: Layers) -> JsonDict:
    """Return `base` with `layers` applied in order, using dbt's merge behavior for each key."""
    config = dict(base)
    for layer in layers:
        for raw_key, value in layer.items():
            key = _HOOK_ALIASES.get(raw_key) or str(raw_key)
            if key in MAPPING_KEYS and not isinstance(value, dict):
                if value:
                    raise InvalidConfigError(key, "a mapping", value)
            elif key in APPENDED_KEYS:
                items = (_parse_hook(raw_key, i) if key in HOOK_KEYS else i for i in to_list(value))
                config[key] = [*config.get(key, ()), *items]
            elif key in UPDATED_KEYS:
                config[key] = config.get(key, {}) | value
            elif key == POINTER_KEY:
                pointer = parse_pointer_config(config.get(key)) | parse_pointer_config(value)
                config[key] = pointer if key in config else value
            elif key == "grants":
                config[key] = _merge_grants(config.get(key, {}), value)
            elif key in STRING_KEYS and value is not None:
                if isinstance(value, dict | list):
                    raise InvalidConfigError(key, "a string", value)
                config[key] = str(value)
            else:
                config[key] = _parse_boolean(key, value) if key in BOOLEAN_KEYS else value
    if "tags" in config:
        config["tags"] = list(dict.fromkeys(map(str, config["tags"])))
    return config


def parse_pointer_config(value: object) -> JsonDict:
    """Return `latest_version_pointer` as a mapping. A boolean is shorthand for `enabled`."""
    if not isinstance(value, dict):
        return {} if value is None else {"enabled": _parse_boolean(POINTER_KEY, value)}
    if not value.keys() <= {"enabled", "alias"} or not isinstance(value.get("alias"), str | None):
        expected = "true, false or a mapping with `enabled` and `alias`"
        raise InvalidConfigError(POINTER_KEY, expected, value)
    return {k: _parse_boolean(POINTER_KEY, v) if k == "enabled" else v for k, v in value.items()}


def to_list(value: object) -> list[Any]:
    """Normalize a config that accepts None, one value or a list of values."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _parse_hook(key: str, hook: object) -> JsonDict:
    """`hook` is SQL, a mapping, or a JSON-encoded mapping as `after_commit` returns it."""
    if isinstance(hook, str):
        try:
            hook = decoded if isinstance(decoded := json.loads(hook), dict) else {"sql": hook}
        except ValueError:
            hook = {"sql": hook}
    if not isinstance(hook, dict) or not isinstance(hook.get("sql"), str):
        raise InvalidConfigError(key, "SQL, or a mapping with `sql`", hook)
    return {"sql": hook["sql"], "transaction": bool(hook.get("transaction", True)), "index": None}


def _merge_grants(grants: JsonDict, layer: JsonDict) -> JsonDict:
    merged = dict(grants)
    for privilege, grantees in layer.items():
        name = str(privilege).removeprefix("+")
        merged[name] = [*(merged.get(name, ()) if name != privilege else ()), *to_list(grantees)]
    return merged


def _parse_boolean(key: str, value: object) -> bool | None:
    if value is None or isinstance(value, bool):
        return value
    if (text := str(value).strip().lower()) not in ("true", "false"):
        raise InvalidConfigError(key, "true or false", value)
    return text == "true"


def _normalize_test_config(config: JsonDict) -> None:
    """Validate `config`, and make its `store_failures` and `store_failures_as` consistent."""
    if str(config["severity"]).strip().lower() not in ("warn", "error"):
        raise InvalidConfigError("severity", "warn or error", config["severity"])
    if (relation_type := config["store_failures_as"]) not in (None, "table", "view", "ephemeral"):
        raise InvalidConfigError("store_failures_as", "table, view or ephemeral", relation_type)
    if relation_type:
        config["store_failures"] = relation_type != "ephemeral"
    elif config["store_failures"] is not None:
        config["store_failures_as"] = "table" if config["store_failures"] else "ephemeral"


def list_hook_sql(node: Node) -> list[str]:
    return [hook["sql"] for key in HOOK_KEYS for hook in node.config.get(key, ())]
