"""The benchmark runs, and detects a tool whose tables differ."""

import subprocess
import sys

import pytest
from support.project import REPOSITORY

from bench import cases, measure, report, tools
from bench.tools import Tool


def test_mkgen_and_the_baseline_build_the_same_tables():
    arguments = ["--preset", "tiny", "--peers", "floor", "seed", "append-small"]
    process = subprocess.run(
        [sys.executable, "-m", "bench", *arguments], cwd=REPOSITORY, capture_output=True, text=True
    )

    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("| yes, ") == 2, process.stdout


def test_refresh_modes_build_the_same_tables():
    arguments = ["--preset", "tiny", "--peers", "full", "orders-table"]
    process = subprocess.run(
        [sys.executable, "-m", "bench", *arguments], cwd=REPOSITORY, capture_output=True, text=True
    )

    assert process.returncode == 0 and "| yes, " in process.stdout, process.stdout + process.stderr


@pytest.mark.parametrize(
    ("command", "expected_text", "is_consistent"),
    [
        ("sed -i.old 's/+ 1/+ 2/' models/link_9.sql && mkgen build", "**no**: 1, such as", False),
        ("true", "**failed**: no relations were built", True),
        ("exit 3", "**failed**: exit status 3", True),
    ],
)
def test_failed_or_differing_peer_is_not_compared_with_the_target(
    tmp_path, command, expected_text, is_consistent
):
    chain_case = next(
        case for case in cases.list_cases(tmp_path, is_tiny=True) if case.name == "chain"
    )
    mkgen_tool = tools.load_tool("mkgen")
    peer = Tool("dbt1", "", {"cold": command}, "", "", variables=mkgen_tool.variables)

    results = measure.measure_case(chain_case, [mkgen_tool, peer], tmp_path, threads=[1], repeats=1)

    row = report.format_case_rows(chain_case, results, checks_targets=True).splitlines()[-1]
    assert expected_text in row
    assert not row.endswith(("met |", "**missed** |"))
    assert report.is_consistent(results) == is_consistent
