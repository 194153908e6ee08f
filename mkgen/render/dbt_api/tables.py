"""Query results for templates. agate is imported only when a template accesses a table."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache, cached_property
from typing import Any, NamedTuple

lazy import agate

type Row = tuple[Any, ...]

CELL_TYPES: dict[type, str] = {int: "integer", Decimal: "number", bool: "boolean", str: "text"}
CELL_TYPES |= {date: "date", datetime: "datetime"}
_RESULT_KEYS = ("response", "data", "table")


class Response(NamedTuple):
    code: str | None = None
    rows_affected: int | None = None
    message: str = "OK"

    def __str__(self) -> str:
        return str(self.message)


class StatementResult(Mapping[str, Any]):
    """The return value of `load_result`."""

    def __init__(self, names: Sequence[str], rows: Sequence[Row], response: Any) -> None:
        self._names, self._rows, self.response = names, rows, response

    @property
    def column_names(self) -> list[str]:
        """Those of `table`, without the cost of importing agate."""
        return _deduplicate_names(self._names)

    @cached_property
    def data(self) -> list[Row]:
        return _convert_rows(self._rows)

    @cached_property
    def table(self) -> Any:
        return create_agate_table(self._names, self._rows)

    def __getitem__(self, key: str) -> Any:
        if key not in _RESULT_KEYS:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(_RESULT_KEYS)

    def __len__(self) -> int:
        return len(_RESULT_KEYS)


class ResultStore(dict[str, StatementResult]):
    def load_result(self, name: str) -> StatementResult | None:
        return self.get(name)

    def store_result(
        self, name: str, response: Any = None, agate_table: Any = None, result: Any = None
    ) -> str:
        if result is None:
            names = list(agate_table.column_names) if agate_table is not None else []
            result = StatementResult(names, [tuple(row) for row in agate_table or ()], response)
        self[name] = result
        return ""

    def store_raw_result(
        self,
        name: str,
        message: str = "",
        code: str | None = None,
        rows_affected: int | None = None,
        agate_table: Any = None,
    ) -> str:
        return self.store_result(name, Response(code, rows_affected, message), agate_table)


def create_agate_table(names: Sequence[str], rows: Sequence[Row]) -> Any:
    cells = _convert_rows(rows)
    types = [_infer_type([row[i] for row in cells]) for i in range(len(names))]
    return agate.Table(cells, _deduplicate_names(names), [_get_agate_types()[t] for t in types])


def infer_column_type(table: Any, index: int) -> str:
    """Return a value of CELL_TYPES. Numbers without a fraction are integers."""
    values = table.columns[index].values_without_nulls()
    cell_type = _infer_type(values)
    is_integral = cell_type == "number" and all(v.is_finite() and v == int(v) for v in values)
    return "integer" if is_integral else cell_type


def _convert_rows(rows: Sequence[Row]) -> list[Row]:
    return [tuple(map(_convert_cell, row)) for row in rows]


def _convert_cell(value: Any) -> Any:
    if value is None or type(value) in CELL_TYPES:
        return value
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=_serialize_value)
    return str(value)


def _serialize_value(value: Any) -> float | str:
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _infer_type(values: Sequence[Any]) -> str:
    types = {CELL_TYPES.get(type(value), "text") for value in values if value is not None}
    if types <= {"integer", "number"}:
        return "number" if "number" in types else "integer"
    return types.pop() if len(types) == 1 else "text"


def _deduplicate_names(names: Sequence[str]) -> list[str]:
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
    return unique_names


@cache
def _get_agate_types() -> dict[str, Any]:
    class Integer(agate.DataType):  # type: ignore[misc]
        """Preserves an int, which agate's Number would convert to a Decimal."""

        def cast(self, value: Any) -> Any:
            return value

        jsonify = cast

    types = {"integer": Integer(), "number": agate.Number(), "text": agate.Text(cast_nulls=False)}
    return types | {"boolean": agate.Boolean(), "date": agate.Date(), "datetime": agate.DateTime()}
