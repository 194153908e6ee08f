"""One query for the rows that a table would have after the next build. Nothing is written.

Each ancestor that would run becomes a CTE, which is read in place of its relation.
"""

from mkgen.build.staleness_check import check_staleness
from mkgen.context.node_context import NodeContext, create_node_context
from mkgen.errors import DatabaseError
from mkgen.graph.order import find_reachable
from mkgen.materializations.base import Materialization, PreviewUnavailableError, WriteRequest
from mkgen.materializations.batch_comparison import contains_batch
from mkgen.materializations.registry import get_materialization
from mkgen.model.node import Node
from mkgen.model.sql_analysis import NameParts
from mkgen.query.read_only_context import ReadOnlyContext, prepare_query
from mkgen.sql.rewriting import replace_relations
from mkgen.staleness.decision import Action, Cause, Decision
from mkgen.util.text_tables import format_name_list


class Preview:
    """Uses one connection for all nodes, since their headers may create temporary macros."""

    def __init__(self, reader: ReadOnlyContext, context: NodeContext) -> None:
        self.notes: list[str] = []
        self._reader, self._context = reader, context
        self._ctes: list[tuple[str, str]] = []
        self._cte_contexts: list[NodeContext] = []
        self._cte_names: dict[str, str] = {}  # by the key of the relation that each replaces

    def build_query(self) -> str:
        context, node = self._context, self._context.node
        pending = self._reader.find_pending_ancestors([node.unique_id])
        if pending.pop(node.unique_id, None) is None and not context.is_full_refresh:
            self.notes.append(f"{node.label} is up to date, so make would not run it")
            return f"select * from {context.relation_sql}"
        ancestors = map(context.plan.nodes.__getitem__, pending)
        if labels := [ancestor.label for ancestor in ancestors if self._add_ancestor(ancestor)]:
            self.notes.insert(0, f"this includes the pending builds of {format_name_list(labels)}")
        context, sql = self._preview_node(context)
        with context.locate_errors():
            return self._bind_query(sql)

    def _add_ancestor(self, node: Node) -> bool:
        run, session = self._context.run, self._context.session
        try:
            context, sql = self._preview_node(create_node_context(run, session, node))
        except PreviewUnavailableError as error:
            self._reader.require_built(node)
            reason = error.message
            self.notes.append(f"{node.label} is read as it is now, but may run first: {reason}")
            return False
        name = self._cte_names[node.relation.key] = f"mkgen_next_{len(self._ctes)}"
        self._ctes.append((name, sql))
        self._cte_contexts.append(context)
        return True

    def _preview_node(self, context: NodeContext) -> tuple[NodeContext, str]:
        """Return the compiled context, and a query for the node's next rows."""
        with context.locate_errors():
            if context.node.language != "sql":
                raise PreviewUnavailableError("a Python model cannot be previewed")
            materialization = get_materialization(context.run, context.node)
            if materialization.properties.runs_own_hooks:  # its SQL need not be a query
                name = context.node.materialized
                raise PreviewUnavailableError(f"the materialization '{name}' cannot be previewed")
            context.session.inspected_keys.clear()
            context = materialization.compile_node(context)
        with context.locate_errors():
            sql = self._redirect_query(context) if context.compiled.sql else ""
            decision = self._predict_decision(context, materialization)
            if decision.action is not Action.RUN:
                return context, f"select * from {context.relation_sql}"
            plan = materialization.plan_write(context, WriteRequest(sql, decision))
            sql = plan.preview_write(context, self._bind_query)
        if context.has_hooks:
            self.notes.append(f"the hooks of {context.node.label} were not run")
        return context, sql

    def _predict_decision(self, context: NodeContext, materialization: Materialization) -> Decision:
        """An incremental model that is due may still load no rows."""
        plan, node = context.plan, context.node
        default = Decision(Action.RUN, Cause.INPUTS_CHANGED)
        if not materialization.properties.is_incremental or context.is_initial_load:
            return default
        ancestor_ids = find_reachable(plan.parents, [node.unique_id])
        if any(plan.nodes[i].relation.key in self._cte_names for i in ancestor_ids):
            if materialization.appends_rows(context):
                self.notes.append(f"{node.label} appends only if its SQL or its input changes")
            return default
        decision = check_staleness(context, materialization).decision
        is_absent = decision.action is Action.RUN_IF_ABSENT and not contains_batch(context)
        return default if is_absent or decision.action is Action.FAIL else decision

    def _redirect_query(self, context: NodeContext) -> str:
        """Return the node's query, reading the CTEs in place of their relations."""

        def resolve_name(parts: NameParts) -> str | None:
            return next(filter(None, map(self._cte_names.get, list_keys(parts))), None)

        sql, label = prepare_query(context), context.node.label
        list_keys = context.database.list_candidate_keys
        queried_names = (n for query in context.compiled.template_queries for n in query.relations)
        has_inspected = self._cte_names.keys() & context.session.inspected_keys
        if has_inspected or any(map(resolve_name, queried_names)):
            self.notes.append(f"the Jinja of {label} saw its parents as they are now")
        if not self._cte_names:
            return sql
        redirected = replace_relations(sql, context.dialect.sqlglot_name, resolve_name)
        if redirected is None:
            reason = "its SQL cannot be parsed"
            self.notes.append(f"{label} reads its parents as they are now: {reason}")
        return redirected or sql

    def _bind_query(self, sql: str) -> str:
        """Return `sql` with all CTEs so far. Raise if the database rejects it."""
        connection = self._context.connection
        sql = self._prepend_ctes(sql, len(self._ctes))
        try:
            connection.describe_query(sql)
        except DatabaseError:
            for index, context in enumerate(self._cte_contexts):  # the error may be an ancestor's
                with context.locate_errors():
                    connection.describe_query(self._prepend_ctes(self._ctes[index][1], index))
            raise
        return sql

    def _prepend_ctes(self, sql: str, cte_count: int) -> str:
        sql = f"select * from (\n{sql}\n) as previewed"
        return self._context.dialect.prepend_ctes(sql, self._ctes[:cte_count])
