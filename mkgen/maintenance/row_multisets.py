"""Compares a table with a query as multisets of rows. Needs no temporary table.

The query runs once if the fingerprints are equal, and otherwise twice. The second run reduces each
row to a hash of its exact columns and the values of its floating-point columns.
"""

import itertools
from operator import itemgetter
from typing import NamedTuple

lazy from sqlglot import errors, exp

from mkgen.engines.connection import Connection
from mkgen.maintenance.float_matching import Tolerance, list_unmatched_counts
from mkgen.sql.dialect import Schema, SqlDialect
from mkgen.state.fingerprint import Fingerprint, compute_fingerprint

# The error of a sum that cancels is relative to its terms, which the result does not show.
ABSOLUTE_TOLERANCE = 1e-7
DOUBLE_TOLERANCE = Tolerance(1e-9, ABSOLUTE_TOLERANCE)
SINGLE_TOLERANCE = Tolerance(1e-5, ABSOLUTE_TOLERANCE)


class RowDifference(NamedTuple):
    row_count: int  # of the table
    missing_count: int = 0  # rows that only the query has
    extra_count: int = 0  # rows that only the table has
    columns: tuple[str, ...] = ()  # those known to differ, if the row counts are equal
    is_identical: bool = True  # even in the last bit of every float


class _FloatColumn(NamedTuple):
    name: str
    fetch_type: str  # the other leaves of a nested type are text, which a driver cannot round
    is_nested: bool
    tolerance: Tolerance


def compute_row_fingerprint(
    connection: Connection, sql: str, schema: Schema, is_ordered: bool = False
) -> Fingerprint:
    """Columns are identified by index. A type without a reliable hash is hashed as text."""
    return compute_fingerprint(
        connection, *_format_hashable_source(connection.dialect, sql, schema), (), is_ordered
    )


def compare_multisets(
    connection: Connection, table_sql: str, query_sql: str, schema: Schema, has_float_noise: bool
) -> RowDifference:
    """Both queries must have `schema`. Without `has_float_noise`, floats must be equal."""
    stored, fresh = (compute_row_fingerprint(connection, q, schema) for q in (table_sql, query_sql))
    if stored == fresh:
        return RowDifference(stored.row_count)
    floats = _find_float_columns(connection.dialect, stored.schema, has_float_noise)
    sql = _build_surplus_sql(connection.dialect, table_sql, query_sql, schema, floats)
    tolerances = [column.tolerance for column in floats]
    missing_count = extra_count = 0
    for row_hash, group in itertools.groupby(connection.stream_rows(sql), itemgetter(0)):
        rows = [(int(surplus), values) for _, surplus, *values in group]
        is_total = row_hash is None
        for count in (n for n, _ in rows) if is_total else list_unmatched_counts(rows, tolerances):
            missing_count += max(count, 0)
            extra_count += max(-count, 0)
    noisy_names = {column.name for column in floats if has_float_noise}
    indexes = [i for i in range(len(schema)) if stored.sums.get((i,)) != fresh.sums.get((i,))]
    indexes = [index for index in indexes if stored.schema[index][0] not in noisy_names] or indexes
    columns = tuple(schema[index][0] for index in indexes if stored.row_count == fresh.row_count)
    return RowDifference(stored.row_count, missing_count, extra_count, columns, is_identical=False)


def _format_hashable_source(dialect: SqlDialect, sql: str, schema: Schema) -> tuple[str, Schema]:
    """Return a FROM item for `sql` with the columns c0, c1 and so on, and its schema."""
    aliases = [f"c{index}" for index in range(len(schema))]
    outputs, hashable_schema = [], []
    for alias, (_, data_type) in zip(aliases, schema, strict=True):
        is_hashable = dialect.format_value_hash(alias, data_type)
        value = alias if is_hashable else dialect.format_cast_to_text(alias, data_type)
        outputs.append(f"{value} as {dialect.quote_identifier(alias)}")
        hashable_schema.append((alias, data_type if is_hashable else "VARCHAR"))
    source = dialect.format_renamed_source(sql, "renamed", aliases)
    return f"(select {', '.join(outputs)} from {source}) as hashable", tuple(hashable_schema)


def _find_float_columns(dialect: SqlDialect, schema: Schema, has_noise: bool) -> list[_FloatColumn]:
    columns = []
    for name, data_type in schema:
        try:
            root = exp.DataType.build(data_type, dialect=dialect.sqlglot_name)
        except errors.SqlglotError:
            continue
        leaves = [t for t in root.find_all(exp.DataType) if not t.is_type("array", "map", "struct")]
        floats = [leaf for leaf in leaves if leaf.is_type("float", "double")]
        if not floats:
            continue
        is_double = any(leaf.is_type("double") for leaf in floats)
        tolerance = DOUBLE_TOLERANCE if is_double else SINGLE_TOLERANCE
        for leaf in leaves:
            if not leaf.is_type("float", "double"):
                leaf.replace(exp.DataType.build("varchar"))
        is_nested = leaves[0] is not root
        nested_type = root.sql(dialect.sqlglot_name) if dialect.has_nested_casts else data_type
        fetch_type = nested_type if is_nested else dialect.double_type
        tolerance = tolerance if has_noise else Tolerance()
        columns.append(_FloatColumn(name, fetch_type, is_nested, tolerance))
    return columns


def _build_surplus_sql(
    dialect: SqlDialect, table_sql: str, query_sql: str, schema: Schema, floats: list[_FloatColumn]
) -> str:
    """Return a query for `row_hash`, `surplus` and the values of `floats`, sorted by `row_hash`.

    `surplus` is a row's count in the query minus its count in the table. Where `row_hash` is NULL,
    it is the total of the rows that can have no partner. The caller must pair the others.
    """
    float_names = {column.name for column in floats}
    values = "".join(f", f{index}" for index in range(len(floats)))
    quote = dialect.quote_identifier
    sides = []
    for sign, sql in ((-1, table_sql), (1, query_sql)):
        source, hashable_schema = _format_hashable_source(dialect, sql, schema)
        exact = [(quote(name), type_) for name, type_ in hashable_schema if name not in float_names]
        hashes = [str(dialect.format_value_hash(*column)) for column in exact]
        outputs = [f"{dialect.format_combined_hash(hashes) if hashes else 0} as row_hash"]
        outputs += [
            f"cast({quote(c.name)} as {c.fetch_type}) as f{i}" for i, c in enumerate(floats)
        ]
        sides.append(f"select {sign} as side, {', '.join(outputs)} from {source}")
    rows = (
        f"select row_hash, cast(sum(side) as bigint) as surplus{values}"
        f" from ({' union all '.join(sides)}) as both_sides"
        f" group by row_hash{values} having sum(side) <> 0"
    )
    may_pair = "false"
    if floats:
        has_nested = any(column.is_nested for column in floats)
        rows = rows if has_nested else _remove_close_pairs(rows, floats)
        window = "over (partition by row_hash)"
        may_pair = f"min(surplus) {window} < 0 and max(surplus) {window} > 0"
        # A single pair of scalar rows has already been compared.
        may_pair += "" if has_nested else f" and count(*) {window} > 2"
    keys = ["row_hash", *(f"f{index}" for index in range(len(floats)))]
    row_hash, *masked = (f"case when may_pair then {key} end" for key in keys)
    return (
        f"select {', '.join([row_hash, 'sum(surplus)', *masked])}"
        f" from (select remaining.*, {may_pair} as may_pair from ({rows}) as remaining) as flagged"
        f" group by {', '.join([row_hash, 'surplus > 0', *masked])} order by 1"
    )


def _remove_close_pairs(rows_sql: str, floats: list[_FloatColumn]) -> str:
    """Pair the sides of each `row_hash` in sorted order, and remove the pairs that are close.

    This leaves few rows to fetch. Noise may change the order, so the rest must be paired again.
    """
    names = [f"f{index}" for index in range(len(floats))]
    values = ", ".join(names)
    rank = f"row_number() over (partition by row_hash, surplus > 0 order by {values}) as pair_rank"
    window = "over (partition by row_hash, pair_rank)"
    get_side = f"max(case when surplus {{}} 0 then {{}} end) {window}".format
    sides = ", ".join(
        f"{get_side('<', n)} as old_{n}, {get_side('>', n)} as new_{n}" for n in names
    )
    conditions = [
        c.tolerance.format_condition(f"old_f{i}", f"new_f{i}") for i, c in enumerate(floats)
    ]
    return (
        f"select row_hash, surplus, {values} from ("
        f"select ranked.*, sum(surplus) {window} as balance, {sides}"
        f" from (select netted.*, {rank} from ({rows_sql}) as netted) as ranked"
        f") as paired where not (balance = 0 and {' and '.join(conditions)})"
    )
