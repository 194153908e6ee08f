"""Digests that are stored in users' databases, and so must be equal in every release.

The canonical encoding is Python's literal syntax for the built-in types. A named tuple or a
string enum is encoded as its base type, so no class name or field name reaches a digest.
"""

import datetime
import hashlib

from mkgen.engines.catalog import Function
from mkgen.state.format_1 import format_nested_key
from mkgen.state.inputs import InputDigest, Inputs


def compute_stable_digest(*parts: object) -> str:
    return _hash_text(_encode_value(parts))


def compute_view_digest(inputs: Inputs) -> str:
    return compute_stable_digest(_format_nested_inputs(inputs))


def compute_function_digest(function: Function, inputs: Inputs) -> str:
    """Return the digest of a stored function whose body has `inputs`."""
    template = "(Function(volatile={}, body={}, signature={}, reads_outside={}), {})"
    fields = (function.is_volatile, function.body, function.signature, function.reads_external_data)
    values = map(_encode_value, (*fields, _format_nested_inputs(inputs)))
    return _hash_text(template.format(*values))


def _format_nested_inputs(inputs: Inputs) -> dict[str, InputDigest]:
    return {format_nested_key(key): digest for key, digest in inputs.items()}


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _encode_value(value: object) -> str:
    if type(value) in _SCALAR_TYPES:
        return repr(value)
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, tuple | list):
        encode = repr if _SCALAR_TYPES.issuperset(map(type, value)) else _encode_value
        text = ", ".join(map(encode, value))
        return f"[{text}]" if isinstance(value, list) else f"({text}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        items = (f"{_encode_value(key)}: {_encode_value(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_encode_value, value)))}}}"
    return _encode_value(str(value))  # an object that Jinja put into a config, such as a relation


_SCALAR_TYPES = {str, int, bool, float, bytes, type(None), datetime.date, datetime.datetime}
