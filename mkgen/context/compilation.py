"""Gives a node its final SQL: from the plan, or by rendering it with the database available."""

import re
from dataclasses import replace

from mkgen.context.node_context import CompiledNode, NodeContext
from mkgen.model.relation_name import RelationName
from mkgen.model.sql_analysis import SqlAnalysis
lazy from mkgen.render.compile import compile_sql
lazy from mkgen.render.context import RenderContext

TEST_HEADER_FLAG = "require_sql_header_in_test_configs"


def compile_node(context: NodeContext, render_context: RenderContext | None = None) -> NodeContext:
    """Return `context` with `compiled`. Passing a `render_context` forces a new render."""
    run = context.run
    planned = context.plan.compiled.get(context.node.unique_id)
    if render_context is None and planned and planned.is_final and not run.request.may_change_refs:
        sql, analysis, usage, queries = planned.sql, planned.analysis, None, []
    else:
        render_context = render_context or context.create_render_context()
        sql = compile_sql(render_context)
        usage = render_context.usage
        analysis = run.database.analyze_sql(sql)
        queries = context.session.take_analyses()
    sql = _resolve_repeated_database_names(context, sql, analysis)
    if header := get_sql_header(context):
        analysis = run.database.analyze_sql(f"{header}\n;\n{sql}")._replace(order=analysis.order)
    return replace(context, compiled=CompiledNode(sql, analysis, usage, tuple(queries)))


def get_sql_header(context: NodeContext) -> str | None:
    """As in dbt, a test's `sql_header` applies only under a project flag."""
    flags = context.plan.project.settings.get("flags") or {}
    is_enabled = context.node.resource_type != "test" or flags.get(TEST_HEADER_FLAG)
    return context.config.sql_header if is_enabled else None


def _resolve_repeated_database_names(context: NodeContext, sql: str, analysis: SqlAnalysis) -> str:
    """A source named like its database is `shop.shop.t`, which DuckDB resolves only in views."""
    session = context.session
    format_relation = context.dialect.format_relation
    for parts in analysis.relations:
        if len(parts) == 3 and parts[0] == parts[1]:
            entry = session.find_relation(session.resolve_key(parts))
            if entry and entry[0].schema.lower() != parts[1]:
                pattern = re.escape(format_relation(RelationName(*parts)))
                replacement = format_relation(entry[0]).replace("\\", r"\\")
                sql = re.sub(pattern, replacement, sql, flags=re.IGNORECASE)
    return sql
