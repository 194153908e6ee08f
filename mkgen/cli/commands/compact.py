"""Reclaim the free space in the target's DuckDB file. It is safe to interrupt."""

from mkgen.cli.options.flags import create_parser, enter_project, open_project
from mkgen.cli.output import print_output
from mkgen.maintenance.compaction import compact_database
from mkgen.util.cancellation import handle_signals

EXAMPLES = "mkgen compact\nmkgen compact --target prod"


def main(command: str, argv: list[str]) -> None:
    args = create_parser(command, __doc__, EXAMPLES).parse_arguments(argv)
    request = enter_project(args, command)
    handle_signals()
    with open_project(request) as project:
        path, old_size, new_size = compact_database(project, request)
    old_text, new_text = (f"{size / 1e6:,.1f} MB" for size in (old_size, new_size))
    if new_size < old_size:
        print_output(f"mkgen: {path} went from {old_text} to {new_text}")
    else:
        print_output(f"mkgen: {path} has no space to reclaim ({old_text})")
