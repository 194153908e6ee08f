"""Sets of key values, held as hashes. A collision only adds rows to those that are recomputed."""

from collections.abc import Sequence
from typing import NamedTuple

from mkgen.refresh.terms import Terms
from mkgen.refresh.workspace import Workspace
from mkgen.sql.dialect import Schema


class KeyQuery(NamedTuple):
    sql: str
    has_values: bool = True  # a column for each term; otherwise one column of hashes


class ValueRange(NamedTuple):
    minimum: str  # as SQL
    maximum: str
    includes_null: bool


class KeySet(NamedTuple):
    table: str  # has the column key_hash
    is_empty: bool
    has_null: bool  # the key in which every term is NULL
    ranges: tuple[ValueRange | None, ...]  # of each term, where its values are known


def format_key_values(workspace: Workspace, key: Terms, columns: Sequence[str]) -> Schema:
    """Return SQL and a type for each term. It may meet rows that the query would filter out."""
    return tuple(
        (
            sql if term.is_column or term.is_multivalued else workspace.support.format_try(sql),
            term.data_type,
        )
        for term, sql in ((term, term.format_sql(columns)) for term in key)
    )


def format_key_query(values: Schema, source: str) -> KeyQuery:
    return KeyQuery(f"select {', '.join(sql for sql, _ in values)} from {source}")


def format_key_condition(workspace: Workspace, key: Terms, schema: Schema, keys: KeySet) -> str:
    """Return a condition that a row with the columns `schema` has a value of `key` in `keys`."""
    values = format_key_values(workspace, key, workspace.quote_columns(schema))
    if not any(term.is_multivalued for term in key):
        return format_membership(workspace, values, keys)
    hashes = f"select {workspace.support.format_key_hash(values)} as key_hash"
    return f"exists (select 1 from ({hashes}) as hashes join {keys.table} using (key_hash))"


def format_membership(workspace: Workspace, values: Schema, keys: KeySet) -> str:
    """Return a condition that `values` are in `keys`. The ranges let the engine skip rows."""
    conditions = []
    for (sql, _), bounds in zip(values, keys.ranges, strict=True):
        if bounds:
            null_test = f" or {sql} is null" if bounds.includes_null else ""
            conditions.append(f"({sql} between {bounds.minimum} and {bounds.maximum}{null_test})")
    key_hash = workspace.support.format_key_hash(values)
    return " and ".join([*conditions, f"{key_hash} in (select key_hash from {keys.table})"])


def create_key_set(workspace: Workspace, types: Sequence[str], queries: list[KeyQuery]) -> KeySet:
    support = workspace.support
    types = [support.get_hash_type(data_type) for data_type in types]
    values = tuple((f"k{index}", data_type) for index, data_type in enumerate(types))
    has_values = all(query.has_values for query in queries)
    bounded = [value for value in values if has_values and support.is_range_type(value[1])]
    columns = [f"{support.format_key_hash(values)} as key_hash", *(name for name, _ in bounded)]
    aliases = ", ".join(name for name, _ in values)
    parts = [
        f"select {', '.join(columns)} from ({sql}) as t({aliases})"
        if is_values
        else f"select * from ({sql}) as t(key_hash)"
        for sql, is_values in queries
    ]
    table = workspace.stage_query(f"select distinct * from ({' union all '.join(parts)}) as t")
    null_hash = support.format_key_hash(tuple((f"cast(null as {t})", t) for t in types))
    statistics = ["count(*)", f"count(*) filter (where key_hash = {null_hash})"]
    for name, data_type in bounded:
        bounds = (f"{function}({name})" for function in ("min", "max"))
        statistics += [workspace.dialect.format_cast_to_text(sql, data_type) for sql in bounds]
        statistics.append(f"count({name})")
    sql = f"select {', '.join(statistics)} from {table}"
    count, null_count, *results = workspace.connection.execute(sql).rows[0]
    ranges = {}
    for index, value in enumerate(bounded):
        *texts, value_count = results[3 * index : 3 * index + 3]
        if value_count and "\0" not in "".join(texts):
            literals = map(workspace.dialect.quote_string, texts)
            low, high = (workspace.dialect.format_cast_from_text(sql, value[1]) for sql in literals)
            ranges[value] = ValueRange(low, high, value_count < count)
    return KeySet(table, not count, bool(null_count), tuple(map(ranges.get, values)))
