"""The functions of dbt's context that are independent of the project."""

import hashlib
import importlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Undefined
lazy import yaml

from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict
from mkgen.model.warnings import LogFunction
from mkgen.render.sandbox import SortedSet

ITERTOOLS_NAMES = """accumulate chain combinations combinations_with_replacement compress count
    cycle islice permutations product repeat starmap tee zip_longest"""
# The functions of `exceptions`. The fields of a message are dbt's parameters, in order.
ERROR_MESSAGES = {
    **{f"raise_{name}_error": "{msg}" for name in ("compiler", "database", "dependency")},
    **dict.fromkeys(("raise_fail_fast_error", "raise_not_implemented"), "{msg}"),
    "raise_cache_inconsistent": "{message}",
    "raise_dataclass_not_dict": "{obj} is not a dictionary",
    "raise_invalid_property_yml_version": "{path} is not valid: {issue}",
    "raise_ambiguous_alias": "{node_1} and {node_2} have the same relation name",
    "raise_ambiguous_catalog_match": "{unique_id} matches both {match_1} and {match_2}",
    "raise_contract_error": "the contract lists {yaml_columns}, but the query has {sql_columns}",
    "raise_dep_not_found": "{node}: {node_description} needs the missing package '{required_pkg}'",
    "raise_duplicate_patch_name": "{patch_1} is already described in {existing_patch_path}",
    "raise_duplicate_resource_name": "{node_1} and {node_2} have the same name",
    "column_type_missing": "these columns need a data_type: {column_names}",
    "missing_config": "{model} needs the config '{name}'",
    "missing_materialization": "the materialization of {model} does not exist for {adapter_type}",
    "missing_relation": "{relation} does not exist",
    "relation_wrong_type": "{relation} is not a {expected_type}; drop it, or run a full refresh",
}


def fromjson(string: Any, default: Any = None) -> Any:
    with suppress(ValueError):
        return default if isinstance(string, Undefined) else json.loads(string)
    return default


def tojson(value: Any, default: Any = None, sort_keys: bool = False) -> Any:
    with suppress(ValueError):
        return json.dumps(value, sort_keys=sort_keys, default=_serialize_undefined)
    return default


def _serialize_undefined(value: Any) -> None:
    if not isinstance(value, Undefined):
        hint = "convert it first, with `| string` or `| list`"
        raise MkgenError(f"tojson cannot serialize the type {type(value).__name__}", hint=hint)


def fromyaml(value: Any, default: Any = None) -> Any:
    with suppress(ValueError, yaml.YAMLError):
        return yaml.safe_load(value) if isinstance(value, str) else default
    return default


def toyaml(value: Any, default: Any = None, sort_keys: bool = False) -> Any:
    with suppress(ValueError, yaml.YAMLError):
        return yaml.safe_dump(value, sort_keys=sort_keys)
    return default


def set_strict(value: Iterable[Any]) -> set[Any]:
    try:
        return SortedSet(value)
    except TypeError as error:
        raise MkgenError(f"set_strict: {error}") from None


def zip_strict(*args: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """Raise if an argument is not iterable. Like `zip`, stop at the end of the shortest."""
    try:
        return zip(*args, strict=False)
    except TypeError as error:
        raise MkgenError(f"zip_strict: {error}") from None


def _try_set(value: Iterable[Any], default: Any = None) -> Any:
    with suppress(MkgenError):
        return set_strict(value)
    return default


def _try_zip(*args: Iterable[Any], default: Any = None) -> Any:
    with suppress(MkgenError):
        return zip_strict(*args)
    return default


def local_md5(value: str) -> str:
    return hashlib.md5(str(value).encode(), usedforsecurity=False).hexdigest()


def diff_of_two_dicts(dict_a: Mapping[str, list[str]], dict_b: Mapping[str, list[str]]) -> JsonDict:
    """Return the entries of `dict_a` that are not in `dict_b`, compared case-insensitively."""
    folded_b = {key.casefold(): set(map(str.casefold, values)) for key, values in dict_b.items()}
    difference = {}
    for key, values in dict_a.items():
        missing_values = [v for v in values if v.casefold() not in folded_b.get(key.casefold(), ())]
        if missing_values or key.casefold() not in folded_b:
            difference[key] = missing_values
    return difference


def try_or_compiler_error(
    message_if_exception: str, func: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    try:
        return func(*args, **kwargs)
    except Exception:
        raise MkgenError(message_if_exception.strip()) from None


class _AnyOf:
    """`validation.any`, which templates either call or subscript."""

    def __call__(self, *allowed: Any) -> Callable[[Any], None]:
        types = tuple(option for option in allowed if isinstance(option, type))

        def validate_value(value: Any) -> None:
            if value not in allowed and not isinstance(value, types):
                raise MkgenError(f"'{value}' is not one of {', '.join(map(str, allowed))}")

        return validate_value

    def __getitem__(self, allowed: Any) -> Callable[[Any], None]:
        options = allowed if isinstance(allowed, tuple) else (allowed,)
        # Templates name Python types here, as in any[list, basestring]; Jinja defines neither.
        has_undefined = any(isinstance(option, Undefined) for option in options)
        return self(object) if has_undefined else self(*options)


def _get_exports(module_name: str, names: str = "") -> JsonDict:
    """Return only public names, because the module itself would expose `sys` and `os`."""
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in names.split() or module.__all__}


class Modules:
    def __init__(self) -> None:
        self.datetime = _get_exports("datetime", "date datetime time timedelta timezone tzinfo")
        self.re = _get_exports("re")
        self.itertools = _get_exports("itertools", ITERTOOLS_NAMES)

    @cached_property
    def pytz(self) -> JsonDict:
        exports = _get_exports("pytz")
        names = ("all_timezones", "common_timezones")
        return exports | {f"{name}_set": SortedSet(exports[name]) for name in names}


def _create_error_function(message: str) -> Callable[..., NoReturn]:
    def raise_error(*args: Any, **kwargs: Any) -> NoReturn:
        names = re.findall(r"\{(\w+)\}", message)
        values = dict.fromkeys(names, "") | dict(zip(names, args, strict=False)) | kwargs
        labels = {k: v.get("unique_id", v) if isinstance(v, dict) else v for k, v in values.items()}
        raise MkgenError(message.format_map(labels).strip())

    return raise_error


def create_functions(*, warn: LogFunction) -> JsonDict:
    def log_warning(msg: Any, node: Any = None) -> str:
        warn(str(msg).strip())
        return ""

    def warn_type_mismatch(snapshot_time_data_type: str, updated_at_data_type: str) -> str:
        message = "the snapshot's timestamps have the type {}, but its updated_at has the type {}"
        return log_warning(message.format(snapshot_time_data_type, updated_at_data_type))

    exceptions: JsonDict = {k: _create_error_function(v) for k, v in ERROR_MESSAGES.items()}
    exceptions |= {"warn": log_warning, "warn_snapshot_timestamp_data_types": warn_type_mismatch}
    functions = [fromjson, tojson, fromyaml, toyaml, set_strict, zip_strict, local_md5]
    functions += [diff_of_two_dicts, try_or_compiler_error]
    variables: JsonDict = {function.__name__: function for function in functions}
    variables |= {"set": _try_set, "zip": _try_zip, "exceptions": exceptions}
    return variables | {"validation": {"any": _AnyOf()}, "modules": Modules()}
