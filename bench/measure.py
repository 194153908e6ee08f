"""Run one case: find each peer's best thread count, then time the tools alternately."""

import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from bench import checksums
from bench.cases import Case
from bench.tools import Tool

TIMER_SCRIPT = Path(__file__).with_name("time_command.py")
# Variables that would change what a tool does, or slow it down.
IGNORED_VARIABLE_PREFIXES = (
    "MAKE",
    "MKGEN_",
    "DBT_",
    "RUST_",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONPATH",
)


class CommandFailedError(Exception):
    """A command exited with a nonzero status."""


@dataclass
class Measurement:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    database_bytes: int = 0
    threads: int | None = None
    failure: str | None = None
    relations: dict[str, tuple] = field(default_factory=dict)

    @property
    def median_seconds(self) -> float:
        return statistics.median(self.seconds)


class ToolRunner:
    """Runs one tool on a separate copy of a case's project."""

    def __init__(self, case: Case, tool: Tool, template_directory: Path) -> None:
        self.case, self.tool, self.template_directory = case, tool, template_directory
        self.root = template_directory.with_name(tool.name)
        self.log = template_directory.with_name(f"{tool.name}.log")
        self.result = Measurement()
        self.seconds_by_threads: dict[int, float] = {}

    def calibrate_threads(self, run_number: int, threads: int) -> None:
        """Time a warm-up run with `threads`. A peer may fail with some thread counts."""
        if (
            self.seconds_by_threads
            and not self.tool.has_thread_option
            and not self.case.edit_project
        ):
            return
        try:
            self.seconds_by_threads[threads] = self._run_case(run_number, threads)[0]
        except CommandFailedError as error:
            if not self.tool.has_thread_option or not self.seconds_by_threads:
                self.result.failure = str(error)
        else:
            if self.tool.has_thread_option:
                self.result.failure = None

    def record_timing(self, run_number: int) -> None:
        if self.result.failure:
            return
        threads = min(self.seconds_by_threads, key=self.seconds_by_threads.__getitem__)
        try:
            seconds, peak_bytes = self._run_case(run_number, threads)
        except CommandFailedError as error:
            self.result.failure = str(error)
            return
        self.result.seconds.append(seconds)
        self.result.peak_bytes = max(self.result.peak_bytes, peak_bytes)
        self.result.threads = threads if self.tool.has_thread_option else None

    def read_checksums(self) -> None:
        if self.result.failure:
            return
        self.result.database_bytes = sum(p.stat().st_size for p in self.root.glob("*.duckdb"))
        try:
            self.result.relations = checksums.summarize_relations(self.root)
        except duckdb.Error as error:
            self.result.failure = f"its tables cannot be read: {str(error).splitlines()[0]}"
        else:
            self.result.failure = None if self.result.relations else "no relations were built"

    def _run_case(self, run_number: int, threads: int) -> tuple[float, int]:
        if self.case.is_cold or not self.seconds_by_threads:
            shutil.rmtree(self.root, ignore_errors=True)
            shutil.copytree(self.template_directory, self.root)
            self._time_command(self.tool.setup_command, threads)
            if not self.case.is_cold:
                self._time_command(self.tool.first_build_command, threads)
        if self.case.edit_project:
            self.case.edit_project(self.root, run_number)
        seconds, peak_bytes = self._time_command(self.tool.commands[self.case.action], threads)
        print(
            f"{self.case.name}, run {run_number}: {self.tool.name} {seconds:.3f} s", file=sys.stderr
        )
        return seconds, peak_bytes

    def _time_command(self, command: str, threads: int) -> tuple[float, int]:
        variables = {
            k: v for k, v in os.environ.items() if not k.startswith(IGNORED_VARIABLE_PREFIXES)
        }
        variables |= {"DO_NOT_TRACK": "1", "THREADS": str(threads)} | self.tool.variables
        with self.log.open("w") as log:
            seconds, peak_bytes, status = subprocess.check_output(
                [sys.executable, "-IS", TIMER_SCRIPT, command],
                cwd=self.root,
                env=variables,
                stdin=subprocess.DEVNULL,
                stderr=log,
            ).split()
        if int(status):
            log_path = self.log.rename(self.log.with_suffix(".failed"))
            raise CommandFailedError(f"exit status {int(status)}; see {os.path.relpath(log_path)}")
        return float(seconds), int(peak_bytes)


def measure_case(
    case: Case, tools: list[Tool], directory: Path, threads: list[int], repeats: int
) -> dict[str, Measurement]:
    """Every tool gets the same edits in the same order, so the final tables must be equal."""
    template_directory = directory / "project"
    case.write_project(template_directory)
    runners = [ToolRunner(case, tool, template_directory) for tool in tools]
    for run_number, thread_count in enumerate(threads, 1):
        for runner in runners:
            runner.calibrate_threads(run_number, thread_count)
    for repeat in range(repeats):
        # Reversing the order cancels a drift in the machine's speed.
        for runner in runners[:: -1 if repeat % 2 else 1]:
            runner.record_timing(len(threads) + 1 + repeat)
    for runner in runners:
        runner.read_checksums()
    return {runner.tool.name: runner.result for runner in runners}
