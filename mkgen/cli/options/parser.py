"""An argument parser with a short usage line, errors with hints, and dbt's global flags."""

import argparse
import os
import re
import textwrap
from argparse import SUPPRESS, Namespace
from typing import Any, NoReturn

from mkgen import __version__
from mkgen.cli.commands import IGNORED_VALUE_OPTIONS, HelpRequested
from mkgen.errors import MkgenError, suggest_name
from mkgen.model.command_hints import get_dbt_variable
from mkgen.model.request import IndirectSelection

type OptionContainer = argparse.ArgumentParser | argparse._ArgumentGroup

# These configure dbt's log files, caches and telemetry, which mkgen lacks. They affect no result.
IGNORED_SWITCHES = """
    cache-selected-only debug hints-enabled log-cache-events macro-debugging partial-parse
    partial-parse-file-diff populate-cache print send-anonymous-usage-stats show-all-deprecations
    show-resource-report single-threaded static-parser use-colors-file use-experimental-parser
    use-fast-test-edges use-v2-parser
"""
# The attributes that shared code reads, even if the command has no such option.
SHARED_ATTRIBUTES = """
    quiet use_colors log_level log_format sample record_timing_info upload_to_artifacts_ingest_api
    indirect_selection store_failures selector full_refresh force empty show event_time_start
    event_time_end exact_ids
"""
LIST_OPTION: dict[str, Any] = {"nargs": "+", "action": "extend"}
TRUE_VALUES = ("1", "true", "t", "yes", "y", "on")
FALSE_VALUES = ("0", "false", "f", "no", "n", "off")
POSITIONAL_USAGE: dict[object, str] = {"?": "[{}]", "*": "[{} ...]", "+": "{} ..."}
UPLOAD_HINT = "upload the files in target/ after the run"


class UnsupportedOptionError(MkgenError):
    def __init__(self, option: str, hint: str) -> None:
        super().__init__(f"dbt's {option} is not supported", hint=hint)


def _get_variable_name(option: str) -> str:
    return option.removeprefix("--").upper().replace("-", "_")


def add_value_option(group: OptionContainer, name: str, metavar: str, help: str = SUPPRESS) -> None:
    """Add the option `name`, whose default is its `DBT_*` variable."""
    default = get_dbt_variable(_get_variable_name(name))
    group.add_argument(name, metavar=metavar, default=default, help=help)


def add_switch(group: OptionContainer, *names: str, help: str = SUPPRESS) -> None:
    """Add `--name` and `--no-name`. The default is `DBT_NAME`, or None if that is not set."""
    variable = _get_variable_name(names[-1])
    value = (get_dbt_variable(variable) or "").strip().lower()
    if value not in ("", *TRUE_VALUES, *FALSE_VALUES):
        raise MkgenError(f"DBT_{variable} must be true or false, got '{value}'")
    default = value in TRUE_VALUES if value else None
    dest = group.add_argument(*names, action="store_true", default=default, help=help).dest
    group.add_argument(f"--no{names[-1][1:]}", dest=dest, action="store_false", help=SUPPRESS)


class Parser(argparse.ArgumentParser):
    """A later definition of an option replaces the previous one, even that of a global flag."""

    def __init__(self, command: str, summary: str, examples: str) -> None:
        super().__init__(
            f"mkgen {command}".strip(),
            usage="%(prog)s [options]",
            description=summary,
            epilog="examples:\n" + textwrap.indent(textwrap.dedent(examples).strip(), "  "),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            conflict_handler="resolve",
        )
        self.set_defaults(**dict.fromkeys(SHARED_ATTRIBUTES.split()), select=(), exclude=())

    def add_argument(self, *names: str, **kwargs: Any) -> argparse.Action:
        """Also add a positional argument to the usage line."""
        action = super().add_argument(*names, **kwargs)
        if not action.option_strings and action.help != SUPPRESS:
            name = action.metavar or "|".join(action.choices or [action.dest.upper()])
            usage = POSITIONAL_USAGE.get(action.nargs, "{}").format(name)
            self.usage = str(self.usage).replace(" [options]", f" {usage} [options]")
        return action

    def add_global_flags(self) -> None:
        add = self.add_argument
        switches = [f"--{no}{name}" for name in IGNORED_SWITCHES.split() for no in ("", "no-")]
        add("-d", *switches, action="store_true", dest="ignored", help=SUPPRESS)
        add(*IGNORED_VALUE_OPTIONS, dest="ignored", help=SUPPRESS)
        add_switch(self, "-q", "--quiet")
        for name in ("use-colors", "write-json", "version-check", "upload-to-artifacts-ingest-api"):
            add_switch(self, f"--{name}")
        version = f"mkgen {__version__}"
        add("-V", "-v", "--version", action="version", version=version, help=SUPPRESS)
        add("--log-level", type=str.lower, default=get_dbt_variable("LOG_LEVEL"), help=SUPPRESS)
        add("--log-format", type=str.lower, default=get_dbt_variable("LOG_FORMAT"), help=SUPPRESS)
        add("-r", "--record-timing-info", help=SUPPRESS)

    def parse_arguments(self, argv: list[str]) -> Namespace:
        """Parse `argv`, and validate and apply the global flags."""
        args, unknown_args = self.parse_known_args(argv)
        if unknown_args:
            documented_options = re.findall(r"--[a-z][a-z-]*", self.format_help())
            hint = suggest_name(unknown_args[0].partition("=")[0], documented_options)
            self.error(f"`{self.prog}` does not accept '{unknown_args[0]}'", hint)
        for is_set, option, hint in (
            (args.log_format == "json", "--log-format json", "read target/run_results.json"),
            (args.record_timing_info, "--record-timing-info", "read target/run_results.json"),
            (args.sample, "--sample", "--empty validates the SQL without reading rows"),
            (args.upload_to_artifacts_ingest_api, "--upload-to-artifacts-ingest-api", UPLOAD_HINT),
        ):
            if is_set:
                raise UnsupportedOptionError(option, hint)
        # argparse's `choices` would not check a default from the environment.
        if (mode := args.indirect_selection) and mode not in IndirectSelection:
            modes = ", ".join(IndirectSelection)
            self.error(f"--indirect-selection must be one of {modes}, got '{mode}'")
        if args.use_colors is False:
            os.environ["NO_COLOR"] = "1"
        args.quiet = bool(args.quiet) or args.log_level in ("error", "none")
        return args

    def print_help(self, file: object = None) -> NoReturn:
        raise HelpRequested(self)

    def error(self, message: str, hint: str | None = None) -> NoReturn:
        raise MkgenError(message, hint=hint or f"`{self.prog} --help` lists the options")
