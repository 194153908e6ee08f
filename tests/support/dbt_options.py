"""Every command-line option of dbt 1.12, classified as supported, ignored or rejected."""

from typing import NamedTuple

BUILD_COMMANDS = "build run test seed snapshot"
SELECTION_COMMANDS = f"{BUILD_COMMANDS} compile ls docs source"
ALL_COMMANDS = f"{SELECTION_COMMANDS} show clean debug deps init parse retry run-operation"


class Option(NamedTuple):
    arguments: str  # the option, with a value if it takes one
    commands: str = ALL_COMMANDS
    has_variable: bool = True  # whether DBT_ENGINE_<NAME> also sets it

    @property
    def name(self):
        return self.arguments.split()[0]

    @property
    def variable(self):
        """The environment variable that is equivalent to `arguments`."""
        name, _, value = self.arguments.removeprefix("--").partition(" ")
        key = name.removeprefix("no-").upper().replace("-", "_")
        return {f"DBT_ENGINE_{key}": value or str(not name.startswith("no-"))}


SUPPORTED = [
    Option("--args {}", "run-operation", False),
    Option("--config-dir", "debug", False),
    Option("--connection", "debug", False),
    Option("--defer"),
    Option("--defer-state prod"),
    Option("--empty", "build compile run seed snapshot"),
    Option("--event-time-end 2024-01-02", "build run"),
    Option("--event-time-start 2024-01-01", "build run"),
    Option("--exclude m", SELECTION_COMMANDS, False),
    Option("--exclude-resource-types test", "build ls test"),
    Option("--fail-fast"),
    Option("--favor-state"),
    Option("--full-refresh", "build compile run retry seed"),
    Option("--indirect-selection cautious"),
    Option("--inline select", "compile show", False),
    Option("--limit 3", "show", False),
    Option("--lock", "deps", False),
    Option("--log-level error"),
    Option("--models m", f"{SELECTION_COMMANDS} show", False),
    Option("--no-browser", "docs", False),
    Option("--no-introspect", "compile show"),
    Option("--no-use-colors"),
    Option("--no-version-check"),
    Option("--no-write-json"),
    Option("--output json", "compile show ls source", False),
    Option("--output-keys name", "ls", False),
    Option("--profile other"),
    Option("--profiles-dir config"),
    Option("--project-dir shop"),
    Option("--quiet"),
    Option("--resource-types model", "build ls test"),
    Option("--select m", f"{SELECTION_COMMANDS} show", False),
    Option("--selector nightly", SELECTION_COMMANDS, False),
    Option("--skip-profile-setup", "init", False),
    Option("--sql select", "run-operation", False),
    Option("--state prod"),
    Option("--store-failures", "build test"),
    Option("--target prod"),
    Option("--target-path artifacts"),
    Option("--threads 2", ALL_COMMANDS, False),
    Option("--upgrade", "deps", False),
    Option("--vars {}", ALL_COMMANDS, False),
    Option("--warn-error"),
    Option("--warn-error-options {}"),
]
WITHOUT_EFFECT = [
    *map(Option, ["--cache-selected-only", "--debug", "--no-hints-enabled", "--log-cache-events"]),
    *map(Option, ["--log-file-max-bytes 1", "--log-format-file json", "--log-level-file none"]),
    *map(Option, ["--log-path logs", "--macro-debugging", "--maximum-seed-size-mib 0"]),
    *map(Option, ["--no-partial-parse", "--no-partial-parse-file-diff", "--no-populate-cache"]),
    *map(Option, ["--partial-parse-file-path x", "--no-print", "--printer-width 40"]),
    *map(Option, ["--send-anonymous-usage-stats", "--show-resource-report", "--single-threaded"]),
    *map(Option, ["--sqlparse {}", "--no-static-parser", "--no-use-colors-file", "--v2-parser x"]),
    *map(Option, ["--use-experimental-parser", "--use-fast-test-edges", "--use-v2-parser"]),
    Option("--show-all-deprecations", ALL_COMMANDS, False),
    Option("--export-saved-queries", "build"),
    Option("--include-saved-query", "build"),
    Option("--no-clean-project-files-only", "clean"),
    Option("--skip-debug", "init", False),
    Option("--host localhost", "docs"),
    *(Option(text, "docs", False) for text in ("--no-compile", "--empty-catalog", "--static")),
    Option("--port 1", "docs", False),
]
REJECTED = [
    Option("--add-package a/b@1.0.0", "deps", False),
    Option("--defer --state prod --inline select", "show", False),
    Option("--exclude m", "show", False),
    Option("--full-refresh --inline select", "show", False),
    Option("--inline-direct select", "show", False),
    Option("--log-format json"),
    Option("--no-inject-ephemeral-ctes", "compile", False),
    Option("--record-timing-info out", ALL_COMMANDS, False),
    Option("--sample 3d", "build run"),
    Option("--selector nightly", "show", False),
    Option("--show", "build seed", False),
    Option("--source git", "deps", False),
    Option("--upload-to-artifacts-ingest-api"),
]
