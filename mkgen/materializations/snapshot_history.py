"""One MERGE closes a snapshot's versions that changed or were deleted, and opens new ones.

Intervals must not overlap, and `updated_at` alone could be too early a start: a deleted row returns
with its old value, and the clock goes back when the time zone changes.
"""

import re
from functools import cached_property

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations.column_types import widen_columns
from mkgen.materializations.snapshot_source import NEW, OLD, SnapshotSource, stage_rows
from mkgen.model.relation_name import RelationType


def get_text_type(context: NodeContext) -> str:
    return str(context.call_macro("type_string")).strip()


class HistoryUpdate:
    """In its SQL, the alias `history` is the snapshot's table."""

    def __init__(self, context: NodeContext, source: SnapshotSource) -> None:
        self._context = context
        self._source = source
        self._columns = columns = source.columns
        self._history = f"{context.relation_sql} as history"
        self._key_names = [f"mkgen_key_{index}" for index in range(len(source.keys))]
        aliases = map("{} as {}".format, source.keys, self._key_names, strict=True)
        self._key_aliases = ", ".join(aliases)
        self._data_columns = [context.dialect.quote_identifier(name) for name, _ in source.schema]
        valid_to = f"history.{columns.dbt_valid_to}"
        has_open_end = "" if source.open_end == "null" else f" or {valid_to} = {source.open_end}"
        self._is_open = f"({valid_to} is null{has_open_end})"
        self._interval_type = source.find_stored_type(columns.dbt_valid_from) or ""
        # In the type of `dbt_valid_from`, so that a deletion widens no column.
        self._typed_now = f"cast({source.now} as {self._interval_type})"
        # The column also exists after `hard_deletes` has been changed from `new_record`.
        self._has_deleted_flag = source.find_stored_type(columns.dbt_is_deleted) is not None

    def merge_changes(self) -> None:
        context, source, columns = self._context, self._source, self._columns
        self._check_open_end()
        changes = stage_rows(context, "changes", self._format_changes_query())
        changes = stage_rows(context, "intervals", self._format_intervals_query(changes))
        timestamps = {
            columns.dbt_updated_at: "mkgen_at",
            columns.dbt_valid_from: "mkgen_valid_from",
            columns.dbt_valid_to: "mkgen_valid_from",
        }
        widen_columns(context, changes, {k.strip('"'): v for k, v in timestamps.items()})
        self._shorten_overlapping_versions(changes)
        opens_version = "true" if source.has_tombstones else "mkgen_deleted = 'False'"
        staged = (
            f"select *, mkgen_old_id as mkgen_closes from {changes} where mkgen_old_id is not null"
            f" union all select *, cast(null as {get_text_type(context)}) from {changes}"
            f" where {opens_version}"
        )
        values = {name: f"staged.{name}" for name in self._data_columns}
        values |= {column: f"staged.{name}" for column, name in timestamps.items()}
        values[columns.dbt_scd_id] = "staged.mkgen_unique_id"
        values[columns.dbt_valid_to] = source.open_end
        if self._has_deleted_flag:
            values[columns.dbt_is_deleted] = "staged.mkgen_deleted"
        context.connection.execute(
            f"merge into {self._history} using ({staged}) as staged"
            f" on staged.mkgen_closes = history.{columns.dbt_scd_id} and {self._is_open}"
            f" when matched then update set {columns.dbt_valid_to} = staged.mkgen_valid_from"
            " when not matched and staged.mkgen_closes is null"
            f" then insert ({', '.join(values)}) values ({', '.join(values.values())})"
        )
        context.session.mark_built(context.relation, RelationType.TABLE)

    @cached_property
    def _key_condition(self) -> str:
        """The join condition of NEW and OLD, both of which select `_key_aliases`."""
        call_macro, source = self._context.call_macro, self._source
        return " and ".join(
            call_macro("keys_match", f"{NEW}.{name}", f"{OLD}.{name}", source.table, key)
            for key, name in zip(source.keys, self._key_names, strict=True)
        )

    def _format_changes_query(self) -> str:
        """Select each key that is new, changed or deleted, with the id of its open version."""
        source, keys = self._source, self._key_aliases
        new = f"(select *, {keys}, {source.updated_at} as mkgen_at from {source.table}) as {NEW}"
        old = f"(select *, {keys} from {self._history} where {self._is_open}) as {OLD}"
        old_id = f"{OLD}.{self._columns.dbt_scd_id}"
        is_tombstone = "false"
        if self._has_deleted_flag:
            is_tombstone = f"coalesce({OLD}.{self._columns.dbt_is_deleted} = 'True', false)"
        columns = ", ".join([*self._data_columns, *self._key_names])
        # Ids are hashed after the join, since most rows have not changed.
        changed = (
            f"select {columns}, mkgen_old_id, {source.version_id} as mkgen_id, mkgen_at,"
            f" 'False' as mkgen_deleted from (select {NEW}.*, {old_id} as mkgen_old_id"
            f" from {new} left join {old} on {self._key_condition}"
            f" where {old_id} is null or ({source.is_changed}) or {is_tombstone}) as changed"
        )
        if not source.tracks_deletes:
            return changed
        tombstone_id = self._format_hash([old_id, source.now]) if source.has_tombstones else old_id
        return (
            f"{changed}\nunion all select {columns}, {old_id}, {tombstone_id}, {self._typed_now},"
            f" 'True' from {old} where not {is_tombstone}"
            f" and not exists (select 1 from {new} where {self._key_condition})"
        )

    def _format_intervals_query(self, changes: str) -> str:
        """Select `changes` with `mkgen_valid_from`, `mkgen_unique_id` and `mkgen_earliest`.

        A stored row's `mkgen_end` is null if it is open; `mkgen_live` is 1 unless it is closed or a
        deletion marker.
        """
        source, columns = self._source, self._columns
        is_live = self._is_open
        if self._has_deleted_flag:
            is_live += f" and coalesce(history.{columns.dbt_is_deleted}, 'False') != 'True'"
        versions = (
            f"select {self._key_aliases}, {columns.dbt_valid_from} as mkgen_start,"
            f" case when not coalesce({self._is_open}, false)"
            f" then {columns.dbt_valid_to} end as mkgen_end,"
            f" case when {is_live} then 1 else 0 end as mkgen_live from {self._history}"
        )
        keys = ", ".join(f"{NEW}.{name}" for name in self._key_names)
        summaries = (
            f"select {keys}, count(*) as mkgen_version_count, max(mkgen_live) as mkgen_live,"
            " count(mkgen_end) as mkgen_closed_count, max(mkgen_start) as mkgen_last_start,"
            " max(case when mkgen_end > mkgen_start then mkgen_end"
            f" else coalesce(mkgen_start, mkgen_end) end) as mkgen_earliest from {changes} as {NEW}"
            f" join ({versions}) as {OLD} on {self._key_condition} group by {keys}"
        )
        is_ordered = "mkgen_version_count is null or mkgen_at > mkgen_earliest"
        # A deleted row that returns with a later `updated_at` starts then, even if its deletion
        # was noticed afterwards. Its last version must then be shortened.
        if source.updated_at != source.now:
            is_deleted = "mkgen_closed_count = mkgen_version_count"
            is_ordered += f" or {is_deleted} and mkgen_at > mkgen_last_start"
        fallback, now = "coalesce(mkgen_earliest, mkgen_at)", self._typed_now
        # `updated_at` may also be a version number, which the clock cannot be cast to.
        if source.tracks_deletes or re.search("(?i)timestamp|datetime", self._interval_type):
            # A returning row has been absent until now. A null would leave the last version open.
            uses_clock = f"(mkgen_live = 0 or mkgen_at is null) and {now} > mkgen_earliest"
            fallback = f"coalesce(case when {uses_clock} then {now} end, {fallback}, {now})"
        # The strategy's id hashes `updated_at`, which an earlier version may share.
        unique_id = self._format_hash(["mkgen_id", "mkgen_version_count"])
        return (
            f"select {NEW}.*, mkgen_earliest,"
            f" case when {is_ordered} then mkgen_at else {fallback} end as mkgen_valid_from,"
            f" case when {is_ordered} then mkgen_id else {unique_id} end as mkgen_unique_id"
            f" from {changes} as {NEW} left join ({summaries}) as {OLD} on {self._key_condition}"
        )

    def _format_hash(self, arguments: list[str]) -> str:
        return str(self._context.call_macro("snapshot_hash_arguments", arguments))

    def _shorten_overlapping_versions(self, changes: str) -> None:
        """End a deleted row's last version where the row's new version starts."""
        execute = self._context.connection.execute
        columns = self._columns
        returned = f"(select * from {changes} where mkgen_valid_from < mkgen_earliest) as {NEW}"
        if not execute(f"select 1 from {returned} limit 1").rows:
            return
        versions = f"select {self._key_aliases}, {columns.dbt_scd_id} as mkgen_version_id"
        execute(
            f"merge into {self._history} using (select distinct mkgen_version_id, mkgen_valid_from"
            f" from {returned} join ({versions} from {self._history}) as {OLD}"
            f" on {self._key_condition}) as staged"
            f" on history.{columns.dbt_scd_id} = staged.mkgen_version_id"
            f" and history.{columns.dbt_valid_to} > staged.mkgen_valid_from"
            f" when matched then update set {columns.dbt_valid_to} = staged.mkgen_valid_from"
        )

    def _check_open_end(self) -> None:
        """Raise if current rows have an earlier `dbt_valid_to_current`, and so count as closed."""
        context, source = self._context, self._source
        table, valid_to = context.relation_sql, self._columns.dbt_valid_to
        # A closed version ends when another starts, or at the time of a run, in any time zone.
        condition = f"{valid_to} > (select max({self._columns.dbt_valid_from}) from {table})"
        if re.match("timestamp|date", self._interval_type, re.IGNORECASE):
            end = context.dialect.format_event_time(valid_to)
            margin = context.dialect.format_day_interval(2)
            condition += f" and {end} > cast({source.now} as timestamp) + {margin}"
        elif source.tracks_deletes:
            return
        open_keys = f"select {self._key_aliases} from {self._history} where {self._is_open}"
        query = (
            f"select cast(mkgen_end as {get_text_type(context)}) from (select {self._key_aliases},"
            f" {valid_to} as mkgen_end from {self._history} where {condition}"
            f" and not coalesce({self._is_open}, false)) as {NEW} where not exists"
            f" (select 1 from ({open_keys}) as {OLD} where {self._key_condition}) limit 1"
        )
        for (value,) in context.connection.execute(query).rows:
            old_end = f"cast({context.dialect.quote_string(value)} as {self._interval_type})"
            raise MkgenError(
                f"current rows of {table} have {valid_to} = {value},"
                f" and `dbt_valid_to_current` is now {source.open_end}",
                hint=f"nothing was recorded; restore the config, or run: update {table} set"
                f" {valid_to} = {source.open_end} where {valid_to} = {old_end}",
            )
