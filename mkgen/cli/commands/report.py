"""Write a report of each test's last result and failing rows, without running tests."""

from mkgen.cli.options.flags import create_parser, enter_project, open_project
from mkgen.site.outputs import REPORT_PATH
lazy from mkgen.query.read_only_context import open_read_only
lazy from mkgen.site.report import write_report

EXAMPLES = "mkgen report\nmake -k; mkgen report\nmkgen report --target prod"


def main(command: str, argv: list[str]) -> None:
    args = create_parser(command, __doc__, EXAMPLES).parse_arguments(argv)
    request = enter_project(args)
    with open_project(request) as project, open_read_only(project, request) as reader:
        summary = write_report(reader)
    if not args.quiet:
        print(f"mkgen: wrote {reader.plan.target_path}/{REPORT_PATH} ({summary})")
