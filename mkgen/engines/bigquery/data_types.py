"""GoogleSQL's type names, such as ARRAY<STRUCT<`id` INT64>>."""

import re
from collections.abc import Callable, Iterable

from mkgen.model.node import JsonDict
from mkgen.sql.dialect import Schema

# The API reports the names of legacy SQL.
_API_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}
_NAME = r"`(?:[^`\\]|\\.)*`"


def quote_identifier(identifier: str) -> str:
    return "`" + re.sub(r"[`\\]", r"\\\g<0>", identifier) + "`"


def convert_fields(fields: Iterable[JsonDict]) -> Schema:
    """`fields` is a schema of the REST API. Lengths are omitted, since no cast may have one."""
    return tuple((field["name"], _format_field_type(field)) for field in fields)


def _format_field_type(field: JsonDict) -> str:
    data_type = str(_API_NAMES.get(field["type"], field["type"]))
    if data_type in ("RECORD", "STRUCT"):
        data_type = format_struct_type(convert_fields(field.get("fields", ())))
    elif data_type == "RANGE":
        data_type = f"RANGE<{field['rangeElementType']['type']}>"
    return f"ARRAY<{data_type}>" if field.get("mode") == "REPEATED" else data_type


def format_struct_type(members: Schema) -> str:
    return f"STRUCT<{', '.join(f'{quote_identifier(name)} {text}' for name, text in members)}>"


def get_element_type(data_type: str) -> str | None:
    """Return None unless `data_type` is an array."""
    match = re.fullmatch(r"(?is)array\s*<(.*)>", data_type.strip())
    return match[1].strip() if match else None


def list_members(data_type: str) -> Schema:
    """Return the fields of a struct. Any other type has none."""
    if not (match := re.fullmatch(r"(?is)struct\s*<(.*)>", data_type.strip())):
        return ()
    text, members, depth, start = match[1] + ",", [], 0, 0
    for token in re.finditer(rf"{_NAME}|[<>(),]", text):
        depth += (token[0] in "<(") - (token[0] in ">)")
        if token[0] == "," and not depth:
            if member := re.match(rf"(?s)\s*({_NAME}|\w+)\s*(.+)", text[start : token.start()]):
                members.append((member[1].strip("`"), member[2].strip()))
            start = token.end()
    return tuple(members)


def format_array_map(array: str, convert: Callable[[str], str], depth: int) -> str:
    """SQL for `array` with each element converted, in order. `depth` makes the alias unique."""
    index = f"mkgen_index{depth}"
    indexes = f"unnest(generate_array(1, array_length({array}))) as {index}"
    return f"array(select {convert(f'{array}[ordinal({index})]')} from {indexes} order by {index})"


def remove_parameters(data_type: str) -> str:
    """STRING(10) and NUMERIC(9, 2) are valid in a column's definition, but not in a cast."""
    return re.sub(r"\s*\([\d\s,]+\)", "", data_type)
