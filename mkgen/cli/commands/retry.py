"""Repeat the last make, build or operation for its failed and skipped nodes."""

import json
import os
import shlex
from argparse import Namespace

from mkgen.artifacts.common import format_json
from mkgen.build.operations import RunPhase
from mkgen.cli.commands import BUILD_COMMANDS, build, compile, run_operation
from mkgen.cli.options.database import open_run, run_project_hooks
from mkgen.cli.options.flags import create_dbt_parser, enter_project
from mkgen.cli.options.invocation import Invocation, create_invocation
from mkgen.cli.options.parser import add_switch, add_value_option
from mkgen.cli.options.project_settings import resolve_target_path
from mkgen.errors import MkgenError
from mkgen.model.command_hints import format_mkgen_command, get_dbt_variable
from mkgen.model.node import JsonDict, ResourceType
from mkgen.model.request import BuildRequest
from mkgen.model.results import NodeStatus
from mkgen.util.redaction import MASK

EXAMPLES = "mkgen retry\nmkgen retry --state last-night --threads 2"
MODULES = {"compile": compile, "run-operation": run_operation}
MODULES |= dict.fromkeys(BUILD_COMMANDS, build)
DBT_ONLY_STATUSES = ("runtime error", "partial success")
RETRY_STATUSES = {NodeStatus.ERROR, NodeStatus.FAIL, NodeStatus.SKIPPED, *DBT_ONLY_STATUSES}
# These default to their values in the previous run.
INHERITED_KEYS = """
    target profile vars args full_refresh empty store_failures force defer defer_state favor_state
    event_time_start event_time_end goals warn_error fail_fast macro sql select exclude selector
"""


def main(command: str, argv: list[str]) -> int:
    parser = create_dbt_parser(command, __doc__, EXAMPLES)
    add_value_option(parser, "--state", "DIR", "the directory of run_results.json")
    parser.add_argument("--args", metavar="YAML", help="macro arguments that contain a secret")
    add_switch(parser, "-f", "--full-refresh", help="rebuild incremental models completely")
    args = parser.parse_arguments(argv)
    request = enter_project(args)
    previous_args, statuses = _read_run_results(args.state or resolve_target_path(request.options))
    if (command := str(previous_args.get("which"))) not in MODULES:
        raise MkgenError(f"the last command, `{command}`, cannot be retried", hint="run it again")
    retryable = RETRY_STATUSES | {NodeStatus.WARN} if args.warn_error else RETRY_STATUSES
    if not (node_ids := frozenset(key for key, status in statuses.items() if status in retryable)):
        if not args.quiet:
            print("mkgen: nothing failed, so there is nothing to retry")
        return 0
    _check_same_target(previous_args, args, request)
    args = _merge_arguments(previous_args, args, request)
    if args.target and not args.quiet:
        print(f"mkgen: retrying `{command}` in the target '{args.target}'", flush=True)
    if all(unique_id.startswith(f"{ResourceType.OPERATION}.") for unique_id in node_ids):
        return _run_only_hooks(create_invocation(command, args))
    args.exact_ids = node_ids
    return int(MODULES[command].execute(command, args))


def _run_only_hooks(invocation: Invocation) -> int:
    """Every node succeeded, and running one again could append its rows twice."""
    with open_run(invocation, [], is_read_only=False) as run:
        if not (run_project_hooks(run, RunPhase.START) and run_project_hooks(run, RunPhase.END)):
            return 1
    invocation.save_results([])
    invocation.print_progress("mkgen: the hooks succeeded")
    return 0


def _read_run_results(directory: str) -> tuple[JsonDict, dict[str, str]]:
    """Return the run's arguments, and the status of each node by unique ID."""
    try:
        with open(path := f"{directory}/run_results.json", "rb") as file:
            content = json.load(file)
        statuses = {result["unique_id"]: result["status"] for result in content["results"]}
        return dict(content["args"]), statuses
    except FileNotFoundError:
        raise MkgenError("is missing, so there is no run to retry", path=path) from None
    except ValueError, KeyError, TypeError:
        raise MkgenError("is not in dbt's format", path=path, hint="run the build again") from None


def _check_same_target(previous_args: JsonDict, args: Namespace, request: BuildRequest) -> None:
    """Only an option may move a retry to another database; a variable or make's TARGET may not."""
    for key in ("target", "profile"):
        previous, current = previous_args.get(key), getattr(request.options, key)
        # As in dbt, a name in run_results.json takes precedence over a DBT_* variable.
        is_overridden = previous and current == get_dbt_variable(key.upper())
        if current and current != previous and not is_overridden and not getattr(args, key):
            description = f"the {key} '{previous}'" if previous else f"the default {key}"
            message = f"the last run used {description}, but the {key} is now set to '{current}'"
            raise MkgenError(message, hint=f"specify the {key} of that run with --{key}")


def _merge_arguments(previous_args: JsonDict, args: Namespace, request: BuildRequest) -> Namespace:
    """Return the command's defaults, overridden by `previous_args` and then by `args`."""
    command = previous_args["which"]
    stored = {key: value for key in INHERITED_KEYS.split() if (value := previous_args.get(key))}
    stored |= {key: format_json(stored[key]) for key in ("vars", "args") if key in stored}
    # Otherwise the retry of a run without vars would inherit the VARS of a parent make.
    stored.setdefault("vars", "{}" if request.options.vars else "")
    # The directory does not exist if the last run was on another machine.
    directory = None if get_dbt_variable("PROFILES_DIR") else previous_args.get("profiles_dir")
    if directory and os.path.isfile(f"{directory}/profiles.yml"):
        stored["profiles_dir"] = directory
    current = vars(args) | {"profiles_dir": request.options.profiles_dir}
    explicit = {key: value for key, value in current.items() if value or value is False}
    merged: Namespace = MODULES[command].create_command_parser(command).parse_arguments([])
    vars(merged).update(stored | explicit)
    merged.state = previous_args.get("state")
    merged.project_dir = args.project_dir and os.getcwd()
    if MASK in stored.get("sql", ""):
        message = "the last run's --sql contained a secret, which is not stored"
        raise MkgenError(message, hint="run the operation again")
    for key in ("vars", "args"):
        if key not in explicit and MASK in stored.get(key, ""):
            overrides = {"target": merged.target, "profile": merged.profile, "vars": ""}
            options = request.options._replace(**overrides)
            retry_command = format_mkgen_command(request._replace(options=options), "retry")
            retry_command += f" --state {shlex.quote(args.state)}" if args.state else ""
            message = f"the last run's --{key} contained a secret, which is not stored"
            raise MkgenError(message, hint=f"pass it again: {retry_command} --{key} '...'")
    return merged
