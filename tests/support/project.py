"""A temporary dbt project named `shop`, run through the real `mkgen` and `make`."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import duckdb

REPOSITORY = Path(__file__).parents[2]
PROJECT = "name: shop\nprofile: shop\nmodels:\n  shop:\n    +materialized: table\n"
PROFILE = """\
shop:
  target: dev
  outputs:
    dev: {type: duckdb, path: shop.duckdb, threads: 4}
    prod: {type: duckdb, path: prod.duckdb, threads: 4}
"""
NOT_RUN_STATUSES = ("skipped", "no-op")
COMMAND_TIMEOUT_SECONDS = 240


class CommandResult(NamedTuple):
    exit_code: int
    output: str
    statuses: dict  # from this run's run_results.json, by unique id

    def _list_executed_nodes(self, *resource_types):
        id_parts = [
            node_id.split(".")
            for node_id, status in self.statuses.items()
            if status not in NOT_RUN_STATUSES
        ]
        return {parts[2] for parts in id_parts if parts[0] in resource_types}

    @property
    def built_nodes(self):
        return self._list_executed_nodes("model", "seed", "snapshot", "function")

    @property
    def tested_nodes(self):
        return self._list_executed_nodes("test")


def build_environment(extra=None):
    """Return a user's shell environment, with this checkout's mkgen first on PATH."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MAKE", "MKGEN_", "DBT_"))
    }
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return inherited | {"PATH": path, "PYTHONPATH": str(REPOSITORY)} | (extra or {})


class TempProject:
    def __init__(self, root):
        self.root = Path(root)
        self.write_files({"dbt_project.yml": PROJECT, "profiles.yml": PROFILE})

    def write_files(self, files):
        """Write `files` (path to content): str is dedented, bytes are verbatim, None deletes."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                path.write_text(textwrap.dedent(content).removeprefix("\n"))

    def write_model(self, name, sql, **config):
        settings = ", ".join(f"{key}={value!r}" for key, value in config.items())
        header = f"{{{{ config({settings}) }}}}\n" if config else ""
        self.write_files({f"models/{name}.sql": header + textwrap.dedent(sql)})

    def start_command(self, command, env=None):
        """Start the shell `command` in a new process group, and return its Popen."""
        return subprocess.Popen(
            command,
            shell=True,
            cwd=self.root,
            env=build_environment(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # Background jobs of a shell, such as a CI script, inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run_command(self, command, ok=True, env=None):
        """Run the shell `command`. Assert success if `ok` is True, and failure if it is False."""
        results_path = self.root / "target/run_results.json"
        old_results = results_path.read_text() if results_path.exists() else None
        process = self.start_command(command, env)
        try:
            output = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        assert "Traceback (most recent call last)" not in output, output
        assert ok is None or (process.returncode == 0) == ok, output
        new_results = results_path.read_text() if results_path.exists() else None
        rows = (
            json.loads(new_results)["results"] if new_results and new_results != old_results else []
        )
        return CommandResult(
            process.returncode, output, {row["unique_id"]: row["status"] for row in rows}
        )

    def run_make(self, arguments="", ok=True, env=None):
        """Run make with `arguments`, after generating the Makefile if it is missing."""
        if not (self.root / "Makefile").exists():
            self.run_command("mkgen > Makefile", ok=None, env=env)
        return self.run_command(f"make {arguments}", ok, env)

    def query_rows(self, sql, database="shop.duckdb", write=False):
        """Return the rows of `sql` from a new connection, which is read-only unless `write`."""
        with duckdb.connect(str(self.root / database), read_only=not write) as connection:
            connection.execute("set file_search_path = ?", [str(self.root)])
            return connection.execute(sql).fetchall()
