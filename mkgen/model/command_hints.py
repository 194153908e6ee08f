"""Formats the commands that hints suggest. Standard library only.

A command uses the request's interface and repeats its target, vars, profile and directories, so it
acts on the same database when pasted into the user's shell. Results are shell-quoted, have secrets
masked, and have no enclosing backticks. Never suggest a build for a target that a run only reads,
such as that of `--against` or `--defer`: it would deploy the working tree there.
"""

import os
import re
import shlex
from collections.abc import Iterable

from mkgen.errors import redact_secrets
from mkgen.model.request import RESERVED_GOALS, BuildRequest
from mkgen.util.redaction import MASK, is_credential_name
lazy from mkgen.model.node import Node
lazy from mkgen.model.plan import Plan

_FORMER_NAMES = {"DEFER": "DEFER_TO_STATE", "FAVOR_STATE": "FAVOR_STATE_MODE"}
_FORMER_NAMES |= {"STATE": "ARTIFACT_STATE_PATH"}
_GOAL = re.compile(r"\w[\w.-]*")
_KEY_SEPARATOR = r"""["']?\s*:\s*"""
_FLOW_SCALAR = r"""(?:"(?:\\.|[^"\\])*"|'(?:''|[^'])*'|[^\s,{}\["'&!][^,{}]*)"""


def format_build_command(
    request: BuildRequest,
    names: Iterable[str] = (),
    full_refresh: bool = False,
    force: bool = False,
) -> str:
    """Return the command that builds `names` (from `get_selector`), or all nodes if it is empty.

    Ancestors are included, unless `full_refresh` or `force` is set or the request defers.
    """
    names = list(names)
    prefix = "" if full_refresh or force or request.defer_state else "+"
    selectors = [",".join(prefix + part for part in name.split(",")) for name in names]
    # just has no equivalent of `make -B`, and neither has an option to defer.
    is_unsupported = request.defer_state or (force and request.interface == "just")
    if request.interface == "mkgen" or is_unsupported:
        arguments = ["build", *(["--select", *selectors] if names else [])]
        arguments += ["--full-refresh"] * full_refresh + ["--force"] * force
        arguments += ["--defer", "--state", request.defer_state] if request.defer_state else []
        arguments += ["--favor-state"] if request.defer_state and request.favor_state else []
        return format_mkgen_command(request, *arguments)
    # `make -B NAME` would also rerun the ancestors of NAME.
    use_goals = not force and RESERVED_GOALS.isdisjoint(names) and all(map(_GOAL.fullmatch, names))
    goals, selection = (names, "") if use_goals else ([], " ".join(selectors))
    target, vars_text, profile, profiles_dir = _get_project_options(request)
    assignments = _format_assignments(SELECT=selection, FULL_REFRESH="1" if full_refresh else "")
    assignments += _format_assignments(TARGET=target, VARS=vars_text)
    directory, file = request.project_dir, request.build_file
    if request.interface == "make":
        location = _format_options({"-C": directory, "-f": file})
        words = ["make", *["-B"] * force, *location, *goals, *assignments]
    else:
        path = os.path.join(directory or "", file or "justfile") if directory or file else None
        recipe = ["build", *goals] if goals else []
        words = ["just", *_format_options({"--justfile": path}), *assignments, *recipe]
    # make and just take the profile from the environment, which may have been set for one run.
    variables = {"DBT_ENGINE_PROFILE": profile, "DBT_ENGINE_PROFILES_DIR": profiles_dir}
    return " ".join([*_format_assignments(**variables), *words])


def format_mkgen_command(request: BuildRequest, *arguments: str) -> str:
    """Return `mkgen ARGUMENTS` with the options that identify the project and target."""
    names = ("--target", "--vars", "--profile", "--profiles-dir", "--project-dir")
    options = dict(zip(names, (*_get_project_options(request), request.project_dir), strict=True))
    return " ".join([*map(_quote_word, ["mkgen", *arguments]), *_format_options(options)])


def get_selector(plan: Plan, node: Node) -> str:
    """Return a selector for only `node`. A bare name also selects a directory or a package."""
    parent_names = (name for n in plan.nodes.values() for name in n.fqn[:-1][:2])
    is_ambiguous = node.label in parent_names or " " in node.label
    # `?` matches the space, at which a selector would be split.
    return (f"{node.label},path:{node.path}" if is_ambiguous else node.label).replace(" ", "?")


def get_dbt_variable(name: str) -> str | None:
    """Return the environment variable of a dbt option, such as `DBT_STATE` for `STATE`."""
    if value := os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}"):
        return value
    return get_dbt_variable(_FORMER_NAMES[name]) if name in _FORMER_NAMES else None


def _get_project_options(
    request: BuildRequest,
) -> tuple[str | None, str | None, str | None, str | None]:
    """Return the target, the masked vars, the profile and the profiles directory."""
    directory = request.options.profiles_dir or get_dbt_variable("PROFILES_DIR")
    if directory and request.project_dir:
        directory = os.path.abspath(os.path.expanduser(directory))
    target = request.options.target or get_dbt_variable("TARGET")
    profile = request.options.profile or get_dbt_variable("PROFILE")
    return target, _mask_vars(request.options.vars), profile, directory


def _format_options(options: dict[str, str | None]) -> list[str]:
    return [f"{name} {_quote_word(value)}" for name, value in options.items() if value]


def _format_assignments(**variables: str | None) -> list[str]:
    return [f"{name}={_quote_word(value)}" for name, value in variables.items() if value]


def _mask_vars(text: str) -> str:
    """Mask each credential in `text`; all of `text` unless each is a scalar in a flow mapping."""
    for name in filter(is_credential_name, re.findall(rf"([\w-]+){_KEY_SEPARATOR}", text)):
        key_pattern = re.escape(name) + _KEY_SEPARATOR
        key_count = len(re.findall(key_pattern, text))
        text, masked_count = re.subn(f"({key_pattern}){_FLOW_SCALAR}", rf'\1"{MASK}"', text)
        if masked_count != key_count or not text.startswith("{"):
            return MASK
    return text


def _quote_word(word: str) -> str:
    """Redact secrets before shell-quoting `word`, because quoting may change their text."""
    return shlex.quote(redact_secrets(word))
