"""What a table's build record holds so that the table can be refreshed incrementally."""

from collections.abc import Mapping
from typing import NamedTuple

from mkgen.sql.dialect import Schema
from mkgen.state.fingerprint import Fingerprint

TABLE_PREFIX = "refresh_"  # of the indexes and deltas in the records' schema
MIN_REBUILD_SECONDS = 0.75  # `refresh_mode: auto` leaves a quicker node alone
# A refresh is given up if it took this much longer than a rebuild, beyond the noise of a busy host.
SLOWDOWN_FACTOR = 1.25
SLOWDOWN_SECONDS = 0.3


class FileSetRecord(NamedTuple):
    """The files that one reader call matched, and how the engine interpreted them."""

    file_ids: tuple[int, ...]  # each identifies a path together with its content
    sample_digest: str  # of the files that `schema` and `detected_options` were inferred from
    schema: Schema
    detected_options: str  # a digest


class DeltaRecord(NamedTuple):
    """A stored table of the rows that one refresh added and removed."""

    table: str
    old_digest: str  # of the refreshed table's fingerprint
    new_digest: str
    row_count: int


class AppliedDelta(NamedTuple):
    """A delta of the current run, for the table's tests. It is not stored."""

    old_fingerprint: Fingerprint
    new_digest: str
    added_sql: str
    removed_sql: str


class RefreshRecord(NamedTuple):
    definition: str = ""  # covers all inputs but rows; empty if the table cannot be refreshed
    key: tuple[str, ...] = ()  # the columns of the partition key
    table_digests: Mapping[str, str] = {}  # of the tables that it reflects, by relation key
    file_sets: Mapping[str, FileSetRecord] = {}  # by the digest of the reader call
    indexes: tuple[str, ...] = ()  # table names
    deltas: tuple[DeltaRecord, ...] = ()  # oldest first
    rebuild_seconds: float = 0.0  # the estimated duration of a full rebuild
    refresh_seconds: float = 0.0  # of the last refresh
    refresh_count: int = 0  # since the last full rebuild
    retry_row_count: int = 0  # a refresh was slower than a rebuild; try again at this size
    large_change_count: int = 0  # see `cost_model.count_large_changes`
    obstacles: Mapping[str, str] = {}  # for display: by input, why its change forces a rebuild
    fallback_reason: str = ""  # for display: why the last build was not incremental

    @property
    def was_slow(self) -> bool:
        return self.refresh_seconds > self.rebuild_seconds * SLOWDOWN_FACTOR + SLOWDOWN_SECONDS
