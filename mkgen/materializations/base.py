"""The interface of a materialization, and of the write plans that it produces."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mkgen.context.compilation import compile_node
from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.results import RowChanges
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.staleness.decision import Decision, OutputState
from mkgen.staleness.input_collector import InputCollector
from mkgen.staleness.node_inputs import add_code_inputs
from mkgen.state.build_record import BuildRecord
from mkgen.state.refresh_record import RefreshRecord


class MaterializationProperties(NamedTuple):
    """Shared code reads these, and never tests which materialization it has."""

    relation_type: RelationType | None  # None if that is not known in advance
    creates_relation: bool = True
    stores_rows: bool = True  # otherwise only the schemas of the relations that it reads are inputs
    is_stateful: bool = False  # a rebuild cannot reproduce its rows
    is_incremental: bool = False  # its rows accumulate, and a full refresh loads them again
    is_reproducible: bool = False  # building twice is harmless, so its record may be deferred
    runs_own_hooks: bool = False  # its write plan runs the hooks and commits
    can_preview_hooks: bool = True  # its hooks render the same before and during the write
    reads_cached_files: bool = False  # its query may read the engine's cached copy of a file
    is_portable: bool = True  # otherwise it must be in the engine's `Capabilities.materializations`

    @property
    def tests_before_commit(self) -> bool:
        """Rows that cannot be reproduced are committed first, and tested afterwards."""
        return self.relation_type is RelationType.TABLE and not self.is_stateful


class WriteRequest(NamedTuple):
    sql: str  # a query for the node's rows; for a Python model, for the rows that it returned
    decision: Decision  # why the node runs, with the inputs that changed
    # A plan that adds a batch to a table passes the batch's temporary table to this first.
    before_append: Callable[[RelationName], object] = lambda batch: None


class WriteResult(NamedTuple):
    warnings: tuple[str, ...] = ()
    output_files: Mapping[str, list[str]] = {}  # see `BuildRecord.output_files`
    overloads: Mapping[str, str] = {}  # see `BuildRecord.overloads`
    refresh: RefreshRecord | None = None
    row_changes: RowChanges | None = None  # set if the table was refreshed incrementally


class PreviewUnavailableError(MkgenError):
    """Only running the node would show its rows."""


# In a preview, `WriteRequest.sql` may read CTEs that stand for pending ancestors. This adds their
# definitions to a query, so that the plan can run it.
type BindQuery = Callable[[str], str]


class WritePlan(ABC):
    """An immutable description of one write. A build executes it, and `mkgen diff` previews it."""

    @abstractmethod
    def execute_write(self, context: NodeContext) -> WriteResult:
        """Write in a transaction that is left open, and call `context.session.mark_built`."""

    def preview_write(self, context: NodeContext, bind_query: BindQuery) -> str:
        """Return a query for the rows that the relation would have afterwards. Write nothing."""
        name = context.node.materialized
        raise PreviewUnavailableError(f"the materialization '{name}' cannot be previewed")


@dataclass(frozen=True)
class QueryPlan(WritePlan):
    sql: str


class ReplaceWithQuery(QueryPlan):
    """The base of the plans after which the relation has exactly the rows of `sql`."""

    def preview_write(self, context: NodeContext, bind_query: BindQuery) -> str:
        return self.sql


class Materialization(ABC):
    """A subclass sets `properties` and implements `plan_write`. The defaults suit one query."""

    properties: MaterializationProperties

    @abstractmethod
    def plan_write(self, context: NodeContext, request: WriteRequest) -> WritePlan:
        """Must not write: `mkgen diff` calls it on a read-only connection."""

    def compile_node(self, context: NodeContext) -> NodeContext:
        is_query = context.node.language == "sql" and context.node.resource_type != "seed"
        return compile_node(context) if is_query else context

    def collect_inputs(
        self, context: NodeContext, collector: InputCollector, analysis: SqlAnalysis
    ) -> None:
        """Add the node's code and what it reads. The caller adds configs, settings and hooks."""
        add_code_inputs(context, collector, analysis)
        for key in filter(context.node.config.get, context.database.capabilities.expiry_configs):
            if not self.properties.is_stateful:
                collector.mark_volatile(f"has `{key}`, which each run renews")

    def get_output_state(self, context: NodeContext, record: BuildRecord | None) -> OutputState:
        """Say whether the output exists. The caller checks an INTACT one for modifications."""
        exists = context.existing_type is self.properties.relation_type
        return OutputState.INTACT if exists else OutputState.MISSING

    def appends_rows(self, context: NodeContext) -> bool:
        """Whether a write adds its rows to the existing ones without replacing any."""
        return False

    def is_non_idempotent_append(self, context: NodeContext) -> bool:
        return self.appends_rows(context) and ignores_loaded_rows(context)

    def prepare_write(self, context: NodeContext) -> None:  # noqa: B027
        """Called before the pre-hooks."""

    def clean_up_failed_write(self, context: NodeContext) -> None:  # noqa: B027
        """Remove what a failed or killed write left outside the database."""


def ignores_loaded_rows(context: NodeContext) -> bool:
    """Whether the node is SQL that does not read its own relation to filter out loaded rows."""
    queries = (context.compiled.analysis, *context.compiled.template_queries)
    read_keys = (context.session.resolve_key(p) for query in queries for p in query.relations)
    return context.node.language == "sql" and context.relation.key not in read_keys
