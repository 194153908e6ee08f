"""Where dbt-trino's classes differ from the defaults."""

from typing import ClassVar

from mkgen.render.dbt_api.column import Column, split_types

MAX_STRING_SIZE = 2**31 - 2


class TrinoColumn(Column):
    TYPE_LABELS: ClassVar[dict[str, str]] = {"STRING": "VARCHAR", "FLOAT": "DOUBLE"}
    string_types = split_types("varchar, char")
    float_types = split_types("real, double, double precision")
    decimal_types = split_types("decimal")
    integer_types = split_types("tinyint, smallint, int, integer, bigint")
    sized_string_type = "varchar"
    unbounded_types = split_types("varchar")
    parses_catalog_sizes = True

    def string_size(self) -> int:
        return MAX_STRING_SIZE if self._is_unbounded() else super().string_size()
