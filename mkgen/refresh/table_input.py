"""The changes of an input table: from its stored deltas, or else from a checksum for each key."""

from collections.abc import Sequence

from mkgen.refresh.cost_model import MAX_SMALL_INPUT_ROWS, CostLimit
from mkgen.refresh.deltas import find_delta_chain, format_delta_rows
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.inputs import KeyIndex, RestrictedScan, TrackedInput
from mkgen.refresh.key_sets import (
    KeyQuery,
    KeySet,
    create_key_set,
    format_key_condition,
)
from mkgen.refresh.query_template import Scan, TableScan
from mkgen.refresh.terms import Terms
from mkgen.refresh.workspace import Workspace
from mkgen.state.fingerprint import select_columns

CHECKSUM_MODULUS = 2**63 - 25  # a prime that fits a BIGINT
ENTRIES_PER_BUCKET = 16
MAX_CHANGED_BUCKET_SHARE = 0.95  # reached if about a sixth of the keys change at random


def _format_checksum(sql: str) -> str:
    return f"cast({sql} % {CHECKSUM_MODULUS} as bigint)"


_IS_CHANGED = (
    f"{_format_checksum('sum(row_hash)')} is distinct from {_format_checksum('sum(checksum)')}"
)


class TableInput(TrackedInput):
    def __init__(
        self, workspace: Workspace, scans: Sequence[TableScan], old_digest: str | None
    ) -> None:
        super().__init__(workspace)
        database = workspace.context.database
        self._name = name = scans[0].name
        fingerprint = workspace.context.session.get_fingerprint(name)
        if fingerprint.collations or fingerprint.unhashable_column:
            raise UnprovenError(f"a collated or unhashable column of {name.identifier}")
        column_sets = [scan.columns for scan in scans if scan.columns is not None]
        columns = frozenset().union(*column_sets) if len(column_sets) == len(scans) else None
        self._read_schema = select_columns(fingerprint.schema, columns)
        record = database.records.get(name.key)
        refresh = record.refresh if record else None
        self.digest = fingerprint.compute_digest(includes_order=False)
        self._deltas = find_delta_chain(refresh.deltas, old_digest, self.digest) if refresh else ()
        self.is_changed = self.digest != old_digest
        self.size = fingerprint.row_count
        self.changed_size = sum(delta.row_count for delta in self._deltas)
        self.definition = (fingerprint.schema, self._read_schema)
        # A table of another system may change between two statements of one transaction. A small
        # table is indexed even if it has deltas, which it lacks after a full rebuild.
        is_native = database.records.has_table_in(name.database)
        self.needs_indexes = (
            is_native
            and not workspace.context.is_in_lake(name)
            and (self.size <= MAX_SMALL_INPUT_ROWS or not (refresh and refresh.definition))
        )

    def has_changed_rows(self, sign: int) -> bool:
        return bool(self._deltas)

    def format_changed_rows(self, scan: Scan, sign: int) -> str:
        format_table = self._workspace.format_stored_table
        tables = [format_table(delta.table, self._name.database) for delta in self._deltas]
        return format_delta_rows(self._workspace.dialect, tables, scan.schema, sign)

    def get_changed_keys(self, scan: Scan, key: Terms) -> KeyQuery:
        """A delta has the values of the keys, which give ranges."""
        return self._query_changed_rows(scan, key) or super().get_changed_keys(scan, key)

    def restrict_scan(self, scan: Scan, key: Terms, keys: KeySet) -> RestrictedScan:
        condition = format_key_condition(self._workspace, key, scan.schema, keys)
        return RestrictedScan(f"{scan.format_query({})} where {condition}", 0)

    def _create_index(self, index: KeyIndex) -> None:
        """A key's checksum is the sum of its entries."""
        rows = self._format_hashes(index)
        sql = f"select key, {_format_checksum('row_hash')} as checksum from ({rows}) as t"
        if self._has_repeated_keys(rows):
            order = "order by key" if index.has_values else ""
            checksum = _format_checksum("sum(row_hash)")
            sql = f"select key, {checksum} as checksum from ({rows}) as t group by key {order}"
        self._workspace.store_query(index.name, sql)

    def _update_index(self, index: KeyIndex, limit: CostLimit) -> KeyQuery:
        workspace = self._workspace
        table = workspace.format_stored_table(index.name)
        entries = (
            f"(select key, row_hash, null as checksum from ({self._format_hashes(index)}) as t"
            f" union all select key, null, checksum from {table}) as entries"
        )
        changed = workspace.stage_query(
            f"select key, {_format_checksum('sum(row_hash)')} as new_checksum from {entries}"
            f" where {self._find_changed_buckets(table, entries, limit)}"
            f" group by key having {_IS_CHANGED}"
        )
        query = KeyQuery(f"select key from {changed}", index.has_values)
        condition = index.format_membership(
            workspace, create_key_set(workspace, index.types, [query])
        )
        workspace.connection.execute(f"delete from {table} where {condition}")
        workspace.connection.execute(
            f"insert into {table} select * from {changed} where new_checksum is not null"
        )
        return query

    def _find_changed_buckets(self, table: str, entries: str, limit: CostLimit) -> str:
        """Return a condition that skips ranges of unchanged keys, which are cheaper to group."""
        workspace = self._workspace
        sql = f"select count(*), min(key), max(key) from {table}"
        entry_count, minimum, maximum = workspace.connection.execute(sql).rows[0]
        if entry_count <= MAX_SMALL_INPUT_ROWS or not isinstance(minimum, int):
            return "true"
        width = max((maximum - minimum) * ENTRIES_PER_BUCKET // entry_count, 1)
        bucket = f"key - key % {width}"
        buckets = workspace.stage_query(
            f"select {bucket} as bucket, {_IS_CHANGED} as is_changed from {entries} group by 1"
        )
        sql = f"select count(*) filter (where is_changed), count(*) from {buckets}"
        changed_count, bucket_count = workspace.connection.execute(sql).rows[0]
        # Skewed keys fill only a few buckets, whose share says little.
        expected_count = max(bucket_count, entry_count / ENTRIES_PER_BUCKET)
        limit.check_share(changed_count, expected_count, MAX_CHANGED_BUCKET_SHARE)
        return (
            f"coalesce({bucket}, 0) in (select coalesce(bucket, 0) from {buckets} where is_changed)"
        )

    def _format_hashes(self, index: KeyIndex) -> str:
        workspace = self._workspace
        schema = self._read_schema
        row_hash = workspace.format_row_hash(workspace.quote_columns(schema), schema)
        table = workspace.dialect.format_relation(self._name)
        return f"select {index.format_key(workspace)} as key, {row_hash} as row_hash from {table}"
