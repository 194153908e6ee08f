"""`mkgen build`, `run`, `test`, `seed` and `snapshot`: dbt's commands, scheduled by make."""

from argparse import SUPPRESS, Namespace
from datetime import UTC, datetime

from mkgen.cli.options import flags
from mkgen.cli.options.invocation import EMPTY_SELECTION_WARNING, Invocation, create_invocation
from mkgen.cli.options.parser import Parser, UnsupportedOptionError, add_switch, add_value_option
from mkgen.errors import MkgenError
from mkgen.graph.selection.requested_nodes import resolve_selection
from mkgen.model.command_hints import format_mkgen_command
from mkgen.model.node import BUILDABLE_TYPES, TEST_TYPES, ResourceType
from mkgen.model.timestamps import parse_timestamp
from mkgen.runner.schedulers import Scheduler
from mkgen.runner.supervisor import supervise_run
from mkgen.util.cancellation import handle_signals

RESOURCE_TYPES: dict[str, frozenset[str]] = {
    "build": BUILDABLE_TYPES | TEST_TYPES,
    "run": frozenset({ResourceType.MODEL}),
    "test": TEST_TYPES,
    "seed": frozenset({ResourceType.SEED}),
    "snapshot": frozenset({ResourceType.SNAPSHOT}),
}
SUMMARIES = {
    "build": "Build the stale seeds, snapshots and models, and run their tests.",
    "run": "Build the stale models, without running their tests.",
    "test": "Run the tests against the existing relations.",
    "seed": "Load the seeds that have changed.",
    "snapshot": "Record the changes in each snapshot's query result.",
}
EXAMPLES = {
    "build": "mkgen build\nmkgen build --select tag:daily+ --target prod --threads 8\n"
    "mkgen build --select state:modified+ --defer --state prod-artifacts",
    "run": "mkgen run --select +orders\nmkgen run --select events --full-refresh\n"
    "mkgen run -s events --event-time-start 2024-03-01 --event-time-end 2024-03-08",
    "test": "mkgen test --select orders\n"
    "mkgen test --store-failures --exclude-resource-type unit_test",
    "seed": "mkgen seed\nmkgen seed --select countries --force",
    "snapshot": "mkgen snapshot\nmkgen snapshot --select customers_history --target prod",
}


def main(command: str, argv: list[str]) -> int:
    return execute(command, create_command_parser(command).parse_arguments(argv))


def create_command_parser(command: str) -> Parser:
    """Add only the options that dbt has for `command`: DBT_EMPTY must not make tests pass."""
    resource_types, summary = RESOURCE_TYPES[command], SUMMARIES[command]
    parser = flags.create_dbt_parser(command, summary, EXAMPLES[command], has_selection=True)
    group = parser.add_argument_group("build options")
    group.add_argument("--force", action="store_true", help="also run up-to-date nodes")
    if resource_types & {ResourceType.MODEL, ResourceType.SEED}:
        add_switch(group, "-f", "--full-refresh", help="rebuild incremental models completely")
    if resource_types & BUILDABLE_TYPES:
        add_switch(group, "--empty", help="build from zero input rows, to validate the SQL")
    if ResourceType.SEED in resource_types:
        group.add_argument("--show", action="store_true", help=SUPPRESS)
    if ResourceType.MODEL in resource_types:
        add_value_option(group, "--sample", "WINDOW")
        add_value_option(group, "--event-time-start", "DATE", "the start of a backfill, in UTC")
        add_value_option(group, "--event-time-end", "DATE", "the end of a backfill, in UTC")
    if command == "build":
        # dbt Core runs nothing for a saved query, regardless of these switches.
        add_switch(group, "--export-saved-queries")
        add_switch(group, "--include-saved-query")
    if ResourceType.TEST in resource_types:
        add_switch(group, "--store-failures", help="store each test's failing rows in a table")
        flags.add_resource_type_options(parser)
    return parser


def execute(command: str, args: Namespace) -> int:
    invocation = create_build_invocation(command, args)
    handle_signals()
    scheduler = Scheduler(flags="" if invocation.request.fail_fast else "k", jobs=args.threads)
    is_successful = supervise_run(invocation.request, scheduler, invocation.project)
    invocation.save_manifest()
    return int(not is_successful)


def create_build_invocation(command: str, args: Namespace) -> Invocation:
    """Raises the warnings that `--warn-error` or `--warn-error-options` makes errors."""
    if args.show:
        show_command = format_mkgen_command(flags.enter_project(args), "show", "NAME")
        raise UnsupportedOptionError("--show", f"`{show_command}` prints a seed's rows")
    start, end = args.event_time_start, args.event_time_end
    if bool(start) != bool(end):
        raise MkgenError("a backfill requires both --event-time-start and --event-time-end")
    if start and _parse_event_time(start) >= _parse_event_time(end):
        raise MkgenError("--event-time-start must be before --event-time-end")
    if ResourceType.TEST in (resource_types := RESOURCE_TYPES[command]):
        resource_types = flags.resolve_resource_types(args, resource_types, resource_types)
    invocation = create_invocation(command, args)
    request = invocation.request._replace(resource_types=resource_types)
    if any(invocation.rules):
        warnings = list(invocation.project.plan.warnings)
        if not resolve_selection(invocation.project.plan, request, warnings.append).node_ids:
            warnings.append(EMPTY_SELECTION_WARNING)
        request = request._replace(suppressed_warnings=invocation.rules.check_warnings(warnings))
    return invocation._replace(request=request)


def _parse_event_time(text: str) -> datetime:
    """Batch boundaries are in UTC, so dbt accepts no offset."""
    if (timestamp := parse_timestamp(text)).utcoffset():
        hint = f"write it in UTC: '{timestamp.astimezone(UTC):%Y-%m-%d %H:%M:%S}'"
        raise MkgenError(f"an event time must have no UTC offset, got '{text}'", hint=hint)
    return timestamp
