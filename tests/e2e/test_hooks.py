"""A hook's rendered SQL and its dependencies are inputs; tests and exports see the final rows."""

import pytest
from support.project import PROFILE, PROJECT

ID_NOT_NULL = "models: [{name: orders, columns: [{name: id, data_tests: [not_null]}]}]"
EXPORT_HOOK = "copy {{ this }} to 'export.csv'"
DELETE_NULLS_HOOK = "delete from {{ this }} where id is null"


def test_pre_hook_under_is_incremental_runs_and_tracks_its_input_table(shop):
    hook = (
        "{% if is_incremental() %}delete from {{ this }} where id in (from deleted_ids){% endif %}"
    )
    sql = "from range(1, 4) t(id) {% if is_incremental() %}where id > 9{% endif %}"
    shop.query_rows("create table deleted_ids as select 1 as id", write=True)
    shop.write_model("orders", sql, materialized="incremental", unique_key="id", pre_hook=hook)
    shop.run_make()
    shop.run_make()
    assert shop.query_rows("from orders order by id") == [(2,), (3,)]
    assert shop.run_make().built_nodes == set()

    shop.query_rows("update deleted_ids set id = 2", write=True)
    assert shop.run_make().built_nodes == {"orders"}

    assert shop.query_rows("from orders") == [(3,)]


@pytest.mark.parametrize("edit", ["update rates set rate = 2", "delete from export"])
def test_table_that_hooks_write_is_rebuilt_after_an_input_change_or_manual_edit(shop, edit):
    shop.query_rows(
        "create table rates as select 1 as rate; create table export (n int)", write=True
    )
    hooks = ["delete from export", "insert into export select id * rate from {{ this }}, rates"]
    shop.write_model("orders", "select 5 as id", post_hook=hooks)
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.query_rows(edit, write=True)
    assert shop.run_make().built_nodes == {"orders"}
    assert shop.query_rows("from export") == shop.query_rows("select 5 * rate from rates")


def test_run_query_result_in_a_hook_is_an_input(shop):
    shop.query_rows("create table rates as select 1 as rate; create table log (n int)", write=True)
    hook = "insert into log values ({{ run_query('from rates')[0][0] if execute }})"
    shop.write_model("orders", "select 1 as id", post_hook=hook)
    shop.run_make()
    assert shop.run_make().built_nodes == set()
    shop.query_rows("update rates set rate = 2", write=True)
    shop.run_make()
    assert shop.query_rows("from log order by n") == [(1,), (2,)]


@pytest.mark.parametrize(("time_format", "file_count"), [("%H%M%S%f", 2), ("%Y", 1)])
def test_export_to_a_dated_file_runs_when_the_name_changes(shop, time_format, file_count):
    hook = f"copy {{{{ this }}}} to 'export_{{{{ run_started_at.strftime('{time_format}') }}}}.csv'"
    shop.write_model("orders", "select 1 as id", post_hook=hook)
    shop.run_make()
    assert shop.run_make().built_nodes == ({"orders"} if file_count == 2 else set())
    assert len(list(shop.root.glob("export_*.csv"))) == file_count


def test_staleness_check_of_a_hook_has_no_side_effects(shop):
    shop.query_rows("create table log (n int)", write=True)
    hook = "{% do log('hook ran', true) %}{% do run_query('insert into log values (1)') %}"
    shop.write_model("orders", "select 1 as id", post_hook=hook)
    assert shop.run_make().output.count("hook ran") == 1
    shop.run_command("rm -r target")
    assert shop.run_make().built_nodes == set()
    assert shop.query_rows("from log") == [(1,)]


@pytest.mark.parametrize(
    "hooks", [[EXPORT_HOOK], [EXPORT_HOOK, "update {{ this }} set id = id + 0"]]
)
def test_rejected_rows_are_not_exported(shop, hooks):
    shop.write_files({"models/tests.yml": ID_NOT_NULL})
    shop.write_model("orders", "select 1 as id", post_hook=hooks)
    shop.run_make()
    shop.write_model("orders", "select null::int as id", post_hook=hooks)
    shop.run_make(ok=False)
    assert (shop.root / "export.csv").read_text() == "id\n1\n"
    assert list(shop.root.glob(".export*")) == []


def test_rows_are_exported_before_a_later_hook_deletes_them(shop):
    shop.write_files({"models/tests.yml": ID_NOT_NULL})
    shop.write_model(
        "orders",
        "select null::int as id, 'bad' as note",
        post_hook=[EXPORT_HOOK, DELETE_NULLS_HOOK],
    )
    shop.run_make()
    assert (shop.root / "export.csv").read_text() == "id,note\n,bad\n"


@pytest.mark.parametrize("statements", [[DELETE_NULLS_HOOK], ["checkpoint", DELETE_NULLS_HOOK]])
def test_tests_see_the_table_after_its_after_commit_hooks(shop, statements):
    shop.write_files({"models/tests.yml": ID_NOT_NULL})
    hooks = [{"sql": sql, "transaction": False} for sql in statements]
    shop.write_model("orders", "select unnest([1, null]) as id", post_hook=hooks)
    assert shop.run_make().tested_nodes == {"not_null_orders_id"}
    assert shop.query_rows("from orders") == [(1,)]


def test_microbatch_hooks_see_the_first_and_the_last_batch(shop):
    shop.query_rows("create table log (batch text)", write=True)
    hook = "{% if model.batch %}insert into log values ('{{ model.batch.id }}'){% endif %}"
    shop.write_model(
        "taps", "select timestamp '2024-03-02 12:00' as event_at", event_time="event_at"
    )
    config = {"incremental_strategy": "microbatch", "event_time": "event_at", "batch_size": "day"}
    config |= {"begin": "2024-03-01", "pre_hook": hook, "post_hook": hook}
    shop.write_model("trips", "from {{ ref('taps') }}", materialized="incremental", **config)
    shop.run_command("mkgen run --event-time-start 2024-03-01 --event-time-end 2024-03-04")
    assert shop.query_rows("from log order by batch") == [("20240301",), ("20240303",)]


def test_disable_transactions_lets_a_hook_write_to_an_attached_database(shop):
    shop.query_rows("create table runs (name text)", "audit.duckdb", write=True)
    settings = "attach: [{path: audit.duckdb}], disable_transactions: true"
    shop.write_files({"profiles.yml": PROFILE.replace("threads: 4", settings)})
    hook = "insert into audit.runs values ('orders')"
    shop.write_model("orders", "select 1 as id", pre_hook=hook, post_hook=hook)
    shop.run_make()
    assert shop.query_rows("from runs", "audit.duckdb") == [("orders",)] * 2


@pytest.mark.parametrize(
    ("definitions", "sql"),
    [
        (["create or replace macro f(a, b := {}) as a + b"], "select f(0)"),
        (["create or replace macro f(b := {}) as table select b"], "from f()"),
        (
            ["create or replace macro g(b := {}) as b", "create or replace macro f() as g()"],
            "select f()",
        ),
        (
            [
                "create or replace type size as enum (select range::text from range({}))",
                "create macro if not exists f() as len(enum_range(null::size))",
            ],
            "select f()",
        ),
    ],
)
def test_defaults_and_types_in_a_stored_macro_are_inputs(shop, definitions, sql):
    shop.write_model("staged", sql, materialized="view")
    shop.write_model("result", "from {{ ref('staged') }}")
    for value in (2, 3):
        hooks = [definition.format(value) for definition in definitions]
        shop.write_files({"dbt_project.yml": f"{PROJECT}on-run-start: {hooks}"})
        shop.run_make()
        assert shop.query_rows("from result") == [(value,)]
    assert shop.run_make().built_nodes == set()


def test_random_name_of_a_temporary_relation_does_not_rerun_a_hook(shop):
    index = "create index i{{ adapter.unique_suffix() }} on {{ this }} (id)"
    shop.write_model("orders", "select 1 as id", post_hook=index)
    shop.run_make()
    shop.run_command("rm -r target")
    assert shop.run_make().built_nodes == set()


def test_rejected_rows_are_not_exported_to_a_directory(shop):
    shop.write_files({"models/tests.yml": ID_NOT_NULL})
    hooks = ["copy {{ this }} to 'lake' (partition_by year)", "update {{ this }} set id = id + 0"]
    shop.write_model("orders", "select null::int as id, 2024 as year", post_hook=hooks)
    shop.run_make(ok=False)
    assert not (shop.root / "lake").exists()
