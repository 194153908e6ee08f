"""After random input changes, partial builds and kills, a refreshed table equals a full rebuild.

    PYTHONPATH=tests python tests/e2e/test_random_refresh.py FIRST_SEED LAST_SEED

runs more seeds, and keeps the directory of each that fails. A seed generates one project. A case
is one of its tables, with the sequence of changes.
"""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field

import pytest
from support.project import NOT_RUN_STATUSES, TempProject
from support.random_refresh_project import RandomRefreshProject
from support.refresh_oracle import connect_oracle, count_failures, create_relation, fetch_contents

from mkgen.state.record_codec import decode_record

STEP_COUNT = 5
MIN_INCREMENTAL_SHARE = 0.4
INTERNAL_ERROR_REASONS = {
    "an error in a statement of the refresh",
    "SQL that mkgen cannot parse",
    "SQL that mkgen cannot rewrite",
}
SOURCE_LOCATION = re.compile(r" (at models/\S+|in the view \w+)$")


@dataclass
class Statistics:
    """Counts the builds of tables, apart from each project's first `make`."""

    case_count: int = 0
    incremental_count: int = 0
    fallback_reasons: Counter = field(default_factory=Counter)

    @property
    def incremental_share(self):
        return self.incremental_count / (
            self.incremental_count + self.fallback_reasons.total() or 1
        )


class RefreshSequence:
    def __init__(self, shop, seed, statistics):
        self.shop, self.seed, self.statistics = shop, seed, statistics
        self.rng = random.Random(seed)
        self.project = RandomRefreshProject(shop, self.rng)
        self.steps = []  # for each step, the descriptions of its events
        self.stored_contents = {}  # by table name, before the current `make`
        self.rejected_names = set()  # of the tables with a failing test of severity `error`
        self.build_seconds = 0

    def run_steps(self):
        self._build_and_check()
        for _ in range(STEP_COUNT):
            self.steps.append([])
            self._change_inputs()
            self._apply_random_event()
            self._build_and_check()
        result = self.shop.run_make("-k -j4", ok=not self.rejected_names)
        assert result.built_nodes <= self.rejected_names, self._format_failure(
            f"a repeated make built {result.built_nodes}"
        )
        self.statistics.case_count += len(self.project.tables)

    def _change_inputs(self):
        for item in self.rng.choices(self.project.inputs, k=self.rng.choice([1, 2, 3, 5])):
            self.steps[-1].append(item.apply_random_change())

    def _apply_random_event(self):
        event = self.rng.choice(["none"] * 5 + ["make", "make", "kill", "delete target/"])
        if event == "none":
            return
        if event == "make":
            name = self.rng.choice(self.project.tables).name
            self.steps[-1].append(f"make {name}")
            self.shop.run_make(f"-k -j4 {name}", ok=None)
        elif event == "kill":
            self.steps[-1].append(event)
            self._start_and_kill_build(self.rng.uniform(0.2, 0.9) * self.build_seconds)
        else:
            self.steps[-1].append(event)
            shutil.rmtree(self.shop.root / "target")
            return
        with connect_oracle(self.shop, []) as connection:
            self.stored_contents = self._fetch_stored_contents(connection)
        if self.rng.random() < 0.7:  # some tables are then two changes behind
            self._change_inputs()

    def _start_and_kill_build(self, delay_seconds):
        process = self.shop.start_command("exec make -k -j4")
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=delay_seconds)
            return
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

    def _fetch_stored_contents(self, connection):
        return {t.name: fetch_contents(connection, "shop", t) for t in self.project.tables}

    def _build_and_check(self):
        started_at = time.monotonic()
        command = self.shop.run_make("-k -j4", ok=None)
        self.build_seconds = time.monotonic() - started_at
        # A `make` with nothing to do may keep the previous run's file.
        results_path = self.shop.root / "target/run_results.json"
        assert results_path.exists(), self._format_failure(command.output)
        rows = json.loads(results_path.read_text())["results"]
        results = {row["unique_id"].split(".")[2]: row for row in rows}
        errors = {name: row["message"] for name, row in results.items() if row["status"] == "error"}
        with connect_oracle(self.shop, self.project.inputs) as oracle:
            if self.project.has_history:  # depends on earlier builds, so it counts as an input
                oracle.execute("create table history as from shop.history")
            for model in self.project.models:
                create_relation(oracle, model)
            failure_counts = {t.name: count_failures(oracle, t) for t in self.project.data_tests}
            skipped_names = self._predict_skipped_models(failure_counts)
            assert errors.keys() <= self.rejected_names, self._format_failure(errors)
            assert bool(command.exit_code) == bool(self.rejected_names), self._format_failure(
                f"expected failing tests on {self.rejected_names}\n{command.output}"
            )
            self._check_tables(oracle, skipped_names | self.rejected_names)
            self._check_verdicts(results, failure_counts, skipped_names)
            self._check_fallback_reasons(oracle, results if command.statuses else {})

    def _predict_skipped_models(self, failure_counts):
        """Update `rejected_names`, and return the names of their descendants."""
        failing_names = {
            test.model
            for test in self.project.data_tests
            if test.severity == "error" and failure_counts[test.name]
        }
        skipped_names = set()
        for model in self.project.models:
            if model.parents & (failing_names | skipped_names):
                skipped_names.add(model.name)
        self.rejected_names = failing_names - skipped_names
        return skipped_names

    def _check_tables(self, oracle, unchanged_names):
        contents = self._fetch_stored_contents(oracle)
        for table in self.project.tables:
            actual = contents[table.name]
            if table.name in unchanged_names:
                expected = self.stored_contents[table.name]
            else:
                expected = fetch_contents(oracle, "memory", table)
            assert actual.columns == expected.columns, self._format_failure(
                f"columns are {actual.columns}, expected {expected.columns}", table.name
            )
            extra, missing = actual.rows - expected.rows, expected.rows - actual.rows
            assert not extra and not missing, self._format_failure(
                f"extra rows: {extra.most_common(5)}\nmissing rows: {missing.most_common(5)}",
                table.name,
            )
        self.stored_contents = contents

    def _check_verdicts(self, results, failure_counts, skipped_names):
        """A test that did not run must pass, because every run repeats a warning or a failure."""
        for test in self.project.data_tests:
            if {test.model, test.parent} & skipped_names or (
                test.parent and {test.model, test.parent} & self.rejected_names
            ):
                continue
            row = results.get(test.name, {"status": "pass", "failures": 0})
            status = "pass" if row["status"] in NOT_RUN_STATUSES else row["status"]
            failure_count = failure_counts[test.name]
            failure_status = "fail" if test.severity == "error" else "warn"
            expected = (failure_status if failure_count else "pass", failure_count)
            assert (status, row["failures"] or 0) == expected, self._format_failure(
                f"{test} gave {row['status']} {row['failures']}, expected {expected}", test.model
            )

    def _check_fallback_reasons(self, oracle, results):
        sql = "select record_key, format, content from shop._mkgen.records order by serial"
        rows = oracle.execute(sql).fetchall()
        records = [decode_record(*row) for row in rows]
        refreshes = {record.node_id: record.refresh for record in records}
        for table in self.project.tables:
            refresh = refreshes[f"model.shop.{table.name}"]
            reason = SOURCE_LOCATION.sub("", refresh.fallback_reason if refresh else "")
            assert reason not in INTERNAL_ERROR_REASONS, self._format_failure(reason, table.name)
            row = results.get(table.name)
            if self.steps and row and row["status"] == "success":
                if row["adapter_response"].get("code") == "INCREMENTAL":
                    self.statistics.incremental_count += 1
                else:
                    self.statistics.fallback_reasons[reason or "no recorded reason"] += 1

    def _format_failure(self, problem, model_name=None):
        lines = [f"seed {self.seed}, step {len(self.steps)}: {problem}"]
        lines += [f"step {i}: {', '.join(events)}" for i, events in enumerate(self.steps, 1)]
        lines += [f"{m.name}: {m.query.sql}" for m in self.project.models if m.name == model_name]
        return "\n".join(lines)


@pytest.mark.parametrize("seed", range(3))
def test_random_tables_equal_a_full_rebuild_after_random_changes(shop, seed):
    statistics = Statistics()
    RefreshSequence(shop, seed, statistics).run_steps()
    assert statistics.incremental_share >= MIN_INCREMENTAL_SHARE, statistics


def run_seeds(seeds):
    """Print each failure and a summary. Return the exit code."""
    statistics, failed_seeds = Statistics(), []
    for seed in seeds:
        directory = tempfile.mkdtemp(prefix=f"random_refresh_{seed}_")
        try:
            RefreshSequence(TempProject(directory), seed, statistics).run_steps()
        except Exception as error:
            failed_seeds.append(seed)
            message = error if isinstance(error, AssertionError) else traceback.format_exc()
            print(f"FAILED seed {seed}, kept in {directory}\n{message}\n", flush=True)
        else:
            shutil.rmtree(directory)
    print(f"{statistics.case_count} cases passed; failed seeds: {failed_seeds or 'none'}")
    print(f"{statistics.incremental_share:.0%} of builds were incremental; the others:")
    for reason, count in statistics.fallback_reasons.most_common():
        print(f"{count:7} {reason}")
    return int(bool(failed_seeds) or statistics.incremental_share < MIN_INCREMENTAL_SHARE)


if __name__ == "__main__":
    sys.exit(run_seeds(range(int(sys.argv[1]), int(sys.argv[2]) + 1)))
