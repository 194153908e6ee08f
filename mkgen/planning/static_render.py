"""Renders a node without a database: to its final SQL if possible, or else to an approximation."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from mkgen.errors import MkgenError
from mkgen.model.node import Node
from mkgen.model.plan import CompiledSql
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.planning.cached_plan import IncrementalVariant
from mkgen.render.compile import compile_sql
from mkgen.render.context import RUN, STATIC, NeedsRun, RenderContext
from mkgen.render.environment import RenderEnvironment
from mkgen.sql.dependencies.analysis_cache import AnalysisRequest, create_analysis_request


class StaticRender(NamedTuple):
    requests: list[AnalysisRequest]  # for the SQL, and for its incremental variant if it has one
    is_final: bool = False
    incremental_parent_ids: tuple[str, ...] = ()
    incremental_macro_ids: tuple[str, ...] = ()

    def create_result(
        self, analyses: Iterator[SqlAnalysis]
    ) -> tuple[CompiledSql, IncrementalVariant | None]:
        """Consume one item of `analyses` for each of `requests`."""
        sql, analysis, variant = self.requests[0].sql, next(analyses), None
        analysis = analysis._replace(outputs=None) if analysis.outputs else analysis
        if len(self.requests) > 1:
            variant = IncrementalVariant(next(analyses), self.incremental_parent_ids)
        digest = variant.analysis.digest if variant else ""
        compiled = CompiledSql(sql, analysis, self.is_final, digest, self.incremental_macro_ids)
        return compiled, variant


def render_statically(
    environment: RenderEnvironment, node: Node
) -> tuple[StaticRender, RenderContext]:
    context = RenderContext(environment, node, RUN)
    dialect = environment.engine.dialect
    # As in dbt, an error in this render fails the node when it runs, not the project.
    with contextlib.suppress(NeedsRun, MkgenError):
        sql = compile_sql(context)
        if set(_resolve_refs(context)) <= set(node.depends_on):
            # The children of a view need the analysis of its output columns.
            request = create_analysis_request(sql, dialect, node.materialized == "view")
            return StaticRender([request], is_final=True), context
    context = RenderContext(environment, node, STATIC)
    request = _approximate_sql(context, is_incremental=False)
    if node.materialized != "incremental":
        return StaticRender([request]), context
    variant_context = RenderContext(environment, node, STATIC)
    variant_request = _approximate_sql(variant_context, is_incremental=True)
    context.usage.add_external_inputs(variant_context.usage)
    parent_ids = tuple(filter(None, _resolve_refs(variant_context)))
    macro_ids = tuple(variant_context.usage.macro_ids)
    return StaticRender([request, variant_request], False, parent_ids, macro_ids), context


def _approximate_sql(context: RenderContext, is_incremental: bool) -> AnalysisRequest:
    sql = ""
    context.update({"is_incremental": lambda: is_incremental})
    with contextlib.suppress(MkgenError, NeedsRun):
        sql = compile_sql(context)
    return create_analysis_request(sql, context.environment.engine.dialect)


def _resolve_refs(context: RenderContext) -> Iterator[str | None]:
    for ref in context.usage.refs:
        parent = context.environment.index.resolve_reference(ref, context.node.package)
        yield parent and parent.unique_id
