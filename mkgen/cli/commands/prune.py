"""List the relations that mkgen built for nodes that no longer exist. --drop drops them."""

import os
from argparse import Namespace

from mkgen.cli.options.flags import create_parser, enter_project, open_project
from mkgen.cli.output import print_output
from mkgen.database.build_cache import BuildCache
from mkgen.database.locks import lock_data_files
from mkgen.database.opening import open_database
from mkgen.database.session import Session
from mkgen.errors import MkgenError
from mkgen.maintenance.orphans import DropPolicy, Orphan, OrphanFinder, drop_orphan
from mkgen.model.request import BuildRequest
from mkgen.planning.loaded_project import LoadedProject
from mkgen.refresh.cleanup import drop_unused_tables
from mkgen.util.cancellation import handle_signals
from mkgen.util.text_tables import escape_control_characters, format_table

EXAMPLES = "mkgen prune\nmkgen prune --drop\nmkgen prune --drop old_snapshot --target prod"
HEADER = ("relation", "type", "dropped by", "why")
DROP_OPTIONS = {DropPolicy.BY_DEFAULT: "--drop", DropPolicy.BY_NAME: "--drop NAME"}
MAX_CELL_WIDTH = 200


def main(command: str, argv: list[str]) -> None:
    parser = create_parser(command, __doc__, EXAMPLES)
    parser.add_argument("names", nargs="*", metavar="NAME", help="drop only these relations")
    parser.add_argument("--drop", action="store_true", help="drop the safe or the named relations")
    args = parser.parse_intermixed_args(argv)
    if args.names and not args.drop:
        raise MkgenError("NAME requires --drop", hint="add --drop, or omit NAME to see the list")
    request = enter_project(args, command)
    handle_signals()
    with open_project(request) as project, lock_data_files(project.data_files):
        orphans = _prune_orphans(project, request, args)
    rows = [
        (item.label, item.type_name, DROP_OPTIONS.get(item.drop_policy, "(kept)"), item.reason)
        for item in orphans
    ]
    empty_message = "mkgen: nothing is left to prune"
    print_output(format_table(HEADER, rows, MAX_CELL_WIDTH) if rows else empty_message)


def _prune_orphans(project: LoadedProject, request: BuildRequest, args: Namespace) -> list[Orphan]:
    """Return the orphans that remain."""
    # Opening a missing file for writing would create it.
    is_writable = args.drop and all(map(os.path.exists, (project.data_files or [])[:1]))
    with open_database(project, BuildCache(project, ()), is_read_only=not is_writable) as database:
        with database.connections.connect() as connection:
            session = Session(database, connection, "prune", is_read_only=True)
            finder = OrphanFinder(session, project, request)
        selected_orphans = finder.select_for_drop(args.names) if args.drop else []
        for orphan in selected_orphans:
            drop_orphan(database, orphan)
            message = f"dropped the {orphan.type_name} {orphan.label}"
            print_output(escape_control_characters(message))
        if selected_orphans:
            drop_unused_tables(database)
    dropped_keys = {orphan.name.key for orphan in selected_orphans}
    return [orphan for key, orphan in finder.orphans.items() if key not in dropped_keys]
