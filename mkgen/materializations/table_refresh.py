"""Chooses between refreshing a table incrementally and rebuilding it in full."""

import time
from dataclasses import dataclass

from mkgen.context.node_context import NodeContext
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.errors import DatabaseError
from mkgen.materializations import base
from mkgen.model.macro_overrides import find_override
from mkgen.model.node_config import RefreshMode
from mkgen.refresh.errors import UnprovenError
from mkgen.staleness.decision import Decision
from mkgen.staleness.outputs import is_output_modified
from mkgen.state.build_record import BuildRecord, RecordState
from mkgen.state.refresh_record import MIN_REBUILD_SECONDS, RefreshRecord
lazy from mkgen.refresh import cost_model, obstacles, preparation, refresher, row_order

MIN_REBUILD_SECONDS_WITH_DELTAS = 0.15  # a parent that has deltas needs no index
CREATE_TABLE_MACROS = ("create_table_as", "get_create_table_as_sql")


@dataclass(frozen=True)
class RefreshTable(base.WritePlan):
    """A failed attempt is rolled back. That undoes nothing else: hooks rule out an attempt."""

    rebuild: base.WritePlan
    support: RefreshSupport
    mode: RefreshMode
    decision: Decision

    def preview_write(self, context: NodeContext, bind_query: base.BindQuery) -> str:
        return self.rebuild.preview_write(context, bind_query)

    def execute_write(self, context: NodeContext) -> base.WriteResult:
        record = context.database.records.get(context.relation.key)
        is_eligible = record and has_only_data_changes(context, self.decision, record)
        old = record.refresh if record and is_eligible else None
        if record is None or old is None:
            return self._rebuild_table(context)
        row_count = record.row_count or 0
        if self.mode is RefreshMode.AUTO:
            if old.was_slow:
                reason = "a refresh that took longer than a rebuild"
                old = RefreshRecord(retry_row_count=2 * row_count + 1, fallback_reason=reason)
            if row_count < old.retry_row_count:
                return self.rebuild.execute_write(context)._replace(refresh=old)
        if not old.definition:
            return self._rebuild_table(context)
        if obstacle := find_node_obstacle(context, self.support):
            return self._rebuild_table(context, obstacle)
        checks_cost = self.mode is RefreshMode.AUTO
        try:
            context.connection.begin()
            refresh, changes = refresher.refresh_table(context, self.support, old, checks_cost)
        except (UnprovenError, DatabaseError) as error:
            count = cost_model.count_large_changes(old.large_change_count, error)
            is_deferred = checks_cost and cost_model.is_indexing_deferred(count, error)
            reason = _abandon_attempt(context, error)
            return self._rebuild_table(context, reason, count, is_deferred)
        return base.WriteResult(refresh=refresh, row_changes=changes)

    def _rebuild_table(
        self,
        context: NodeContext,
        fallback_reason: str = "",
        large_change_count: int = 0,
        defers_indexing: bool = False,
    ) -> base.WriteResult:
        started_at = time.monotonic()
        result = self.rebuild.execute_write(context)
        seconds = time.monotonic() - started_at
        if self.mode is RefreshMode.AUTO and not _is_worth_preparing(context, seconds):
            return result
        if obstacle := find_node_obstacle(context, self.support):
            return result._replace(refresh=RefreshRecord(fallback_reason=obstacle))
        try:
            refresh = preparation.prepare_refresh(context, self.support, defers_indexing)
        except UnprovenError as error:
            refresh = RefreshRecord()
            fallback_reason = obstacles.format_obstacle(context, error)
        except DatabaseError as error:
            refresh = RefreshRecord()
            fallback_reason = _abandon_attempt(context, error)
            result = self.rebuild.execute_write(context)
        refresh = refresh._replace(
            rebuild_seconds=seconds,
            large_change_count=large_change_count,
            fallback_reason=fallback_reason,
        )
        return result._replace(refresh=refresh)


def has_only_data_changes(context: NodeContext, decision: Decision, record: BuildRecord) -> bool:
    return bool(
        record.refresh
        and decision.has_only_data_changes
        and record.state is RecordState.COMPLETE
        and record.has_converged
        and not is_output_modified(context.session, context.relation, record)
    )


def _is_worth_preparing(context: NodeContext, seconds: float) -> bool:
    if not MIN_REBUILD_SECONDS_WITH_DELTAS <= seconds < MIN_REBUILD_SECONDS:
        return seconds >= MIN_REBUILD_SECONDS
    keys = map(context.session.resolve_key, context.compiled.analysis.relations)
    records = filter(None, map(context.database.records.get, keys))
    return any(record.refresh and record.refresh.definition for record in records)


def find_node_obstacle(context: NodeContext, support: RefreshSupport) -> str | None:
    """Return what rules out a refresh, apart from the query."""
    database = context.database
    reader = row_order.find_order_reader(database, context.node)
    constructs = {
        "its hooks": context.has_hooks,  # they expect a new table, and may modify it
        "its sql_header": context.config.sql_header,
        "its Python code": context.node.language != "sql",
        "an override of create_table_as": any(
            find_override(context.plan, name) for name in CREATE_TABLE_MACROS
        ),
        "a default collation": support.has_default_collation(context.connection),
        "its location in a data lake": context.is_in_lake(context.relation),
        "the type of its database": not database.records.has_table_in(context.relation.database),
        f"{reader and reader.label}, which depends on the order of its rows": reader,
    }
    return next(filter(constructs.get, constructs), None)


def _abandon_attempt(context: NodeContext, error: Exception) -> str:
    """Roll back, and return the reason. A database's message is omitted: it may quote values."""
    context.database.connections.raise_if_cancelled()
    context.session.rollback()
    if isinstance(error, UnprovenError):
        return obstacles.format_obstacle(context, error)
    return "an error in a statement of the refresh"
