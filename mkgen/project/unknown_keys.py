"""Reports keys in a project's YAML that have no effect, such as `test:` for `tests:`."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from mkgen.model import configs
from mkgen.model.node import JsonDict
from mkgen.project import code, packages
from mkgen.project.files import KeyPath, ProjectFiles, create_key_warning

MIN_SIMILARITY = 0.8
CONFIG_KEYS = frozenset(
    {key for defaults in configs.DEFAULTS.values() for key in defaults}
    | {*configs.BOOLEAN_KEYS, *configs.MAPPING_KEYS, *configs.STRING_KEYS, configs.POINTER_KEY}
    | {"pre_hook", "post_hook", "static_analysis"}
    | {"dbt_valid_to_current", "delimiter", "freshness", "loaded_at_field", "loaded_at_query"}
    | {"incremental_predicates", "predicates", "merge_update_columns", "merge_exclude_columns"}
    | {"merge_clauses", "merge_on_using_columns", "merge_returning_columns", "indexes", "unlogged"}
    | {"location", "format", "external_location", "formatter", "partitioned_by", "sorted_by"}
    | {"csv_read_options", "json_read_options", "parquet_read_options", "table_properties"}
    | {"properties", "on_table_exists", "view_security", "views_enabled", "description"}
)


class KeySchema(NamedTuple):
    """A mapping's valid keys. `leaf_keys` is space-separated; `nested` has the child mappings."""

    leaf_keys: str
    nested: dict[str, KeySchema] = {}  # noqa: RUF012
    allows_custom: bool = False  # if true, only a near match of a valid key is reported


_COMMON_KEYS = "name description meta tags docs config"
_TESTABLE_KEYS = f"{_COMMON_KEYS} tests data_tests data_type"
_CONSTRAINT_KEYS = "type name expression warn_unenforced warn_unsupported to to_columns columns"
_CONSTRAINTS = {"constraints": KeySchema(_CONSTRAINT_KEYS)}
_COLUMN_KEYS = f"{_TESTABLE_KEYS} quote granularity dimension entity policy_tags include exclude"
_RELATION = {"columns": KeySchema(_COLUMN_KEYS, _CONSTRAINTS)} | _CONSTRAINTS
_NODE_KEYS = f"{_TESTABLE_KEYS} access group contract quote_columns"
_MODEL_KEYS = f"{_NODE_KEYS} latest_version deprecation_date time_spine semantic_model"
_MODEL_KEYS += " primary_entity agg_time_dimension metrics derived_semantics"
_VERSIONS = KeySchema(f"{_NODE_KEYS} v defined_in deprecation_date", _RELATION)
_PERIOD = KeySchema("count period")
_FRESHNESS = {"freshness": KeySchema("filter", {"warn_after": _PERIOD, "error_after": _PERIOD})}
_LOAD_KEYS = "quoting loaded_at_field loaded_at_query"
_TABLES = KeySchema(f"{_TESTABLE_KEYS} {_LOAD_KEYS} identifier external", _RELATION | _FRESHNESS)
_SOURCE_KEYS = f"{_LOAD_KEYS} database catalog project schema dataset loader overrides"
_FIXTURE_KEYS = "rows format fixture"
_UNIT_TEST = {"given": KeySchema(f"input {_FIXTURE_KEYS}"), "expect": KeySchema(_FIXTURE_KEYS)}
_UNIT_TEST["overrides"] = KeySchema("macros vars env_vars")
_UNIT_TEST["versions"] = KeySchema("include exclude")
_SIGNATURE = {"arguments": KeySchema("name data_type description default_value")}
_SIGNATURE["returns"] = KeySchema("data_type description")
_OVERLOADS = {"overloads": KeySchema("defined_in description", _SIGNATURE)}
PROPERTY_KEYS = KeySchema(
    "version anchors metrics semantic_models saved_queries",
    {
        "models": KeySchema(_MODEL_KEYS, _RELATION | {"versions": _VERSIONS}),
        "seeds": KeySchema(_NODE_KEYS, _RELATION),
        "snapshots": KeySchema(f"{_NODE_KEYS} relation", _RELATION),
        "functions": KeySchema(_NODE_KEYS, _RELATION | _SIGNATURE | _OVERLOADS),
        "analyses": KeySchema(_NODE_KEYS, _RELATION),
        "data_tests": KeySchema(_COMMON_KEYS),
        "macros": KeySchema(f"{_COMMON_KEYS} arguments"),
        "sources": KeySchema(f"{_COMMON_KEYS} {_SOURCE_KEYS}", {"tables": _TABLES} | _FRESHNESS),
        "unit_tests": KeySchema(f"{_COMMON_KEYS} model", _UNIT_TEST),
        "exposures": KeySchema(f"{_COMMON_KEYS} type owner label maturity url depends_on"),
        "groups": KeySchema(f"{_COMMON_KEYS} owner"),
    },
    allows_custom=True,  # a custom top-level key may define anchors
)
_FLAG_KEYS = " ".join([*configs.BEHAVIOR_FLAG_DEFAULTS, *packages.OPTION_FLAGS])
PROJECT_KEYS = KeySchema(
    "name version config-version profile project-root require-dbt-version restrict-access vars"
    " asset-paths target-path log-path packages-install-path modules-path clean-targets quoting"
    " on-run-start on-run-end dispatch query-comment dbt-cloud sync packages anchors models seeds"
    " snapshots analyses sources tests data_tests unit_tests metrics semantic-models saved-queries"
    " exposures functions " + " ".join(packages.DIRECTORY_KEYS),
    {"flags": KeySchema(_FLAG_KEYS, allows_custom=True)},
)
# At the wrong level these are reported even where custom keys are allowed.
_NESTED_KEYS = frozenset({"tests", "columns", "tables", "config"})


def find_ignored_settings(files: ProjectFiles, trees: list[packages.PackageTree]) -> list[str]:
    """Return warnings for the files that the user edits, which excludes installed packages."""
    documents = []
    warnings: list[str] = []
    installed_roots: tuple[str, ...] = ()
    for tree in trees:
        if packages.is_installed(package := tree.package, tree.project):
            installed_roots += (f"{package.root}/",)
            continue
        path = packages.join_path(package.root, packages.PROJECT_FILE)
        documents.append((path, package.settings, PROJECT_KEYS))
        for path, _ in tree.find_files(packages.RESOURCE_KINDS, ".yml", ".yaml"):
            documents.append((path, files.read_yaml(path), PROPERTY_KEYS))
        warnings += code.find_ignored_files(files, tree)
    warnings += [warning for warning in files.warnings if not warning.startswith(installed_roots)]
    return list(dict.fromkeys([*warnings, *_report_unknown_keys(documents)]))


def _report_unknown_keys(documents: list[tuple[str, JsonDict, KeySchema]]) -> Iterator[str]:
    """Yield one warning for each distinct key and parent key, at its first occurrence."""
    occurrences = defaultdict(list)
    for path, content, root_schema in documents:
        for key_path, key, schema in _find_unknown_keys(content, root_schema, ()):
            parent = next((part for part in reversed(key_path) if isinstance(part, str)), None)
            occurrences[parent, key].append((path, key_path, schema))
    for (_, key), locations in occurrences.items():
        path, key_path, schema = locations[0]
        if hint := _get_hint(key, schema):
            hint += f" ({len(locations)} occurrences)" if len(locations) > 1 else ""
            yield create_key_warning(path, (*key_path, key), hint)


def find_similar_key(key: str, valid_keys: Collection[str]) -> str | None:
    matches = difflib.get_close_matches(key.lower(), sorted(valid_keys), 1, MIN_SIMILARITY)
    return matches[0] if matches else None


def _get_hint(key: str, schema: KeySchema) -> str | None:
    """Return a suggested fix, or None if `key` may be a custom key."""
    names = [*schema.leaf_keys.split(), *schema.nested]
    if key.removeprefix("+") in CONFIG_KEYS and "config" in names:
        return "move it under `config:`"
    if similar_key := find_similar_key(key, names):
        return f"the closest key is `{similar_key}`"
    if key in _NESTED_KEYS or not schema.allows_custom:
        return "check its indentation, or move a custom key under `meta:`"
    return None


def _find_unknown_keys(
    value: object, schema: KeySchema, key_path: KeyPath
) -> Iterator[tuple[KeyPath, str, KeySchema]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_unknown_keys(item, schema, (*key_path, index))
    elif isinstance(value, dict):
        leaf_keys = schema.leaf_keys.split()
        for key, item in value.items():
            if key in schema.nested:
                yield from _find_unknown_keys(item, schema.nested[key], (*key_path, key))
            elif key not in leaf_keys:
                yield key_path, str(key), schema
            elif key == "config" and isinstance(item, dict):
                for misplaced_key in sorted(item.keys() & {"tests", "data_tests", "columns"}):
                    yield (*key_path, key), misplaced_key, KeySchema("")
