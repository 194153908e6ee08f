"""A contract lists the fields of a struct as columns of their own, such as `address.city`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from mkgen.engines.bigquery.data_types import (
    format_array_map,
    get_element_type,
    list_members,
    quote_identifier,
)
from mkgen.errors import MkgenError


@dataclass
class DeclaredColumn:
    data_type: str = ""  # of a column with members, `array` makes it repeated
    constraints: str = ""
    members: dict[str, DeclaredColumn] = field(default_factory=dict)

    def format_type(self, name: str, has_constraints: bool) -> str:
        if not (self.members or self.data_type):
            raise MkgenError(f"the contract's column '{name}' needs a `data_type`")
        text = self.data_type
        if self.members:
            members = (
                f"{quote_identifier(key)} {member.format_type(key, has_constraints)}"
                for key, member in self.members.items()
            )
            text = f"struct<{', '.join(members)}>"
            text = f"array<{text}>" if self.data_type.lower().startswith("array") else text
        return f"{text} {self.constraints}".strip() if has_constraints else text


def nest_columns(columns: Iterable[tuple[str, str, str]]) -> Mapping[str, DeclaredColumn]:
    """Each of `columns` is a dotted name, a type and the SQL of its constraints."""
    root = DeclaredColumn()
    for name, data_type, constraints in columns:
        column = root
        for part in name.split("."):
            column = column.members.setdefault(part.strip("`"), DeclaredColumn())
        column.data_type, column.constraints = data_type, constraints
    return root.members


def format_in_declared_order(value: str, data_type: str, depth: int = 0) -> str:
    """An insert assigns the fields of a struct by position, so they are selected by name."""
    if (element_type := get_element_type(data_type)) and list_members(element_type):
        convert = partial(format_in_declared_order, data_type=element_type, depth=depth + 1)
        return format_array_map(value, convert, depth)
    fields = [
        f"{format_in_declared_order(f'{value}.{name}', member_type, depth)} as {name}"
        for member_name, member_type in list_members(data_type)
        for name in [quote_identifier(member_name)]
    ]
    return f"if({value} is null, null, struct({', '.join(fields)}))" if fields else value
