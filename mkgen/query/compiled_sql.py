"""Compiles every model and snapshot, and tracks whether its SQL may contain private values."""

import os
from typing import NamedTuple

from mkgen.context.compilation import compile_node
from mkgen.context.node_context import create_node_context
from mkgen.database.read_only import WriteAttempt
from mkgen.database.session import Session
from mkgen.engines.connection import QueryResult
from mkgen.errors import MkgenError
from mkgen.model.node import Node
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.query.read_only_context import ReadOnlyContext
from mkgen.query.redactor import Redactor
from mkgen.util.digests import compute_digest


class CompiledModel(NamedTuple):
    sql: str = ""
    analysis: SqlAnalysis = SqlAnalysis("", {})
    private_variables: frozenset[str] = frozenset()  # environment variables and credentials
    uses_query_results: bool = False
    missing_reason: str = ""  # why `sql` is empty

    @property
    def privacy_reason(self) -> str:
        """Why `sql` must not be published. Masking is not enough: Jinja can transform a value."""
        if self.uses_query_results:
            return "it is built from the results of queries, which may be row data"
        names = ", ".join(sorted(self.private_variables))
        return names and f"it is built from values that may be secret ({names})"


class _QueryTrackingSession(Session):
    """Records whether Jinja ran a query. Catalog lookups return no row data and do not count."""

    has_run_query = False

    def execute_sql(self, sql: str, *, begin: bool = False) -> QueryResult:
        self.has_run_query = True
        return super().execute_sql(sql, begin=begin)


def compile_models(reader: ReadOnlyContext, redactor: Redactor) -> dict[str, CompiledModel]:
    models: dict[str, CompiledModel] = {}
    for node_id, node in reader.nodes.items():
        if node.resource_type in ("model", "snapshot", "function"):
            model = _compile_model(reader, node, redactor)
            inlined = (models[i] for i in node.depends_on if reader.nodes[i].is_ephemeral)
            variables = model.private_variables.union(*(cte.private_variables for cte in inlined))
            models[node_id] = model._replace(private_variables=variables)
    return models


def _compile_model(reader: ReadOnlyContext, node: Node, redactor: Redactor) -> CompiledModel:
    node_id, cache = node.unique_id, reader.project.parse_cache
    if (planned := reader.plan.compiled.get(node_id)) is None:
        return CompiledModel(missing_reason="it is a Python model")
    # The plan does not record which variables the SQL read, so finding out takes another render.
    if planned.is_final and not (redactor.environment or redactor.credential_vars):
        return CompiledModel(planned.sql, planned.analysis)
    key_parts: list[object] = [node_id, reader.plan.digests[node_id], planned.sql]
    if not planned.is_final:  # it depends on the database, so it is cacheable only while up to date
        record = reader.database.records.get(node.relation.key)
        if not record or node_id not in reader.run.selected_ids or node_id in reader.pending_nodes:
            return _render_model(reader, node, redactor)
        key_parts += [record.written_at, record.inputs]
    key = compute_digest(key_parts, redactor.environment, sorted(redactor.credential_vars))
    model: CompiledModel | None = cache.get_value("code", key)
    if model is None:
        model = _render_model(reader, node, redactor)
        if model.sql:
            cache.store_value("code", key, model, source_text=model.sql)
    return model


def _render_model(reader: ReadOnlyContext, node: Node, redactor: Redactor) -> CompiledModel:
    database = reader.database
    with database.connections.connect() as connection:
        session = _QueryTrackingSession(database, connection, node.unique_id, is_read_only=True)
        context = create_node_context(reader.run, session, node)
        render_context = context.create_render_context()
        try:
            compiled = compile_node(context, render_context).compiled
        except WriteAttempt:
            return CompiledModel(missing_reason="its template writes to the database")
        except MkgenError:
            return CompiledModel(missing_reason="it cannot be rendered until its parents are built")
    variables = redactor.credential_vars.intersection(render_context.usage.variables)
    variables = variables.union(filter(os.getenv, render_context.usage.env_variables))
    return CompiledModel(compiled.sql, compiled.analysis, variables, session.has_run_query)
