"""On PostgreSQL, a pre-hook may stage rows through a function or a `delete ... returning`."""

import pytest

pytestmark = pytest.mark.engines("postgres")
SCHEMA = "{{ target.schema }}"
EVENTS = "{{ source('raw', 'events') }}"
MOVE_ROWS = "insert into @.events select * from @.queue; delete from @.queue;"
DEQUEUE_CTE = f"with dequeued as (delete from {SCHEMA}.queue returning id)"


@pytest.fixture
def queue_shop(shop):
    shop.create_source("events", "select 1 as id where false")
    shop.execute_sql("create table @.queue (id integer)")
    return shop


@pytest.mark.parametrize("materialized", ["table", "incremental"])
@pytest.mark.parametrize(
    "body", [f"sql as '{MOVE_ROWS}'", f"plpgsql as 'begin {MOVE_ROWS} end'"], ids=["sql", "plpgsql"]
)
def test_rows_that_a_function_stages_are_loaded_once(queue_shop, materialized, body):
    shop = queue_shop
    shop.execute_sql(f"create function @.stage_events() returns void language {body}")
    hook = f"select {SCHEMA}.stage_events()"
    shop.write_model("sales", f"select * from {EVENTS}", materialized=materialized, pre_hook=hook)
    shop.run_make()
    shop.execute_sql("insert into @.queue values (1)")
    for _ in range(2):
        shop.run_make()
        assert shop.fetch_rows("sales") == [(1,)]


@pytest.mark.parametrize(
    ("source", "hooks"),
    [
        ("landing", [f"create temp table landing as {DEQUEUE_CTE} select * from dequeued"]),
        (
            EVENTS,
            [f"delete from {EVENTS}", f"{DEQUEUE_CTE} insert into {EVENTS} select * from dequeued"],
        ),
    ],
)
def test_equal_rows_that_a_delete_returns_are_all_loaded(queue_shop, source, hooks):
    shop = queue_shop
    shop.write_model("sales", f"select * from {source}", materialized="incremental", pre_hook=hooks)
    for _ in range(3):
        shop.execute_sql("insert into @.queue values (1)")
        shop.run_make()
    shop.run_make()
    assert shop.fetch_rows("sales") == [(1,)] * 3
