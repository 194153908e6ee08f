"""SQL that belongs to no model: `on-run-start`, `on-run-end`, and macros that are run by name."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import partial
from operator import methodcaller
from typing import NamedTuple

from mkgen.build.reporter import create_result
from mkgen.cache.input_snapshot import Observations
from mkgen.context.node_context import NodeContext, create_node_context, open_node_context
from mkgen.context.run_context import RunContext
from mkgen.database.session import Session
from mkgen.errors import MkgenError
from mkgen.model.macro_overrides import find_override
from mkgen.model.node import JsonDict, Node
from mkgen.model.plan import Plan
from mkgen.model.results import NodeResult, NodeStatus
from mkgen.staleness.input_collector import InputCollector, InputDepth
lazy from mkgen.render.context import RenderContext
lazy from mkgen.render.manifest import Entry, create_entry


class RunPhase(StrEnum):
    START = "on-run-start"
    END = "on-run-end"


class RunHookResults(NamedTuple):
    results: list[NodeResult]  # a hook that failed is the last
    observations: Observations  # of the files that the hooks read


def list_run_hooks(plan: Plan, phase: RunPhase) -> list[Node]:
    """As in dbt, the packages' hooks come before the project's."""
    hooks = (n for n in plan.nodes.values() if n.resource_type == "operation" and phase in n.tags)
    root_name = plan.project.name
    return sorted(hooks, key=lambda n: (n.package == root_name, n.package, n.properties["index"]))


def run_hooks(
    run: RunContext, phase: RunPhase, node_results: Iterable[NodeResult] = ()
) -> RunHookResults:
    if not (hooks := list_run_hooks(run.plan, phase)):
        return RunHookResults([], {})
    variables = _build_end_variables(run, node_results) if phase is RunPhase.END else {}
    results = []
    observations = Observations()
    run.database.records.flush()  # a hook may copy the database
    with run.database.connections.connect() as connection:
        for hook in hooks:
            session = Session(run.database, connection, hook.unique_id)
            context = create_node_context(run, session, hook)
            try:
                run_template(context, partial(_execute_code, session), variables)
            except MkgenError as error:
                message = str(context.locate_error(error))
                results.append(create_result(context, NodeStatus.ERROR, message, phase.value))
                break
            results.append(create_result(context, NodeStatus.SUCCESS, "", phase.value))
            collector = InputCollector(session, InputDepth.SCHEMA)
            for analysis in session.take_analyses():
                for pattern in analysis.files:
                    collector.add_files(pattern)
            observations |= collector.observations
    return RunHookResults(results, observations)


def create_schemas(run: RunContext) -> None:
    """Call this before any node runs: two transactions that create one schema conflict."""
    database = run.database
    selected_nodes = map(run.plan.nodes.__getitem__, run.selected_ids)
    nodes = {node.relation[:2]: node for node in selected_nodes if node.relation_name}
    existing_schemas = {name[:2] for name, _ in database.catalog.relations.values()}
    with database.connections.connect() as connection:
        for schema in sorted(nodes.keys() - existing_schemas):
            if not find_override(run.plan, "create_schema"):
                database.engine.loader.create_schema(connection, *schema)
                continue
            with open_node_context(run, nodes[schema]) as context:
                relation = context.this.without_identifier()
                run_template(context, methodcaller("call_macro", "create_schema", relation))
        database.records.create_tables(connection, {name for name, _ in nodes})


def run_template[T](
    context: NodeContext, action: Callable[[RenderContext], T], variables: JsonDict | None = None
) -> T:
    """Call `action` with a new Jinja context, and commit any transaction that it began."""
    render_context = context.create_render_context()
    render_context.update(variables or {})
    try:
        result = action(render_context)
        context.session.commit()
    except MkgenError:
        context.session.rollback()
        raise
    return result


def _execute_code(session: Session, render_context: RenderContext) -> None:
    session.execute_sql(render_context.render_code())


def _build_end_variables(run: RunContext, node_results: Iterable[NodeResult]) -> JsonDict:
    nodes = (run.plan.nodes[unique_id] for unique_id in sorted(run.selected_ids))
    names = [n.declared_relation for n in nodes if n.relation_name and n.resource_type != "source"]
    return {
        "results": [_build_result_entry(run.plan, result) for result in node_results],
        "schemas": list(dict.fromkeys(name.schema for name in names)),
        "database_schemas": list(dict.fromkeys(name[:2] for name in names)),
    }


def _build_result_entry(plan: Plan, result: NodeResult) -> Entry:
    node = plan.nodes[result.unique_id]
    start = datetime.fromtimestamp(result.started_at, UTC).replace(tzinfo=None)
    end = start + timedelta(seconds=result.duration)
    return Entry(
        node=create_entry(node, plan.packages[node.package]),
        status=str(result.status),
        message=result.message or None,
        failures=result.failure_count,
        execution_time=result.duration,
        thread_id=result.thread,
        timing=[Entry(name="execute", started_at=start, completed_at=end)],
        adapter_response={} if result.row_count is None else {"rows_affected": result.row_count},
    )
