"""Run each table's SQL again and compare the result with the table, without writing."""

from collections import Counter

from mkgen.cli.options.flags import create_parser, enter_project_with_selection, open_project
from mkgen.cli.output import print_output
from mkgen.errors import MkgenError
from mkgen.graph.selection.requested_nodes import find_node, resolve_selection
from mkgen.maintenance.verification import Status, verify_node
from mkgen.model.node import Node
from mkgen.model.plan import Plan
from mkgen.model.request import BuildRequest
from mkgen.query.read_only_context import open_read_only
from mkgen.util.cancellation import handle_signals
from mkgen.util.text_tables import escape_control_characters, format_name_list

EXAMPLES = """
    mkgen verify
    mkgen verify mart_transactions
    mkgen verify --target prod --select +mart_transactions
"""
FAILURES = (Status.DIFFERENT, Status.FAILED)


def main(command: str, argv: list[str]) -> int:
    parser = create_parser(command, __doc__, EXAMPLES, has_selection=True)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a table model (default: all)")
    args = parser.parse_arguments(argv)
    request = enter_project_with_selection(args)
    handle_signals()
    statuses: dict[str, Status] = {}
    with open_project(request) as project:
        nodes, named_ids = _select_nodes(project.plan, request, args.names)
        with open_read_only(project, request) as reader:
            for node in nodes:
                status, detail = verify_node(reader, node)
                statuses[node.unique_id] = status
                if status is not Status.EQUAL or not args.quiet:
                    print_output(
                        escape_control_characters(f"{node.label} {status.value}: {detail}")
                    )
    counts = Counter(statuses.values())
    if not args.quiet:
        summary = ", ".join(f"{counts[s]:,} {s.name.lower()}" for s in Status if counts[s])
        print_output(f"mkgen: {summary or 'there is no table to verify'}")
    if any(counts[status] for status in FAILURES):
        return 1
    named_nodes = [node for node in nodes if node.unique_id in named_ids]
    if labels := [n.label for n in named_nodes if statuses[n.unique_id] is not Status.EQUAL]:
        raise MkgenError(f"{format_name_list(labels)} cannot be verified")
    return 0


def _select_nodes(
    plan: Plan, request: BuildRequest, names: list[str]
) -> tuple[list[Node], set[str]]:
    """Return the nodes to report in topological order, and the IDs of those requested by name."""
    named_ids = {find_node(plan, name).unique_id for name in names}
    node_ids = named_ids
    if not names or request.select or request.exclude or request.selector:
        node_ids = set(resolve_selection(plan, request, lambda text: print(f"warning: {text}"))[0])
        if labels := sorted(plan.nodes[node_id].label for node_id in named_ids - node_ids):
            raise MkgenError(f"the selection excludes {format_name_list(labels)}")
        terms = {term for text in request.select for term in text.split()}
        node_ids = named_ids or node_ids
        named_ids = named_ids or {i for i in node_ids if plan.nodes[i].label in terms}
    nodes = [
        node
        for node_id, node in plan.nodes.items()
        if node_id in node_ids
        if node_id in named_ids
        or (node.resource_type in ("model", "snapshot") and node.materialized != "view")
    ]
    if not nodes and (request.select or request.selector):
        raise MkgenError("the selection contains no table model")
    return nodes, named_ids
