"""List the nodes that a build would run, and why, without writing to the database."""

from mkgen.build.explain import explain_request, format_explanation
from mkgen.cli.options.flags import create_parser, enter_project_with_selection, open_project
from mkgen.cli.output import print_output
from mkgen.database.locks import lock_data_files
from mkgen.graph.selection.requested_nodes import resolve_selection
from mkgen.model.request import BuildRequest

EXAMPLES = "mkgen why\nmkgen why mart_transactions\nmkgen why --target prod --select tag:daily"


def main(command: str, argv: list[str]) -> None:
    parser = create_parser(command, __doc__, EXAMPLES, has_selection=True)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a node, with its ancestors")
    args = parser.parse_arguments(argv)
    explain_build(enter_project_with_selection(args)._replace(goals=tuple(args.names)))


def explain_build(request: BuildRequest, is_silent: bool = False) -> bool:
    """Print the nodes that `request` would run, and return whether there are any."""
    with open_project(request) as project:
        selection = resolve_selection(project.plan, request, lambda text: print(f"warning: {text}"))
        with lock_data_files(project.data_files):
            explanation = explain_request(project, request, selection, not is_silent)
    if not is_silent:
        print_output("\n".join(format_explanation(project.plan, explanation)))
    return bool(explanation.pending)
