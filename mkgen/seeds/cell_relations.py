"""Exposes a seed's cells as a SQL relation of text columns named c0, c1 and so on.

DuckDB reads chunks of a file in parallel. If a chunk boundary is in a quoted cell or next to an
invalid row, rows can be lost without an error. So chunks are used only if the row count is known.
"""

import json
import mmap
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from mkgen.model.duckdb_quoting import quote_string
from mkgen.seeds.csv_layout import CsvLayout

NULL_LITERALS = ("", "null", "NULL", "Null")
CHUNK_BYTES = 2**21


class CellRelation(NamedTuple):
    sql: str  # a FROM item
    expected_row_count: int | None = None  # any other count means that the file was misread


def iter_candidate_relations(layout: CsvLayout) -> Iterator[CellRelation]:
    """Yield relations for `layout`, fastest first. If one fails, the next may still succeed."""
    is_line_per_row = all(row.line == last.line + 1 for last, row in pairwise(layout.sample))
    can_split = is_line_per_row and len(layout.column_names) > 1
    if can_split and os.path.getsize(layout.path) > CHUNK_BYTES and _can_duckdb_read(layout):
        yield CellRelation(_format_read_csv(layout, CHUNK_BYTES), _count_data_lines(layout.path))
    yield CellRelation(format_lossless_relation(layout))


def format_lossless_relation(layout: CsvLayout) -> str:
    """Return a FROM item that either produces every row of the file or raises an error."""
    if not _can_duckdb_read(layout):
        return format_inline_relation(layout)
    # A single chunk. With `parallel = false`, an unclosed quote would consume the rest of the file.
    return _format_read_csv(layout, os.path.getsize(layout.path) + 1)


def format_inline_relation(layout: CsvLayout) -> str:
    """Embed rows from Python's reader, which accepts mixed line endings and extra delimiters."""
    rows = [[None if c in NULL_LITERALS else c for c in row.cells] for row in layout.iter_rows()]
    json_literal = quote_string(json.dumps(rows, separators=(",", ":")))
    cells = ", ".join(f"r[{index + 1}] as c{index}" for index in range(len(layout.column_names)))
    rows_sql = f"select unnest(from_json({json_literal}, '[[\"varchar\"]]')) as r"
    return f"(select {cells} from ({rows_sql})) as cells"


def _can_duckdb_read(layout: CsvLayout) -> bool:
    """Return False for a file on which `read_csv` would lose or add rows instead of failing."""
    if layout.header.line > 1 or re.search("[\r\n]", "".join(layout.header.cells)):
        return False
    with open(layout.path, "rb") as file:
        if len(layout.column_names) > 1:
            # In a CRLF file, `read_csv` drops a space that follows a bare CR.
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
                return mapping.find(b"\r") < 0 or mapping.find(b"\r ") < 0
        # In a single-column file, half of an unexpected line ending is parsed as a row.
        content = file.read()
    return b"\r" not in content or len({content.count(end) for end in (b"\r", b"\n", b"\r\n")}) == 1


def _format_read_csv(layout: CsvLayout, chunk_bytes: int) -> str:
    """Return a call of DuckDB's `read_csv` in strict mode, which rejects an irregular file."""
    pattern = re.sub(r"[*?[]", r"[\g<0>]", os.path.abspath(layout.path))
    columns = ", ".join(f"c{index}: 'varchar'" for index in range(len(layout.column_names)))
    return (
        f"read_csv({quote_string(pattern)}, auto_detect = false, header = true, "
        f"delim = {quote_string(layout.delimiter)}, "
        "quote = '\"', escape = '\"', strict_mode = true, hive_partitioning = false, "
        f"buffer_size = {chunk_bytes}, max_line_size = {chunk_bytes}, "
        f"nullstr = {list(NULL_LITERALS)}, columns = {{{columns}}}) as cells"
    )


def _count_data_lines(path: str) -> int:
    """Return the number of lines in `path`, excluding the header and trailing blank lines."""
    newline_count, last_block = 0, b""
    with open(path, "rb") as file:
        while block := file.read(2**18):
            newline_count, last_block = newline_count + block.count(b"\n"), block
    return newline_count - last_block[len(last_block.rstrip(b"\r\n")) :].count(b"\n")
