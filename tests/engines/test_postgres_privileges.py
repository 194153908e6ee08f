"""On PostgreSQL, a user with restricted privileges builds whatever dbt would, and never stale."""

import json

import pytest
from support.postgres_roles import create_user, use_new_database

pytestmark = pytest.mark.engines("postgres")
PEOPLE = "{{ source('raw', 'people') }}"
EXPOSED = "{{ source('raw', 'exposed') }}"


@pytest.fixture
def restricted_shop(shop):
    """The user owns the target's schema, and can use the schema of the sources."""
    create_user(shop)
    shop.execute_sql(
        "create schema @_raw",
        "grant usage on schema @_raw to @_builder",
        "create table @_raw.people as select 1 as id, 'private' as secret",
    )
    tables = [{"name": "people"}, {"name": "exposed"}]
    source = {"name": "raw", "schema": f"{shop.schema}_raw", "tables": tables}
    shop.write_files({"models/sources.yml": json.dumps({"sources": [source]})})
    return shop


def list_record_tables(shop):
    sql = "select schemaname from pg_tables where tablename ~ '^(_mkgen_records_.*|records)$'"
    return sorted(schema.replace(shop.schema, "@") for (schema,) in shop.execute_sql(sql))


@pytest.mark.parametrize(
    "restrictions",
    [
        [],
        ["grant select (secret) on @_raw.people to @_builder"],
        [
            "grant select on @_raw.people to @_builder",
            "create schema @_hidden",
            "alter table @_raw.people set schema @_hidden",
        ],
        [
            "grant select on @_raw.people to @_builder",
            "alter table @_raw.people enable row level security",
        ],
    ],
    ids=["table", "column", "schema", "row_security"],
)
def test_view_with_a_hidden_base_table_counts_as_changed(restricted_shop, restrictions):
    shop = restricted_shop
    shop.execute_sql(
        "create view @_raw.exposed as select id from @_raw.people",
        "grant select on @_raw.exposed to @_builder",
        *restrictions,
    )
    shop.write_model("staged", f"select * from {EXPOSED}", materialized="view")
    shop.write_model("copied", "select * from {{ ref('staged') }}")
    shop.write_model("child", "select * from {{ ref('copied') }}")
    shop.write_model("appended", f"select * from {EXPOSED}", materialized="incremental")
    shop.write_files({"tests/is_small.sql": f"select * from {EXPOSED} where id > 2"})
    shop.run_make()
    assert "staged, which has inputs that mkgen cannot" in shop.run_command("mkgen why").output
    assert shop.run_make().built_nodes == {"copied"}

    shop.execute_sql("update @_raw.exposed set id = 2")
    shop.run_make()

    assert (shop.fetch_rows("child"), shop.fetch_rows("appended")) == ([(2,)], [(1,), (2,)])
    shop.execute_sql("update @_raw.exposed set id = 3")
    assert "is_small" in shop.run_make(ok=False).output


def test_append_from_an_opaque_view_loads_a_batch_that_repeats_its_values(restricted_shop):
    shop = restricted_shop
    shop.execute_sql(
        "create view @_raw.exposed as select id, 'monday' as day from @_raw.people",
        "grant select on @_raw.exposed to @_builder",
    )
    shop.write_model("staged", f"select * from {EXPOSED}", materialized="view")
    shop.write_model("appended", f"select id from {EXPOSED}", materialized="incremental")
    shop.run_make()

    redefine = "create or replace view @_raw.exposed as select id, 'tuesday' as day"
    shop.execute_sql(f"{redefine} from @_raw.people")
    shop.run_make()
    assert shop.fetch_rows("appended") == [(1,), (1,)]

    shop.execute_sql(f"{redefine}, 5 as added from @_raw.people")
    assert shop.run_make().built_nodes == {"staged"}
    assert shop.fetch_rows("staged", "added") == [(5,)]


def test_granted_columns_are_fingerprinted(restricted_shop):
    shop = restricted_shop
    shop.execute_sql("grant select (id) on @_raw.people to @_builder")
    columns = f"adapter.get_columns_in_relation({PEOPLE[3:-3]}) | map(attribute='name')"
    shop.write_model("copied", f"select {{{{ {columns} | join(', ') }}}} from {PEOPLE}")
    shop.write_model("staged", f"select id from {PEOPLE}", materialized="view")
    shop.write_model("appended", "select id from {{ ref('staged') }}", materialized="incremental")
    shop.run_make()
    shop.execute_sql("update @_raw.people set secret = 'other'")
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("update @_raw.people set id = 2")

    assert shop.run_make().built_nodes == {"copied", "appended"}
    assert shop.fetch_rows("copied") == [(2,)]
    shop.run_command("mkgen docs generate")
    shop.write_model("copied", f"select * from {PEOPLE}")
    assert "permission denied for table people" in shop.run_make(ok=False).output


def test_row_security_policy_and_definer_function_are_not_stale(restricted_shop):
    shop = restricted_shop
    shop.execute_sql(
        "grant select on @_raw.people to @_builder",
        "alter table @_raw.people enable row level security",
        "create policy visible on @_raw.people using (id = 1)",
        "create function @_raw.count_@() returns bigint security definer stable language sql"
        " as 'select count(*) from @_raw.people'",
    )
    shop.write_model("copied", f"select id from {PEOPLE}")
    shop.write_model("counted", "select {{ target.schema }}_raw.count_{{ target.schema }}() as n")
    shop.run_make()

    shop.execute_sql("insert into @_raw.people values (2)")
    assert shop.run_make().built_nodes == {"counted"}
    shop.execute_sql("alter policy visible on @_raw.people using (id = 2)")
    shop.run_make()

    assert (shop.fetch_rows("copied"), shop.fetch_rows("counted")) == ([(2,)], [(2,)])


def test_append_from_a_definer_function_loads_each_batch_once(restricted_shop):
    shop = restricted_shop
    shop.execute_sql(
        "create function @_raw.list_@() returns setof int security definer stable language sql"
        " as 'select id from @_raw.people'",
    )
    sql = "select id from {{ target.schema }}_raw.list_{{ target.schema }}() as t(id)"
    shop.write_model("appended", sql, materialized="incremental")
    shop.run_make()
    assert shop.run_make().built_nodes == set()

    shop.execute_sql("update @_raw.people set id = 2")

    assert shop.run_make().built_nodes == {"appended"}
    assert shop.run_make().built_nodes == set()
    assert shop.fetch_rows("appended") == [(1,), (2,)]


def test_error_in_a_fingerprint_does_not_abort_the_transaction_of_a_reader(restricted_shop):
    shop = restricted_shop
    shop.execute_sql(
        "insert into @_raw.people values (0)",
        "grant select on @_raw.people to @_builder",
        "alter table @_raw.people enable row level security",
        "create index on @_raw.people (id)",
        "create policy visible on @_raw.people using (1 / id > 0)",
    )
    hooks = ["set enable_seqscan = off", "select 1"]
    shop.write_model("copied", f"select secret from {PEOPLE} where id = 1", pre_hook=hooks)
    shop.run_make()
    assert "reads people, which mkgen cannot inspect" in shop.run_command("mkgen why").output

    shop.execute_sql("update @_raw.people set secret = 'other'")
    shop.run_make()

    assert shop.fetch_rows("copied") == [("other",)]


def test_records_of_a_user_without_create_are_found_again(shop):
    use_new_database(shop)
    create_user(shop)
    shop.write_model("appended", "select 1 as id", materialized="incremental")
    shop.write_model("removed", "select 1 as id")
    shop.run_make()
    assert list_record_tables(shop) == ["@"]

    shop.execute_sql("grant create on database @ to @_builder")
    assert shop.run_command("rm -r target && make").built_nodes == set()
    assert list_record_tables(shop) == ["@"]

    shop.write_profile()  # another user of the same target shares the records
    shop.write_files({"models/removed.sql": None})
    assert shop.run_make().built_nodes == set()
    assert "dropped the table" in shop.run_command("mkgen prune --drop").output
    assert shop.fetch_rows("appended") == [(1,)]


def test_second_user_needs_no_grant_from_the_first(shop):
    use_new_database(shop)
    shop.write_model("orders", "select 1 as id")
    shop.run_make()
    create_user(shop, owns_schema=False)
    shop.execute_sql("create schema @_custom authorization @_builder")
    shop.write_model("other", "select 2 as id", schema="custom")

    assert shop.run_make("other").built_nodes == {"other"}

    assert list_record_tables(shop) == ["@_custom", "_mkgen"]
    assert shop.run_command("rm -r target && make other").built_nodes == set()
    shop.write_profile()
    assert shop.run_command("rm -r target && make orders").built_nodes == set()


def test_users_with_separate_records_load_each_batch_once(shop):
    use_new_database(shop)
    create_user(shop)
    builder_profile = (shop.root / "profiles.yml").read_text()
    shop.write_profile()
    shop.create_source("events", "select 1 as id")
    sql = "select id from {{ source('raw', 'events') }}"
    shop.write_model("appended", sql, materialized="incremental")
    shop.run_make()
    shop.execute_sql(
        "grant select on @.events to @_builder",
        "alter table @.appended owner to @_builder",
        "create schema @_own authorization @_builder",
        "revoke create on schema @ from @_builder",
    )
    shop.write_model("other", "select 1 as id", schema="own")

    for batch in (2, 3):
        shop.execute_sql(f"update @.events set id = {batch}")
        shop.write_files({"profiles.yml": builder_profile})
        shop.run_make()
        shop.write_profile()
        shop.run_make("appended")

    assert list_record_tables(shop) == ["@_own", "_mkgen"]
    assert shop.fetch_rows("appended") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_user_who_cannot_write_runs_tests(shop, is_read_only):
    shop.write_model("orders", "select 1 as id")
    shop.write_properties("orders", columns=[{"name": "id", "data_tests": ["not_null"]}])
    shop.run_make()
    create_user(shop, owns_schema=False)
    shop.execute_sql("grant pg_read_all_data to @_builder")
    if is_read_only:  # as on a standby
        shop.execute_sql(
            "alter role @_builder superuser",
            "alter role @_builder set default_transaction_read_only = on",
        )
    shop.run_command("mkgen test")

    shop.execute_sql("update @.orders set id = null")

    assert "not_null_orders_id" in shop.run_command("mkgen test", ok=False).output


@pytest.mark.parametrize(
    "revoked",
    [
        "select on pg_proc",
        "select on pg_database, pg_settings, pg_stat_activity, pg_locks, pg_roles",
        "execute on function pg_get_viewdef(oid), pg_relation_size(regclass), hashtidextended",
    ],
)
def test_revoked_catalog_access_causes_no_error_or_stale_table(shop, revoked):
    use_new_database(shop)
    create_user(shop)
    shop.create_source("events", "select 1 as id")
    function = "create or replace function @.scale(int) returns int language sql as 'select $1*{}'"
    shop.execute_sql(
        function.format(1),
        "create view @.exposed as select * from @.events",
        "grant select on @.events, @.exposed to @_builder",
        f"revoke {revoked} from public",
    )
    shop.write_model("copied", "select {{ target.schema }}.scale(id) from {{ schema }}.exposed")
    shop.write_model("staged", "select * from {{ ref('copied') }}", materialized="view")
    shop.run_make()
    for change, expected in (("update @.events set id = 2", 2), (function.format(10), 20)):
        shop.execute_sql(change)
        shop.run_make()
        assert shop.fetch_rows("staged") == [(expected,)]


def test_temp_privilege_is_not_required(shop):
    use_new_database(shop)
    create_user(shop)
    shop.execute_sql("revoke temp on database @ from public")
    columns = [{"name": "id", "data_type": "integer"}]
    shop.write_properties("orders", config={"contract": {"enforced": True}}, columns=columns)
    query = "select id from {{ ref('orders') }}"
    shop.write_model("cached", query, materialized="materialized_view")
    shop.write_model("keyed", query, materialized="incremental", unique_key="id")
    shop.write_snapshot("history", query, strategy="check", unique_key="id", check_cols="all")
    for value in (1, 2):
        shop.write_model("orders", f"select {value} as id")
        shop.run_make()

    assert (shop.fetch_rows("cached"), shop.fetch_rows("keyed")) == ([(2,)], [(1,), (2,)])
    names = {name for name in shop.list_relations() if not name.startswith("_mkgen_records_")}
    assert names == {"orders", "keyed", "history"}
