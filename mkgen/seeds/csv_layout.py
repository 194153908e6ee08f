"""Reads a seed file, and detects its layout: its delimiter, header and column names."""

import csv
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from string import ascii_lowercase
from typing import NamedTuple

from mkgen.errors import MkgenError

MAX_CELL_LENGTH = 2**31 - 1
SAMPLE_ROW_COUNT = 1000  # for type inference
LAYOUT_ROW_COUNT = 20  # for delimiter and header detection
DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_is_numeric = re.compile(r"\s*[-+]?[0-9][-0-9.,:/ ]*").fullmatch


class CsvRecord(NamedTuple):
    line: int  # the number of its first line
    cells: list[str]

    @property
    def nonblank_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class CsvLayout(NamedTuple):
    path: str
    delimiter: str
    header: CsvRecord
    column_names: tuple[str, ...]
    sample: list[CsvRecord]  # the first records after the header, with any number of cells
    is_fully_sampled: bool
    warnings: tuple[str, ...]

    def iter_rows(self) -> Iterator[CsvRecord]:
        """Yield every data row of the file, with exactly one cell per column."""
        width = len(self.column_names)
        for record in _read_records(self.path, self.delimiter, strict=True):
            line, cells = record
            if line <= self.header.line:
                continue
            if len(cells) == width:
                yield record
            elif width == 1 and not cells:
                yield CsvRecord(line, [""])
            elif len(cells) > width and not "".join(cells[width:]).strip():
                yield CsvRecord(line, cells[:width])
            elif record.nonblank_count:
                raise self._create_cell_count_error(record)

    def _create_cell_count_error(self, record: CsvRecord) -> MkgenError:
        cell_count, width = len(record.cells), len(self.column_names)
        if cell_count > width:
            hint = f"quote each cell that contains the delimiter {self.delimiter!r}"
            if record.line == next(r.line for r in [*self.sample, record] if r.nonblank_count):
                hint += f"; if line {self.header.line} is a title, remove it"
        else:
            hint = f"add a {self.delimiter!r} for each empty cell; remove the row if it is not data"
        message = f"this row has {cell_count} {'cell' if cell_count == 1 else 'cells'}"
        message += f", but the header on line {self.header.line} has {width}"
        return MkgenError(message, path=self.path, line=record.line, hint=hint)


def read_csv_layout(path: str, configured_delimiter: str | None) -> CsvLayout:
    """Return the layout of `path`. The delimiter is detected only if none is configured."""
    if configured_delimiter is not None and not re.fullmatch(r'[^"\r\n]', configured_delimiter):
        message = "`delimiter` must be one character other than a quote or a line ending"
        hint = 'in YAML, write a tab as "\\t", in double quotes'
        raise MkgenError(f"{message}, got {configured_delimiter!r}", path=path, hint=hint)
    directive = _read_sep_directive(path)
    explicit_delimiter = configured_delimiter or directive
    delimiter = explicit_delimiter or _detect_delimiter(path)
    records = _read_first_records(path, delimiter, SAMPLE_ROW_COUNT, offset=1 if directive else 0)
    nonblank = list(islice((r for r in records if r.nonblank_count), LAYOUT_ROW_COUNT))
    if not nonblank:
        raise MkgenError("the seed is empty", path=path, hint="add a header line of column names")
    header = _find_header(nonblank)
    sample = [record for record in records if record.line > header.line]
    names, messages = _build_column_names(header.cells)
    if not explicit_delimiter and delimiter != ",":
        messages.append(f"read with {DELIMITER_NAMES[delimiter]}; set `delimiter` to confirm it")
    elif len(names) == 1 and any(candidate in names[0] for candidate in DELIMITER_NAMES):
        messages.append(f"read as a single column, because the delimiter is {delimiter!r}")
    problems = [(header.line, message) for message in messages]
    if header != nonblank[0]:
        problems.append((nonblank[0].line, f"skipped as a title: the header is line {header.line}"))
    problems += _find_suspicious_rows(header, sample)
    warnings = tuple(f"{path}:{line}: {message}" for line, message in problems)
    is_fully_sampled = len(records) < SAMPLE_ROW_COUNT
    return CsvLayout(path, delimiter, header, names, sample, is_fully_sampled, warnings)


def _read_records(path: str, delimiter: str, *, strict: bool) -> Generator[CsvRecord]:
    """Yield the records of `path`. A misplaced quote is an error only if `strict` is set."""
    csv.field_size_limit(MAX_CELL_LENGTH)
    line = 1
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, strict=strict)
            for cells in reader:
                if line == 1 and "\0" in "".join(cells):
                    raise _create_encoding_error(path, line)
                yield CsvRecord(line, cells)
                line = reader.line_num + 1
    except UnicodeDecodeError:
        with open(path, encoding="utf-8", errors="replace") as file:
            invalid_lines = (number for number, text in enumerate(file, 1) if "\ufffd" in text)
            raise _create_encoding_error(path, next(invalid_lines, None)) from None
    except csv.Error:
        message = "a quoted cell is not closed, or has text after its closing quote"
        hint = 'enclose the whole cell in quotes, and escape each quote inside it as ""'
        raise MkgenError(message, path=path, line=line, hint=hint) from None
    except OSError as error:
        raise MkgenError(f"cannot read the seed: {error.strerror}", path=path) from None


def _create_encoding_error(path: str, line: int | None) -> MkgenError:
    excerpt = " " if line == 1 else None  # a workbook or UTF-16 file has no printable excerpt
    message, hint = "the file's encoding is not UTF-8", 'save it as UTF-8 (in Excel, "CSV UTF-8")'
    return MkgenError(message, path=path, line=line, excerpt=excerpt, hint=hint)


def _read_first_records(path: str, delimiter: str, count: int, offset: int = 0) -> list[CsvRecord]:
    with closing(_read_records(path, delimiter, strict=False)) as records:
        return list(islice(records, offset, offset + count))


def _read_sep_directive(path: str) -> str | None:
    """Return the delimiter that a first line such as Excel's `sep=;` declares, or None."""
    for record in _read_first_records(path, "\0", 1):
        if match := re.fullmatch(r"(?i)sep=([^\"])\1*", "".join(record.cells)):
            return match[1]
    return None


def _detect_delimiter(path: str) -> str:
    """Prefer a delimiter that gives rows of equal width, comma first; else one that splits."""
    ranks = {}
    for delimiter in DELIMITER_NAMES:
        records = _read_first_records(path, delimiter, LAYOUT_ROW_COUNT)
        if not (nonblank := [record for record in records if record.nonblank_count]):
            continue
        header = _find_header(nonblank)
        width = len(header.cells)
        is_uniform = all(len(row.cells) == width for row in nonblank if row.line > header.line)
        if width > 1 and is_uniform and delimiter == ",":
            return delimiter
        # A delimiter that splits the first line ranks above one that requires skipping a title.
        ranks[delimiter] = (is_uniform, header == nonblank[0], width) if width > 1 else ()
    return max(ranks, key=ranks.__getitem__, default=",")


def _find_header(records: list[CsvRecord]) -> CsvRecord:
    """Return the first record, unless single-cell titles precede a text row over numeric data."""
    for index, record in enumerate(records):
        if record.nonblank_count == 1 and record.cells[0].strip():
            continue
        width, data_rows = len(record.cells), records[index + 1 :]
        is_text = record.nonblank_count == width and not any(map(_is_numeric, record.cells))
        if index and is_text and _has_numeric_column(data_rows, width):
            return record
        break
    return records[0]


def _has_numeric_column(rows: list[CsvRecord], width: int) -> bool:
    return all(len(row.cells) == width for row in rows) and any(
        any(column) and all(_is_numeric(cell) for cell in column if cell)
        for column in zip(*(row.cells for row in rows), strict=True)
    )


def _build_column_names(header_cells: list[str]) -> tuple[tuple[str, ...], list[str]]:
    """Return names and warnings. As in dbt, a blank name is a letter and a second `a` is `a_2`."""
    names: dict[str, str] = {}
    warnings = []
    for index, cell in enumerate(header_cells):
        name = stem = cell.strip() or ascii_lowercase[index % 26] * (index // 26 + 1)
        suffix = 1
        while name.lower() in names:
            suffix += 1
            name = f"{stem}_{suffix}"
        if name != cell.strip():
            problem = "has a duplicate name" if cell.strip() else "has no name"
            warnings.append(f"column {index + 1} {problem}, and is loaded as '{name}'")
        names[name.lower()] = name
    return tuple(names.values()), warnings


def _find_suspicious_rows(header: CsvRecord, sample: list[CsvRecord]) -> Iterator[tuple[int, str]]:
    """Yield the line number and a warning for the first empty row and first repeated header."""
    width = len(header.cells)
    empty_lines = (line for line, cells in sample if not any(cells) and width in (1, len(cells)))
    if line := next(empty_lines, None):
        yield line, "a row of empty cells is loaded as a row of nulls; remove it if unintended"
    header_lines = (line for line, cells in sample if width > 1 and cells == header.cells)
    if line := next(header_lines, None):
        yield line, "this row repeats the header, and makes every column text"
