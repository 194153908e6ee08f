"""Compiles a node to the SQL that the database receives, with its ephemeral parents inlined."""

from mkgen.model.node import EPHEMERAL_PREFIX
from mkgen.render.context import RUN, RenderContext


def compile_sql(context: RenderContext) -> str:
    """Render `context.node`. `context.usage` also gets the inputs of its ephemeral parents."""
    return inline_ephemeral_models(context, _render_query(context))


def inline_ephemeral_models(context: RenderContext, sql: str) -> str:
    """Prepend a CTE to `sql` for each ephemeral model that `context` references, parents first."""
    queries: dict[str, str] = {}
    ordered_ids: dict[str, None] = {}
    stack = list(reversed(context.usage.inlined_ids))
    while stack:
        if (unique_id := stack[-1]) in queries:
            ordered_ids[stack.pop()] = None
        else:
            queries[unique_id], parent_ids = _render_ephemeral_model(context, unique_id)
            stack += [parent_id for parent_id in reversed(parent_ids) if parent_id not in queries]
    nodes = context.environment.nodes
    ctes = [(EPHEMERAL_PREFIX + nodes[i].relation.identifier, queries[i]) for i in ordered_ids]
    return context.environment.engine.dialect.prepend_ctes(sql, ctes) if ctes else sql


def _render_query(context: RenderContext) -> str:
    return context.environment.engine.dialect.strip_terminator(context.render_code())


def _render_ephemeral_model(context: RenderContext, unique_id: str) -> tuple[str, list[str]]:
    """Return the model's query and the unique IDs of its ephemeral parents."""
    cache = context.environment.ephemeral_cache
    is_cacheable = context.mode == RUN and context.is_planning and not context.deferred_relations
    if is_cacheable and unique_id in cache:
        return cache[unique_id]
    child = context.create_child(context.environment.nodes[unique_id])
    result = _render_query(child), list(child.usage.inlined_ids)
    context.usage.add_external_inputs(child.usage)
    if is_cacheable and not child.usage.env_variables:
        cache[unique_id] = result
    return result
