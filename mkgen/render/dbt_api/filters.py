"""The filters that dbt adds to Jinja."""

import ast
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from mkgen.errors import MkgenError


class _ConvertibleText(str):
    """A string to which `convert` is applied if it is an entire YAML value."""

    convert: Callable[[str], Any]


def to_native(value: Any) -> Any:
    return value.convert(str(value)) if isinstance(value, _ConvertibleText) else value


def _mark_convertible(convert: Callable[[str], Any], value: Any) -> Any:
    if isinstance(value, str):
        value = _ConvertibleText(value)
        value.convert = convert
    return value


def _parse_literal(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text.strip())
    return text


def _parse_boolean(text: str) -> bool:
    if (normalized := text.strip().lower()) not in ("true", "false"):
        raise MkgenError(f"as_bool cannot convert '{text}'", hint="the value must be True or False")
    return normalized == "true"


def _parse_number(text: str) -> Any:
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(text)
    raise MkgenError(f"as_number cannot convert '{text}'")


# A filter such as `as_bool` has no effect in SQL, but converts a YAML value.
FILTERS: dict[str, Callable[[Any], Any]] = {
    "as_bool": partial(_mark_convertible, _parse_boolean),
    "as_number": partial(_mark_convertible, _parse_number),
    "as_native": partial(_mark_convertible, _parse_literal),
    "as_text": lambda value: value,
    "is_list": lambda value: isinstance(value, list),
}
