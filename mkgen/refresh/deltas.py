"""The stored rows that a refresh added and removed, which the table's readers then apply.

A delta has the table's columns as c0, c1 and so on, and `sign`: 1 if added, -1 if removed.
Any further column is valid only in the transaction that wrote it.
"""

from collections.abc import Iterable, Mapping, Sequence

from mkgen.database.session import Session
from mkgen.model.relation_name import RelationName
from mkgen.sql.dialect import Schema, SqlDialect
from mkgen.state.refresh_record import DeltaRecord, RefreshRecord

MAX_DELTA_COUNT = 32
# The deltas of a table may have this share of its rows, or this many rows if that is more.
MAX_DELTA_SHARE = 0.25
MIN_DELTA_ROW_LIMIT = 100_000


def find_delta_chain(
    deltas: Sequence[DeltaRecord], old_digest: str | None, new_digest: str
) -> Sequence[DeltaRecord]:
    """Return the deltas that lead from `old_digest` to `new_digest`, or none."""
    if deltas and deltas[-1].new_digest == new_digest != old_digest:
        for index in reversed(range(len(deltas))):
            if deltas[index].old_digest == old_digest:
                return deltas[index:]
    return ()


def skip_unread_changes(
    session: Session, record: RefreshRecord, tables: Mapping[str, RelationName]
) -> RefreshRecord:
    """For a reader that is up to date: only columns that it does not read have changed."""
    digests = dict(record.table_digests)
    for key in digests.keys() & tables.keys():
        digests[key] = session.get_fingerprint(tables[key]).compute_digest(includes_order=False)
    return record._replace(table_digests=digests)


def limit_deltas(deltas: Sequence[DeltaRecord], table_row_count: int) -> tuple[DeltaRecord, ...]:
    """Drop the oldest deltas. A reader that needs them is then rebuilt in full."""
    row_limit = max(MIN_DELTA_ROW_LIMIT, table_row_count * MAX_DELTA_SHARE)
    deltas = deltas[-MAX_DELTA_COUNT:]
    while len(deltas) > 1 and sum(delta.row_count for delta in deltas) > row_limit:
        deltas = deltas[1:]
    return tuple(deltas)


def format_delta_rows(dialect: SqlDialect, tables: Iterable[str], schema: Schema, sign: int) -> str:
    """Return a query for the rows of `tables` that have `sign`, or all rows if that is 0."""
    quote = dialect.quote_identifier
    columns = ", ".join(f"c{index} as {quote(name)}" for index, (name, _) in enumerate(schema))
    condition = f"where sign = {sign}" if sign else ""
    return " union all ".join(f"select {columns} from {table} {condition}" for table in tables)
