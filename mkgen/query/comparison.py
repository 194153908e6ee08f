"""Compares the rows of two queries inside the engine, in one pass.

Values are compared as text, which every type can be cast to. Rows are matched by GROUP BY, under
which NULL equals NULL on every engine.
"""

import enum
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from mkgen.engines.connection import Connection, Row
from mkgen.errors import MkgenError, suggest_name
from mkgen.query.formats import NUMERIC_TYPE
from mkgen.sql.dialect import Schema, SqlDialect

_TEXT_TYPE = re.compile(r"varchar.*|text|char.*|string", re.IGNORECASE)


class RowStatus(enum.StrEnum):
    ADDED = enum.auto()
    REMOVED = enum.auto()
    CHANGED = enum.auto()


class TextQuery(NamedTuple):
    sql: str  # returns every value as text
    schema: Schema  # the types before the cast


class ValueChange(NamedTuple):
    key: Row
    column: str
    before: str | None
    after: str | None


class Comparison(NamedTuple):
    old_schema: Schema
    new_schema: Schema
    key: tuple[str, ...]  # empty if whole rows were compared
    old_row_count: int
    row_counts: dict[RowStatus, int]
    change_counts: dict[str, int]  # the number of changed rows, by column
    added_rows: list[Row]
    removed_rows: list[Row]
    changes: list[ValueChange]
    rejected_key: Sequence[str] = ()  # the requested key, if it is not unique

    @property
    def new_row_count(self) -> int:
        added_count, removed_count, _ = (self.row_counts[status] for status in RowStatus)
        return self.old_row_count + added_count - removed_count


def compare_rows(
    connection: Connection, old: TextQuery, new: TextQuery, key: Sequence[str], sample_size: int
) -> Comparison:
    """Compare `old` and `new` in the columns that both have."""
    pairs = match_columns(old.schema, new.schema)
    names = [new.schema[new_index][0] for _, new_index in pairs]
    lower_names = [name.lower() for name in names]
    for name in key:
        if name.lower() not in lower_names:
            hint = suggest_name(name, names)
            raise MkgenError(f"the key '{name}' is not a column on both sides", hint=hint)
    key_indexes = [lower_names.index(name.lower()) for name in key]
    sql = _build_sample_sql(connection, old, new, key_indexes, max(sample_size, 1))
    row_counts = dict.fromkeys(RowStatus, 0)
    change_totals = []
    samples: dict[RowStatus, list[Row]] = {status: [] for status in RowStatus}
    # A sample row has the old values, the new values, the change flags and the flags' totals.
    new_start, flag_start = len(old.schema), len(old.schema) + len(new.schema)
    for status, row_count, rank, *values in connection.execute(sql).rows:
        if status == "duplicate":
            return compare_rows(connection, old, new, (), sample_size)._replace(rejected_key=key)
        row_counts[status] = int(row_count)
        samples[status] += [tuple(values)] if rank <= sample_size else []
        if status == RowStatus.CHANGED:
            change_totals = values[flag_start + len(pairs) :]
    return Comparison(
        old.schema,
        new.schema,
        tuple(names[index] for index in key_indexes),
        connection.fetch_value(f"select count(*) from ({old.sql}) as old_rows"),
        row_counts,
        {name: int(total) for name, total in zip(names, change_totals, strict=False) if total},
        added_rows=[row[new_start:flag_start] for row in samples[RowStatus.ADDED]],
        removed_rows=[row[:new_start] for row in samples[RowStatus.REMOVED]],
        changes=[
            ValueChange(key_values, names[index], row[old_index], row[new_start + new_index])
            for row in samples[RowStatus.CHANGED]
            for key_values in [tuple(row[pairs[index][0]] for index in key_indexes)]
            for index, (old_index, new_index) in enumerate(pairs)
            if row[flag_start + index]
        ],
    )


def match_columns(old: Schema, new: Schema) -> list[tuple[int, int]]:
    """Return the indexes in `old` and in `new` of each column that both have."""
    old_indexes = {name.lower(): index for index, (name, _) in enumerate(old)}
    new_names = enumerate(name.lower() for name, _ in new)
    return [(old_indexes[name], index) for index, name in new_names if name in old_indexes]


def _list_aliases(old: TextQuery, new: TextQuery) -> list[str]:
    old_aliases = [f"old{index}" for index in range(len(old.schema))]
    return old_aliases + [f"new{index}" for index in range(len(new.schema))]


def _build_matching_sql(
    connection: Connection, old: TextQuery, new: TextQuery, key_indexes: list[int]
) -> str:
    """Return a query with one row per key: its counts, both sides' values and the change flags."""
    aliases, sides = _list_aliases(old, new), {"old": old, "new": new}
    dialect = connection.dialect
    null = f"cast(null as {dialect.text_type})"
    columns = {side: [a if a.startswith(side) else null for a in aliases] for side in sides}
    outputs = ["count(*) - sum(is_new) as old_count", "sum(is_new) as new_count"]
    outputs += [f"max({alias}) as {alias}" for alias in aliases]
    group_terms = []
    for index, (old_index, new_index) in enumerate(match_columns(old.schema, new.schema)):
        types = {old.schema[old_index][1], new.schema[new_index][1]}
        is_retyped_number = len(types) > 1 and all(map(NUMERIC_TYPE.fullmatch, types))
        for side, alias in (("old", f"old{old_index}"), ("new", f"new{new_index}")):
            value = _strip_trailing_zeros(dialect, alias) if is_retyped_number else alias
            columns[side].append(value)
        aliases.append(f"value{index}")
        terms = [aliases[-1]]
        # Text may have a collation under which 'a' equals 'A'. Its hash ignores the collation.
        if any(map(_TEXT_TYPE.fullmatch, types)):
            terms += filter(None, [connection.dialect.format_value_hash(terms[0], "VARCHAR")])
        if not key_indexes or index in key_indexes:
            group_terms += terms
            outputs.append(f"0 as changed{index}")
        else:
            maximum = "max(case when is_new = {} then {} end)".format
            changes = (f"{maximum(0, term)} is distinct from {maximum(1, term)}" for term in terms)
            outputs.append(f"case when {' or '.join(changes)} then 1 else 0 end as changed{index}")
    # Without aliases, Spark 3.5 confuses the two uses of a column in a branch of a union.
    union = " union all ".join(
        f"select {is_new}, {', '.join(map('{} as u{}'.format, columns[side], itertools.count()))}"
        f" from {dialect.format_renamed_source(query.sql, f'{side}_rows', names)}"
        for is_new, (side, query) in enumerate(sides.items())
        for names in [[alias for alias in aliases if alias.startswith(side)]]
    )
    group_by = f"group by {', '.join(group_terms)}" if group_terms else ""
    source = dialect.format_renamed_source(union, "all_rows", ["is_new", *aliases])
    return f"select {', '.join(outputs)} from {source} {group_by}"


def _strip_trailing_zeros(dialect: SqlDialect, text: str) -> str:
    """Return SQL under which 2, 2.0 and 2.00 have the same text."""
    trimmed = dialect.format_trim_end(dialect.format_trim_end(text, "0"), ".")
    return (
        f"case when {text} like '%.%' and lower({text}) not like '%e%'"
        f" then {trimmed} else {text} end"
    )


def _build_sample_sql(
    connection: Connection, old: TextQuery, new: TextQuery, key_indexes: list[int], limit: int
) -> str:
    """Return a query for the first `limit` differing rows of each status, with their totals."""
    matching_sql = _build_matching_sql(connection, old, new, key_indexes)
    pairs = match_columns(old.schema, new.schema)
    flags = [f"changed{index}" for index in range(len(pairs))]
    is_duplicate = "old_count > 1 or new_count > 1" if key_indexes else "false"
    status = (
        f"case when {is_duplicate} then 'duplicate' when new_count > old_count then 'added'"
        " when new_count < old_count then 'removed' else 'changed' end"
    )
    conditions = ["old_count <> new_count", is_duplicate, *(f"{flag} = 1" for flag in flags)]
    sort_pairs = [pairs[index] for index in key_indexes] or pairs[:3] or [(0, 0)]
    sort_keys = [f"coalesce(new{new_index}, old{old_index})" for old_index, new_index in sort_pairs]
    order = ", ".join(f"length({key}), {key}" for key in sort_keys)  # sorts integers numerically
    outputs = ["sum(greatest(abs(new_count - old_count), 1)) over (partition by status) as total"]
    outputs += [f"row_number() over (partition by status order by {order}) as row_rank"]
    outputs += [*_list_aliases(old, new), *flags]
    outputs += [f"sum({flag}) over (partition by status) as total_{flag}" for flag in flags]
    return (
        f"select * from (select status, {', '.join(outputs)} from (select {status} as status,"
        f" matched.* from ({matching_sql}) as matched where {' or '.join(conditions)})"
        f" as differing) as ranked where row_rank <= {limit} order by status, row_rank"
    )
