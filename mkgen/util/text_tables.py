"""Formats tables, counts and lists for a terminal, and CSV that distinguishes NULL from ''."""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import starmap
lazy import csv

MAX_CELL_WIDTH = 40
MAX_LISTED_NAMES = 3
_CSV_SPECIAL_CHARACTER = re.compile(r'[",\r\n]')


def format_table(
    column_names: Sequence[str],
    rows: Sequence[Sequence[object]],
    max_width: int = MAX_CELL_WIDTH,
    numeric_indexes: Collection[int] = (),
) -> str:
    """Truncate cells to `max_width`, and right-align the columns at `numeric_indexes`."""
    lines = [[_format_cell(value, max_width) for value in row] for row in (column_names, *rows)]
    widths = [max(map(_get_display_width, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - _get_display_width(cell))
        return padding + cell if index in numeric_indexes else cell + padding

    return "\n".join("  ".join(starmap(pad_cell, enumerate(line))).rstrip() for line in lines)


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that data cannot send control sequences to a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_name_list(names: Sequence[str], conjunction: str = "and", separator: str = ", ") -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    suffix = f" {conjunction} {omitted_count:,} more" if omitted_count > 0 else ""
    return separator.join(names[:MAX_LISTED_NAMES]) + suffix


def format_csv_line(cells: Iterable[str | None]) -> str:
    """Write NULL as an empty field and '' as a quoted one, as DuckDB and PostgreSQL do."""
    # `csv.QUOTE_NOTNULL` would quote every number, and rejects a row that is a single NULL.
    return ",".join([_format_csv_field(cell) for cell in cells]) + "\n"


def parse_csv_rows(lines: Iterable[str]) -> Iterator[tuple[str | None, ...]]:
    """The inverse of `format_csv_line`. An empty line is a row with a single NULL."""
    csv.field_size_limit(sys.maxsize)
    return (tuple(row) or (None,) for row in csv.reader(lines, quoting=csv.QUOTE_NOTNULL))


def _format_csv_field(cell: str | None) -> str:
    if cell == "" or (cell and _CSV_SPECIAL_CHARACTER.search(cell)):
        return '"' + cell.replace('"', '""') + '"'
    return cell or ""


def _format_cell(value: object, max_width: int) -> str:
    if value is None:
        return "NULL"
    text = str(value)
    if text in ("", "NULL") or text != text.strip(" "):
        text = f"'{text}'"
    text = escape_control_characters(text[: max_width + 1])
    return text if len(text) <= max_width else f"{text[: max_width - 1]}…"


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    base_characters = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in base_characters)
