"""Call a macro or run SQL. The next build detects its writes."""

import sys
import time
from argparse import Namespace

from mkgen.artifacts.secrets import mask_credentials
from mkgen.cli.options.database import open_run, run_jinja
from mkgen.cli.options.flags import create_dbt_parser
from mkgen.cli.options.invocation import create_invocation
from mkgen.cli.options.parser import Parser
from mkgen.cli.output import print_output
from mkgen.errors import MkgenError, redact_secrets, suggest_name
from mkgen.model.configs import DEFAULTS
from mkgen.model.node import Macro, Node, ResourceType
from mkgen.model.plan import Plan
from mkgen.model.results import NodeResult, NodeStatus
from mkgen.project.files import parse_yaml
from mkgen.query.inline import INLINE_NAME, build_inline_node
from mkgen.render.compile import compile_sql
from mkgen.render.context import RenderContext

EXAMPLES = """
    mkgen run-operation grant_select --args '{role: reporter}'
    mkgen run-operation codegen.generate_source --args '{schema_name: raw}' > models/raw.yml
    mkgen run-operation --sql "analyze {{ ref('orders') }}"
"""


def main(command: str, argv: list[str]) -> int:
    return execute(command, create_command_parser(command).parse_arguments(argv))


def create_command_parser(command: str) -> Parser:
    parser = create_dbt_parser(command, __doc__, EXAMPLES)
    parser.add_argument("macro", nargs="?", metavar="MACRO", help="NAME or PACKAGE.NAME")
    parser.add_argument("--sql", help="statements to run instead of a macro; may contain Jinja")
    parser.add_argument("--args", metavar="YAML", default="", help="the macro's keyword arguments")
    return parser


def execute(command: str, args: Namespace) -> int:
    kwargs = parse_yaml(args.args, "--args") or {}
    if not isinstance(kwargs, dict) or not all(isinstance(key, str) for key in kwargs):
        raise MkgenError("--args must be a mapping with string keys", hint="example: '{days: 7}'")
    if bool(args.macro) == bool(args.sql):
        raise MkgenError("run-operation requires either MACRO or --sql, and not both")
    if args.sql and kwargs:
        raise MkgenError("--args cannot be used with --sql", hint="put the values in the SQL")
    mask_credentials(kwargs)
    invocation = create_invocation(command, args)
    invocation.report_warnings()
    plan, start_time = invocation.project.plan, time.time()
    unique_id = f"macro.{plan.project.name}.{args.macro}"
    status, message = NodeStatus.SUCCESS, ""
    try:
        if args.sql:
            unique_id = f"sql_operation.{plan.project.name}.{INLINE_NAME}"
            node = build_inline_node(invocation.project, args.sql)._replace(path="--sql")
            with open_run(invocation, [], is_read_only=False, log=print_output) as run:
                run_jinja(run, node, _execute_node_sql)
            invocation.print_progress("mkgen: ran the SQL")
        else:
            macro = _find_macro(plan, args.macro)
            unique_id, name = macro.unique_id, f"{macro.package}.{macro.name}"
            node = _create_operation_node(plan, macro)
            with open_run(invocation, [], is_read_only=False, log=print_output) as run:
                run_jinja(run, node, lambda context: context.call_macro(name, **kwargs))
    except MkgenError as error:
        status, message = NodeStatus.ERROR, str(error)
        print(f"mkgen: {message}", file=sys.stderr)
    failure_count = int(status is NodeStatus.ERROR)
    duration = time.time() - start_time
    result = NodeResult(unique_id, status, "", message, start_time, duration, failure_count)
    macro_args = {"macro": args.macro, "args": kwargs}
    invocation.save_results([result], {"sql": redact_secrets(args.sql)} if args.sql else macro_args)
    invocation.save_manifest()
    return failure_count


def _execute_node_sql(render_context: RenderContext) -> None:
    """As in dbt, SQL without a Jinja expression or statement is not rendered."""
    code = render_context.node.code
    sql = compile_sql(render_context) if "{{" in code or "{%" in code else code
    render_context.get_session().execute_sql(sql, begin=True)


def _find_macro(plan: Plan, qualified_name: str) -> Macro:
    """Search the root project first, then the packages, if the name has no package."""
    package, _, name = qualified_name.rpartition(".")
    for package_name in [package] if package else [*plan.packages, "dbt"]:
        if macro := plan.macros.get(f"macro.{package_name}.{name}"):
            return macro
    hint = suggest_name(name, [macro.name for macro in plan.macros.values()])
    raise MkgenError(f"no macro is named '{qualified_name}'", hint=hint)


def _create_operation_node(plan: Plan, macro: Macro) -> Node:
    """Like a project hook, an operation may `ref` any node."""
    package = macro.package if macro.package in plan.packages else plan.project.name
    fqn, node_type = (package, macro.name), ResourceType.OPERATION
    config = DEFAULTS[node_type]
    return Node(macro.unique_id, node_type, macro.name, package, macro.path, fqn, {}, config)
