"""Write the SQL of models, snapshots, tests and analyses to target/compiled."""

import contextlib
import json
from argparse import Namespace
from functools import cache, partial

from mkgen.artifacts.compiled_files import write_compiled_files
from mkgen.artifacts.secrets import register_profile_secrets
from mkgen.cli.options.database import compile_node, open_run
from mkgen.cli.options.flags import create_dbt_parser
from mkgen.cli.options.invocation import Invocation, create_invocation
from mkgen.cli.options.parser import Parser, UnsupportedOptionError, add_switch
from mkgen.cli.output import print_output
from mkgen.errors import MkgenError, redact_secrets
from mkgen.model.node import Node, ResourceType
from mkgen.model.results import NodeResult, NodeStatus
from mkgen.query.inline import build_inline_node
lazy from mkgen.render.compile import compile_sql
lazy from mkgen.render.context import RUN, NeedsRun, RenderContext

EXAMPLES = """
    mkgen compile
    mkgen compile --select orders
    mkgen compile --quiet --inline "select * from {{ ref('orders') }}"
"""
SQL_TYPES = (
    ResourceType.MODEL,
    ResourceType.SNAPSHOT,
    ResourceType.TEST,
    ResourceType.ANALYSIS,
    ResourceType.FUNCTION,
)


def main(command: str, argv: list[str]) -> int:
    return execute(command, create_command_parser(command).parse_arguments(argv))


def create_command_parser(command: str) -> Parser:
    parser = create_dbt_parser(command, __doc__, EXAMPLES, has_selection=True)
    group = parser.add_argument_group("compile options")
    group.add_argument("--inline", metavar="SQL", help="compile and print this SQL")
    group.add_argument("--output", choices=("text", "json"), help="the format of printed SQL")
    add_switch(group, "-f", "--full-refresh", help="compile as if is_incremental() were false")
    add_switch(group, "--empty", help="compile as if every ref had no rows")
    add_switch(group, "--introspect")
    add_switch(group, "--inject-ephemeral-ctes")
    text = "fail if Jinja queries the database"
    group.add_argument("--no-introspect", dest="introspect", action="store_false", help=text)
    return parser


def execute(command: str, args: Namespace) -> int:
    if args.inject_ephemeral_ctes is False:
        hint = "ephemeral models are always inlined"
        raise UnsupportedOptionError("--no-inject-ephemeral-ctes", hint)
    invocation = create_invocation(command, args)
    register_profile_secrets(invocation.project)
    if args.inline is not None:
        node = build_inline_node(invocation.project, args.inline)
        _print_sql(_compile_nodes(invocation, [node], args)[node.unique_id], args.output)
        invocation.save_manifest()
        return 0
    nodes = invocation.select_nodes(SQL_TYPES)
    compiled_sql = _compile_nodes(invocation, nodes, args)
    write_compiled_files(invocation.project.plan, compiled_sql)
    invocation.save_results([NodeResult(key, NodeStatus.SUCCESS) for key in compiled_sql])
    invocation.save_manifest(compiled_sql)
    selected_names = set(" ".join(args.select).split())
    named_nodes = [node for node in nodes if node.name in selected_names]
    for node in named_nodes:
        _print_sql(compiled_sql[node.unique_id], args.output, node=node.name)
    if not named_nodes:
        directory = f"{invocation.project.plan.target_path}/compiled"
        invocation.print_progress(f"mkgen: compiled {len(nodes):,} into {directory}")
    return 0


def _compile_nodes(invocation: Invocation, nodes: list[Node], args: Namespace) -> dict[str, str]:
    """Return the SQL by unique ID. The database is opened only if some node's Jinja needs it."""
    project, request, log = invocation.project, invocation.request, invocation.print_progress
    node_ids = frozenset(node.unique_id for node in nodes)
    arguments = (request, node_ids, log, invocation.id)
    get_environment = cache(partial(project.create_render_environment, *arguments))
    compiled_sql: dict[str, str] = {}
    for node in nodes:
        planned_sql = project.plan.compiled.get(node.unique_id)
        if node.language != "sql":
            compiled_sql[node.unique_id] = node.code
        elif planned_sql and not request.may_change_refs:
            if planned_sql.is_final:
                compiled_sql[node.unique_id] = planned_sql.sql
        elif not request.defer_state:
            with contextlib.suppress(NeedsRun):
                render_context = RenderContext(get_environment(), node, RUN)
                compiled_sql[node.unique_id] = compile_sql(render_context)
    if pending_nodes := [node for node in nodes if node.unique_id not in compiled_sql]:
        if args.introspect is False:
            path, hint = pending_nodes[0].path, "remove --no-introspect"
            raise MkgenError("requires the database to compile", path=path, hint=hint)
        with open_run(invocation, nodes, is_read_only=False) as run:
            compiled_sql |= {node.unique_id: compile_node(run, node) for node in pending_nodes}
    return compiled_sql


def _print_sql(sql: str, output_format: str | None, **json_fields: str) -> None:
    if output_format == "json":
        print(json.dumps(json_fields | {"compiled": redact_secrets(sql)}, indent=2))
    else:
        print_output(sql.strip())
