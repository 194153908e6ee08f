"""Write the documentation site: the graph, node pages, column lineage and the last run."""

from argparse import SUPPRESS
from pathlib import Path
lazy import webbrowser

from mkgen.cache.files import write_atomically
from mkgen.cli.options.flags import create_dbt_parser, enter_project, open_project
from mkgen.cli.output import print_warning
from mkgen.site.outputs import SITE_PATH
lazy from mkgen.artifacts.catalog import read_catalog, write_catalog
lazy from mkgen.artifacts.manifest import write_manifest
lazy from mkgen.query.read_only_context import open_read_only
lazy from mkgen.site.content import build_site_content
lazy from mkgen.site.page import render_site_page

EXAMPLES = "mkgen docs\nmkgen docs generate --target prod\nmkgen docs serve"
# In dbt, these produce a single file or skip work. mkgen's site is always one complete file.
IGNORED_SWITCHES = ("--static", "--compile", "--no-compile", "--empty-catalog", "--browser")


def main(command: str, argv: list[str]) -> None:
    parser = create_dbt_parser(command, __doc__, EXAMPLES, has_selection=True)
    add = parser.add_argument
    add("action", nargs="?", choices=("generate", "serve"), help="`serve` also opens a browser")
    add("--no-browser", action="store_true", help="with `serve`, only print the file's URL")
    add(*IGNORED_SWITCHES, action="store_true", help=SUPPRESS)
    add("--port", "--host", dest="server_address", help=SUPPRESS)
    args = parser.parse_arguments(argv)
    if args.select or args.exclude or args.selector:
        print_warning("the selection is ignored: the site always includes every node")
    if args.defer:
        print_warning("--defer is ignored: the site describes only the current target")
    if args.server_address:
        print_warning("--port and --host are ignored: the site opens without a server")
    request = enter_project(args)
    with open_project(request) as project, open_read_only(project, request) as reader:
        if should_write_json := args.write_json is not False:
            write_manifest(reader.project)
        catalog = (write_catalog if should_write_json else read_catalog)(reader.database)
        path = f"{reader.plan.target_path}/{SITE_PATH}"
        write_atomically(path, render_site_page(build_site_content(reader, catalog)))
    if not args.quiet:
        print(f"mkgen: wrote {path}")
    if args.action == "serve":
        url = Path(path).resolve().as_uri()
        print(f"mkgen: open {url}", flush=True)
        if not args.no_browser:
            webbrowser.open(url)
