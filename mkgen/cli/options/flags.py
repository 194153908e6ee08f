"""The options that commands share, with dbt's names and variables, and the project they choose."""

import contextlib
import os
from argparse import SUPPRESS, ArgumentTypeError, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mkgen.cli.options.make_environment import create_project_options
from mkgen.cli.options.parent_make import read_parent_request
from mkgen.cli.options.parser import LIST_OPTION, Parser, add_switch, add_value_option
from mkgen.errors import MkgenError
from mkgen.model.command_hints import get_dbt_variable
from mkgen.model.node import ResourceType
from mkgen.model.request import BuildRequest, IndirectSelection
lazy from mkgen.database.locks import lock_project
lazy from mkgen.graph.selection.syntax import validate_choice
lazy from mkgen.planning.loaded_project import LoadedProject, load_project

type Types = frozenset[str]
# `--resource-type` accepts dbt's `function`, which mkgen does not build.
_UNSELECTABLE_TYPES = {ResourceType.OPERATION, ResourceType.GROUP}
SELECTABLE_TYPES = frozenset[str](ResourceType) - _UNSELECTABLE_TYPES
SWITCHES = {
    "-x --fail-fast": "start no more nodes after a failure",
    "--defer": "read unselected nodes that are not built from the --state target",
    "--favor-state": "defer even if this target has the relation",
    "--warn-error": "treat warnings as errors",
    "-q --quiet": "print only warnings, errors and requested output",
}


class ProjectNotFoundError(MkgenError):
    """The directory is not a project, so the command must not write to it."""


def create_parser(command: str, summary: str, examples: str, has_selection: bool = False) -> Parser:
    """Return a parser with dbt's global flags and the options that choose a project and target."""
    parser = Parser(command, summary, examples)
    parser.add_global_flags()
    group = parser.add_argument_group("project")
    add_value_option(group, "--project-dir", "DIR", "the directory of dbt_project.yml")
    add = group.add_argument
    add("--profiles-dir", metavar="DIR", help="the directory of profiles.yml")
    add("--profile", help="override the project's profile")
    add("-t", "--target", help="the profile's target")
    add("--vars", metavar="YAML", default="", help="vars for this run, such as '{days: 7}'")
    add("--target-path", metavar="DIR", help="the directory for artifacts (default: target)")
    if has_selection:
        group = parser.add_argument_group("selection")
        add = partial(group.add_argument, default=[], metavar="NODES", **LIST_OPTION)
        add("-s", "--select", "-m", "--models", "--model", help="nodes to include")
        add("--exclude", help="nodes to exclude")
        group.add_argument("--selector", metavar="NAME", help="a selector from selectors.yml")
        modes = f"{{{','.join(IndirectSelection)}}}"
        add_value_option(group, "--indirect-selection", modes, "which tests of a node to include")
        add_value_option(group, "--state", "DIR", "the artifacts to compare with")
    return parser


def create_dbt_parser(
    command: str, summary: str, examples: str, has_selection: bool = False, is_hidden: bool = False
) -> Parser:
    """Add the flags that every dbt command accepts. `is_hidden` omits them from the help text."""
    parser = create_parser(command, summary, examples, has_selection)
    if not has_selection:
        add_value_option(parser, "--state", "DIR")
        add_value_option(parser, "--indirect-selection", "MODE")
    parser.set_defaults(goals=())
    group = parser.add_argument_group("dbt options")

    def get_help(text: str) -> str:
        return SUPPRESS if is_hidden else text

    text = get_help("the maximum number of concurrent nodes")
    group.add_argument("--threads", type=_parse_count, default=0, metavar="N", help=text)
    for names, text in SWITCHES.items():
        add_switch(group, *names.split(), help=get_help(text))
    text = get_help("the artifacts to defer to (default: --state)")
    add_value_option(group, "--defer-state", "DIR", text)
    text = get_help("treat specific warnings as errors, or silence them")
    add_value_option(group, "--warn-error-options", "YAML", text)
    text = get_help("write no artifacts")
    group.add_argument("--no-write-json", dest="write_json", action="store_false", help=text)
    return parser


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be a non-negative integer, got '{text}'")
    return int(text)


def add_resource_type_options(parser: Parser) -> None:
    add = parser.add_argument_group("resource types").add_argument
    for name, verb in (("--resource-type", "select only"), ("--exclude-resource-type", "exclude")):
        add(f"{name}s", name, metavar="TYPE", help=f"{verb} these, such as model", **LIST_OPTION)


def resolve_resource_types(args: Namespace, default_types: Types, allowed_types: Types) -> Types:
    aliases = {"all": allowed_types, "default": default_types}

    def parse_types(dest: str) -> set[str]:
        text = " ".join(getattr(args, dest) or [get_dbt_variable(dest.upper()) or ""])
        words, choices = text.replace(",", " ").lower().split(), [*SELECTABLE_TYPES, *aliases]
        names = (validate_choice("resource type", word, choices) for word in words)
        return {member for name in names for member in aliases.get(name, [name])}

    included_types = allowed_types.intersection(parse_types("resource_types") or default_types)
    return included_types - parse_types("exclude_resource_types")


def enter_project(args: Namespace, command: str = "build") -> BuildRequest:
    """Change to the project's directory, and return a request with the project options only.

    Relative paths in `args` stay valid. In a recipe of the project's Makefile or justfile,
    `--target` and `--vars` default to TARGET and VARS.
    """
    start_directory = Path.cwd()
    candidates = (start_directory, *start_directory.parents)
    project_roots = (path for path in candidates if (path / "dbt_project.yml").exists())
    directory = args.project_dir or next(project_roots, start_directory)
    try:
        os.chdir(directory)
    except OSError as error:
        raise MkgenError(f"cannot open project directory {directory}: {error.strerror}") from None
    if not os.path.exists("dbt_project.yml"):
        hint = "run mkgen in a dbt project's directory, or create one with `mkgen init NAME`"
        raise ProjectNotFoundError(f"there is no dbt_project.yml in {os.getcwd()}", hint=hint)
    profiles_dir = args.profiles_dir
    if Path.cwd() != start_directory:
        fallback = str(start_directory) if (start_directory / "profiles.yml").exists() else None
        if profiles_dir := profiles_dir or get_dbt_variable("PROFILES_DIR") or fallback:
            profiles_dir = os.path.join(start_directory, os.path.expanduser(profiles_dir))
    request = read_parent_request() or BuildRequest(project_dir=args.project_dir)
    target, vars_yaml = request.options.target, request.options.vars
    options = create_project_options(args.target or target, args.vars.strip() or vars_yaml)
    options = options._replace(
        profile=args.profile or options.profile,
        profiles_dir=profiles_dir,
        target_path=args.target_path or options.target_path,
        store_failures=bool(args.store_failures),
    )
    return request._replace(options=options, command=command)


def enter_project_with_selection(args: Namespace, command: str = "build") -> BuildRequest:
    return enter_project(args, command)._replace(
        select=tuple(args.select),
        exclude=tuple(args.exclude),
        selector=args.selector,
        indirect_selection=args.indirect_selection or IndirectSelection.EAGER.value,
        state=args.state,
    )


@contextlib.contextmanager
def open_project(request: BuildRequest) -> Iterator[LoadedProject]:
    """Load the project, and hold its lock for the block."""
    with lock_project():
        yield load_project(request.options)
