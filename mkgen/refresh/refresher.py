"""Refreshes a table from its inputs' changes."""

import time
from typing import NamedTuple

from mkgen.context.node_context import NodeContext
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.model.results import RowChanges
from mkgen.refresh.changed_rows import query_changes
from mkgen.refresh.deltas import limit_deltas
from mkgen.refresh.table_update import update_table
from mkgen.refresh.workspace import Workspace
from mkgen.state.refresh_record import RefreshRecord

REFRESHES_PER_COMPACTION = 8


class RefreshResult(NamedTuple):
    record: RefreshRecord
    changes: RowChanges


def refresh_table(
    context: NodeContext, support: RefreshSupport, old: RefreshRecord, checks_cost: bool
) -> RefreshResult:
    """Write in the open transaction. After an `UnprovenError`, the caller must roll it back."""
    started_at = time.monotonic()
    workspace = Workspace(context, support)
    queries = query_changes(workspace, old, checks_cost)
    old_row_count = context.session.get_fingerprint(context.relation).row_count
    changes, delta = update_table(workspace, queries)
    is_compaction_due = (old.refresh_count + 1) % REFRESHES_PER_COMPACTION == 0
    support.schedule_compaction(context.connection, is_compaction_due)
    row_count = old_row_count + changes.added - changes.removed
    record = queries.record._replace(
        deltas=limit_deltas([*old.deltas, delta], row_count) if delta else old.deltas,
        rebuild_seconds=old.rebuild_seconds * max(row_count / (old_row_count or 1), 1),
        refresh_count=old.refresh_count + 1,
        refresh_seconds=time.monotonic() - started_at,
    )
    return RefreshResult(record, changes)
