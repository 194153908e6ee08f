"""Print the upstream and downstream columns of a column."""

from mkgen.cli.options.flags import create_parser, enter_project, open_project
from mkgen.cli.output import print_output
lazy from mkgen.artifacts.catalog import read_catalog
lazy from mkgen.graph.order import find_reachable, reverse_edges
lazy from mkgen.query.column_lineage import TYPES_WITH_COLUMNS, trace_columns
lazy from mkgen.query.compiled_sql import compile_models
lazy from mkgen.query.lineage_tree import LineageFormatter, parse_column_reference
lazy from mkgen.query.read_only_context import open_read_only
lazy from mkgen.query.redactor import Redactor

EXAMPLES = "mkgen lineage mart_transactions.amount\nmkgen lineage orders.amount --upstream"


def main(command: str, argv: list[str]) -> None:
    parser = create_parser(command, __doc__, EXAMPLES)
    parser.add_argument("column", metavar="NAME.COLUMN", help="a column of a node or a source")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--upstream", action="store_true", help="print only the upstream columns")
    add("--downstream", action="store_true", help="print only the downstream columns")
    args = parser.parse_arguments(argv)
    request = enter_project(args)
    with open_project(request) as project:
        plan = project.plan
        node_id, column_name = parse_column_reference(plan, args.column)
        node_ids = find_reachable(reverse_edges(plan.parents), [node_id])
        scope_ids = [key for key in node_ids if plan.nodes[key].resource_type in TYPES_WITH_COLUMNS]
        with open_read_only(project, request, scope_ids=scope_ids) as reader:
            models = compile_models(reader, Redactor(project))
            columns = trace_columns(reader, read_catalog(reader.database), models)
    formatter = LineageFormatter(plan, columns, request)
    column = formatter.find_column(node_id, column_name)
    sections = [] if args.downstream else [formatter.format_upstream(column)]
    sections += [] if args.upstream else [formatter.format_downstream(column)]
    print_output("\n\n".join("\n".join(lines) for lines in sections))
