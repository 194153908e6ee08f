"""After random edits, partial builds and kills, make gives correct rows and no extra rebuild.

    PYTHONPATH=tests python tests/e2e/test_random_sequences.py FIRST_SEED LAST_SEED

runs more sequences. For speed, it forks `mkgen build` from a process that has imported every module
instead of running `make`; the inner make, the executor and the kills are the same.
"""

import contextlib
import importlib
import json
import multiprocessing
import os
import pkgutil
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support.project import CommandResult, TempProject
from support.random_projects import TARGET_DATABASES, RandomProject, fetch_rows

import mkgen
from mkgen import cli

ROUND_COUNT = 2


class MakeRunner:
    """Runs `make` in a shell."""

    max_kill_delay_seconds = 0.9

    def __init__(self, shop):
        self.shop = shop

    def run_build(self, target, goal=""):
        return self.shop.run_make(f"-j4 {goal} TARGET={target}").built_nodes

    def start_and_kill_build(self, target, delay_seconds):
        process = self.shop.start_command(f"exec make -j4 TARGET={target}")
        time.sleep(delay_seconds)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


class ForkRunner(MakeRunner):
    """Runs `mkgen build` in a forked process."""

    max_kill_delay_seconds = 0.15
    context = multiprocessing.get_context("fork")

    def run_build(self, target, goal=""):
        process = self._start_build(
            ["--target", target, *(["--select", f"+{goal}"] if goal else [])]
        )
        process.join()
        assert process.exitcode == 0, (self.shop.root / "log").read_text()
        results_path = self.shop.root / "target/run_results.json"
        rows = json.loads(results_path.read_text())["results"] if results_path.exists() else []
        results_path.unlink(missing_ok=True)
        return CommandResult(0, "", {row["unique_id"]: row["status"] for row in rows}).built_nodes

    def start_and_kill_build(self, target, delay_seconds):
        process = self._start_build(["--target", target])
        time.sleep(delay_seconds)
        process.kill()
        process.join()
        (self.shop.root / "target/run_results.json").unlink(missing_ok=True)

    def _start_build(self, arguments):
        process = self.context.Process(target=_run_build_and_exit, args=[self.shop.root, arguments])
        process.start()
        return process


def _run_build_and_exit(root, arguments):
    os.chdir(root)
    os.environ["TMPDIR"] = str(root)
    with open("log", "w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        exit_code = cli.run(["build", *arguments])
    os._exit(exit_code)


def run_sequence(seed, runner):
    shop = runner.shop
    project = RandomProject(shop, seed)
    rng, steps = project.rng, []
    last_inputs, allowed_rebuilds = {}, {target: set() for target in TARGET_DATABASES}
    for target in TARGET_DATABASES:
        runner.run_build(target)
        last_inputs[target] = project.compute_inputs(project.compute_expected_rows())
    for _ in range(ROUND_COUNT):
        for _ in range(rng.randint(1, 3)):
            steps.append(project.apply_random_edit())
            event = rng.choice(
                ["none"] * 4 + ["partial_build", "kill", "kill", "delete_cache", "drop", "update"]
            )
            name, target = (
                rng.choice(project.list_stored_nodes()),
                rng.choice(list(TARGET_DATABASES)),
            )
            steps.append(f"{event} {name} in {target}")
            if event == "partial_build":
                runner.run_build(target, name)
            elif event == "kill":
                runner.start_and_kill_build(target, rng.random() * runner.max_kill_delay_seconds)
            elif event == "delete_cache":
                shutil.rmtree(shop.root / "target", ignore_errors=True)
            elif event != "none" and modify_table(project, target, name, drop=event == "drop"):
                allowed_rebuilds[target].add(name)
            if event in ("partial_build", "kill"):
                inputs = project.compute_inputs(project.compute_expected_rows())
                allowed_rebuilds[target] |= {
                    node for node in inputs if inputs[node] != last_inputs[target][node]
                }
        target = rng.choice(list(TARGET_DATABASES))
        steps.append(f"build {target}")
        built_nodes, expected = runner.run_build(target), project.compute_expected_rows()
        with project.connect(target) as connection:
            for name in project.list_stored_nodes():
                actual = fetch_rows(connection, project.get_relation_name(name))
                assert actual == expected[name], f"{name} is stale after {steps}"
        inputs = project.compute_inputs(expected)
        changed_nodes = {node for node in inputs if inputs[node] != last_inputs[target][node]}
        changed_nodes |= project.list_reordered_descendants(built_nodes)
        assert built_nodes <= changed_nodes | allowed_rebuilds[target], (
            f"{built_nodes - changed_nodes} ran after {steps}"
        )
        last_inputs[target], allowed_rebuilds[target] = inputs, set()
    assert runner.run_build(target) == set(), f"a repeated build ran nodes after {steps}"


def modify_table(project, target, name, drop):
    """Drop or update the table of `name`. Return False if `target` has no such table."""
    with project.connect(target) as connection:
        if not connection.execute(f"from duckdb_tables() where table_name = '{name}'").fetchall():
            return False
        relation = project.get_relation_name(name)
        connection.execute(f"drop table {relation}" if drop else f"update {relation} set a = 99")
    return True


@pytest.mark.parametrize("seed", range(6))
def test_random_sequence_leaves_no_stale_table_and_rebuilds_only_changed_nodes(shop, seed):
    run_sequence(seed, MakeRunner(shop))


if __name__ == "__main__":
    for module in pkgutil.walk_packages(mkgen.__path__, "mkgen."):
        if module.name != "mkgen.__main__":
            importlib.import_module(module.name)
    for name in ("yaml", "sqlglot.dialects.duckdb"):
        importlib.import_module(name)
    failure_count = 0
    seeds = range(int(sys.argv[1]), int(sys.argv[2]) + 1)
    for seed in seeds:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            try:
                run_sequence(seed, ForkRunner(TempProject(Path(directory))))
            except AssertionError as error:
                failure_count += 1
                print(f"seed {seed}: {error}", flush=True)
    print(f"{len(seeds) - failure_count} passed, {failure_count} failed")
    sys.exit(bool(failure_count))
