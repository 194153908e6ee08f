"""The open database and this run's caches of it. All threads share one instance."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from mkgen.cache.input_snapshot import InputSnapshot
from mkgen.cache.parse_cache import ParseCache
from mkgen.database.catalog_cache import CatalogCache, Listing
from mkgen.database.connections import ConnectionTracker
from mkgen.database.fingerprint_cache import FingerprintCache
from mkgen.database.usage import ProjectUsage
from mkgen.database.views import ManagedViews
from mkgen.database.write_log import ANY_KEY, WriteLog
from mkgen.engines.base import Capabilities, Engine, OpenOptions
from mkgen.engines.catalog import RelationEntry
from mkgen.model.plan import Plan
from mkgen.model.relation_name import FUNCTION_SUFFIX, RelationType
from mkgen.model.sql_analysis import NameParts, SqlAnalysis
from mkgen.planning.loaded_project import LoadedProject
from mkgen.sql.dependencies.analysis_cache import create_analysis_request, get_analyses
from mkgen.state.fingerprint import Fingerprint
from mkgen.state.record_store import RecordStore
from mkgen.state.refresh_record import AppliedDelta
from mkgen.state.stored_fingerprints import StoredFingerprints


@dataclass(frozen=True, eq=False, repr=False)
class Database:
    engine: Engine
    capabilities: Capabilities
    is_read_only: bool
    is_autocommit: bool  # the profile forbids the project's statements to begin a transaction
    plan: Plan
    input_snapshot: InputSnapshot
    parse_cache: ParseCache
    connections: ConnectionTracker
    usage: ProjectUsage
    catalog: CatalogCache
    records: RecordStore
    settings: dict[str, str]
    stored_fingerprints: StoredFingerprints
    views: ManagedViews
    writes: WriteLog = field(default_factory=WriteLog)
    fingerprints: FingerprintCache = field(default_factory=FingerprintCache)
    session_settings: list[str] = field(default_factory=list)  # digests of on-run-start's SETs
    written_versions: dict[str, str] = field(default_factory=dict)  # of the tables built so far
    applied_deltas: dict[str, AppliedDelta] = field(default_factory=dict)  # may be rolled back
    memo: dict[Hashable, Any] = field(default_factory=dict)

    def analyze_sql(self, sql: str, by_output: bool = False) -> SqlAnalysis:
        request = create_analysis_request(sql, self.engine.dialect, by_output)
        return get_analyses([request], self.parse_cache)[0]

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Memoize `compute` for this run. `key` must cover all inputs of its result."""
        if key not in self.memo:
            self.memo[key] = compute()
        return cast(T, self.memo[key])

    def list_candidate_keys(self, parts: NameParts) -> list[str]:
        """Return the keys that `parts` may denote under the default search path."""
        return self.engine.catalog.list_candidate_keys(parts, None, None)

    def is_monitored(self, key: str) -> bool:
        """Whether the next run can detect writes to `key`: not in a file that a hook attached."""
        databases = ("temp", *self.engine.record_storage.databases)
        prefixes = tuple(f"{name.lower()}." for name in databases)
        has_versions = (
            self.capabilities.has_table_versions and not self.catalog.has_late_attachments
        )
        return has_versions or key.startswith(prefixes)

    def invalidate_catalog(self) -> None:
        """Call this when another client may have changed the catalog."""
        self.catalog.invalidate_relations()
        if self.capabilities.has_stored_functions:
            self.catalog.invalidate_listings(Listing.FUNCTIONS)

    def mark_built(
        self, writer_id: str, entry: RelationEntry, fingerprint: Fingerprint | None
    ) -> None:
        """Update the caches after a node has committed its relation."""
        name, relation_type = entry
        with self.catalog.lock:
            self.fingerprints.invalidate_keys([name.key])
            self.writes.add_write(writer_id, [name.key])
            self.catalog.add_relation(entry)
            if relation_type is RelationType.VIEW:
                self.views.unrecorded[name.key] = name
            if fingerprint:
                self.fingerprints.store_fingerprint(name.key, fingerprint)

    def mark_modified(self, writer_id: str, keys: set[str]) -> None:
        """Update the caches after the project's own statements have written to `keys`."""
        with self.catalog.lock:
            self.fingerprints.invalidate_keys(keys)
            self.writes.add_write(writer_id, keys)
            self.catalog.invalidate_relations()
            for key in keys:
                self.views.unrecorded.pop(key, None)
            if any(key == ANY_KEY or key.endswith(FUNCTION_SUFFIX) for key in keys):
                self.catalog.invalidate_listings(Listing.FUNCTIONS, Listing.TYPES)

    def cache_fingerprint(self, key: str, fingerprint: Fingerprint, scan_number: int) -> None:
        """Cache `fingerprint` unless the table was written after `scan_number`; see `WriteLog`."""
        with self.catalog.lock:
            if not self.writes.has_writes_since(scan_number, [key]):
                self.fingerprints.store_fingerprint(key, fingerprint)

    def add_written_versions(self, versions: dict[str, str]) -> None:
        """Call this after `mark_built`. A lost identity would make its table count as modified."""
        self.written_versions.update(versions)
        for key, version in versions.items():
            if (fingerprint := self.fingerprints.get(key)) and fingerprint.identity:
                self.stored_fingerprints.buffer_fingerprint(key, version, fingerprint)
                self.records.schedule_flush()

    def finalize_records(self) -> None:
        if self.connections.is_cancelled:
            self.records.try_flush()
        elif not self.is_read_only:
            self.views.complete_records()
            self.records.compact_tables()


def _load_database(project: LoadedProject, engine: Engine, is_read_only: bool) -> Database:
    connections, usage = ConnectionTracker(engine), ProjectUsage(project.plan, engine.catalog)
    catalog = CatalogCache(engine.catalog, connections, usage.managed_nodes)
    with connections.connect() as connection:
        records = RecordStore(engine, connection, catalog.relations)
        settings = engine.catalog.get_settings(connection)
    return Database(
        engine=engine,
        capabilities=project.capabilities,
        is_read_only=is_read_only,
        is_autocommit=bool(project.profile_output.get("disable_transactions")),
        plan=project.plan,
        input_snapshot=project.input_snapshot,
        parse_cache=project.parse_cache,
        connections=connections,
        usage=usage,
        catalog=catalog,
        records=records,
        settings=settings,
        stored_fingerprints=StoredFingerprints(records, settings),
        views=ManagedViews(engine, records, catalog),
    )


@contextlib.contextmanager
def connect_database(project: LoadedProject, is_read_only: bool) -> Iterator[Database]:
    """Open the target of `project`. Unless `is_read_only`, wait for the engine's write lock."""

    def is_managed(key: str) -> bool:
        return key in database.usage.managed_nodes or database.records.get(key) is not None

    options = OpenOptions(project.profile_output, is_read_only, is_managed)
    with project.engine_type.open_engine(options) as engine:
        for node in project.plan.nodes.values():  # `acquire_lock` may clean up these schemas
            engine.catalog.include_schema(node.relation.key)
        with contextlib.nullcontext() if is_read_only else engine.acquire_lock():
            database = _load_database(project, engine, is_read_only)
            yield database
