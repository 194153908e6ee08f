"""Reads the settings that the Makefile or justfile exports, and rejects those it would ignore."""

import os
import re

from mkgen.errors import MkgenError
from mkgen.model.command_hints import format_build_command, get_dbt_variable
from mkgen.model.request import AGGREGATE_GOALS, BuildRequest, Interface, ProjectOptions
from mkgen.util.files import read_regular_file
lazy from mkgen.cli.options.project_settings import open_project_files
lazy from mkgen.cli.output import print_warning
lazy from mkgen.project.load import read_profile

DEFAULT_BUILD_FILES = frozenset({"GNUmakefile", "makefile", "Makefile", "justfile"})
SETTING_NAMES = (
    *("TARGET", "VARS", "SELECT", "EXCLUDE", "FULL_REFRESH"),
    *("DBT_TARGET", "DBT_PROFILE", "DBT_PROFILES_DIR"),
    *("DBT_ENGINE_TARGET", "DBT_ENGINE_PROFILE", "DBT_ENGINE_PROFILES_DIR"),
)
# Maps the name of a dbt option to the equivalent make variable.
SETTING_ALIASES = {"T": "TARGET", "TARGET_NAME": "TARGET", "S": "SELECT", "MODELS": "SELECT"}
DBT_OPTION_NAMES = ("PROFILE", "PROFILES_DIR", "DEFER", "STATE", "EMPTY", "WARN_ERROR")
SETTING_ALIASES |= {name: f"DBT_{name}" for name in DBT_OPTION_NAMES}


def get_setting(name: str) -> str:
    return os.environ.get(f"MKGEN_{name}", "").strip()


def read_flags() -> tuple[str, str, str]:
    """Return MAKEFLAGS as its options, the letters of the one-letter ones, and its assignments."""
    # make 3.81 omits the `--` before the assignments if there are no options.
    words = re.findall(r"(?:\\.|\S)+", os.environ.get("MAKEFLAGS", ""), re.DOTALL)
    assignments = [word for word in words if "=" in word and not word.startswith("-")]
    options = [word for word in words if word not in assignments and word != "--"]
    clusters = [word.lstrip("-") for word in options if re.fullmatch("-?[BLRSbdeijkmnp-tw]*", word)]
    return " ".join(options), "".join(clusters), " ".join(assignments)


def create_project_options(target: str | None, vars_yaml: str) -> ProjectOptions:
    """Resolve dbt's variables here, so that run_results.json records the target for `retry`."""
    profile, path = get_dbt_variable("PROFILE"), get_dbt_variable("TARGET_PATH")
    target = target or get_dbt_variable("TARGET")
    return ProjectOptions(target, vars_yaml.strip(), profile, target_path=path)


def create_base_request(interface: Interface) -> BuildRequest:
    """Return a request with the target, vars and location of the running make or just."""
    build_file = get_setting("TOP") or get_setting("FILE")
    if interface == "just":
        build_file = os.path.basename(build_file)
    start_directory = os.path.realpath(get_setting("START_DIRECTORY") or ".")
    return BuildRequest(
        create_project_options(get_setting("TARGET"), get_setting("VARS")),
        interface=interface,
        project_dir=None if start_directory == os.getcwd() else os.getcwd(),
        build_file=None if build_file in DEFAULT_BUILD_FILES else build_file or None,
    )


def read_request(interface: Interface, goals: list[str], stamp_goals: list[str]) -> BuildRequest:
    full_refresh = get_setting("FULL_REFRESH").lower()
    if full_refresh not in ("", "0", "1", "false", "true", "no", "yes"):
        raise MkgenError(f"FULL_REFRESH must be 0 or 1, got '{full_refresh}'")
    request = create_base_request(interface)._replace(
        goals=tuple(goals),
        stamp_goals=tuple(stamp_goals),
        select=(get_setting("SELECT"),) if get_setting("SELECT") else (),
        exclude=(get_setting("EXCLUDE"),) if get_setting("EXCLUDE") else (),
        full_refresh=full_refresh in ("1", "true", "yes"),
    )
    node_goals = set(goals) & set(get_setting("GOALS").split()) - AGGREGATE_GOALS
    has_explicit_nodes = request.select or (node_goals and node_goals.issuperset(stamp_goals))
    if request.full_refresh and not has_explicit_nodes:
        command = format_build_command(request, ["NAME"], full_refresh=True)
        message = "FULL_REFRESH requires model names, because it drops rows irreversibly"
        raise MkgenError(message, hint=f"run `{command}`, or set SELECT")
    return request


def check_setting_names() -> None:
    """Reject misspelled settings. Other variables are allowed: rules or `env_var` may read them."""
    # MAKEFLAGS has no names under `make -e`, and Makefiles from mkgen 0.1.0 export no MKGEN_GIVEN.
    *_, assignments = read_flags()
    if not (names := get_setting("GIVEN").split()) and assignments:
        names = re.findall(r"(?:^|(?<!\\) )([\w.-]+)[:+?]*=", assignments)
    for name in (name for name in names if name not in SETTING_NAMES):
        normalized_name = name.upper().replace("-", "_")
        matches = (valid for valid in SETTING_NAMES if _is_within_one_edit(normalized_name, valid))
        expected = SETTING_ALIASES.get(normalized_name) or next(matches, None)
        if expected and not _is_used_by_user_rules(name):
            hint = f"write {expected}=...; if `env_var` reads '{name}', put it before `make`"
            raise MkgenError(f"'{name}' is not a setting, so make would ignore it", hint=hint)


def check_ignored_target(options: ProjectOptions, interface: Interface) -> None:
    """Report a TARGET from a makefile or the environment, if it names another profile target."""
    name = get_setting("FILE_TARGET") or os.environ.get("TARGET")
    if not name or get_setting("TARGET") or name == options.target:
        return
    try:
        read_profile(open_project_files(), options._replace(target=name))
        if name == (actual_name := read_profile(open_project_files(), options).target["name"]):
            return
    except MkgenError:
        return
    if get_setting("FILE_TARGET"):
        message = f"a makefile sets TARGET to '{name}', but this run would build '{actual_name}'"
        hint = f"set TARGET on the command line: in a rule, call `$(MAKE) TARGET={name}`"
        raise MkgenError(message, hint=hint)
    message = f"TARGET={name} in the environment is ignored, so the target is '{actual_name}'"
    print_warning(f"{message}; put it after `{interface}`")


def _is_within_one_edit(first: str, second: str) -> bool:
    """An edit is an insertion, a deletion, a substitution or a transposition."""
    while first and first[0] == second[:1]:
        first, second = first[1:], second[1:]
    is_transposed = first[1::-1] + first[2:] == second
    return is_transposed or first[1:] in (second, second[1:]) or first == second[1:]


def _is_used_by_user_rules(name: str) -> bool:
    paths = {"local.mk", get_setting("TOP"), *get_setting("USER_FILES").split()}
    contents = (read_regular_file(path) or b"" for path in paths - {get_setting("FILE"), ""})
    return any(map(re.compile(rb"\$[({]?%b(?![\w-])" % re.escape(name.encode())).search, contents))
