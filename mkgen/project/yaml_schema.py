"""The schemas of a project's YAML files, validated once so that other modules can rely on them.

A schema is a type, a tuple of alternative schemas, a list with the schema of every item, or a
mapping of keys to schemas. Unlisted keys are allowed. A key is optional and may be null, unless
it ends in `!`.
"""

from collections.abc import Iterator
from datetime import date
from typing import Any

from mkgen.model.node import JsonDict
from mkgen.project.files import TYPE_NAMES, KeyPath, create_key_error

_SCALAR = (str, int, float, date)
_SCALARS = (*_SCALAR, [_SCALAR])
_CONSTRAINT = {"type!": str, "columns": [_SCALAR], "to": str, "to_columns": [_SCALAR]}
_TESTS = {key: [(str, dict)] for key in ("tests", "data_tests")}
_LABELS = {"meta": dict, "tags": _SCALARS}
_ENTRY = {"name!": _SCALAR, "config": dict, "docs": dict, "description": _SCALAR} | _LABELS
_COLUMN = _ENTRY | _TESTS | {"config": _LABELS, "constraints": [_CONSTRAINT], "data_type": str}
_ELEMENT = {"type!": str, "config": {"meta": dict}}
_COLUMN |= {"dimension": (str, _ELEMENT), "entity": (str, _ELEMENT)}
_NODE = _ENTRY | _TESTS | {"columns": [_COLUMN], "constraints": [_CONSTRAINT]}
_NODE |= {"group": str, "access": str, "relation": str}
_VERSION_COLUMN = {key.removesuffix("!"): schema for key, schema in _COLUMN.items()}
_VERSION_COLUMN |= {"include": _SCALARS, "exclude": [_SCALAR]}
_VERSION = {key: schema for key, schema in _NODE.items() if key != "name!"}
_VERSION |= {"v!": _SCALAR, "defined_in": str, "columns": [_VERSION_COLUMN]}
_FRESHNESS = {key: {"count": _SCALAR, "period": str} for key in ("warn_after", "error_after")}
_TABLE = _NODE | {"quoting": dict, "freshness": _FRESHNESS, "config": {"freshness": _FRESHNESS}}
_FIXTURE = {"format": str, "fixture": _SCALAR, "rows": (str, [dict])}
_MEMBERS = [{"name!": _SCALAR, "config": dict}]
_OWNED_ENTRY = _ENTRY | {"owner": dict}
_NON_ADDITIVE_DIMENSION = {"name!": str, "window_agg!": str}
_METRIC = _ENTRY | {"type_params": dict, "non_additive_dimension": _NON_ADDITIVE_DIMENSION}
_DERIVED = {key: [_ELEMENT | {"name!": _SCALAR}] for key in ("entities", "dimensions")}
_SEMANTICS: JsonDict = {"semantic_model": (bool, {"config": dict}), "metrics": [_METRIC]}
_SEMANTICS |= {"derived_semantics": _DERIVED}
_ARGUMENTS = {"arguments": [{"name!": _SCALAR, "data_type!": str}]}
_OVERLOAD = _ARGUMENTS | {"defined_in!": _SCALAR, "returns": {"data_type!": str}}

PROPERTIES_SCHEMA: JsonDict = {
    "models": [_NODE | _SEMANTICS | {"versions": [_VERSION], "latest_version": _SCALAR}],
    "seeds": [_NODE],
    "snapshots": [_NODE],
    "functions": [_NODE | _ARGUMENTS | {"returns!": {"data_type!": str}, "overloads": [_OVERLOAD]}],
    "analyses": [_NODE],
    "data_tests": [_NODE],
    "macros": [_ENTRY | {"arguments": [{"name!": _SCALAR}]}],
    "sources": [_TABLE | {"tables": [_TABLE], "overrides": str}],
    "unit_tests": [
        _ENTRY
        | {"model!": _SCALAR, "given": [_FIXTURE | {"input!": str}], "expect!": _FIXTURE}
        | {"overrides": dict.fromkeys(("macros", "vars", "env_vars"), dict)}
        | {"versions": {"include": _SCALARS, "exclude": _SCALARS}}
    ],
    "exposures": [_OWNED_ENTRY | {"depends_on": (str, [str])}],
    "groups": [_OWNED_ENTRY],
    "metrics": [_METRIC],
    "semantic_models": [_ENTRY | {"model": str, "measures": _MEMBERS}],
    "saved_queries": [_ENTRY | {"query_params": {"metrics": [_SCALAR]}, "exports": _MEMBERS}],
}
_HOOK = (str, {"sql!": str})
PROJECT_SCHEMA: JsonDict = {
    "name!": str,
    "profile": str,
    "dispatch": [{"macro_namespace!": str, "search_order!": [str]}],
    **{key: (*_HOOK, [_HOOK]) for key in ("on-run-start", "on-run-end")},
    **dict.fromkeys(("target-path", "packages-install-path"), str),
    **dict.fromkeys(("vars", "quoting", "flags", "models", "seeds", "snapshots", "sources"), dict),
    **dict.fromkeys(("tests", "data_tests", "unit_tests", "exposures", "analyses"), dict),
    "functions": dict,
}
SELECTORS_SCHEMA: JsonDict = {"selectors": [{"name!": _SCALAR}]}


def validate_yaml(content: JsonDict, schema: JsonDict, path: str) -> None:
    for key_path, violation in _find_violations(content, schema, ()):
        key = next((part for part in reversed(key_path) if isinstance(part, str)), None)
        label = f"each entry of `{key}`" if key_path and key_path[-1] != key else f"`{key}`"
        raise create_key_error(f"{label if key_path else 'the file'} {violation}", path, *key_path)


def _find_violations(
    value: Any, schema: object, key_path: KeyPath
) -> Iterator[tuple[KeyPath, str]]:
    options = schema if isinstance(schema, tuple) else (schema,)
    match = next((option for option in options if isinstance(value, _get_type(option))), None)
    if match is None:
        expected = dict.fromkeys(TYPE_NAMES.get(_get_type(item), "a string") for item in options)
        yield key_path, f"must be {' or '.join(expected)}, got {value!r:.60}"
    elif isinstance(match, list):
        for index, item in enumerate(value):
            yield from _find_violations(item, match[0], (*key_path, index))
    elif isinstance(match, dict):
        for schema_key, child_schema in match.items():
            key = schema_key.removesuffix("!")
            if value.get(key) is not None:
                yield from _find_violations(value[key], child_schema, (*key_path, key))
            elif key != schema_key:
                yield key_path, f"requires `{key}`"


def _get_type(schema: object) -> type:
    return schema if isinstance(schema, type) else type(schema)
