"""A failure loses no data, publishes no invalid rows and releases the database lock."""

import os
import signal
import subprocess
import sys

import duckdb
import pytest
from support.polling import wait_until
from support.project import PROFILE, PROJECT, REPOSITORY

ENDLESS_QUERY = "select sum(hash(i) % 7) as n from range(1000000000000) t(i)"
UNIQUE_ID_YAML = "models: [{name: orders, columns: [{name: id, data_tests: [unique]}]}]"


# Python imports `sitecustomize` at startup. This one creates a file when a process backs off.
RETRY_OBSERVER = """
    import pathlib, sys
    sys.addaudithook(lambda event, _: event == "time.sleep" and pathlib.Path("retrying").touch())
"""


def list_group_processes(process):
    """Return the command line of each non-zombie process in the group of `process`, by PID."""
    listing = subprocess.check_output(
        ["ps", "-A", "-ww", "-o", "pgid=,pid=,stat=,args="], text=True
    )
    rows = [line.split(None, 3) for line in listing.splitlines()]
    return {
        int(pid): command
        for group_id, pid, state, command in rows
        if int(group_id) == process.pid and not state.startswith("Z")
    }


@pytest.fixture
def running_make(shop):
    """A make process that is executing `ENDLESS_QUERY`."""
    shop.write_model("slow", "select 1 as n")
    shop.run_make()
    shop.write_model("slow", ENDLESS_QUERY, pre_hook="copy (select 1) to 'started.csv'")
    process = shop.start_command("exec make -j4")
    wait_until((shop.root / "started.csv").exists)
    yield process
    if list_group_processes(process):
        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("recipient", ["make", "executor", "both"])
def test_signal_terminates_every_process_and_preserves_the_table(
    shop, running_make, recipient, signal_number
):
    process = running_make
    if recipient == "both" or (recipient, signal_number) == (
        "make",
        signal.SIGINT,
    ):  # as a terminal sends it
        os.killpg(process.pid, signal_number)
    elif recipient == "make":
        os.kill(process.pid, signal_number)
    else:
        os.kill(
            next(pid for pid, args in list_group_processes(process).items() if "supervise" in args),
            signal_number,
        )
    assert "Traceback" not in process.communicate(timeout=30)[0]
    wait_until(lambda: not list_group_processes(process), timeout_seconds=30)
    assert shop.query_rows("from slow") == [(1,)]
    shop.write_model("slow", "select 2 as n")
    assert shop.run_make().built_nodes == {"slow"}


def test_full_disk_fails_the_run_and_duplicates_no_rows(shop):
    shop.write_files({"seeds/size.csv": "n\n1\n"})
    sql = "select md5(i::text) as h from range(300000) t(i), {{ ref('size') }} where i < n"
    shop.write_model("log", sql, materialized="incremental")
    shop.run_make()
    shop.write_files({"seeds/size.csv": "n\n300000\n"})
    # A file size limit makes writes fail as a full disk does.
    shop.run_command("ulimit -f 4000; make", ok=False)
    shop.run_make()
    assert shop.query_rows("select count(*) from log") == [(300001,)]


def test_partially_created_database_file_is_recreated(shop):
    shop.write_files({"shop.duckdb": b"12345678DUCK" + bytes(4084)})
    shop.write_model("orders", "select 1 as n")
    assert shop.run_make().built_nodes == {"orders"}


def test_non_database_file_is_not_modified(shop):
    shop.write_files({"shop.duckdb": "notes to myself"})
    shop.write_model("orders", "select 1 as n")
    assert "shop.duckdb" in shop.run_make(ok=False).output
    assert (shop.root / "shop.duckdb").read_text() == "notes to myself"


def test_lock_error_names_the_process_that_holds_the_lock(shop):
    shop.write_model("orders", "select 1 as n")
    with duckdb.connect(str(shop.root / "shop.duckdb")):
        output = shop.run_make(ok=False).output
    assert "shop.duckdb is held by" in output and f"(process {os.getpid()})" in output


def test_write_by_the_lock_holder_during_the_lock_wait_is_detected(shop):
    shop.write_files({"models/s.yml": "sources: [{name: main, tables: [{name: events}]}]"})
    shop.query_rows("create table events as select 1 as n", write=True)
    shop.write_model("copy", "from {{ source('main', 'events') }}")
    shop.run_make()
    shop.write_model("other", "select 1 as n")
    shop.write_files({"observer/sitecustomize.py": RETRY_OBSERVER})
    python_path = os.pathsep.join([str(shop.root / "observer"), str(REPOSITORY)])
    with duckdb.connect(str(shop.root / "shop.duckdb")) as lock_holder:
        process = shop.start_command("make", env={"PYTHONPATH": python_path})
        wait_until((shop.root / "shop.duckdb.lock").exists)
        wait_until((shop.root / "retrying").exists)
        lock_holder.execute("update events set n = 2")
    assert "copy" in process.communicate()[0]
    assert shop.query_rows("from copy") == [(2,)]


def test_records_of_a_newer_format_are_rejected(shop):
    shop.write_model("orders", "select 1 as n")
    shop.run_make()
    shop.query_rows("update _mkgen.records set format = 99", write=True)
    assert "upgrade mkgen" in shop.run_make(ok=False).output


def test_table_that_fails_its_test_is_not_published_even_if_a_hook_commits(shop):
    shop.write_files({"models/tests.yml": UNIQUE_ID_YAML})
    shop.write_model("orders", "select 1 as id", post_hook="commit")
    shop.run_make()
    shop.write_model("orders", "select 7 as id from range(2)", post_hook="commit")
    output = shop.run_make(ok=False).output
    assert "keeps its last good contents" in output and "mkgen show unique_orders_id" in output
    assert shop.query_rows("from orders") == [(1,)]


def test_stored_failures_survive_the_rollback(shop):
    properties = UNIQUE_ID_YAML.replace("[unique]", "[{unique: {config: {store_failures: true}}}]")
    shop.write_files({"models/tests.yml": properties})
    shop.write_model("orders", "select [7] as id from range(2)")
    shop.run_make(ok=False)
    assert shop.query_rows("from main_dbt_test__audit.unique_orders_id") == [([7], 2)]


def test_failed_multi_model_test_blocks_only_common_descendants(shop):
    shop.write_model("a", "select 1 as n")
    shop.write_model("b", "select 2 as n")
    shop.write_model("child_of_a", "from {{ ref('a') }}")
    shop.write_model("child_of_both", "from {{ ref('child_of_a') }}, {{ ref('b') }} as b(m)")
    shop.write_files({"tests/equality.sql": "from {{ ref('a') }} except from {{ ref('b') }}"})
    assert shop.run_make("-k", ok=False).built_nodes == {"a", "b", "child_of_a"}
    assert shop.run_make("-k", ok=False).built_nodes == set()
    shop.write_model("b", "select 1 as n")
    assert shop.run_make().built_nodes == {"b", "child_of_both"}


def test_failed_test_of_an_incremental_model_suggests_a_full_refresh(shop):
    shop.write_files({"models/tests.yml": UNIQUE_ID_YAML})
    shop.write_model("orders", "select 7 as id from range(2)", materialized="incremental")
    assert "make orders FULL_REFRESH=1" in shop.run_make(ok=False).output
    shop.query_rows("delete from orders where rowid = 1", write=True)
    assert shop.run_make().built_nodes == set()


def test_on_run_end_hook_runs_after_a_failure(shop):
    hook = "on-run-end: [\"create table ended as select '{{ results[0].status }}' as status\"]"
    shop.write_files({"dbt_project.yml": PROJECT + hook})
    shop.write_model("broken", "select missing_column")
    shop.run_make(ok=False)
    assert shop.query_rows("from ended") == [("error",)]


def test_profile_secret_is_written_to_no_file_or_message(shop):
    secret = "secrets: [{type: http, bearer_token: tiger-lily-42, oops: 1}], threads"
    shop.write_files({"profiles.yml": PROFILE.replace("threads", secret)})
    shop.write_model("orders", "select '{{ target }}'::int as n")
    assert "tiger-lily-42" not in shop.run_make(ok=False).output
    assert shop.run_command("grep -rl tiger-lily-42 .").output == "./profiles.yml\n"


def test_error_shows_the_file_the_line_and_the_excerpt(shop):
    shop.write_model("orders", "select 1 as n")
    shop.write_model(
        "revenue", "select\n    n,\n    {{ 'amont' }} * 2 as due\nfrom {{ ref('orders') }}"
    )
    output = shop.run_make(ok=False).output
    assert 'models/revenue.sql:3: Binder Error: Referenced column "amont"' in output
    assert "    {{ 'amont' }} * 2 as due\n" in output


def test_noop_run_imports_no_third_party_library(shop):
    shop.write_model("orders", "select 1 as n")
    shop.run_make()
    imports = shop.run_make(f"MKGEN='{sys.executable} -X importtime -m mkgen'").output
    assert "nothing to do" in imports and "mkgen.cache.input_snapshot" in imports
    assert [name for name in ("duckdb", "sqlglot", "jinja2", "yaml") if name in imports] == []


def test_test_error_rolls_back_a_rebuild_but_not_a_first_build(shop):
    shop.write_files({"tests/typo.sql": "select missing_column from {{ ref('orders') }}"})
    shop.write_model("child", "from {{ ref('orders') }}")
    for value in (1, 2):
        shop.write_model("orders", f"select {value} as id")
        result = shop.run_make("-k", ok=False)
        assert result.statuses["test.shop.typo"] == "error" and "child" not in result.built_nodes
        assert shop.query_rows("from orders") == [(1,)]


def test_make_ignore_errors_flag_does_not_build_children_of_a_failed_test(shop):
    shop.write_files({"models/tests.yml": UNIQUE_ID_YAML})
    shop.write_model("orders", "select 7 as id from range(2)", materialized="incremental")
    shop.write_model("child", "from {{ ref('orders') }}")
    assert shop.run_make("-i", ok=None).built_nodes == {"orders"}
