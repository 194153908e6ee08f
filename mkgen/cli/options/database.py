"""Runs Jinja on the database, for the commands that build no nodes."""

import contextlib
from collections.abc import Callable, Iterator

from mkgen.build.operations import RunPhase, run_hooks, run_template
from mkgen.cli.options.invocation import Invocation
from mkgen.cli.output import print_output
from mkgen.context import compilation
from mkgen.context.node_context import open_node_context
from mkgen.context.run_context import RunContext
from mkgen.database.locks import lock_project
from mkgen.database.opening import open_without_build
from mkgen.model.node import Node
from mkgen.model.results import NodeStatus
from mkgen.model.warnings import LogFunction
from mkgen.util.cancellation import handle_signals
lazy from mkgen.build.deferral import apply_deferral
lazy from mkgen.render.context import RenderContext


@contextlib.contextmanager
def open_run(
    invocation: Invocation, nodes: list[Node], is_read_only: bool, log: LogFunction | None = None
) -> Iterator[RunContext]:
    """Open the database. Writes are tracked, so the next build reruns the nodes they invalidate."""
    project, request = invocation.project, invocation.request
    node_ids = frozenset(node.unique_id for node in nodes)
    refreshable = {node.unique_id for node in nodes if node.config.get("full_refresh") is not False}
    refreshed_ids = frozenset(refreshable if request.full_refresh else ())
    log = log or invocation.print_progress
    handle_signals()
    with lock_project(), open_without_build(project, is_read_only) as (_, database):
        run = RunContext(project, request, database, node_ids, refreshed_ids, log, invocation.id)
        yield apply_deferral(run) if request.defer_state else run


def compile_node(run: RunContext, node: Node) -> str:
    with open_node_context(run, node) as context, context.locate_errors():
        return compilation.compile_node(context).compiled.sql


def run_jinja[T](run: RunContext, node: Node, action: Callable[[RenderContext], T]) -> T:
    """Call `action` with the render context of `node`, and commit any transaction it began."""
    with open_node_context(run, node) as context, context.locate_errors():
        return run_template(context, action)


def run_project_hooks(run: RunContext, phase: RunPhase) -> bool:
    """Run the hooks of `phase`, print their errors, and return whether all succeeded."""
    errors = [r.message for r in run_hooks(run, phase).results if r.status is NodeStatus.ERROR]
    for message in errors:
        print_output(f"ERROR  {phase}: {message}")
    return not errors
