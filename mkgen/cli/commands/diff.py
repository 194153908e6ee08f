"""Compare a table with the result of the next build, or with another target."""

from mkgen.cli.options.flags import create_parser, enter_project
from mkgen.cli.output import print_output
from mkgen.database.locks import lock_project
from mkgen.errors import MkgenError
from mkgen.query.diff_report import format_diff_json, format_diff_text, has_differences
from mkgen.query.differences import DiffOptions, diff_next_build, diff_targets
from mkgen.util.cancellation import handle_signals

EXAMPLES = """
    mkgen diff mart_transactions
    mkgen diff mart_transactions --key transaction_id --limit 20
    mkgen diff mart_transactions --against prod --exit-code
"""


def main(command: str, argv: list[str]) -> int:
    parser = create_parser(command, __doc__, EXAMPLES)
    add = parser.add_argument
    add("name", metavar="NAME", help="a model or a seed")
    add("--key", action="append", default=[], metavar="COLUMNS", help="the unique key, such as a,b")
    add("--limit", type=int, default=5, metavar="N", help="sample rows per change (default: 5)")
    add("--format", choices=("text", "json"), default="text", help="default: text")
    add("--exit-code", action="store_true", help="exit with 1 if there is a difference")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--against", metavar="TARGET", help="compare with the table in this target")
    add("--full-refresh", action="store_true", help="compare with a full refresh of the model")
    args = parser.parse_arguments(argv)
    if args.limit < 0:
        raise MkgenError(f"--limit must not be negative, got {args.limit}")
    key_columns = tuple(column.strip() for text in args.key for column in text.split(","))
    options = DiffOptions(args.name, key_columns, args.limit, args.full_refresh)
    request = enter_project(args)
    handle_signals()
    with lock_project():
        if args.against:
            result = diff_targets(request, args.against, options)
        else:
            result = diff_next_build(request, options)
    is_json = args.format == "json"
    print_output(format_diff_json(result) if is_json else "\n".join(format_diff_text(result)))
    return int(args.exit_code and has_differences(result.comparison))
