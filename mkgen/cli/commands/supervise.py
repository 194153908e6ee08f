"""`mkgen supervise`: the single recipe that builds all the goals of a make or just run.

A no-op run ends in this module, so everything that such a run does not use is imported lazily.
"""

import os
import re
lazy import shlex
lazy import subprocess

from mkgen import PROTOCOL
from mkgen.cache import noop_cache
from mkgen.cache.input_snapshot import InputSnapshot
from mkgen.cli.options import make_environment
from mkgen.cli.options.make_environment import get_setting
from mkgen.errors import MkgenError
from mkgen.model.command_hints import format_build_command, get_dbt_variable
from mkgen.model.request import AGGREGATE_GOALS, FORWARDED_GOALS, BuildRequest
from mkgen.util.files import read_regular_file
lazy from mkgen.cli.commands.build import create_build_invocation, create_command_parser
lazy from mkgen.cli.commands.why import explain_build
lazy from mkgen.planning.loaded_project import LoadedProject
lazy from mkgen.runner.schedulers import Scheduler
lazy from mkgen.runner.supervisor import supervise_run
lazy from mkgen.util.cancellation import exit_with_parent, handle_signals

GOAL_LINE_PREFIX = "mkgen needs "  # printed by the Makefile's rules when MKGEN_LIST is set
# These change the behavior of `mkgen build`. The target and profile are in `ProjectOptions`.
BUILD_VARIABLES = """
    DEFER STATE INDIRECT_SELECTION EMPTY SAMPLE FULL_REFRESH EVENT_TIME_START EVENT_TIME_END
    STORE_FAILURES RESOURCE_TYPES EXCLUDE_RESOURCE_TYPES WARN_ERROR WARN_ERROR_OPTIONS
"""
MAKE_FIELDS = ("stamp_goals", "interface", "project_dir", "build_file")
# These affect only output, so resolving them would cause a needless miss in the no-op cache.
OUTPUT_FIELDS = ("quiet", "write_json", "suppressed_warnings")
FLAG_FILES = ("dbt_project.yml", "~/.dbt/user_settings.yml")


def main(command: str, argv: list[str]) -> int:
    args = dict(zip(argv[::2], argv[1::2], strict=False))
    if args.get("--protocol") != PROTOCOL or "--" not in args:
        path = get_setting("FILE") or "Makefile"
        words = ["mkgen", *(["--format", "just"] if "--format" in args else []), "-o", path]
        hint = f"run `{shlex.join(words)}` in {os.getcwd()}"
        raise MkgenError("was written by another version of mkgen", path=path, hint=hint)
    is_make = args.get("--format", "make") == "make"
    options, short_options, assignments = make_environment.read_flags() if is_make else ("", "", "")
    request = _create_request(args["--"], is_make, assignments)._replace(force="B" in short_options)
    if "t" in short_options:
        print("mkgen: -t has no effect, because staleness is determined by content")
        return 0
    make_environment.check_ignored_target(request.options, request.interface)
    has_variables = any(map(get_dbt_variable, BUILD_VARIABLES.split()))
    if not has_variables and (text := noop_cache.read_output(request, InputSnapshot())) is not None:
        if "q" not in short_options:
            print(text)
        return 0
    project = None
    # With a text search, most projects avoid importing the argument parser.
    contents = (read_regular_file(os.path.expanduser(path)) or b"" for path in FLAG_FILES)
    if has_variables or re.search(rb"warn_error|indirect_selection", b"\n".join(contents)):
        request, project = _apply_dbt_flags(request)
    handle_signals()
    exit_with_parent(int(args.get("--parent") or os.getppid()))
    if "q" in short_options:
        try:
            return int(explain_build(request, is_silent=True))
        except MkgenError:
            return 1
    if "n" in short_options:
        explain_build(request)
        return 0
    build_file, graph_digest = get_setting("FILE"), get_setting("GRAPH")
    scheduler = Scheduler(args["--"], request.interface, build_file, graph_digest, options)
    return int(not supervise_run(request, scheduler, project))


def _create_request(program: str, is_make: bool, assignments: str) -> BuildRequest:
    goals, stamp_goals = get_setting("GOALS").split(), []
    if is_make:
        make_environment.check_setting_names()
    elif recipes := sorted(FORWARDED_GOALS.intersection(goals)):
        hint = f"for a model of that name, write model.{recipes[0]}"
        raise MkgenError(f"`build` requires node names, got the recipe '{recipes[0]}'", hint=hint)
    goals = [goal for goal in goals if goal not in FORWARDED_GOALS]
    if is_make and get_setting("TOP"):
        goals = _list_required_goals(program, assignments)
        stamp_goals = [goal for goal in goals if goal not in AGGREGATE_GOALS]
    return make_environment.read_request("make" if is_make else "just", goals, stamp_goals)


def _list_required_goals(program: str, assignments: str) -> list[str]:
    """Find the nodes that the user's rules depend on, so that a single run builds all of them."""
    makefile = get_setting("TOP")
    argv = [program, "-n", "-k", "-f", makefile, "MKGEN_LIST=1", *get_setting("GOALS").split()]
    environment = os.environ | {"MAKEFLAGS": f" -- {assignments}" if assignments else ""}
    output = subprocess.run(argv, env=environment, capture_output=True, text=True).stdout
    if not (lines := {line for line in output.splitlines() if line.startswith(GOAL_LINE_PREFIX)}):
        raise MkgenError("`make -n` did not list the nodes that the rules require", path=makefile)
    return sorted(line.removeprefix(GOAL_LINE_PREFIX) for line in lines)


def _apply_dbt_flags(request: BuildRequest) -> tuple[BuildRequest, LoadedProject]:
    """Apply dbt's `DBT_*` variables and the project's `flags:`, as `mkgen build` would."""
    args = create_command_parser("build").parse_arguments(["--project-dir", "."])
    if args.full_refresh and not request.full_refresh:
        command = format_build_command(request, ["NAME"], full_refresh=True)
        message = f"DBT_FULL_REFRESH is set, but {request.interface} refreshes only named models"
        raise MkgenError(message, hint=f"unset it, or run `{command}`")
    args.target, args.vars = request.options.target, request.options.vars
    for name in ("goals", "select", "exclude", "full_refresh", "force"):
        setattr(args, name, getattr(request, name))
    invocation = create_build_invocation("build", args)
    make_fields = {name: getattr(request, name) for name in MAKE_FIELDS + OUTPUT_FIELDS}
    return invocation.request._replace(**make_fields), invocation.project
