"""Builds the node that represents the SQL passed to `--inline`."""

from mkgen.model.configs import resolve_config
from mkgen.model.node import Node, ResourceType
from mkgen.model.relation_name import RelationName
from mkgen.model.request import BuildRequest
from mkgen.planning.loaded_project import LoadedProject
lazy from mkgen.render.context import PARSE, RenderContext

INLINE_PATH = "--inline"
INLINE_NAME = "inline_query"


def build_inline_node(project: LoadedProject, code: str) -> Node:
    plan, package = project.plan, project.plan.project.name
    unique_id = f"sql_operation.{package}.{INLINE_NAME}"
    fqn, kind = (package, INLINE_NAME), ResourceType.ANALYSIS
    bare_node = Node(unique_id, kind, INLINE_NAME, package, INLINE_PATH, fqn, {}, {}, code)
    relation = RelationName(plan.target["database"], plan.target["schema"], INLINE_NAME)
    node = bare_node._replace(config=resolve_config(bare_node, plan.packages), relation=relation)
    if "sql_header" not in code:  # no other config affects a query, so skip the extra render
        return node
    environment = project.create_render_environment(BuildRequest(project.options))
    render_context = RenderContext(environment, node, PARSE)
    render_context.render_code()
    config = resolve_config(bare_node, plan.packages, render_context.config.calls)
    return node._replace(config=config)
