"""Check make, the project, its profile and packages, and the connection."""

import contextlib
import os
import platform
import subprocess
import sys
from collections.abc import Callable

from mkgen import __version__
from mkgen.cli.options.flags import create_dbt_parser, enter_project
from mkgen.cli.options.project_settings import open_project_files
from mkgen.engines import get_engine_type
from mkgen.engines.base import OpenOptions
from mkgen.errors import MkgenError, redact_secrets
from mkgen.model.command_hints import get_dbt_variable
from mkgen.model.request import ProjectOptions
from mkgen.project.load import parse_vars, read_profile
from mkgen.project.packages import load_packages, read_vars_file
from mkgen.render.values import ValueRenderer

EXAMPLES = "mkgen debug\nmkgen debug --connection --target prod"


def main(command: str, argv: list[str]) -> int:
    parser = create_dbt_parser(command, __doc__, EXAMPLES)
    parser.add_argument("--connection", action="store_true", help="check only the connection")
    parser.add_argument("--config-dir", action="store_true", help="print the profiles directory")
    args = parser.parse_arguments(argv)
    if args.config_dir:
        default_directory = "." if os.path.exists("profiles.yml") else "~/.dbt"
        directory = args.profiles_dir or get_dbt_variable("PROFILES_DIR") or default_directory
        print(os.path.abspath(os.path.expanduser(directory)))
        return 0
    print(f"mkgen {__version__}, Python {platform.python_version()} at {sys.executable}")
    results = [args.connection or _run_check("make", _check_make)]
    try:
        options = enter_project(args).options
    except MkgenError as error:
        _print_check("FAILED", "project", str(error))
        return 1
    results.append(_run_check("profile", lambda: _check_profile(options)))
    if results[-1]:
        results.append(args.connection or _run_check("project", lambda: _check_project(options)))
        results.append(_run_check("connection", lambda: _check_connection(options)))
    print("All checks passed!" if all(results) else f"{results.count(False)} of the checks failed")
    return int(not all(results))


def _run_check(name: str, check: Callable[[], str]) -> bool:
    try:
        _print_check("ok", name, check())
    except MkgenError as error:
        _print_check("FAILED", name, str(error))
        return False
    return True


def _print_check(status: str, name: str, details: str) -> None:
    print(redact_secrets(f"{status:<6} {name}: {details}").replace("\n", "\n       "), flush=True)


def _check_make() -> str:
    version_text = subprocess.getoutput("make --version 2>/dev/null")
    if not version_text.startswith("GNU Make"):
        raise MkgenError("GNU make is not on the PATH", hint="install GNU make")
    return version_text.partition("\n")[0]


def _check_profile(options: ProjectOptions) -> str:
    profile = read_profile(open_project_files(), options)
    lines = [f"{key}: {value}" for key, value in profile.target.items() if key != "target_name"]
    return "\n".join([profile.notice or "found", *lines])


def _check_project(options: ProjectOptions) -> str:
    files = open_project_files()
    context = {"target": read_profile(files, options).target}
    variables = read_vars_file(files) | parse_vars(options.vars)
    renderer = ValueRenderer(files.track_input, variables, context)
    name, *package_names = load_packages(files, renderer)
    suffix = f", with {', '.join(package_names)}" if package_names else ""
    return f"{name} in {os.getcwd()}{suffix}"


def _check_connection(options: ProjectOptions) -> str:
    output = read_profile(open_project_files(), options).output
    opener = get_engine_type(output["type"]).open_engine(OpenOptions(output, is_read_only=True))
    with opener as engine, contextlib.closing(engine.connect()) as connection:
        return f"{output['type']} {connection.fetch_value(engine.catalog.version_sql)}"
