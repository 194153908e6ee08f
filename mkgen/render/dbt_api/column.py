"""The column object of `adapter.get_columns_in_relation` and `api.Column`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from mkgen.engines.base import EngineType
from mkgen.errors import MkgenError

SIZED_TYPE = r"([^(]+)\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)"
QUOTED_NAME = r'"(?:[^"]|"")*"'
DEFAULT_STRING_SIZE = 256  # the size that dbt reports for unbounded text


def split_types(text: str) -> frozenset[str]:
    return frozenset(map(str.strip, text.split(",")))


@dataclass(eq=False, repr=False)
class Column:
    """The column of dbt-duckdb. Subclasses define the differences of other adapters."""

    column: str
    dtype: str
    char_size: int | None = None
    numeric_precision: Any = None
    numeric_scale: Any = None

    TYPE_LABELS: ClassVar[dict[str, str]] = {"STRING": "TEXT"}
    name = property(lambda self: self.column)
    _engine: ClassVar[EngineType]  # see `RenderEnvironment.column_class`
    string_types = split_types("text, character varying, character, varchar")
    float_types = split_types("real, float, float4, float8, double")
    decimal_types = split_types("numeric, decimal")
    integer_types = split_types("""tinyint, smallint, integer, bigint, hugeint, utinyint,
        usmallint, uinteger, ubigint, int, int1, int2, int4, int8, short, long, signed""")
    sized_string_type = "character varying"
    unbounded_types = frozenset[str]()  # `data_type` adds no size to these string types
    parses_catalog_sizes = False  # whether `from_catalog` splits `decimal(9,2)` into its parts

    @classmethod
    def translate_type(cls, dtype: str) -> str:
        return cls.TYPE_LABELS.get(dtype.upper(), dtype)

    @classmethod
    def create(cls, name: str, label_or_dtype: str) -> Self:
        return cls(name, cls.translate_type(label_or_dtype))

    @classmethod
    def from_description(cls, name: str, raw_data_type: str) -> Self:
        if not (match := re.fullmatch(SIZED_TYPE, raw_data_type)):
            return cls(name, raw_data_type)
        dtype, size, scale = match[1], int(match[2]), match[3]
        return cls(name, dtype, None, size, int(scale)) if scale else cls(name, dtype, size)

    @classmethod
    def from_catalog(cls, name: str, type_text: str) -> Self:
        column = cls.from_description(name, type_text)
        has_size = cls.parses_catalog_sizes and (column.is_string() or column.is_numeric())
        return column if has_size else cls(name, type_text)

    @classmethod
    def string_type(cls, size: int) -> str:
        return f"{cls.sized_string_type}({size})"

    @classmethod
    def numeric_type(cls, dtype: str, precision: Any, scale: Any) -> str:
        return dtype if precision is None or scale is None else f"{dtype}({precision},{scale})"

    @property
    def quoted(self) -> str:
        return self._engine.dialect.quote_identifier(str(self.column))

    @property
    def data_type(self) -> str:
        if self.is_numeric():
            return self.numeric_type(self.dtype, self.numeric_precision, self.numeric_scale)
        if self.is_string() and not self._is_unbounded():
            return self.string_type(self.string_size())
        return self.dtype

    expanded_data_type = data_type

    def _is_unbounded(self) -> bool:
        return self.char_size is None and self.dtype.lower() in self.unbounded_types

    def is_string(self) -> bool:
        return self.dtype.lower() in self.string_types

    def is_float(self) -> bool:
        return self.dtype.lower() in self.float_types

    def is_integer(self) -> bool:
        return self.dtype.lower() in self.integer_types

    def is_numeric(self) -> bool:
        return self.dtype.lower() in self.decimal_types

    def is_number(self) -> bool:
        return self.is_integer() or self.is_float() or self.is_numeric()

    def is_struct(self) -> bool:
        return self.dtype.lower().startswith("struct")

    def string_size(self) -> int:
        if not self.is_string():
            message = f"string_size() requires a string type, got {self.dtype} for '{self.column}'"
            raise MkgenError(message, hint="check is_string() first")
        size = None if self.dtype == "text" else self.char_size
        return DEFAULT_STRING_SIZE if size is None else int(size)

    def can_expand_to(self, other_column: Column) -> bool:
        are_strings = self.is_string() and other_column.is_string()
        return are_strings and self.string_size() < other_column.string_size()

    def literal(self, value: Any) -> str:
        return f"{value}::{self.data_type}"

    @property
    def fields(self) -> list[Self]:
        """The members of a struct. A list of structs has none."""
        match = re.fullmatch(r"(?is)struct\s*\((.*)\)", self.dtype)
        return [type(self)(*member) for member in _parse_members(match[1])] if match else []

    def flatten(self) -> list[Self]:
        leaves = [leaf for field in self.fields for leaf in field.flatten()]
        return [type(self)(f"{self.column}.{leaf.column}", leaf.dtype) for leaf in leaves] or [self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.column, self.dtype))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{self._engine.class_prefix}Column({fields})"


def _parse_members(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and types in `a INTEGER, "b, c" DECIMAL(9,2)`."""
    depth = start = 0
    for token in re.finditer(rf"{QUOTED_NAME}|'[^']*'|[(),]", text + ","):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "," and depth == 0:
            member = text[start : token.start()].strip()
            start = token.end()
            if match := re.fullmatch(rf"(?s)({QUOTED_NAME}|\w+)\s+(.+)", member):
                name = match[1]
                yield name[1:-1].replace('""', '"') if name[0] == '"' else name, match[2]
