"""Databases, Makefiles and justfiles of a released mkgen keep working and duplicate no rows.

The files under `fixtures/released/` are frozen: see `generate.py` there.
"""

import shutil
import tarfile
from pathlib import Path

import pytest

RELEASED_DIRECTORY = Path(__file__).parents[1] / "fixtures/released"
VERSIONS = ["0.1.0"]
SEED_APPENDS = (
    *("plain_append", "view_append", "macro_append", "hooked_append", "custom_append"),
    *("external_append", "filtered_append"),
)
STATEFUL_NODES = {*SEED_APPENDS, "file_append", "table_macro_append", "attached_append"}
STATEFUL_NODES |= {"keyed", "history"}
SECOND_BATCH = "id,item,quantity\n3,tea,5\n"


@pytest.fixture(params=VERSIONS)
def restore_release(request, shop):
    def restore_state(state):
        directory = RELEASED_DIRECTORY / request.param
        shutil.copytree(RELEASED_DIRECTORY / "project", shop.root, dirs_exist_ok=True)
        with tarfile.open(directory / f"{state}.tar.xz") as archive:
            archive.extractall(shop.root, filter="data")
        for name in ("Makefile", "justfile"):
            shutil.copy(directory / name, shop.root)

    return restore_state


def get_ids(shop, table, database="shop.duckdb"):
    return [
        row_id for (row_id,) in shop.query_rows(f"select id from {table} order by id", database)
    ]


def assert_seed_append_ids(shop, expected_ids):
    actual = {name: get_ids(shop, name) for name in SEED_APPENDS}
    actual["attached_append"] = get_ids(shop, "attached_append", "archive.duckdb")
    assert actual == dict.fromkeys(actual, expected_ids)


@pytest.mark.parametrize("command", ["make -j4", "just", "mkgen build"])
def test_unchanged_input_runs_no_stateful_node(shop, restore_release, command):
    restore_release("complete")

    for _ in range(2):
        result = shop.run_command(command)
        assert result.built_nodes & STATEFUL_NODES == set()
        assert "warning" not in result.output
        shutil.rmtree(shop.root / "target")

    assert_seed_append_ids(shop, [1, 2])
    assert (get_ids(shop, "file_append"), get_ids(shop, "table_macro_append")) == ([1, 2], [1])
    assert shop.query_rows("select count(*) from audit") == [(1,)]


@pytest.mark.parametrize("upgrade_first", [False, True])
def test_new_input_is_loaded_once(shop, restore_release, upgrade_first):
    restore_release("complete")
    if upgrade_first:
        shop.run_make()
    shop.write_files({"seeds/orders.csv": SECOND_BATCH})
    shop.write_files({"inbox/monday.csv": None, "inbox/tuesday.csv": SECOND_BATCH})
    shop.query_rows("update deliveries set id = 2", write=True)

    assert "FULL_REFRESH" not in shop.run_make().output
    assert shop.run_make().built_nodes == set()

    assert_seed_append_ids(shop, [1, 2, 3])
    assert get_ids(shop, "file_append") == [1, 2, 3]
    assert get_ids(shop, "table_macro_append") == [1, 2]
    assert get_ids(shop, "external_table") == [3]
    assert shop.query_rows("from total") == [(8,)]
    history = shop.query_rows("select id, dbt_valid_to is null from history order by id")
    assert history == [(1, False), (2, False), (3, True)]


def test_rows_whose_hooks_were_interrupted_are_not_loaded_again(shop, restore_release):
    restore_release("hooks_pending")
    assert get_ids(shop, "hooked_append") == [1, 2, 3]

    assert "hooked_append" in shop.run_make().built_nodes

    assert_seed_append_ids(shop, [1, 2, 3])


def test_write_that_was_interrupted_before_its_commit_is_repeated(shop, restore_release):
    restore_release("write_pending")
    assert get_ids(shop, "custom_append") == [1, 2]

    shop.run_make()

    assert_seed_append_ids(shop, [1, 2, 3])
