"""Applies the difference between old and new rows to a table, and updates its fingerprint."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from mkgen.model.relation_name import RelationType
from mkgen.model.results import RowChanges
from mkgen.refresh.changed_rows import ChangeQueries
from mkgen.refresh.deltas import format_delta_rows
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.key_sets import create_key_set, format_key_query, format_membership
from mkgen.refresh.workspace import Workspace
from mkgen.sql.dialect import Schema
from mkgen.state.fingerprint import compute_fingerprint
from mkgen.state.refresh_record import AppliedDelta, DeltaRecord


class TableUpdate(NamedTuple):
    changes: RowChanges
    delta: DeltaRecord | None  # None if no row changed


def update_table(workspace: Workspace, queries: ChangeQueries) -> TableUpdate:
    """Replace the removed rows, which the table must have, by the added ones."""
    context = workspace.context
    old = context.session.get_fingerprint(context.relation)
    schema = old.schema
    name = workspace.create_table_name("delta", time.time_ns())
    table = _store_difference(workspace, name, schema, queries)
    added_sql, removed_sql = (
        format_delta_rows(context.dialect, [table], schema, s) for s in (1, -1)
    )
    added, removed = (
        compute_fingerprint(context.connection, f"({sql}) as t", schema, old.sums)
        for sql in (added_sql, removed_sql)
    )
    changes = RowChanges(added.row_count, removed.row_count)
    if not any(changes):
        context.connection.execute(f"drop table {table}")
        context.session.mark_built(context.relation, RelationType.TABLE, old)
        return TableUpdate(changes, None)
    if removed.row_count:
        if queries.has_row_ids:
            row_ids = f"select old_row_id from {table} where sign < 0"
        else:
            row_ids = _locate_rows(workspace, schema, removed_sql, queries.record.key)
        deleted_count = context.connection.fetch_value(
            f"delete from {context.relation_sql}"
            f" where {workspace.support.row_id_column} in ({row_ids})"
        )
        if deleted_count != removed.row_count:
            raise UnprovenError("rows that differ from what its SQL gave for the removed input")
    if added.row_count:
        context.connection.execute(f"insert into {context.relation_sql} {added_sql}")
    new = old._replace(ordered_sums=None).add_rows(added).add_rows(removed, sign=-1)
    context.session.mark_built(context.relation, RelationType.TABLE, new)
    old_digest, new_digest = (f.compute_digest(includes_order=False) for f in (old, new))
    context.database.applied_deltas[context.relation.key] = AppliedDelta(
        old, new_digest, added_sql, removed_sql
    )
    return TableUpdate(changes, DeltaRecord(name, old_digest, new_digest, sum(changes)))


def _store_difference(
    workspace: Workspace, name: str, schema: Schema, queries: ChangeQueries
) -> str:
    """Create a delta without the rows that are both removed and added. Return its name as SQL."""
    aliases = [f"c{index}" for index in range(len(schema))]
    casts = ", ".join(
        f"cast({column} as {data_type}) as {alias}"  # a contract may give a column another type
        for column, (_, data_type), alias in zip(
            workspace.quote_columns(schema), schema, aliases, strict=True
        )
    )
    table, row_id = workspace.format_stored_table(name), workspace.support.row_id_column
    old_row_id, new_row_id = (
        (f", {row_id} as old_row_id", ", null") if queries.has_row_ids else ("", "")
    )
    workspace.store_query(
        name,
        f"select {casts}, -1 as sign{old_row_id} from ({queries.removed_sql}) as t"
        f" union all select {casts}, 1{new_row_id} from ({queries.added_sql}) as t",
    )
    row_hash = workspace.format_row_hash(aliases, schema)
    rows = f"(select {row_id} as row_id, sign, {row_hash} as row_hash from {table}) as hashed"
    totals = workspace.stage_query(
        f"select row_hash, sum(sign) as total from {rows}"
        f" where row_hash in (select row_hash from {rows} where sign < 0)"
        " group by row_hash having max(sign) > 0"
    )
    if workspace.connection.execute(f"select 1 from {totals} limit 1").rows:
        # Equal rows are numbered only where some of them remain, which is rare.
        source = f"select row_id from {rows} join {totals} using (row_hash)"
        workspace.connection.execute(
            f"delete from {table} where {row_id} in ({source} where sign * total <= 0 union all"
            f" {source} where sign * total > 0"
            " qualify row_number() over (partition by row_hash) > abs(total))"
        )
    return table


def _locate_rows(workspace: Workspace, schema: Schema, sql: str, key: Sequence[str]) -> str:
    """Return a query for one row id for each row of `sql`. Any `key` skips other rows quickly."""
    table = workspace.context.relation_sql
    quote = workspace.dialect.quote_identifier
    values = tuple((quote(name), t) for name, t in schema if name in (key or [schema[0][0]]))
    keys = create_key_set(
        workspace, [t for _, t in values], [format_key_query(values, f"({sql}) as t")]
    )
    row_hash = workspace.format_row_hash(workspace.quote_columns(schema), schema)
    row_id = workspace.support.row_id_column
    row_ids = workspace.stage_query(
        f"select row_id from (select {row_id} as row_id, {row_hash} as row_hash from {table}"
        f" where {format_membership(workspace, values, keys)}) as stored"
        f" join (select {row_hash} as row_hash, count(*) as row_count from ({sql}) as t group by 1)"
        " as removed using (row_hash)"
        " qualify row_number() over (partition by row_hash) <= row_count"
    )
    return f"select row_id from {row_ids}"
