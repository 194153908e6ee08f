"""An incrementally updated or parallel plan equals a plan computed from scratch."""

import ast
import json
import shutil
import signal
import subprocess
import sys
from textwrap import dedent

import pytest

from mkgen.model.request import ProjectOptions
from mkgen.planning.loaded_project import load_project


@pytest.mark.parametrize(
    ("sql", "is_reused"),
    [
        ("select n + 1 as n from {{ ref('base') }}", True),
        ("select n, '{{ env_var(\"SHOP_X\", \"\") }}' as x from {{ ref('base') }}", True),
        ("select n from {{ ref('base') }}, other", False),
        ("select n from {{ ref('other') }}", False),
        ("{{ config(alias='renamed') }} select n from {{ ref('base') }}", False),
        ("", False),
    ],
)
def test_incremental_replan_equals_a_full_plan(shop, monkeypatch, sql, is_reused):
    monkeypatch.chdir(shop.root)
    shop.write_model("base", "select 1 as n")
    shop.write_model("other", "select 2 as m")
    shop.write_model("edited", "select n from {{ ref('base') }}")
    shop.write_files({"tests/empty.sql": "from {{ ref('edited') }}"})
    load_project(ProjectOptions())
    cached_bytes = (shop.root / "target/mkgen/plans/default").read_bytes()
    shop.write_model("edited", sql)
    revised = load_project(ProjectOptions())
    assert ((shop.root / "target/mkgen/plans/default").read_bytes() == cached_bytes) is is_reused
    shutil.rmtree(shop.root / "target")
    fresh = load_project(ProjectOptions())
    assert (revised.plan, revised.steps, revised.observations) == (
        fresh.plan,
        fresh.steps,
        fresh.observations,
    )


def test_error_in_any_chunk_of_a_large_project_is_reported(shop):
    slow_sql = "{% for n in range(100000) %}{% endfor %}select 1 as n"
    for number in range(130):
        shop.write_model(f"m{number:03}", slow_sql)
    for name in ("m100", "m101"):
        shop.write_model(name, "select {% if %}")
        assert f"models/{name}.sql:1: invalid Jinja" in shop.run_command("mkgen", ok=False).output
        shop.write_model(name, slow_sql)


def run_with_pool(script, cpu_count):
    """Run `script` in a new interpreter that reports `cpu_count` CPUs, and parse its output."""
    imports = "import os, time\nfrom mkgen.util import process_pool\n"
    command = [sys.executable, "-X", f"cpu_count={cpu_count}", "-c", imports + dedent(script)]
    return ast.literal_eval(subprocess.check_output(command, text=True))


def test_slow_work_is_parallelized_and_covers_every_item_once():
    script = """
        durations = []
        time.monotonic = lambda: sum(durations)

        def process_chunk(chunk):
            durations.append(0.002 * len(chunk))
            return os.getpid(), list(chunk)

        print(process_pool.map_in_chunks(process_chunk, range(200)))
    """
    results = run_with_pool(script, cpu_count=3)
    assert len({process_id for process_id, _ in results}) == 3
    assert sorted(item for _, chunk in results for item in chunk) == list(range(200))


@pytest.mark.parametrize(("initialize", "is_forked"), [("bool", True), ("lambda: 1 / 0", False)])
def test_preforked_worker_serves_the_first_call_unless_initialization_fails(initialize, is_forked):
    script = f"""
        with process_pool.prefork_worker({initialize}, lambda _: os.getpid()) as call:
            print([call(text) != os.getpid() for text in ("x" * 2**20, "y")])
    """
    assert run_with_pool(script, cpu_count=2) == [is_forked, False]


@pytest.mark.parametrize(
    ("sql", "is_reused"),
    [
        ("select '{{ run_started_at }}' as started_at", True),
        ("{{ config(meta={'at': run_started_at | string}) }} select 1 as n", False),
    ],
)
def test_clock_read_invalidates_the_plan_only_if_a_parsed_node_changes(
    shop, monkeypatch, sql, is_reused
):
    monkeypatch.chdir(shop.root)
    shop.write_model("timestamped", sql)
    first = load_project(ProjectOptions())
    inode = (shop.root / "target/mkgen/plans/default").stat().st_ino
    second = load_project(ProjectOptions())
    assert ((shop.root / "target/mkgen/plans/default").stat().st_ino == inode) is is_reused
    assert (second.plan == first.plan) is is_reused


@pytest.mark.parametrize("is_overridden", [False, True])
def test_generic_tests_with_a_cached_template_get_distinct_sql(shop, monkeypatch, is_overridden):
    monkeypatch.chdir(shop.root)
    filters = {"a": "", "b": "", "c": "n > 1", "d": "n > 1", "e": "n > 2"}
    entries = []
    for name, where in filters.items():
        shop.write_model(name, "select 1 as n")
        test = {"not_null": {"config": {"where": where or None}}}
        entries.append({"name": name, "columns": [{"name": f"{name}_id", "data_tests": [test]}]})
    shop.write_files({"models/tests.yml": json.dumps({"models": entries})})
    if is_overridden:
        macro = "default__test_not_null(model, column_name) %}{{ column_name[0] }} {{ model }}"
        shop.write_files({"macros/override.sql": f"{{% macro {macro}{{% endmacro %}}"})
    plan = load_project(ProjectOptions()).plan
    tests = {node.name: i for i, node in plan.nodes.items() if node.resource_type == "test"}
    for name, where in filters.items():
        source = f'"shop"."main"."{name}"'
        source = f"(select * from {source} where {where}) dbt_subquery" if where else source
        built_in_sql = f"select {name}_id\nfrom {source}\nwhere {name}_id is null"
        unique_id = tests[f"not_null_{name}_{name}_id"]
        assert plan.compiled[unique_id].sql == (
            f"{name} {source}" if is_overridden else built_in_sql
        )
        assert "macro.dbt.test_not_null" in plan.nodes[unique_id].macros


def test_work_runs_in_process_if_fork_fails():
    script = """
        def raise_fork_error():
            raise BlockingIOError

        os.fork = raise_fork_error
        with process_pool.prefork_worker(bool, str.upper) as call:
            print(repr(call("x")))
    """
    assert run_with_pool(script, cpu_count=2) == "X"


def test_planning_works_if_sigchld_is_ignored(shop):
    shop.write_model("orders", "select 1 as id")
    ignore = f"signal.signal({signal.SIGCHLD:d}, signal.SIG_IGN)"
    start = f"import os, signal; {ignore}; os.execlp('mkgen', 'mkgen', 'ls')"
    assert "orders" in shop.run_command(f'python -c "{start}"').output


@pytest.mark.parametrize(
    "corruption",
    [lambda data: data[:-9], lambda data: b"", lambda data: data.replace(b" + 1000", bytes(7))],
)
def test_corrupt_plan_cache_is_rebuilt(shop, monkeypatch, corruption):
    monkeypatch.chdir(shop.root)
    shop.write_model("orders", "select 1 + 1000 as id")
    expected, cache_file = load_project(ProjectOptions()), shop.root / "target/mkgen/plans/default"
    cache_file.write_bytes(corruption(cache_file.read_bytes()))
    assert load_project(ProjectOptions()).plan == expected.plan
