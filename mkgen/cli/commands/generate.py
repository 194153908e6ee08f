"""`mkgen` with no command: prints the Makefile or the justfile."""

import os
import stat
import sys
from argparse import Namespace

from mkgen import __version__
from mkgen.cache.files import write_atomically
from mkgen.cli.commands import COMMAND_GROUPS
from mkgen.cli.options.flags import ProjectNotFoundError, create_parser, enter_project
from mkgen.errors import MkgenError
from mkgen.make import generator
from mkgen.make.generator import SIGNATURE, render_justfile, render_makefile
from mkgen.planning.loaded_project import load_project

SUMMARY = "Turn a dbt project into a Makefile that does only the work needed."
EXAMPLES = "mkgen > Makefile && make -j8\nmkgen -o Makefile\nmkgen --format just > justfile"
# One Makefile works for every target and all vars, so it stores none of these options.
MAKE_EQUIVALENTS = {
    "target": "make TARGET=...",
    "vars": "make VARS=...",
    "profile": "DBT_PROFILE=... make",
    "profiles_dir": "DBT_PROFILES_DIR=... make",
    "target_path": "DBT_TARGET_PATH=... make",
}
USAGE_ERROR_RULE = "$(error mkgen was run with invalid arguments: run `mkgen -o Makefile`)"


def main(command: str, argv: list[str]) -> None:
    args = _parse_arguments(command, argv)
    output_path = args.output and os.path.abspath(args.output)
    if output_path and os.path.exists(output_path):
        with open(output_path, "rb") as file:
            if file.read(len(SIGNATURE)) not in (b"", SIGNATURE.encode()):
                message = "was not written by mkgen, so it is not replaced"
                hint = "move its rules to local.mk, or choose another name: mkgen -o dbt.mk"
                raise MkgenError(message, path=args.output, hint=hint)
    try:
        _write_output(_generate_build_file(args), output_path)
    except MkgenError as error:
        # A redirection has truncated the file. A file without rules loads the project on each run.
        if not (isinstance(error, ProjectNotFoundError) if output_path else sys.stdout.isatty()):
            render = render_justfile if args.format == "just" else render_makefile
            _write_output(render(""), output_path)
        raise


def _parse_arguments(command: str, argv: list[str]) -> Namespace:
    lines = [f"  {title + ':':<10}{', '.join(names)}" for title, names in COMMAND_GROUPS.items()]
    description = "\n".join([SUMMARY, "", "commands (see `mkgen help`):", *lines])
    parser = create_parser(command, description, EXAMPLES)
    parser.usage = "mkgen [options] > Makefile\n       mkgen COMMAND [options]"
    add = parser.add_argument
    add("--format", choices=["make", "just"], default="make", help="default: make")
    add("-o", "--output", metavar="FILE", help="write this file; only mkgen's files are replaced")
    add("-V", "-v", "--version", action="version", version=f"mkgen {__version__}")
    try:
        return parser.parse_arguments(argv)
    except MkgenError:
        # If stdout and stderr are the same file, it is a log rather than a Makefile.
        is_file = stat.S_ISREG(os.fstat(1).st_mode) and not os.path.sameopenfile(1, 2)
        if is_file and not any(argument.endswith("just") for argument in argv):
            print(SIGNATURE, USAGE_ERROR_RULE, sep="\n")
        raise


def _generate_build_file(args: Namespace) -> str:
    project = load_project(enter_project(args).options)
    if project.notice:
        print(f"mkgen: {project.notice}", file=sys.stderr)
    for dest, equivalent in MAKE_EQUIVALENTS.items():
        if getattr(args, dest):
            message = f"--{dest.replace('_', '-')} is not stored in the file"
            print(f"mkgen: {message}: build with `{equivalent}`", file=sys.stderr)
    if args.format == "just":
        rules = generator.format_just_rules(project.steps)
        return render_justfile(rules, generator.list_make_goals(project.plan))
    return render_makefile(generator.format_make_rules(project.plan, project.steps))


def _write_output(content: str, output_path: str | None) -> None:
    if output_path:
        write_atomically(output_path, content)
    else:
        sys.stdout.buffer.write(content.encode())
