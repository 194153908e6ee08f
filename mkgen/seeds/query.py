"""Infers the type rule of each seed column, and builds the query that applies the rules."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mkgen.errors import DatabaseError
from mkgen.model.duckdb_quoting import quote_identifier
from mkgen.seeds import cell_relations, column_inference, type_rules
from mkgen.seeds.cell_relations import CellRelation
from mkgen.seeds.column_inference import SeedColumn, advance_rule, infer_from_sample, iter_warnings
from mkgen.seeds.csv_layout import CsvLayout, read_csv_layout
from mkgen.seeds.type_rules import CAST_VALUE, CELL

type FetchRows = Callable[[str], list[tuple[Any, ...]]]
type CreateTable = Callable[[SeedQuery], object]

# A failed speculative load corrects one column. `infer_types` corrects all, and costs two loads.
MAX_SPECULATIVE_LOADS = 3
_MISMATCH_ERROR = re.compile(r"mismatch in column (\d+): ([0-9A-F]*)")


class SeedQuery(NamedTuple):
    sql: str  # selects the seed's rows in file order, with their final names and types
    columns: tuple[tuple[str, str], ...]  # name and type
    warnings: list[str]
    expected_row_count: int | None  # if set, a table with another row count must be discarded


def load_speculatively(
    create_table: CreateTable, path: str, delimiter: str | None, column_types: Mapping[str, str]
) -> SeedQuery | None:
    """Call `create_table` with a query that has the sample's types and fails on a mismatch.

    A failed call may be retried. Return the query that succeeded; None requires `infer_types`.
    """
    layout = read_csv_layout(path, delimiter)
    for relation in cell_relations.iter_candidate_relations(layout):
        try:
            return _load_relation(create_table, layout, relation, column_types)
        except DatabaseError as error:
            if error.message.upper().startswith("INTERRUPT"):
                raise
    return None


def _load_relation(
    create_table: CreateTable, layout: CsvLayout, relation: CellRelation, types: Mapping[str, str]
) -> SeedQuery | None:
    columns = infer_from_sample(layout, types)
    for _ in range(MAX_SPECULATIVE_LOADS):
        query = _build_query(layout, relation, columns, types)
        try:
            create_table(query)
            return query
        except DatabaseError as error:
            if not (mismatch := _MISMATCH_ERROR.search(error.message)):
                raise
        if (column := columns[int(mismatch[1])]).declared_type:
            break
        column = advance_rule(layout, column, bytes.fromhex(mismatch[2]).decode())
        if column.rule is type_rules.UNSIZED_DECIMAL:
            break
        columns[column.column_index] = column
    return None


def infer_types(
    fetch_rows: FetchRows, path: str, delimiter: str | None, column_types: Mapping[str, str]
) -> SeedQuery:
    """Scan all of `path`, and return a query whose types are valid for every cell."""
    layout = read_csv_layout(path, delimiter)
    from_sql = cell_relations.format_lossless_relation(layout)
    columns = infer_from_sample(layout, column_types)
    for column in columns:
        if sql_type := column.declared_type:
            try:
                fetch_rows(f"select cast(null as {sql_type})")
            except DatabaseError:
                raise column_inference.create_type_error(layout, column.name, sql_type) from None
    try:
        mismatches = _find_mismatches(fetch_rows, from_sql, columns)
    except DatabaseError:
        from_sql = cell_relations.format_inline_relation(layout)
        mismatches = _find_mismatches(fetch_rows, from_sql, columns)
    while mismatches:
        for index, cell in mismatches.items():
            columns[index] = advance_rule(layout, columns[index], cell)
        pending = [columns[i] for i in mismatches if columns[i].rule is not type_rules.TEXT]
        mismatches = _find_mismatches(fetch_rows, from_sql, pending) if pending else {}
    columns = [_finalize_column(fetch_rows, layout, from_sql, column) for column in columns]
    return _build_query(layout, CellRelation(from_sql), columns, column_types)


def _build_query(
    layout: CsvLayout, relation: CellRelation, columns: list[SeedColumn], types: Mapping[str, str]
) -> SeedQuery:
    values = ", ".join(f"{_format_value(c)} as {quote_identifier(c.name)}" for c in columns)
    cast_columns = [c for c in columns if c.needs_validation and not c.rule.is_verbatim]
    return SeedQuery(
        f"select {values} from {_add_casts(relation.sql, cast_columns)}",
        tuple((column.name, column.rule.sql_type) for column in columns),
        list(iter_warnings(layout, columns, types)),
        relation.expected_row_count,
    )


def _format_value(column: SeedColumn) -> str:
    if column.rule.is_verbatim or not column.needs_validation:
        return column.format_sql(column.rule.unvalidated_sql)
    # The cell is hex-encoded so that it cannot be confused with the rest of the error message.
    error_sql = f"error('mismatch in column {column.column_index}: ' || hex({CELL}))"
    return column.format_sql(column.rule.format_case(CAST_VALUE, error_sql))


def _add_casts(from_sql: str, columns: list[SeedColumn]) -> str:
    """Wrap `from_sql` in a subquery that evaluates the cast of each of `columns` only once."""
    casts = "".join(c.format_sql(f", {c.rule.try_cast_sql} as {CAST_VALUE}") for c in columns)
    return f"(select *{casts} from {from_sql}) as casts" if casts else from_sql


def _find_mismatches(fetch: FetchRows, from_sql: str, columns: list[SeedColumn]) -> dict[int, str]:
    """Return the first cell of each column that fails its rule, by column index, in one scan."""
    aggregates = [c.format_sql(f"any_value({c.rule.format_case('null', CELL)})") for c in columns]
    # Counting makes DuckDB decode even the columns whose rule accepts any cell.
    aggregates += [column.format_sql(f"count({CELL})") for column in columns]
    cells = fetch(f"select {', '.join(aggregates)} from {_add_casts(from_sql, columns)}")[0]
    pairs = zip(columns, cells, strict=False)
    return {column.column_index: cell for column, cell in pairs if cell is not None}


def _finalize_column(
    fetch_rows: FetchRows, layout: CsvLayout, from_sql: str, column: SeedColumn
) -> SeedColumn:
    """Raise the rule's error or size its decimal type. All cells of `column` pass the rule."""
    if problem := column.rule.error:
        raise column_inference.create_cell_error(layout, column, column.mismatches[-1:], problem)
    if column.rule is not type_rules.UNSIZED_DECIMAL:
        return column
    sizes = column.format_sql(f"max({type_rules.INTEGER_DIGITS_SQL}), max({type_rules.SCALE_SQL})")
    integer_digits, scale = fetch_rows(f"select {sizes} from {from_sql}")[0]
    return column._replace(rules=(type_rules.build_decimal_rule(integer_digits, scale),))
