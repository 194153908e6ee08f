"""`source freshness` checks the age of each source's newest row, and writes sources.json."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

from mkgen.artifacts import sources
from mkgen.artifacts.sources import FreshnessError, FreshnessResult, FreshnessStatus
from mkgen.build.operations import RunPhase
from mkgen.cli.options.database import open_run, run_jinja, run_project_hooks
from mkgen.cli.options.flags import create_dbt_parser
from mkgen.cli.options.invocation import FRESHNESS_WARNING_EVENTS, Invocation, create_invocation
from mkgen.cli.output import print_output
from mkgen.context.run_context import RunContext
from mkgen.errors import MkgenError
from mkgen.model.node import Node, ResourceType
lazy from mkgen.render.context import RenderContext

type CheckResult = FreshnessResult | FreshnessError

EXAMPLES = """
    mkgen source freshness
    mkgen source freshness --select source:shop.orders --output freshness.json
    mkgen source freshness && mkgen build --select source_status:fresher+ --state last-night
"""
STATUS_LABELS = dict(zip(FreshnessStatus, ("fresh", "WARN", "STALE", "ERROR"), strict=True))


def main(command: str, argv: list[str]) -> int:
    parser = create_dbt_parser(command, __doc__, EXAMPLES, has_selection=True)
    parser.add_argument("action", choices=("freshness", "snapshot-freshness"), metavar="freshness")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: target/sources.json")
    args = parser.parse_arguments(argv)
    output_path = args.output and os.path.abspath(args.output)
    invocation = create_invocation("freshness", args)
    nodes = list(filter(sources.get_age_limits, invocation.select_nodes([ResourceType.SOURCE])))
    plan = invocation.project.plan
    results, have_hooks_passed = list[CheckResult](), True
    has_hooks = any(node.resource_type == ResourceType.OPERATION for node in plan.nodes.values())
    has_hooks &= plan.project.flags.get("source_freshness_run_project_hooks") is not False
    if nodes:
        with open_run(invocation, nodes, is_read_only=not has_hooks) as run:
            if have_hooks_passed := not has_hooks or run_project_hooks(run, RunPhase.START):
                thread_count = args.threads or plan.target["threads"]
                results += _check_sources(invocation, run, nodes, thread_count)
                have_hooks_passed = not has_hooks or run_project_hooks(run, RunPhase.END)
    else:
        invocation.print_progress("mkgen: no selected source has a `freshness` config")
    if output_path or invocation.request.write_json:
        path = output_path or f"{plan.target_path}/sources.json"
        sources.write_sources(path, results, time.time() - invocation.started_at, invocation.id)
    invocation.save_manifest()
    return int(not have_hooks_passed or any(_is_failure(invocation, item) for item in results))


def _is_failure(invocation: Invocation, result: CheckResult) -> bool:
    if result.status is FreshnessStatus.WARN:
        return invocation.rules.is_error(FRESHNESS_WARNING_EVENTS)
    return result.status is not FreshnessStatus.PASS


def _check_sources(
    invocation: Invocation, run: RunContext, nodes: list[Node], thread_count: int
) -> Iterator[CheckResult]:
    """Run the queries concurrently, since each may scan a large table."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        for result in pool.map(partial(_check_source, run), nodes):
            is_fresh = result.status is FreshnessStatus.PASS
            log = invocation.print_progress if is_fresh else print_output
            log(f"{STATUS_LABELS[result.status]:<6} {result.node.label}: {_format_details(result)}")
            yield result
            if invocation.request.fail_fast and _is_failure(invocation, result):
                break
    finally:
        pool.shutdown(cancel_futures=True)


def _check_source(run: RunContext, node: Node) -> CheckResult:
    try:
        return run_jinja(run, node, _query_freshness)
    except MkgenError as error:
        return FreshnessError(node, str(error))


def _query_freshness(render_context: RenderContext) -> FreshnessResult:
    """Call dbt's freshness macros, which a project may override."""
    node, relation = render_context.node, render_context["this"]
    start_time = time.time()
    if query := node.properties.get("loaded_at_query"):
        sql = render_context.render_string(query)
        table = render_context.call_macro("collect_freshness_custom_sql", relation, sql)
    elif field := node.properties.get("loaded_at_field"):
        row_filter = sources.get_criteria(node)["filter"]
        table = render_context.call_macro("collect_freshness", relation, field, row_filter)
    else:
        raise MkgenError(f"{node.label} requires `loaded_at_field` or `loaded_at_query`")
    rows = table.rows if hasattr(table, "rows") else table["data"]
    if len(rows) != 1 or len(rows[0]) != 2:
        raise MkgenError("`collect_freshness` must return one row: max_loaded_at, snapshotted_at")
    return sources.evaluate_freshness(node, rows[0][0], rows[0][1], start_time)


def _format_details(result: CheckResult) -> str:
    if isinstance(result, FreshnessError):
        return result.message
    if result.loaded_at == sources.NEVER_LOADED:
        return "no row has a load timestamp"
    return f"the newest row is {timedelta(seconds=int(result.age.total_seconds()))} old"
