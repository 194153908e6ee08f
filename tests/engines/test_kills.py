"""Killed runs and concurrent runs."""

import random
import shutil
import time

import pytest
from support.engine_project import EngineProject

SOURCE = "{{ source('raw', 'events') }}"
ROUND_COUNT = 6


def write_incremental_project(shop):
    shop.create_source("events", "select * from (values (1, 0), (2, 0)) as t(id, batch)")
    rows = f"select * from {SOURCE}"
    shop.write_model("copied", rows)
    shop.write_model("log", rows, materialized="incremental", incremental_strategy="append")
    key_config = {"unique_key": "id", "incremental_strategy": shop.key_strategy}
    shop.write_model("latest", rows, materialized="incremental", **key_config)
    shop.write_snapshot("history", rows, unique_key="id", strategy="check", check_cols="all")
    shop.run_make("-j4")


def assert_batches(shop, last_batch):
    all_rows = [(key, batch) for key in (1, 2) for batch in range(last_batch + 1)]
    assert shop.fetch_rows("log") == shop.fetch_rows("history", "id, batch") == all_rows
    assert (
        shop.fetch_rows("copied") == shop.fetch_rows("latest") == [(1, last_batch), (2, last_batch)]
    )
    assert shop.list_relations() == {"events", "copied", "log", "latest", "history"}


def test_kill_at_a_random_time_loses_and_duplicates_no_rows(shop):
    write_incremental_project(shop)
    shop.execute_sql("update @.events set batch = 1")
    start_time = time.monotonic()
    shop.run_make("-j4")
    duration, rng = time.monotonic() - start_time, random.Random(1)

    for batch in range(2, ROUND_COUNT + 2):
        shop.execute_sql(f"update @.events set batch = {batch}")
        process = shop.start_command("make -j4")
        time.sleep(duration * (0.35 + 0.6 * (batch - 2 + rng.random()) / ROUND_COUNT))
        shop.kill_process_group(process)
        for table in ("copied", "latest"):
            assert shop.fetch_rows(table) in ([(1, n), (2, n)] for n in (batch - 1, batch))

        shop.run_make("-j4")

        assert_batches(shop, batch)


@pytest.mark.smoke
def test_failure_between_append_and_record_duplicates_no_rows(shop):
    shop.create_source("events", "select 1 as id")
    hook = {"sql": "select {{ env_var('CHECK', '1') }}", "transaction": False}
    shop.write_model("log", f"select * from {SOURCE}", materialized="incremental", post_hook=hook)
    shop.run_make()

    shop.execute_sql("update @.events set id = 2")
    shop.run_make(ok=False, env={"CHECK": "no_such_column"})
    shop.run_make()

    assert shop.fetch_rows("log") == [(1,), (2,)]

    shop.execute_sql("update @.events set id = 3")
    shop.run_make("log FULL_REFRESH=1", ok=False, env={"CHECK": "no_such_column"})
    shop.run_make()

    assert shop.fetch_rows("log").count((3,)) == 1


def test_concurrent_runs_are_serialized(shop, tmp_path_factory):
    write_incremental_project(shop)
    other = EngineProject(tmp_path_factory.mktemp("other"), shop.output, shop.harness)
    shutil.copytree(shop.root, other.root, dirs_exist_ok=True)
    other.write_profile(**shop.harness.format_location(shop.root), schema=shop.schema)
    shop.execute_sql("update @.events set batch = 1")

    processes = [project.start_command("make -j4") for project in (shop, other)]

    for process in processes:
        output = process.communicate(timeout=240)[0]
        assert process.returncode == 0, output
    assert_batches(shop, 1)
