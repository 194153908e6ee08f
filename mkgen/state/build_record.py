"""What a node was last built from, and what that build produced."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from mkgen.model.plan import Plan
from mkgen.model.results import NodeStatus
from mkgen.state.inputs import Inputs
from mkgen.state.refresh_record import RefreshRecord


class RecordState(StrEnum):  # the values are stored in records
    COMPLETE = "done"
    HOOKS_PENDING = "finishing"  # the rows are committed, but the post-hooks may not have run
    WRITE_PENDING = "intended"  # a non-atomic write has begun; `output_digest` is from before it


class Owner(NamedTuple):
    """Distinguishes the projects, targets and users that share one database."""

    project_name: str
    target_name: str
    schema: str


class HookDependencies(NamedTuple):
    """What a node's hooks, or its custom materialization, read and write."""

    relations: frozenset[tuple[str, ...]] = frozenset()  # the parts of each name
    files: frozenset[str] = frozenset()
    calls: frozenset[str] = frozenset()
    written_files: frozenset[str] = frozenset()
    consumed_keys: frozenset[str] = frozenset()  # relations that are read and then modified
    created_keys: frozenset[str] = frozenset()
    replaced_keys: frozenset[str] = frozenset()  # tables that lose all of their previous rows
    inspected_keys: frozenset[str] = frozenset()  # relations whose metadata Jinja requested
    variables: frozenset[str] = frozenset()
    env_variables: frozenset[str] = frozenset()
    macros: frozenset[str] = frozenset()


class DefinitionDigests(NamedTuple):
    """Identifies a model's logic. See `mkgen.staleness.definitions`."""

    sql: str
    code: str


class BatchOrigin(NamedTuple):
    """Digests of a table or file pattern that an append reads. See `build.batch_origins`."""

    layout: str  # the columns, the SQL that produces them, and the engine's version
    rows: str
    file_names: str
    upstream: str  # the data that the rows are derived from


type BatchOrigins = Mapping[str, BatchOrigin]  # by relation key or file pattern


class PendingWrite(NamedTuple):
    """What a record holds once the non-atomic write that it announces has been applied."""

    inputs: Inputs
    output_digest: str
    is_replacement: bool = False


class BuildRecord(NamedTuple):
    key: str  # a relation's key, or a test's unique id with the target's schema and database
    node_id: str
    inputs: Inputs
    state: RecordState = RecordState.COMPLETE
    written_at: float = 0.0
    output_digest: str = ""  # of a table's fingerprint, or of a view's stored definition
    row_count: int | None = None
    is_ordered: bool = False  # the row order is part of the fingerprint
    view_sql: str = ""
    owner: Owner | None = None
    is_stateful: bool = False  # a rebuild cannot reproduce the rows
    has_converged: bool = True  # another run on the same input would change nothing
    invalidation_reason: str = ""  # if set, the node runs again even on equal inputs
    hook_dependencies: HookDependencies = HookDependencies()
    hook_volatility: str | None = None  # if set, why its hooks must run every time
    definition: DefinitionDigests | None = None
    upstream_definition: DefinitionDigests | None = None
    has_mixed_definitions: bool = False  # the rows were loaded by more than one definition
    origins: BatchOrigins | None = None
    pending_write: PendingWrite | None = None
    # The files that mkgen wrote for an external model, for each directory that it has had.
    output_files: Mapping[str, list[str]] = {}
    pending_files: tuple[str, ...] = ()  # those of an append that is not committed
    message: str = ""  # a model's warnings, or a test's summary
    status: NodeStatus | None = None  # of a test
    failure_count: int | None = None
    rejected_key: str = ""  # the table that was rolled back because this test failed
    is_reordered: bool = False  # by a refresh of this table, or of one whose order it has
    refresh: RefreshRecord | None = None
    overloads: Mapping[str, str] = {}  # those that a function node created; see `list_overloads`
    has_format_1_inputs: bool = False  # see `mkgen.build.input_migration`


def get_owner(plan: Plan) -> Owner:
    return Owner(plan.project.name, plan.target["name"], plan.target["schema"])
