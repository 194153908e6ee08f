"""User-defined functions. The statement that creates one is a macro that each engine may define."""

from collections.abc import Callable
from dataclasses import dataclass

from mkgen.context.node_context import NodeContext
from mkgen.database.write_log import get_function_key
from mkgen.errors import MkgenError
from mkgen.materializations import base
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.render.compile import inline_ephemeral_models
from mkgen.render.context import RenderContext
from mkgen.staleness.decision import OutputState
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.build_record import BuildRecord
from mkgen.state.inputs import InputKind


class Function(base.Materialization):
    properties = base.MaterializationProperties(None, creates_relation=False, stores_rows=False)

    def compile_node(self, context: NodeContext) -> NodeContext:
        node = context.node
        if not node.is_function:
            raise MkgenError("a model cannot be a function", hint="move its file to functions/")
        _find_create_macro(context, context.create_render_context())
        if not node.properties.get("returns"):
            hint = f"add `- name: {node.name}` with `returns: {{data_type: ...}}` to `functions:`"
            raise MkgenError(f"the function '{node.name}' has no return type", hint=hint)
        return super().compile_node(context)

    def collect_inputs(
        self, context: NodeContext, collector: InputCollector, analysis: SqlAnalysis
    ) -> None:
        super().collect_inputs(context, collector, analysis)
        render_context = context.create_render_context()
        statements = _render_statements(
            context, render_context, lambda body: context.database.analyze_sql(body).digest
        )
        collector.add_input(InputKind.CODE, statements)
        usage = render_context.usage
        for name in usage.env_variables:
            collector.observe_key(f"env:{name}")
        if context.session.take_analyses() or usage.volatile_reason or usage.reads_graph:
            collector.disable_caching()
        collector.read_keys |= _list_function_keys(context)
        collector.volatility = None  # that of the body applies to its callers

    def get_output_state(self, context: NodeContext, record: BuildRecord | None) -> OutputState:
        recorded = record.overloads if record else {}
        current = context.engine.catalog.list_overloads(context.connection, context.relation)
        if not recorded or not recorded.keys() <= current.keys():
            return OutputState.MISSING
        return OutputState.INTACT if recorded.items() <= current.items() else OutputState.MODIFIED

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        statements = _render_statements(context, context.create_render_context(), str)
        return ReplaceFunction(tuple(statements))


@dataclass(frozen=True)
class ReplaceFunction(base.WritePlan):
    statements: tuple[str, ...]  # one for each overload

    def execute_write(self, context: NodeContext) -> base.WriteResult:
        connection, strategy = context.connection, context.engine.commit_strategy
        record = context.database.records.get(context.relation.key)
        old_signatures = record.overloads.keys() if record else ()
        connection.begin()
        overloads = strategy.replace_function(
            connection, context.relation, self.statements, old_signatures
        )
        recreated_keys = strategy.take_recreated_views(connection)
        context.session.mark_modified(_list_function_keys(context) | recreated_keys)
        return base.WriteResult(overloads=overloads)


def _list_function_keys(context: NodeContext) -> set[str]:
    _, schema, name = context.relation.without_function_suffix()
    return {get_function_key(name.lower()), get_function_key(f"{schema}.{name}".lower())}


def _find_create_macro(context: NodeContext, render_context: RenderContext) -> Callable[..., str]:
    function_type, language = context.node.config["type"], context.node.language
    problem = f"{context.plan.target['type']} does not support {function_type} functions"
    hint = "disable it for this target with the config `enabled`"
    if language != "sql":
        raise MkgenError("user-defined functions are supported only in SQL", hint=hint)
    try:
        return render_context.dispatch_macro(f"{function_type}_function_{language}", "dbt")
    except MkgenError:
        raise MkgenError(problem, hint=hint) from None


def _render_statements(
    context: NodeContext, render_context: RenderContext, transform_body: Callable[[str], str]
) -> list[str]:
    """Return the statements for the function and for each of its overloads."""
    model = render_context["model"]
    variants = [{"compiled_code": context.compiled.sql}]
    for overload in model["overloads"]:
        body = context.dialect.strip_terminator(render_context.render_string(overload["raw_body"]))
        variant = {key: overload[key] or model[key] for key in ("returns", "description")}
        variant["compiled_code"] = inline_ephemeral_models(render_context, body)
        variants.append(variant | {"arguments": overload["arguments"]})
    render_context.update({"create_function": _find_create_macro(context, render_context)})
    statements = []
    for variant in variants:
        model.update(variant, compiled_code=transform_body(variant["compiled_code"]))
        statements.append(str(render_context.call_macro("create_function", context.this)).strip())
    return statements
