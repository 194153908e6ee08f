"""Stages a snapshot's query in a temporary table, and resolves its config to SQL expressions."""

from typing import NamedTuple

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.model.configs import to_list
from mkgen.sql.dialect import Schema

# The aliases of the stored and the incoming row. Custom strategies depend on these names.
OLD, NEW = "snapshotted_data", "source_data"
_REQUIRED_CONFIGS = {"timestamp": "updated_at", "check": "check_cols"}  # of the built-in strategies


class MetaColumns(NamedTuple):
    """The names of the columns that a snapshot adds."""

    dbt_scd_id: str
    dbt_updated_at: str
    dbt_valid_from: str
    dbt_valid_to: str
    dbt_is_deleted: str


class SnapshotSource(NamedTuple):
    table: str  # a temporary table with one row for each key
    schema: Schema
    stored_schema: Schema  # of the snapshot's table before this run
    columns: MetaColumns
    tracks_deletes: bool  # `hard_deletes` is not `ignore`
    has_tombstones: bool  # `hard_deletes` is `new_record`
    # The rest are SQL expressions.
    now: str
    open_end: str  # the `dbt_valid_to` of a current row
    keys: list[str]
    updated_at: str
    version_id: str
    is_changed: str  # compares OLD with NEW

    def find_stored_type(self, column: str) -> str | None:
        types = {name.lower(): data_type for name, data_type in self.stored_schema}
        return types.get(column.strip('"').lower())


def stage_source(context: NodeContext, sql: str) -> SnapshotSource:
    config = context.node.config
    exists = context.existing_type is not None
    default_mode = "invalidate" if config.get("invalidate_hard_deletes") else "ignore"
    hard_deletes = config.get("hard_deletes") or default_mode
    if hard_deletes not in ("ignore", "invalidate", "new_record"):
        message = f"`hard_deletes` must be ignore, invalidate or new_record, got {hard_deletes!r}"
        raise MkgenError(message)
    if not (name := config.get("strategy")) or not config.get("unique_key"):
        raise MkgenError("a snapshot requires the configs `strategy` and `unique_key`")
    if name in _REQUIRED_CONFIGS and not config.get(_REQUIRED_CONFIGS[name]):
        raise MkgenError(f"the strategy '{name}' requires the config `{_REQUIRED_CONFIGS[name]}`")
    now = _freeze_clock(context)
    table = stage_rows(context, "rows", sql)
    model = context.macro_context["model"]
    staged = {"table": table, "now": now, "updated_at": f"{NEW}.mkgen_at"}
    options = {"staged": staged} if name in _REQUIRED_CONFIGS else {}
    package, dot, bare_name = name.rpartition(".")
    macro_name = f"{package}{dot}snapshot_{bare_name}_strategy"
    strategy = context.call_macro(macro_name, model, OLD, NEW, model["config"], exists, **options)
    keys = [str(key) for key in to_list(strategy["unique_key"])]
    return SnapshotSource(
        _remove_duplicates(context, table, ", ".join(keys)),
        context.session.get_schema(context.dialect.parse_relation_name(table)),
        context.session.get_schema(context.relation) if exists else (),
        MetaColumns(**context.call_macro("get_snapshot_table_column_names")),
        tracks_deletes=hard_deletes != "ignore",
        has_tombstones=hard_deletes == "new_record",
        now=now,
        open_end=str(config.get("dbt_valid_to_current") or "null"),
        keys=keys,
        updated_at=str(strategy["updated_at"]),
        version_id=str(strategy["scd_id"]),
        is_changed=str(strategy["row_changed"]),
    )


def stage_rows(context: NodeContext, suffix: str, sql: str) -> str:
    return context.stage_query(f"{context.relation.identifier[:40]}__{suffix}", sql)


def _freeze_clock(context: NodeContext) -> str:
    """Return SQL for one timestamp. Without a transaction, each statement would have its own."""
    now = str(context.call_macro("snapshot_get_time")).strip()
    connection = context.connection
    if context.database.capabilities.is_transactional:
        return now
    schema = connection.describe_query(sql := f"select {now} as mkgen_now")
    text = connection.execute(context.dialect.format_text_query(sql, schema)).rows[0][0]
    return f"cast({context.dialect.quote_string(text)} as {schema[0][1]})"


def _remove_duplicates(context: NodeContext, table: str, keys: str) -> str:
    """Identical rows count once. Differing rows with one key would corrupt the history."""

    def list_repeated_keys() -> list[str]:
        sql = f"select {keys} from {table} group by {keys} having count(*) > 1 limit 3"
        return [", ".join(map(str, row)) for row in context.connection.execute(sql).rows]

    if list_repeated_keys():
        table = stage_rows(context, "distinct", f"select distinct * from {table}")
        if conflicts := "; ".join(list_repeated_keys()):
            raise MkgenError(
                f"the snapshot '{context.node.name}' got conflicting rows for {keys}: {conflicts}",
                hint="nothing was recorded; make the query return one row for each key",
            )
    return table
