"""Print the dependency graph as Mermaid or DOT, without opening the database."""

from mkgen.cli.options.flags import create_parser, enter_project_with_selection
from mkgen.cli.output import print_output, print_warning
from mkgen.errors import MkgenError
from mkgen.graph.order import find_reachable
from mkgen.graph.selection.evaluation import evaluate_selectors
from mkgen.graph.selection.requested_nodes import find_node
from mkgen.model.node import TEST_TYPES, ResourceType
from mkgen.planning.loaded_project import load_project
from mkgen.query.diagram import format_dot, format_mermaid

EXAMPLES = "mkgen graph orders --tests\nmkgen graph -s orders+ --format dot | dot -Tsvg > graph.svg"
FORMATTERS = {"mermaid": format_mermaid, "dot": format_dot}


def main(command: str, argv: list[str]) -> None:
    parser = create_parser(command, __doc__, EXAMPLES, has_selection=True)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a node, with its ancestors")
    parser.add_argument("--format", choices=FORMATTERS, default="mermaid", help="default: mermaid")
    parser.add_argument("--tests", action="store_true", help="include tests")
    args = parser.parse_arguments(argv)
    request = enter_project_with_selection(args, "ls")
    plan = load_project(request.options).plan
    node_ids = evaluate_selectors(plan, request, print_warning)
    test_ids = {key for key in node_ids if plan.nodes[key].resource_type in TEST_TYPES}
    if args.names:
        root_ids = [find_node(plan, name).unique_id for name in args.names]
        ancestor_ids = find_reachable(plan.parents, root_ids)
        test_parents = {key: set(plan.parents[key]) for key in test_ids if plan.parents[key]}
        node_ids &= ancestor_ids | {key for key, ids in test_parents.items() if ids <= ancestor_ids}
    node_ids = {key for key in node_ids if plan.nodes[key].resource_type != ResourceType.OPERATION}
    if not node_ids:
        raise MkgenError("nothing is selected, so the graph is empty")
    if not args.tests:
        node_ids = node_ids - test_ids or node_ids
    print_output("\n".join(FORMATTERS[args.format](plan, node_ids)))
