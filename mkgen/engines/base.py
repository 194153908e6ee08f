"""`EngineType` describes an engine without a driver. `Engine` is an open target."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import NamedTuple, cast

from mkgen.engines.catalog import Catalog, ChangeDetector
from mkgen.engines.commit_strategy import CommitStrategy
from mkgen.engines.connection import Connector
from mkgen.engines.loader import Loader
from mkgen.engines.record_storage import RecordStorage
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName
from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import SqlDialect

BASIC_MATERIALIZATIONS = frozenset({"view", "table", "seed", "incremental", "snapshot"})


class Capabilities(NamedTuple):
    materializations: frozenset[str] = BASIC_MATERIALIZATIONS
    default_incremental_strategy: str = "delete+insert"
    option_configs: tuple[str, ...] = ()  # the configs that the macro `relation_options` reads
    # Configs that set an expiry relative to the build, so that a replaced relation always runs.
    expiry_configs: tuple[str, ...] = ()
    has_partition_microbatch: bool = False  # a batch replaces partitions instead of its period
    is_transactional: bool = True  # several statements commit or roll back together
    preserves_row_order: bool = False  # a plain scan returns rows in insertion order
    reads_files: bool = False  # a source may be a file
    resolves_names_in_views: bool = True  # unqualified names in another program's view
    has_stored_functions: bool = True  # otherwise functions change only with the engine's version
    has_table_versions: bool = True  # see `ChangeDetector`; otherwise see `list_data_files`
    bills_scans: bool = False  # a large table is identified by its version, not by a fingerprint
    is_limited_by_threads: bool = True  # the profile's `threads` caps make's -j
    batches_records: bool = False  # writing one record costs as much as building a small table


class OpenOptions(NamedTuple):
    output: JsonDict  # a result of `complete_profile`
    is_read_only: bool
    is_managed: Callable[[str], bool] = lambda key: False  # whether mkgen builds this relation


class EngineType(NamedTuple):
    """Planning uses the fields, so only the methods may import the driver."""

    class_prefix: str  # of dbt's class names, as in DuckDBRelation
    dialect: SqlDialect
    capabilities: Capabilities
    # Validates a profile's output, and adds `database`, `schema` and defaults.
    complete_profile: Callable[[JsonDict], JsonDict]
    # The offline form of `Catalog.list_candidate_keys`. Takes the name, the target and the view.
    list_candidate_keys: Callable[[NameParts, JsonDict, RelationName | None], list[str]]
    engine_module: str  # imports the driver, and defines `open_engine(options)`
    driver_requirement: str  # for pip
    # The local files that hold all data of an output, the main one first; None if any is remote.
    list_data_files: Callable[[JsonDict], list[str] | None] = lambda output: None
    # The files whose signatures are watched, even if other data is remote.
    list_local_files: Callable[[JsonDict], list[str]] = lambda output: []
    # Returns the capabilities of one output, given `capabilities`. For a build, not for planning.
    adapt_capabilities: Callable[[Capabilities, JsonDict], Capabilities] = lambda base, output: base

    def import_driver(self) -> ModuleType:
        try:
            return importlib.import_module(self.engine_module)
        except ModuleNotFoundError as error:
            hint = f"pip install '{self.driver_requirement}'"
            raise MkgenError(f"this target requires {error.name}", hint=hint) from None

    def open_engine(self, options: OpenOptions) -> AbstractContextManager[Engine]:
        return cast(AbstractContextManager[Engine], self.import_driver().open_engine(options))


class Engine(NamedTuple):
    """Thread-safe. A part that runs statements takes the caller's connection as an argument."""

    dialect: SqlDialect
    catalog: Catalog
    change_detector: ChangeDetector
    commit_strategy: CommitStrategy
    loader: Loader
    record_storage: RecordStorage
    connect: Connector
    # Waits for other writing runs and for a killed run's statements. Enter it before writing.
    acquire_lock: Callable[[], AbstractContextManager[None]] = nullcontext
    refresh_support: RefreshSupport | None = None


def print_wait_notice() -> None:
    print("mkgen: waiting for another run to finish", file=sys.stderr, flush=True)
