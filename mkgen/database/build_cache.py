"""Remembers which nodes of a target are up to date, so that the next run need not check them.

This is only a cache: the records in the database are authoritative. All of it is discarded when
another program writes to a database file. On a server, `VersionTracker` says what to discard.
A target with a data lake has both: files, and versions that are compared if a file has changed.
"""

import time
from collections.abc import Iterable
from itertools import filterfalse
from typing import NamedTuple

from mkgen.cache.input_snapshot import Observations, compute_database_stat_digest
from mkgen.cache.pickles import read_values, save_values
from mkgen.database.catalog_cache import Listing
from mkgen.database.database import Database
from mkgen.database.version_tracker import VersionTracker
from mkgen.database.write_log import CATALOG_KEY, get_function_key
from mkgen.engines.catalog import FILE_VERSION_PREFIX, Function
from mkgen.graph.order import find_reachable, reverse_edges
from mkgen.model.node import BUILDABLE_TYPES, TEST_TYPES, Node
from mkgen.model.node_config import RerunPolicy
from mkgen.model.results import NodeResult
from mkgen.planning.loaded_project import CACHE_VERSION_KEY, LoadedProject
from mkgen.state.fingerprint import Fingerprint

_SYSTEM_KEYS = (CACHE_VERSION_KEY, "env:TZ", "file:/etc/localtime")


class CacheEntry(NamedTuple):
    """A node stays up to date until one of these changes, or a parent loses its entry."""

    plan_digest: str  # of the node, or of all nodes if it reads `graph`
    observations: Observations
    read_keys: frozenset[str]
    warning: NodeResult | None = None  # reported on every run
    sequence_number: int = 0  # see `WriteLog`; 0 for an entry from an earlier run


class StartHookEffects(NamedTuple):
    """What the on-run-start hooks last did."""

    session_settings: list[str]
    observations: Observations  # of the files that they read


class _StoredCache(NamedTuple):
    entries: dict[str, CacheEntry]
    fingerprints: dict[str, Fingerprint]
    functions: dict[str, Function] | None
    version_tracker: VersionTracker


class BuildCache:
    """On a server, only the inputs of `required_ids` and their ancestors are checked."""

    def __init__(self, project: LoadedProject, required_ids: Iterable[str] | None = None) -> None:
        self.entries: dict[str, CacheEntry] = {}
        self.last_results: dict[str, NodeResult] = {}  # of the last time that each node ran
        self.observations: Observations = {}  # of the database files and the system
        self.start_effects = StartHookEffects([], {})
        self._project = project
        self._path = f"{project.cache_directory}/build-cache"
        # Saving the signatures of `data_files` validates every entry, so all must be checked.
        checks_all = required_ids is None or project.data_files
        self._required_ids = project.plan.nodes if checks_all else required_ids or ()
        self._forced_ids: set[str] = set()
        self._stored = _StoredCache({}, {}, None, VersionTracker())
        self._opened_at: tuple[int, float] | None = None  # a sequence number and a Unix time
        snapshot = project.input_snapshot
        for value in read_values(self._path, snapshot.get_digest(CACHE_VERSION_KEY)):
            setup_digest, observations, self.last_results, self.start_effects, stored = value
            changed_keys = {k for k, v in observations.items() if snapshot.get_digest(k) != v}
            if setup_digest != project.setup_digest or not changed_keys.isdisjoint(_SYSTEM_KEYS):
                break
            if project.data_files and not changed_keys:
                self.observations, self.entries, self._stored = observations, stored.entries, stored
            elif project.capabilities.has_table_versions:
                # Its entries are valid once `load_into` has checked them.
                self.observations, self._stored = observations, stored
                stored.version_tracker.discard_versions(changed_keys)

    def load_into(self, database: Database) -> None:
        """Give the newly opened `database` the cached facts that are still valid."""
        if database.is_read_only:  # no hook will run
            database.session_settings.extend(self.start_effects.session_settings)
        if database.capabilities.has_table_versions:
            self._load_into_server(database)
        elif all(map(self._is_file_unchanged, self._project.data_files or ())):
            fingerprints = self._stored.fingerprints
            database.fingerprints.restore_entries(fingerprints, verified=fingerprints)
            self._restore_functions(database)
        else:  # another program wrote to the file while this run waited to open it
            self.entries = {}

    def _is_file_unchanged(self, path: str) -> bool:
        signature = self.observations.get(f"database:{path}", "")
        return signature.startswith(compute_database_stat_digest(path))

    def _restore_functions(self, database: Database) -> None:
        if self._stored.functions is not None:
            database.catalog.listings[Listing.FUNCTIONS] = self._stored.functions

    def _load_into_server(self, database: Database) -> None:
        plan = self._project.plan
        entries, fingerprints, _, tracker = self._stored
        if tracker.settings != database.settings:
            tracker.settings = database.settings
            entries, fingerprints = {}, {}
        elif not database.capabilities.has_stored_functions:
            self._restore_functions(database)
        self.entries = {}  # in case the poll fails
        changed_files = filterfalse(self._is_file_unchanged, self._project.local_files)
        tracker.discard_versions({FILE_VERSION_PREFIX + path for path in changed_files})
        keys = set()
        for unique_id in find_reachable(plan.parents, self._required_ids):
            keys.add(plan.nodes[unique_id].relation.key)
            if compiled := plan.compiled.get(unique_id):
                keys.update(*map(database.list_candidate_keys, compiled.analysis.relations))
                keys.update(map(get_function_key, compiled.analysis.calls))
            if entry := entries.get(unique_id):
                keys |= entry.read_keys
        database.fingerprints.restore_entries(fingerprints, verified=keys)
        changed_keys = tracker.poll_changes(database, keys)
        self.entries = entries
        self._invalidate_readers(database, changed_keys)
        for key in keys & tracker.versions.keys():
            if database.fingerprints.get(key) is None and (
                stored := database.stored_fingerprints.find_fingerprint(key, tracker.versions[key])
            ):
                database.fingerprints.store_fingerprint(key, stored)
        self.invalidate_stale_entries(forced_ids=self._forced_ids)
        self._opened_at = (database.writes.next_sequence_number(), time.time())

    def apply_start_effects(self, database: Database, observations: Observations) -> None:
        """Account for what the on-run-start hooks have set, read and written."""
        if database.session_settings != self.start_effects.session_settings:
            self.entries = {}
        self.start_effects = StartHookEffects(list(database.session_settings), observations)
        if database.writes.has_writes_since(0, [CATALOG_KEY]):
            self.invalidate_stale_entries(database)

    def detect_concurrent_writes(self, database: Database) -> None:
        """Before a server is closed, invalidate what other clients wrote while this run read it."""
        if self._opened_at is None:
            return
        tracker, writes = self._stored.version_tracker, database.writes
        start_number, start_time = self._opened_at
        if versions := database.written_versions:
            with database.connections.connect() as connection:
                detector = database.engine.change_detector
                resolved_versions = dict(detector.resolve_written_versions(connection, versions))
            versions.clear()
            versions.update(resolved_versions)
        tracker.adopt_versions(database.written_versions)
        reads = {i: entry.read_keys for i, entry in self.entries.items() if entry.sequence_number}
        keys = set().union(*reads.values()) - database.written_versions.keys()
        tracked_keys = keys & tracker.versions.keys()
        database.invalidate_catalog()
        changed_keys = tracker.poll_changes(database, keys) if keys else set()
        self._invalidate_readers(database, changed_keys - database.views.unrecorded.keys())
        # A node may have read such a table half loaded, even if its content is restored by now.
        changed_keys &= tracked_keys - {CATALOG_KEY}
        own_keys = {key for key in changed_keys if writes.has_writes_since(start_number, [key])}
        if (external_keys := changed_keys - own_keys) and not database.is_read_only:
            reader_ids = {i for i, keys in reads.items() if keys & external_keys}
            _mark_not_converged(database, reader_ids, start_time)

    def store_fingerprints(self, database: Database) -> None:
        """Call this after `detect_concurrent_writes`, which leaves only the valid ones."""
        versions = self._stored.version_tracker.versions
        for key, fingerprint in database.fingerprints.list_valid_entries().items():
            # A file's version is meaningless without the signature in this cache.
            if key in versions and not versions[key].startswith(FILE_VERSION_PREFIX):
                database.stored_fingerprints.buffer_fingerprint(key, versions[key], fingerprint)
        database.records.try_flush()

    def _invalidate_readers(self, database: Database, keys: set[str]) -> None:
        self.entries = {i: e for i, e in self.entries.items() if e.read_keys.isdisjoint(keys)}
        database.fingerprints.invalidate_keys(keys)

    def invalidate_stale_entries(
        self, database: Database | None = None, forced_ids: Iterable[str] = ()
    ) -> None:
        """Remove the invalid entries and those of `forced_ids`, with their descendants'."""
        plan = self._project.plan
        stale_ids = set(forced_ids)
        self._forced_ids |= stale_ids
        stale_ids.update(i for i, node in plan.nodes.items() if self._is_stale(node, database))
        if stale_ids:
            stale_ids = find_reachable(reverse_edges(plan.parents), stale_ids)
        valid_ids = (self.entries.keys() & plan.nodes) - stale_ids
        self.entries = {unique_id: self.entries[unique_id] for unique_id in valid_ids}

    def _is_stale(self, node: Node, database: Database | None) -> bool:
        project, unique_id = self._project, node.unique_id
        if node.is_ephemeral:
            return bool(node.raw_settings.get("rerun") == RerunPolicy.ALWAYS)
        if (entry := self.entries.get(unique_id)) is None:
            return node.resource_type in BUILDABLE_TYPES or node.resource_type in TEST_TYPES
        digest, observations, read_keys, _, sequence_number = entry
        if digest != project.plan.digests[unique_id] and digest != project.plan_digest:
            return True
        if database and database.writes.has_writes_since(sequence_number, read_keys, unique_id):
            return True
        return not project.input_snapshot.is_unchanged(observations)

    def save_entries(self, database: Database) -> None:
        """Call this after `database` is closed, when its files have their final signatures."""
        project, tracker = self._project, self._stored.version_tracker
        project.input_snapshot.invalidate_digests()
        self.invalidate_stale_entries(database)
        is_server = database.capabilities.has_table_versions
        is_verifiable = tracker.versions.__contains__ if is_server else database.is_monitored
        stored = _StoredCache(
            {i: entry._replace(sequence_number=0) for i, entry in self.entries.items()},
            {k: v for k, v in database.fingerprints.export_entries().items() if is_verifiable(k)},
            database.catalog.listings.get(Listing.FUNCTIONS),
            tracker,
        )
        keys = [*_SYSTEM_KEYS, *(f"database:{path}" for path in project.local_files)]
        self.observations = {key: project.input_snapshot.get_digest(key) for key in keys}
        results = {i: result for i, result in self.last_results.items() if i in project.plan.nodes}
        value = (project.setup_digest, self.observations, results, self.start_effects, stored)
        save_values(self._path, self.observations[CACHE_VERSION_KEY], value)


def _mark_not_converged(database: Database, node_ids: set[str], since: float) -> None:
    """Make the nodes `node_ids` run again, if they have read rows after the Unix time `since`."""
    for record in database.records.list_records():
        if record.node_id in node_ids and record.written_at >= since and not record.view_sql:
            name = database.plan.nodes[record.node_id].relation
            database.records.buffer_records(name.database, [record._replace(has_converged=False)])
    database.records.flush()
