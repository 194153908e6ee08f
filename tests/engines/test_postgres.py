"""PostgreSQL-specific behavior: views bound to tables, locks, roles and stored functions."""

import contextlib
import threading

import pytest
from support.polling import wait_until
from support.postgres_roles import create_user

pytestmark = pytest.mark.engines("postgres")
SOURCE = "{{ source('raw', 'events') }}"
SLEEPING_QUERIES = (
    "select pid from pg_stat_activity where wait_event = 'PgSleep' and query like '%@%'"
)


def has_select_privilege(shop, role, relation):
    return shop.execute_sql(f"select has_table_privilege('{role}', '@.{relation}', 'select')")[0][0]


def test_unmanaged_views_survive_compatible_changes(shop):
    shop.write_model("orders", "select 1 as id, 10 as amount")
    shop.write_model("staged", "select id, amount from {{ ref('orders') }}", materialized="view")
    shop.run_make()
    shop.execute_sql(
        "create role @_reader",
        "create view @.unmanaged with (security_barrier) as select amount from @.staged",
        "create materialized view @.cached_amounts as select * from @.unmanaged",
        "create index on @.cached_amounts (amount)",
        "grant select on @.unmanaged to @_reader",
        "comment on view @.unmanaged is 'Mine'",
    )

    shop.write_model("orders", "select 2 as id, 20 as amount")
    shop.run_make()
    assert shop.fetch_rows("unmanaged") == [(20,)]

    shop.write_model("orders", "select 'x' as code, 2 as id, 21 as amount")
    shop.run_make()
    assert shop.fetch_rows("cached_amounts") == [(21,)]
    assert shop.execute_sql("select count(*) from pg_indexes where schemaname = '@'") == [(1,)]

    shop.write_model("orders", "select 'x' as code, 3 as id, 30.5 as price")
    shop.write_model(
        "staged", "select price as amount from {{ ref('orders') }}", materialized="view"
    )
    assert "cached_amounts" in shop.run_make(ok=False).output
    shop.execute_sql("drop materialized view @.cached_amounts")
    shop.run_make()

    assert shop.fetch_rows("unmanaged") == [(30.5,)]
    assert has_select_privilege(shop, f"{shop.schema}_reader", "unmanaged")
    metadata_sql = (
        "select obj_description(oid), reloptions from pg_class where oid = '@.unmanaged'::regclass"
    )
    assert shop.execute_sql(metadata_sql) == [("Mine", ["security_barrier=true"])]
    assert shop.run_make().built_nodes == set()


def test_change_that_breaks_an_unmanaged_view_is_rejected(shop):
    create_user(shop)
    shop.write_model("orders", "select 1 as id, 10 as amount")
    shop.run_make()
    shop.execute_sql("create view @.unmanaged as select amount from @.orders")

    shop.write_model("orders", "select 2 as id, 20 as amount, 'new' as added")
    shop.run_make()
    shop.write_model("orders", "select 3 as id")

    assert "unmanaged" in shop.run_make(ok=False).output
    shop.execute_sql("alter view @.unmanaged owner to @_builder")
    assert "unmanaged" in shop.run_make(ok=False).output
    assert shop.fetch_rows("unmanaged") == [(20,)]


def test_concurrent_readers_see_all_rows_while_the_parents_of_a_view_are_replaced(shop):
    def write_parents(version):
        for name in ("left_side", "right_side"):
            extra_column = f"{version} as unused_{version}, " if version % 2 else ""
            shop.write_model(
                name, f"select {extra_column}{version} as id", post_hook="select pg_sleep(0.2)"
            )
            shop.write_model(f"plain_{name}", f"select {extra_column}{version} as id")

    write_parents(0)
    names = ("left_side", "right_side", "plain_left_side", "plain_right_side")
    union_sql = " union all ".join(f"select id from {{{{ ref('{name}') }}}}" for name in names)
    shop.write_model("both_sides", union_sql, materialized="view")
    shop.write_model("min_id", "select min(id) as id from {{ ref('both_sides') }}")
    shop.run_make("-j4")
    row_counts, stop_event = [], threading.Event()

    def poll_rows():
        with contextlib.closing(shop.connect()) as connection:
            while not stop_event.wait(0.005):
                for name in ("both_sides", "min_id"):
                    try:
                        rows = connection.execute(f"table {shop.schema}.{name}").fetchall()
                        row_counts.append(len(rows))
                    except Exception as error:
                        row_counts.append(repr(error))

    reader = threading.Thread(target=poll_rows)
    reader.start()
    try:
        for version in range(1, 5):
            write_parents(version)
            shop.run_make("-j4")
    finally:
        stop_event.set()
        reader.join()
    assert set(row_counts) == {1, 4}


def test_indexes_grants_and_hooks_are_reapplied_to_a_retained_table(shop):
    shop.execute_sql("create role @_a", "create role @_b")
    shop.write_model("child_view", "select * from {{ ref('orders') }}", materialized="view")
    for version, role in enumerate("ab"):
        shop.write_model(
            "orders",
            f"select {version} as id, 5 as amount",
            indexes=[{"columns": ["amount"]}],
            grants={"select": [f"{shop.schema}_{role}"]},
            post_hook="alter table {{ this }} add primary key (id)",
            unlogged=bool(version),
        )
        shop.run_make()

    assert shop.execute_sql("select count(*) from pg_indexes where schemaname = '@'") == [(2,)]
    assert [has_select_privilege(shop, f"{shop.schema}_{role}", "orders") for role in "ab"] == [
        False,
        True,
    ]
    assert shop.execute_sql(
        "select relpersistence from pg_class where oid = '@.orders'::regclass"
    ) == [("u",)]


def test_removed_grants_are_revoked_and_default_privileges_remain(shop):
    shop.execute_sql(
        "create role @_a",
        "create role @_b",
        "create schema @",
        "alter default privileges in schema @ grant select on tables to @_b",
    )
    shop.write_model(
        "child_view", "select 1 as id", materialized="view", grants={"select": [f"{shop.schema}_a"]}
    )
    shop.run_make()

    shop.write_model("child_view", "select 1 as id", materialized="view")
    shop.run_make()

    assert [has_select_privilege(shop, f"{shop.schema}_{role}", "child_view") for role in "ab"] == [
        False,
        True,
    ]


def test_foreign_key_is_restored_after_its_parent_is_replaced(shop):
    contract = {"contract": {"enforced": True}}
    key = {"type": "foreign_key", "to": "ref('people')", "to_columns": ["id"]}
    for name, constraint in {"people": {"type": "primary_key"}, "orders": key}.items():
        column = {"name": "id", "data_type": "integer", "constraints": [constraint]}
        shop.write_properties(name, config=contract, columns=[column])
    shop.write_model("orders", "select min(id) as id from {{ ref('people') }}")
    shop.write_model("child_view", "select * from {{ ref('orders') }}", materialized="view")
    for version in (2, 3):
        shop.write_model("people", f"select generate_series(1, {version}) as id")
        shop.run_make()

    constraint_types_sql = (
        "select contype from pg_constraint where connamespace = '@'::regnamespace"
        " and contype != 'n' order by 1"  # since PostgreSQL 18, NOT NULL is a constraint
    )
    assert shop.execute_sql(constraint_types_sql) == [("f",), ("p",)]


def test_stored_function_depends_on_the_tables_that_it_reads(shop):
    shop.create_source("events", "select 1 as id")
    shop.execute_sql(
        "create function @.top_@() returns int language sql as 'select max(id) from @.events'",
        "create function @.pure_@() returns int language plpgsql immutable"
        " as 'begin return 1; end'",
        "create function @.volatile_@() returns int language plpgsql as 'begin return 1; end'",
    )
    for name in ("top", "pure", "volatile"):
        shop.write_model(name, f"select {shop.schema}.{name}_{shop.schema}() as n")
    shop.run_make()
    assert shop.run_make().built_nodes == {"volatile"}
    assert shop.run_make().built_nodes == {"volatile"}

    shop.execute_sql(
        "update @.events set id = 2",
        "create or replace function @.pure_@() returns int language plpgsql immutable"
        " as 'begin return 2; end'",
    )

    assert shop.run_make().built_nodes == {"top", "pure", "volatile"}


@pytest.mark.parametrize(
    "change",
    [
        ["update @.part set amount = 2"],
        ["truncate @.part"],
        ["alter table @.events detach partition @.part"],
        ["alter table @.events rename to old", "create table @.events as select 1 id, 9 amount"],
    ],
)
def test_every_change_to_a_partitioned_source_is_detected(shop, change):
    shop.create_source("events", "select 1")
    shop.execute_sql(
        "drop table @.events",
        "create table @.events (id int, amount int) partition by list (id)",
        "create table @.part partition of @.events default",
        "insert into @.events values (1, 1)",
    )
    shop.write_model("total", f"select sum(amount) as total from {SOURCE}")
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql(*change)

    assert shop.run_make().built_nodes == {"total"}


def test_source_modified_during_a_run_is_read_again(shop):
    shop.create_source("events", "select 1 as id")
    shop.write_model("copied", f"select * from {SOURCE}")
    shop.run_make()
    shop.write_model(
        "slow", f"select count(*) as n from {SOURCE}, pg_advisory_xact_lock(42) as waited"
    )
    shop.write_model("copied", f"select e.* from {SOURCE} e -- {{{{ ref('slow') }}}}\n where true")
    lock_waiters_sql = (
        "select 1 from pg_locks where locktype = 'advisory' and objid = 42 and not granted"
    )

    with contextlib.closing(shop.connect()) as loader:
        loader.execute("select pg_advisory_lock(42)")
        process = shop.start_command("make")
        wait_until(lambda: shop.execute_sql(lock_waiters_sql))
        shop.execute_sql("delete from @.events")
    assert process.wait() == 0
    assert shop.fetch_rows("copied") == []
    shop.execute_sql("insert into @.events values (1)")
    shop.run_make()

    assert shop.fetch_rows("copied") == [(1,)]


def test_unqualified_name_resolves_through_the_search_path(shop):
    shop.create_source("events", "select 1 as id")
    shop.write_profile(search_path=f"{shop.schema}, public")
    shop.write_model("copied", "select * from events")
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("update @.events set id = 2")

    assert shop.run_make().built_nodes == {"copied"}


def test_session_state_does_not_leak_between_nodes(shop):
    shop.write_model("first", "select 1 as id", sql_header="set timezone = 'Asia/Tokyo';")
    shop.write_model("second", "select current_setting('timezone') as zone from {{ ref('first') }}")
    shop.run_make()
    assert shop.fetch_rows("second") == shop.execute_sql("show timezone")


@pytest.mark.parametrize("stop_method", ["kill", "interrupt", "lost connection"])
def test_long_query_is_canceled_with_its_run(shop, stop_method):
    shop.write_model("orders", "select 1 as id")
    shop.run_make()
    shop.write_model("orders", "select 2 as id from pg_sleep(600)")
    process = shop.start_command("exec make")
    wait_until(lambda: shop.execute_sql(SLEEPING_QUERIES))

    if stop_method == "kill":
        shop.kill_process_group(process)
    elif stop_method == "interrupt":
        process.terminate()
    else:
        shop.execute_sql(f"select pg_terminate_backend(pid) from ({SLEEPING_QUERIES}) as sleepers")
        assert "lost the connection" in process.communicate(timeout=30)[0]

    wait_until(lambda: not shop.execute_sql(SLEEPING_QUERIES), timeout_seconds=5)
    assert shop.fetch_rows("orders") == [(1,)]
    shop.write_model("orders", "select 3 as id")
    assert shop.run_make().built_nodes == {"orders"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"password": "not-this-one"}, "password authentication failed"),
        ({"sslmode": "require"}, "SSL"),
        ({"dbname": "elsewhere"}, "does not exist"),
        ({"role": "nobody_at_all"}, "nobody_at_all"),
    ],
)
def test_login_error_reports_the_cause_without_the_password(shop, settings, message):
    shop.write_model("orders", "select 1 as id")
    shop.write_profile(**settings)

    assert message in shop.run_make(ok=False).output

    password = (shop.output | settings)["password"].encode()
    files = [
        path for path in shop.root.rglob("*") if path.is_file() and path.name != "profiles.yml"
    ]
    assert [path for path in files if password in path.read_bytes()] == []
    shop.write_profile()
    assert shop.run_make().built_nodes == {"orders"}


def test_missing_privilege_is_reported(shop):
    create_user(shop)
    shop.create_source("events", "select 1 as id")
    shop.write_model("copied", f"select * from {SOURCE}")

    assert "permission denied for table events" in shop.run_make(ok=False).output

    shop.execute_sql("grant select on @.events to @_builder")
    assert shop.run_make().built_nodes == {"copied"}


def test_star_view_survives_dropping_an_unreferenced_column(shop):
    shop.write_model("orders", "select 1 as id, 10 as amount")
    narrow_sql = "with imported as (select * from {{ ref('orders') }}) select id from imported"
    shop.write_model("ids", narrow_sql, materialized="view")
    shop.write_model("doubled", "select id * 2 as id from {{ ref('ids') }}", materialized="view")
    shop.run_make()

    shop.write_model("orders", "select 1 as id")
    shop.run_make()

    assert (shop.fetch_rows("ids"), shop.fetch_rows("doubled")) == ([(1,)], [(2,)])
