"""A table's fingerprint: its schema, its row count, and sums of hashes of its rows.

A sum does not depend on the order in which rows are read. Sums are also additive, so a table's
fingerprint after a batch follows from the fingerprint of the rows that the batch affects.
"""

from collections.abc import Iterable
from typing import NamedTuple

from mkgen.engines.connection import Connection
from mkgen.sql.dialect import Schema
from mkgen.state.stable_digest import compute_stable_digest

type ColumnIndexes = tuple[int, ...]
type ColumnNames = frozenset[str] | None  # lower-case names that may be columns; None means all

MAX_INDIVIDUALLY_HASHED_COLUMNS = 64


class Fingerprint(NamedTuple):
    schema: Schema
    row_count: int
    sums: dict[ColumnIndexes, int]
    ordered_sums: dict[ColumnIndexes, int] | None  # with row numbers, if the order is defined
    unhashable_column: str | None = None
    collations: str = ""  # they affect how readers compare text, and no data type shows them
    # Set in place of the sums if the rows were not scanned. It changes with every write.
    identity: str = ""

    def covers_columns(self, columns: ColumnNames) -> bool:
        indexes = get_column_indexes(self.schema, columns)
        return bool(self.identity) or not indexes or indexes in (self.ordered_sums or self.sums)

    def compute_digest(self, columns: ColumnNames = None, includes_order: bool = True) -> str:
        """The columns are hashed together, so values swapped between rows change the digest."""
        if self.identity:
            return compute_stable_digest(self.schema, self.identity)
        indexes = get_column_indexes(self.schema, columns)
        order = self.ordered_sums.get(indexes) if self.ordered_sums and includes_order else None
        schema = self.schema if columns is None else [self.schema[index] for index in indexes]
        total = self.sums.get(indexes)
        return compute_stable_digest(schema, self.collations, self.row_count, total, order)

    def format_column_digests(self, columns: ColumnNames) -> dict[str, str]:
        """Return a few digits for each column, enough for a reason to name one that changed."""
        return {
            self.schema[index][0]: f"{self.sums[index,] % 65521:x} {self.schema[index][1]}"
            for index in get_column_indexes(self.schema, columns)
            if (index,) in self.sums
        }

    def add_rows(self, other: Fingerprint, sign: int = 1) -> Fingerprint:
        """With a `sign` of -1, subtract the rows of `other`."""
        sums = {indexes: total + sign * other.sums[indexes] for indexes, total in self.sums.items()}
        return self._replace(row_count=self.row_count + sign * other.row_count, sums=sums)


def get_column_indexes(schema: Schema, columns: ColumnNames) -> ColumnIndexes:
    """Sorted by name, so that moving a column does not affect the readers that name it."""
    names = [name.lower() for name, _ in schema]
    indexes = [index for index, name in enumerate(names) if columns is None or name in columns]
    return tuple(sorted(indexes, key=names.__getitem__))


def select_columns(schema: Schema, columns: ColumnNames) -> Schema:
    if columns is None:
        return schema
    return tuple(schema[index] for index in get_column_indexes(schema, columns))


def compute_fingerprint(
    connection: Connection,
    source: str,
    schema: Schema,
    column_groups: Iterable[ColumnIndexes] = (),
    is_ordered: bool = False,
) -> Fingerprint:
    """Scan `source`, a FROM item, once: for the whole row and for each of `column_groups`."""
    dialect = connection.dialect

    def format_group_hash(indexes: ColumnIndexes) -> str:
        aliases = [f"h{index}" for index in indexes]
        return aliases[0] if len(aliases) == 1 else dialect.format_combined_hash(aliases)

    groups = list(filter(None, dict.fromkeys([get_column_indexes(schema, None), *column_groups])))
    single_count = len(schema) if len(schema) <= MAX_INDIVIDUALLY_HASHED_COLUMNS else 0
    summed_groups = list(dict.fromkeys([*groups, *((index,) for index in range(single_count))]))
    quote = dialect.quote_identifier
    hashes = [dialect.format_value_hash(quote(name), data_type) for name, data_type in schema]
    expressions = [f"{value_hash or 0} as h{index}" for index, value_hash in enumerate(hashes)]
    row_hashes = list(map(format_group_hash, summed_groups))
    if is_ordered:
        expressions.append("row_number() over () as position")
        combine = dialect.format_combined_hash
        row_hashes += [combine([format_group_hash(group), "position"]) for group in groups]
    totals = "".join(f", {dialect.format_hash_sum(row_hash)}" for row_hash in row_hashes)
    sql = f"select count(*){totals} from (select {', '.join(expressions)} from {source}) as hashed"
    row_count, *sums = (int(value or 0) for value in connection.execute(sql).rows[0])
    unordered = dict(zip(summed_groups, sums, strict=False))
    ordered = dict(zip(groups, sums[len(summed_groups) :], strict=True)) if is_ordered else None
    unhashable_column = schema[hashes.index(None)][0] if None in hashes else None
    return Fingerprint(schema, row_count, unordered, ordered, unhashable_column)


def compute_stable_row_digest(connection: Connection, source: str, schema: Schema) -> str:
    """Slower than a fingerprint, but equal in every version of the engine. Ignores row order."""
    dialect = connection.dialect
    names = [name for name, _ in schema]
    values = [dialect.format_stable_value(dialect.quote_identifier(n), t) for n, t in schema]
    row_hash = dialect.format_stable_hash(values or ["1"])
    sql = f"select count(*), {dialect.format_hash_sum(row_hash)} from {source}"
    return compute_stable_digest(names, [int(v or 0) for v in connection.execute(sql).rows[0]])
