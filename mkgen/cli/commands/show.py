"""Print the rows of a model, seed, source, analysis or query, or a test's failing rows."""

from argparse import SUPPRESS, Namespace

from mkgen.cli.options.flags import create_dbt_parser, enter_project, open_project
from mkgen.cli.options.parser import UnsupportedOptionError, add_switch
from mkgen.cli.output import print_warning
from mkgen.errors import MkgenError
from mkgen.query import formats
from mkgen.query.rows import RowRequest, open_rows
from mkgen.query.spool import spool_stdout
from mkgen.util.cancellation import handle_signals
from mkgen.util.text_tables import MAX_CELL_WIDTH

EXAMPLES = """
    mkgen show mart_transactions
    mkgen show mart_transactions --format csv > transactions.csv
    mkgen show unique_orders_id
    mkgen show --inline "select count(*) from {{ ref('orders') }}"
    mkgen show -s orders --limit 5 --output json
"""
TABLE_LIMIT = 20


def main(command: str, argv: list[str]) -> None:
    args = _parse_arguments(command, argv)
    output_format = args.format or args.output
    is_table = output_format not in ("csv", "json")
    limit = TABLE_LIMIT if args.limit is None and is_table else args.limit
    limit = None if limit is None or limit < 0 else limit
    # A table fetches one extra row, to report whether it is truncated.
    fetch_limit = limit + 1 if limit is not None and is_table else limit
    query = RowRequest(args.name, args.inline, tuple(args.select or ()), fetch_limit)
    request = enter_project(args)
    handle_signals()
    with spool_stdout() as write_lines, open_project(request) as project:
        cast = formats.cast_leaves_to_text if output_format == "json" else formats.cast_to_text
        with open_rows(project, request, query, cast, print_warning) as result:
            if is_table:
                write_lines(formats.format_table_lines(result, limit, max(args.width, 2)))
            elif output_format == "csv":
                write_lines(formats.format_csv_lines(result))
            else:
                write_lines(formats.format_json_lines(result, as_dbt=args.output == "json"))


def _parse_arguments(command: str, argv: list[str]) -> Namespace:
    parser = create_dbt_parser(command, __doc__, EXAMPLES, is_hidden=True)
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="a node, or SOURCE.TABLE")
    add("--inline", metavar="SQL", help="a query, which may contain Jinja")
    add("-s", "--select", nargs="+", metavar="NODE", help="run this node's SQL, as in dbt")
    add("-m", "--models", "--model", dest="select", nargs="+", help=SUPPRESS)
    add("--exclude", nargs="+", help=SUPPRESS)
    add("--selector", help=SUPPRESS)
    add("--inline-direct", help=SUPPRESS)
    add_switch(parser, "-f", "--full-refresh")
    add_switch(parser, "--introspect")
    add("--limit", type=int, metavar="N", help=f"-1 for all rows (table default: {TABLE_LIMIT})")
    add("--width", type=int, default=MAX_CELL_WIDTH, metavar="N", help="the maximum cell width")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--format", choices=("table", "csv", "json"), help="default: table")
    add("--output", choices=("text", "csv", "json"), help="as in dbt: JSON rows are under `show`")
    args = parser.parse_arguments(argv)
    if args.inline_direct:
        raise UnsupportedOptionError("show --inline-direct", "use --inline")
    if args.exclude or args.selector:
        option = "--exclude" if args.exclude else "--selector"
        raise UnsupportedOptionError(f"show {option}", "specify one node with --select")
    # These affect compilation, so they are irrelevant to `show NAME`, which reads stored rows.
    for option, is_set in (("defer", args.defer), ("full-refresh", args.full_refresh)):
        if is_set and args.name is None:
            hint = f"add --no-{option}, or print the SQL with the command `compile`"
            raise UnsupportedOptionError(f"show --{option}", hint)
    if (args.name is not None) + (args.inline is not None) + bool(args.select) != 1:
        hint = "pass exactly one of NAME, --inline SQL and --select NODE"
        raise MkgenError("show requires NAME or --inline SQL", hint=hint)
    return args
