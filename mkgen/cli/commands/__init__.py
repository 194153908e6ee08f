"""The command registry. Each command's module is imported on demand.

A module's `main(command, argv)` parses `argv` before any side effect, and may return an exit code.
Its docstring is the summary in `mkgen help`, unless it defines another.
"""

import importlib
lazy from argparse import ArgumentParser

from mkgen.errors import MkgenError, suggest_name

BUILD_COMMANDS = ("build", "run", "test", "seed", "snapshot")
QUERY_COMMANDS = ("why", "show", "diff", "verify", "graph", "lineage")
COMMAND_GROUPS = {
    "build": (*BUILD_COMMANDS, "retry", "watch", "run-operation", "source"),
    "inspect": (*QUERY_COMMANDS, "docs", "report", "ls", "compile", "parse"),
    "manage": ("init", "deps", "debug", "clean", "prune", "compact", "completion", "help"),
}
COMMANDS = [command for group in COMMAND_GROUPS.values() for command in group]
ALIASES = {"list": "ls"}
# The Makefile, the justfile and `mkgen.read` call these.
INTERNAL_COMMANDS = ("supervise", "forward", "names", "reader")
# The modules that are not named after their command. With no command, mkgen prints a Makefile.
MODULE_NAMES = dict.fromkeys(BUILD_COMMANDS, "build") | {"": "generate"}
# These configure dbt's logs and parser, and affect no result. Seeds of any size are hashed.
IGNORED_VALUE_OPTIONS = (
    *("--log-file-max-bytes", "--log-format-file", "--log-level-file", "--log-path", "--sqlparse"),
    *("--printer-width", "--partial-parse-file-path", "--v2-parser", "--maximum-seed-size-mib"),
)
# The options that take a value and, as in dbt, may precede the command.
VALUE_OPTIONS = frozenset(
    {"-o", "--output", "--format", "--project-dir", "--profiles-dir", "--profile", "-t", "--target"}
    | {"--vars", "--target-path", "--state", "--defer-state", "--indirect-selection", "--threads"}
    | {"--warn-error-options", "--log-format", "--log-level", "-r", "--record-timing-info"}
    | {"--sample", "--selector", *IGNORED_VALUE_OPTIONS}
)
UNSUPPORTED_COMMAND_HINTS = {"clone": "use --defer --state DIR to read another target's relations"}


class HelpRequested(Exception):
    """Raised by `--help`. Its parser is also used for completion and by `mkgen help`."""

    def __init__(self, parser: ArgumentParser) -> None:
        self.parser = parser


def split_command(argv: list[str]) -> tuple[str, list[str]]:
    """Return the command, or "" if there is none, and the remaining arguments."""
    index = 0
    while index < len(argv) and argv[index].startswith("-"):
        index += 2 if argv[index] in VALUE_OPTIONS else 1
    command = ALIASES.get(argv[index], argv[index]) if index < len(argv) else ""
    if not command or (index and command not in COMMANDS and not suggest_name(command, COMMANDS)):
        return "", argv  # an unknown word after an option is probably that option's value
    return command, argv[:index] + argv[index + 1 :]


def run_command(command: str, argv: list[str]) -> int:
    if command not in ("", *COMMANDS, *INTERNAL_COMMANDS):
        hint = UNSUPPORTED_COMMAND_HINTS.get(command) or suggest_name(command, COMMANDS)
        raise MkgenError(f"unknown command '{command}'", hint=hint or "run `mkgen help`")
    module_name = MODULE_NAMES.get(command, command.replace("-", "_"))
    return int(importlib.import_module(f"{__name__}.{module_name}").main(command, argv) or 0)


def get_parser(command: str) -> ArgumentParser:
    if command in INTERNAL_COMMANDS:
        raise MkgenError(f"`mkgen {command}` is an internal command", hint="run `mkgen help`")
    try:
        run_command(ALIASES.get(command, command), ["--help"])
    except HelpRequested as request:
        return request.parser
    raise AssertionError(f"mkgen {command} ignores --help")
