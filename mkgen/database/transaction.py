"""A connection's view of the database: the shared caches, plus its own uncommitted changes."""

import contextlib
from dataclasses import dataclass, field
from functools import partial

from mkgen.database.database import Database
from mkgen.database.write_log import ANY_KEY, get_function_key
from mkgen.engines.catalog import Function, RelationEntry
from mkgen.engines.connection import Connection
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.sql.dialect import Schema
from mkgen.state import fingerprint as fingerprints
from mkgen.state.build_record import BuildRecord
from mkgen.state.fingerprint import ColumnNames, Fingerprint
lazy from mkgen.database import scan_policy


@dataclass(eq=False, repr=False)
class _PendingChanges:
    modified_keys: set[str] = field(default_factory=set)  # by the project's own statements
    built_relations: dict[str, RelationEntry] = field(default_factory=dict)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    records: list[BuildRecord] = field(default_factory=list)
    deferred_records: list[tuple[str, list[BuildRecord]]] = field(default_factory=list)


class TransactionScope:
    """Other threads learn of a change only at its commit. Not thread-safe."""

    def __init__(self, database: Database, connection: Connection, writer_id: str) -> None:
        self.database = database
        self.connection = connection
        self.writer_id = writer_id
        self._engine = database.engine
        self._pending = _PendingChanges()
        self._view_queries: dict[str, str] = {}
        self._published_tables: set[RelationName] = set()
        # A comment or a grant that follows a table's commit may change its version.
        self._has_run_statements = False

    def commit(self) -> None:
        self.database.connections.raise_if_cancelled()
        # With transactions, another writer may change the tables right after the commit.
        versions = self._fetch_versions() if self.database.capabilities.is_transactional else None
        self.connection.commit()
        versions = self._fetch_versions() if versions is None else versions
        self.publish_changes()
        self.database.add_written_versions(versions)

    def rollback(self) -> None:
        self.connection.rollback()
        keys = {*self._pending.modified_keys, *self._pending.built_relations}
        if keys and not self.database.capabilities.is_transactional:
            self.database.mark_modified(self.writer_id, keys)
        self._pending = _PendingChanges()

    def publish_changes(self) -> None:
        """Update the shared caches, unless a transaction is open."""
        if self.connection.in_transaction:
            return
        database = self.database
        pending, self._pending = self._pending, _PendingChanges()
        if pending.modified_keys:
            database.mark_modified(self.writer_id, pending.modified_keys)
        for database_name, records in pending.deferred_records:
            database.records.buffer_records(database_name, records)
            database.records.schedule_flush()
        database.records.mark_committed(pending.records)
        for key, entry in pending.built_relations.items():
            database.mark_built(self.writer_id, entry, pending.fingerprints.get(key))

    def mark_built(
        self, name: RelationName, new_type: RelationType, fingerprint: Fingerprint | None = None
    ) -> None:
        pending = self._pending
        pending.built_relations[name.key] = (name, new_type)
        pending.modified_keys.discard(name.key)
        self.mark_modified(self._engine.commit_strategy.take_recreated_views(self.connection))
        pending.fingerprints.pop(name.key, None)
        if fingerprint:
            pending.fingerprints[name.key] = fingerprint

    def mark_view_built(self, name: RelationName, sql: str) -> None:
        self.mark_built(name, RelationType.VIEW)
        self._view_queries[name.key] = sql

    def mark_modified(self, keys: set[str]) -> None:
        self._pending.modified_keys |= keys
        for key in list(self._pending.fingerprints) if ANY_KEY in keys else keys:
            self._pending.fingerprints.pop(key, None)

    def write_records(
        self, database_name: str, records: list[BuildRecord], can_defer: bool = False
    ) -> None:
        """With `can_defer`, they may follow the commit, and be lost if the run is killed."""
        if can_defer and self.database.capabilities.batches_records:
            self._pending.deferred_records.append((database_name, records))
        else:
            self.database.records.insert_records(self.connection, database_name, records)
        self._pending.records += records
        self.publish_changes()

    def is_uncommitted(self, key: str) -> bool:
        return key in self._pending.built_relations or self._is_modified(key)

    def find_relation(self, key: str) -> RelationEntry | None:
        if self._is_modified(key) or key.startswith("temp."):
            self.database.catalog.include_schemas([key])
            pattern = RelationName("", "", key.rpartition(".")[2])
            entries = self._engine.catalog.list_relations(self.connection, pattern)
            return next((entry for entry in entries if entry[0].key == key), None)
        return self._pending.built_relations.get(key) or self.database.catalog.find_relation(key)

    def find_relation_type(self, key: str) -> RelationType | None:
        entry = self.find_relation(key)
        return entry[1] if entry else None

    def find_function(self, name: str) -> Function | None:
        if self.is_uncommitted(get_function_key(name)):
            return self._engine.catalog.list_functions(self.connection).get(name)
        return self.database.catalog.functions.get(name)

    def find_managed_view_sql(self, key: str) -> str | None:
        """Return the query that mkgen created the view from, or None if it was replaced since."""
        if key in self._view_queries:
            return self._view_queries[key]
        record = self.database.views.find_record(key)
        return record.view_sql if record else None

    def get_stored_view_sql(self, name: RelationName) -> str:
        query = self._engine.catalog.get_view_query(self.connection, name)
        return query or self.database.catalog.get_view_definition(name.key)

    def get_schema(self, name: RelationName) -> Schema:
        return self._engine.catalog.get_columns(self.connection, name)

    def format_scan_source(self, name: RelationName) -> str:
        return self._engine.catalog.format_scan_source(self.connection, name)

    def find_fingerprint(self, key: str) -> Fingerprint | None:
        """Return the table's fingerprint if it is known without a scan."""
        if self.is_uncommitted(key):
            return self._pending.fingerprints.get(key)
        return self.database.fingerprints.get(key)

    def get_fingerprint(
        self, name: RelationName, columns: ColumnNames = None, is_ordered: bool | None = None
    ) -> Fingerprint:
        """Scan the table only if no known fingerprint covers `columns`."""
        cached = self.find_fingerprint(name.key)
        if cached and cached.covers_columns(columns):
            return cached
        database = self.database
        sequence_number = database.writes.next_sequence_number()
        is_being_built = name.key in self._pending.built_relations
        # The version of a table that a hook has modified in this transaction is not final.
        has_version = database.capabilities.has_table_versions and (
            is_being_built or not self._is_modified(name.key)
        )
        table = (database, self.connection, name, is_being_built)
        fingerprint = None
        if has_version and database.capabilities.bills_scans and not cached:
            fingerprint = scan_policy.identify_without_scan(*table)
        fingerprint = fingerprint or self._scan_table(name, columns, is_ordered, cached)
        if has_version and fingerprint.unhashable_column:
            fingerprint = (
                scan_policy.identify_by_version(*table, fingerprint.row_count) or fingerprint
            )
        if self.is_uncommitted(name.key):
            self._pending.fingerprints[name.key] = fingerprint
        else:
            database.cache_fingerprint(name.key, fingerprint, sequence_number)
        return fingerprint

    def get_content_fingerprint(
        self, name: RelationName, is_ordered: bool | None = None
    ) -> Fingerprint:
        """Like `get_fingerprint`, but always from the rows, even where scans are billed."""
        fingerprint = self.get_fingerprint(name, is_ordered=is_ordered)
        if not fingerprint.identity:
            return fingerprint
        scan_table = partial(self._scan_table, name, None, False, None)
        return self.database.get_or_compute((name.key, fingerprint.identity), scan_table)

    def _scan_table(
        self,
        name: RelationName,
        columns: ColumnNames,
        is_ordered: bool | None,
        cached: Fingerprint | None,
    ) -> Fingerprint:
        database, connection = self.database, self.connection
        if cached:
            is_ordered = cached.ordered_sums is not None
        elif is_ordered is None:
            record = database.records.get(name.key)
            is_ordered = record.is_ordered if record else database.capabilities.preserves_row_order
        schema = self.get_schema(name)
        source = self.format_scan_source(name)
        read_columns = (columns, *database.usage.column_groups.get(name.key, ()))
        groups = [fingerprints.get_column_indexes(schema, names) for names in read_columns]
        if cached:
            groups += [group for group in cached.ordered_sums or cached.sums if len(group) > 1]
        # A source without a fingerprint counts as changed, but a build needs that of its output.
        is_managed = name.key in database.usage.managed_nodes
        with connection.suspend_timeouts() if is_managed else contextlib.nullcontext():
            scanned = fingerprints.compute_fingerprint(
                connection, source, schema, groups, is_ordered
            )
        return scanned._replace(collations=self._engine.catalog.get_collations(connection, name))

    def _is_modified(self, key: str) -> bool:
        return not self._pending.modified_keys.isdisjoint((key, ANY_KEY))

    def _fetch_versions(self) -> dict[str, str]:
        entries = self._pending.built_relations.values()
        tables = {name for name, relation_type in entries if relation_type is not RelationType.VIEW}
        if self.database.capabilities.bills_scans:
            self._published_tables |= tables
            tables = self._published_tables if self._has_run_statements else tables
            self._has_run_statements = False
        return (
            self._engine.change_detector.get_versions(self.connection, sorted(tables))
            if tables
            else {}
        )
