"""Read-only access to a target's database, for commands that build nothing."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from mkgen.artifacts.secrets import register_profile_secrets
from mkgen.build.explain import list_pending_nodes
from mkgen.build.pending_node import PendingNode
from mkgen.context.node_context import NodeContext, open_node_context
from mkgen.context.run_context import RunContext
from mkgen.database.build_cache import BuildCache
from mkgen.database.database import Database
from mkgen.database.opening import open_without_build
from mkgen.database.read_only import QUERY_KEYWORDS, WriteAttempt, has_writes
from mkgen.errors import MkgenError
from mkgen.graph.order import find_reachable
from mkgen.model.command_hints import format_build_command, get_selector
from mkgen.model.node import TEST_TYPES, Node, NodesById
from mkgen.model.plan import Plan
from mkgen.model.request import BuildRequest
from mkgen.planning.loaded_project import LoadedProject


@dataclass(frozen=True)
class ReadOnlyContext:
    project: LoadedProject
    plan: Plan
    request: BuildRequest  # the user's; its target differs from `project`'s in `diff --against`
    run: RunContext
    database: Database
    build_cache: BuildCache
    nodes: NodesById  # the nodes in scope, in topological order

    @cached_property
    def pending_nodes(self) -> dict[str, PendingNode]:
        """The selected nodes in scope that the next build would or might run."""
        node_ids = self.run.selected_ids.intersection(self.nodes)
        return list_pending_nodes(self.run, self.build_cache, node_ids)

    def find_pending_ancestors(self, node_ids: Iterable[str]) -> dict[str, PendingNode]:
        """Return the relations among `node_ids` and their ancestors that may be rebuilt next."""
        ancestor_ids = find_reachable(self.plan.parents, node_ids)
        relation_ids = frozenset(i for i in ancestor_ids if self.plan.nodes[i].has_relation)
        return list_pending_nodes(self.run, self.build_cache, relation_ids)

    @contextlib.contextmanager
    def open_node(self, node: Node) -> Iterator[NodeContext]:
        """Open a connection for `node`. Errors raised in the block get the node's location."""
        with open_node_context(self.run, node, is_read_only=True) as context:
            try:
                yield context
            except WriteAttempt:
                message = "its Jinja writes to the database, but this command only reads"
                raise MkgenError(message, path=node.path) from None
            except MkgenError as error:
                raise context.locate_error(error) from None

    def is_built(self, node: Node) -> bool:
        return node.relation.key in self.database.catalog.relations

    def require_built(self, node: Node) -> None:
        if not self.is_built(node):
            message = f"{node.label} is not built in the target '{self.plan.target['name']}'"
            raise MkgenError(message, hint=self.format_build_hint(node)) from None

    def format_build_hint(self, *nodes: Node) -> str:
        """Never suggest building the target of `diff --against`: that would deploy the branch."""
        if self.project.options != self.request.options:
            return f"the target '{self.plan.target['name']}' is only read for this comparison"
        selectors = [get_selector(self.plan, node) for node in nodes]
        return f"run `{format_build_command(self.request, selectors)}`"


@contextlib.contextmanager
def open_read_only(
    project: LoadedProject,
    request: BuildRequest,
    queried_node: Node | None = None,
    scope_ids: Iterable[str] | None = None,
) -> Iterator[ReadOnlyContext]:
    """Open the database of `project`. The caller holds the project lock.

    With `queried_node`, Jinja renders as under `dbt show`; without it, as in a full build.
    `scope_ids` limits the context's `nodes` to those nodes and their ancestors.
    """
    register_profile_secrets(project)
    plan, nodes, cached_ids = project.plan, project.plan.nodes, None
    if scope_ids is not None:
        ancestor_ids = find_reachable(plan.parents, scope_ids)
        nodes = {node_id: node for node_id, node in nodes.items() if node_id in ancestor_ids}
    if queried_node:
        cached_ids = {queried_node.unique_id} & nodes.keys() or None  # None for inline SQL
        run_request, selected_ids = BuildRequest(project.options, "show"), frozenset[str]()
    else:
        built = (n for n in plan.nodes.values() if n.has_relation or n.resource_type in TEST_TYPES)
        run_request, selected_ids = request, frozenset(node.unique_id for node in built)
    with open_without_build(project, True, cached_ids) as (build_cache, database):
        run = RunContext(project, run_request, database, selected_ids)
        yield ReadOnlyContext(project, plan, request, run, database, build_cache, nodes)


def prepare_query(context: NodeContext) -> str:
    """Run the compiled node's header, and return its SQL. Raise unless both only read."""
    sql, header, dialect = context.compiled.sql, context.config.sql_header, context.dialect
    is_query = dialect.get_first_keyword(sql) in QUERY_KEYWORDS
    if not is_query or len(dialect.split_statements(sql)) != 1:
        raise MkgenError("this command only reads, so the SQL must be exactly one query")
    for text in filter(None, (sql, header)):
        if has_writes(text, context.database.analyze_sql(text), dialect):
            raise MkgenError("the SQL writes, but this command only reads")
    if header:
        context.connection.execute(header)
    return f"select * from (\n{sql}\n) as node_rows"
