"""Snapshots: creates the table, or aligns its columns with the query and updates its history."""

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations import base
from mkgen.materializations.column_types import format_cast_query, widen_columns
from mkgen.materializations.snapshot_history import HistoryUpdate, get_text_type
from mkgen.materializations.snapshot_source import SnapshotSource, stage_rows, stage_source
from mkgen.materializations.table import ReplaceTable
from mkgen.model.relation_name import RelationType
from mkgen.staleness.empty_runs import find_emptied_ancestor, is_limited_by_empty_flag


class Snapshot(base.Materialization):
    properties = base.MaterializationProperties(
        RelationType.TABLE, is_stateful=True, reads_cached_files=True
    )

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        return MergeSnapshot(request.sql)


class MergeSnapshot(base.QueryPlan):
    def execute_write(self, context: NodeContext) -> base.WriteResult:
        existing_type = context.existing_type
        name = context.node.name
        if existing_type not in (None, RelationType.TABLE):
            message = f"{context.relation_sql} is a {existing_type}, so it cannot store a snapshot"
            raise MkgenError(message)
        emptied = find_emptied_ancestor(context)
        if emptied and not context.run.request.empty:
            cause = f"depends on '{emptied.label}', which was last built with --empty"
            hint = f"nothing was recorded; select its ancestors too, with +{name}"
            raise MkgenError(f"the snapshot '{name}' {cause}", hint=hint)
        is_schema_only = emptied is not None or is_limited_by_empty_flag(context)
        context.connection.begin()
        source = stage_source(context, self.sql)
        if existing_type is None:
            sql = _format_initial_query(context, source)
            ReplaceTable(f"{sql} where false" if is_schema_only else sql).execute_write(context)
        elif not is_schema_only:
            HistoryUpdate(context, _align_columns(context, source)).merge_changes()
        return base.WriteResult()


def _format_initial_query(context: NodeContext, source: SnapshotSource) -> str:
    columns, updated_at = source.columns, source.updated_at
    valid_to = f"coalesce(nullif({updated_at}, {updated_at}), {source.open_end})"
    expressions = [
        f"{source.version_id} as {columns.dbt_scd_id}",
        f"{updated_at} as {columns.dbt_updated_at}",
        f"{updated_at} as {columns.dbt_valid_from}",
        f"{valid_to} as {columns.dbt_valid_to}",
    ]
    if source.has_tombstones:
        text_type = get_text_type(context)
        expressions.append(f"cast('False' as {text_type}) as {columns.dbt_is_deleted}")
    return f"select *, {', '.join(expressions)} from {source.table}"


def _align_columns(context: NodeContext, source: SnapshotSource) -> SnapshotSource:
    """Add and widen the snapshot's columns, and return `source` cast to the resulting types."""
    table = context.relation_sql
    for column in source.columns if source.has_tombstones else source.columns[:-1]:
        if not source.find_stored_type(column):
            raise MkgenError(
                f"{table} has no column {column.strip('"')}, which this snapshot's config requires",
                hint="add or rename the column in the table, or restore the config",
            )
    for name, data_type in source.schema:
        if not source.find_stored_type(name):
            column = context.dialect.quote_identifier(name)
            context.connection.execute(f"alter table {table} add column {column} {data_type}")
    changed_columns = set(source.stored_schema) - set(source.schema)
    text_columns = [name for name, data_type in changed_columns if "char" in data_type]
    alter_columns = context.engine.commit_strategy.alter_columns
    with alter_columns(context.connection, context.relation, text_columns):
        temp_relation = context.get_temp_relation(context.dialect.parse_relation_name(source.table))
        context.call_macro("widen_text_columns", temp_relation, context.this)
    widen_columns(context, source.table)
    # Compared in a common supertype, old and new values could be rounded to be equal.
    cast_query = format_cast_query(context, source.table)
    return source._replace(table=stage_rows(context, "cast", cast_query)) if cast_query else source
