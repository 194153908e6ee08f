"""On PostgreSQL, timeouts and connection limits fail no build that dbt would complete."""

import contextlib

import pytest
from support.polling import wait_until
from support.postgres_roles import create_user

pytestmark = pytest.mark.engines("postgres")
SOURCE = "{{ source('raw', 'events') }}"
WAIT_FOR_TEST = "pg_advisory_xact_lock(hashtext('{{ target.schema }}'))"
LOCK_WAITERS = "select pid from pg_stat_activity where wait_event = 'advisory' and usename ~ '@'"


def set_defaults(shop, **settings):
    shop.execute_sql(*(f"alter role @_builder set {k} = '{v}'" for k, v in settings.items()))


@contextlib.contextmanager
def block_models(shop):
    """A model that calls `WAIT_FOR_TEST` waits until the end of the block."""
    with contextlib.closing(shop.connect()) as connection:
        connection.execute(f"select pg_advisory_lock(hashtext('{shop.schema}'))")
        yield


def test_statement_timeout_limits_only_models_and_scans_of_sources(shop):
    create_user(shop)
    wide_value = "(select array_agg(n / 7.0) from generate_series(1, 20000) as n)"
    shop.create_source("events", f"select id, {wide_value} from generate_series(1, 200) as id")
    shop.execute_sql("grant select on @.events to @_builder")
    shop.write_model("one_row", f"select id from {SOURCE} where id = 5")
    keyed_sql = f"select * from {SOURCE} {{{{ 'where id = 5' if is_incremental() }}}}"
    shop.write_model("keyed", keyed_sql, materialized="incremental", unique_key="id")
    shop.write_model(
        "appended", f"select id from {SOURCE} where id = 5", materialized="incremental"
    )
    shop.run_make()
    set_defaults(shop, statement_timeout="300ms")
    shop.execute_sql("delete from @.events where id = 5")

    assert "cannot inspect" in shop.run_command("rm -r target && mkgen why one_row").output
    shop.run_make()

    assert (shop.fetch_rows("one_row"), shop.fetch_rows("appended")) == ([], [(5,)])
    shop.write_model("one_row", "select 1 as id from {{ ref('keyed') }}, pg_sleep(5)")
    assert "statement timeout" in shop.run_make("one_row", ok=False).output


def test_source_that_is_locked_has_no_version_and_others_keep_theirs(shop):
    create_user(shop)
    set_defaults(shop, lock_timeout="100ms")
    shop.create_source("events", "select 1 as id")
    shop.execute_sql("grant select on @.events to @_builder")
    shop.write_model("staged", f"select * from {SOURCE}", materialized="view")
    shop.write_model("orders", "select 1 as id")
    shop.run_make()

    with contextlib.closing(shop.connect()) as loader, loader.transaction():
        shop.execute_sql("create table @.unrelated ()")
        loader.execute(f"lock table {shop.schema}.events")
        assert shop.run_make().built_nodes == set()


def test_transaction_timeouts_do_not_cover_the_tests_of_a_table(shop):
    create_user(shop)
    set_defaults(shop, idle_in_transaction_session_timeout="1ms")
    has_transaction_timeout = shop.execute_sql(
        "select current_setting('transaction_timeout', true)"
    )
    if has_transaction_timeout[0][0]:
        set_defaults(shop, transaction_timeout="1s")
    shop.write_model("orders", "select 1 as id")
    slow_test = "select id from {{ ref('orders') }} where pg_sleep(0.4)::text != ''"
    shop.write_files({f"tests/slow_{index}.sql": slow_test for index in range(3)})

    assert len(shop.run_make().tested_nodes) == 3

    shop.write_model("orders", "select 2 as id from pg_sleep(1.2)")
    shop.run_command("mkgen run", ok=not has_transaction_timeout[0][0])


def test_second_run_waits_despite_timeouts(shop):
    create_user(shop)
    hook = "set lock_timeout = 0; set statement_timeout = 0"
    shop.write_model("orders", f"select 1 as id from {WAIT_FOR_TEST}", pre_hook=hook)
    set_defaults(shop, lock_timeout="100ms", statement_timeout="500ms")
    shop.run_command("mkdir other && cp -r *.yml models other")
    long_waiters = f"{LOCK_WAITERS} and query_start < now() - interval '0.6 seconds'"

    with block_models(shop):
        first = shop.start_command("mkgen build")
        wait_until(lambda: shop.execute_sql(LOCK_WAITERS))
        second = shop.start_command("cd other && mkgen build")
        wait_until(lambda: len(shop.execute_sql(long_waiters)) == 2)

    assert (first.wait(), second.wait()) == (0, 0)


@pytest.mark.parametrize(("threads", "limit"), [(1, 2), (2, 3), (4, 2)])
def test_connection_limit(shop, threads, limit):
    create_user(shop, f"connection limit {limit}", threads=threads)
    for index in range(4):
        hook = "create table if not exists {{ target.schema }}.log (id int)"
        shop.write_model(f"t{index}", "select 1 as id from pg_sleep(0.1)", post_hook=hook)
        query = f"select id, current_date from {{{{ ref('t{index}') }}}}, pg_sleep(0.1)"
        shop.write_model(f"v{index}", query, materialized="view")
        shop.write_model(f"i{index}", query, materialized="incremental")

    assert len(shop.run_make("-j8").built_nodes) == 12


def test_pooled_session_that_the_server_ends_is_replaced(shop):
    create_user(shop)
    for name in "abc":
        shop.write_model(name, "select 1 as id from pg_sleep(0.2)")
    parents = "{{ ref('a') }} a, {{ ref('b') }} b, {{ ref('c') }} c"
    shop.write_model("slow", f"select a.id from {parents}, {WAIT_FOR_TEST}")
    for name in "xyz":
        shop.write_model(name, "select id from {{ ref('slow') }}, pg_sleep(0.1)")

    with block_models(shop):
        process = shop.start_command("mkgen build")
        wait_until(lambda: shop.execute_sql(LOCK_WAITERS))
        assert shop.execute_sql(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity"
            " where usename = '@_builder' and state = 'idle' and pid not in"
            " (select pid from pg_locks where locktype = 'advisory' and mode = 'ExclusiveLock')"
        )

    output = process.communicate()[0]
    assert process.returncode == 0, output


def test_autocommit_runs_hooks_outside_a_transaction(shop):
    hooks = ["create index concurrently on {{ this }} (id)", "vacuum {{ this }}"]
    shop.write_model("orders", "select 1 as id", post_hook=hooks)
    shop.write_profile(autocommit=False)
    assert "transaction block" in shop.run_make(ok=False).output

    shop.write_profile(autocommit=True)

    assert shop.run_make().built_nodes == {"orders"}
    assert shop.execute_sql("select count(*) from pg_indexes where schemaname = '@'") == [(1,)]
    shop.write_profile(autocommit="sometimes")
    assert "`autocommit` must be true or false" in shop.run_make(ok=False).output
