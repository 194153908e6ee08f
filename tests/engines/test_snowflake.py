"""Snowflake: names, configs, transactions, kills and logins."""

import json
import re

import pytest
from support.polling import wait_until
lazy from cryptography.hazmat.primitives import serialization
lazy from cryptography.hazmat.primitives.asymmetric import rsa

pytestmark = pytest.mark.engines("snowflake")
SOURCE = "{{ source('raw', 'events') }}"


def fetch_statements(shop):
    return [event for event in shop.harness.fetch_events(shop) if "sql" in event]


def fetch_ddl(shop, name):
    return shop.execute_sql(f"select get_ddl('table', '@.{name}')")[0][0]


def fetch_grantees(shop, name):
    return {row[2] for row in shop.execute_sql(f"show grants on @.{name}") if row[0] == "SELECT"}


def list_stored_names(shop, schema="@"):
    return {row[1] for row in shop.execute_sql(f"show terse objects in schema {schema}")}


def test_names_fold_to_upper_case_unless_quoted(shop):
    shop.execute_sql("create schema @", """create table @."raw events" as select 1 as "id" """)
    table = {"name": "events", "identifier": "raw events", "quoting": {"identifier": True}}
    sources = [{"name": "raw", "schema": shop.schema, "tables": [table]}]
    shop.write_files({"models/sources.yml": json.dumps({"sources": sources})})
    shop.write_files({"seeds/codes.csv": "code,order,Unit price\n1,2,3\n"})
    shop.write_model("mixed", f'select "id" as id from {SOURCE}', alias='"Mixed"')
    found = "adapter.get_relation(this.database, this.schema, 'codes')"
    columns = "adapter.get_columns_in_relation(ref('codes')) | map(attribute='name') | join(',')"
    expressions = enumerate(("this", found, columns))
    sql = "select id" + "".join(f", '{{{{ {text} }}}}' as c{index}" for index, text in expressions)
    config = {"materialized": "incremental", "unique_key": "id"}
    shop.write_model("latest", sql + " from {{ ref('mixed') }}", **config)
    shop.run_make()
    shop.execute_sql("""update @."raw events" set "id" = 2""")

    assert shop.run_make().built_nodes == {"mixed", "latest"}

    assert shop.run_make().built_nodes == set()
    assert list_stored_names(shop) == {"raw events", "CODES", "Mixed", "LATEST"}
    own, found = f"analytics.{shop.schema}.latest", f'"ANALYTICS"."{shop.schema.upper()}"."CODES"'
    assert shop.fetch_rows("latest") == [(n, own, found, "CODE,ORDER,Unit price") for n in (1, 2)]
    shop.run_command("mkgen parse")
    entry = json.loads((shop.root / "target/manifest.json").read_text())["nodes"][
        "model.shop.latest"
    ]
    assert (entry["schema"], entry["alias"], entry["relation_name"]) == (shop.schema, "latest", own)


def test_project_quoting_keeps_lower_case_names(shop):
    project = shop.root / "dbt_project.yml"
    project.write_text(project.read_text() + "\nquoting: {schema: true, identifier: true}\n")
    for number in (1, 2):
        shop.write_model("log", f"select {number} as id", materialized="incremental")
        shop.run_make()

    assert shop.run_make().built_nodes == set()
    assert list_stored_names(shop, '"@"') == {"log"}
    assert sorted(shop.execute_sql('select * from "@"."log"')) == [(1,), (2,)]


def test_configs_reach_the_published_relations(shop):
    policy = {"row_access_policy": "by_region on (id)", "table_tag": "tier = 'gold'"}
    clustering = {"cluster_by": ["id", "id + 1"], "automatic_clustering": True}
    session = {"query_tag": "it's nightly", "snowflake_warehouse": "large"}
    shop.write_model("clustered", "select 111 as id", **clustering, **session)
    shop.write_model("permanent", "select 2 as id from {{ ref('clustered') }}", transient=False)
    shop.write_model("protected", "select 3 as id", change_tracking=True, **policy)
    docs = {"persist_docs": {"relation": True, "columns": True}}
    shop.write_model("hidden", "select 4 as id, 5 as n", materialized="view", secure=True, **docs)
    shop.write_properties(
        "hidden", description="A view", columns=[{"name": "id", "description": "It's a key"}]
    )
    shop.write_profile(query_tag="default")

    shop.run_make()

    statements = fetch_statements(shop)
    for marker, expected in (
        ("111", ("LARGE", "it's nightly")),
        ("2 as id", ("TRANSFORMING", "default")),
    ):
        (event,) = [
            e
            for e in statements
            if e["sql"].startswith("create") and f"select {marker}" in e["sql"]
        ]
        assert (event["warehouse"], event["query_tag"]) == expected
    clustered = "TRANSIENT TABLE CLUSTERED cluster by (id, id + 1) resume recluster"
    assert clustered in fetch_ddl(shop, "clustered")
    assert fetch_ddl(shop, "permanent").startswith("create or replace TABLE")
    clauses = (
        "change_tracking = true with row access policy by_region on (id) with tag (tier = 'gold')"
    )
    assert clauses in fetch_ddl(shop, "protected")
    assert "SECURE VIEW" in fetch_ddl(shop, "hidden")
    assert r"""("ID" comment 'It\'s a key', "N")""" in shop.execute_sql("show views in @")[0][-1]

    shop.write_model("permanent", "select 2 as id", table_format="iceberg")
    shop.write_model("protected", "select 2 as id", materialized="dynamic_table")
    output = shop.run_make("-k", ok=False).output
    assert "Iceberg tables (`table_format`) are not supported" in output
    assert "snowflake has no materialization 'dynamic_table'" in output


def test_grants_are_copied_applied_and_revoked_as_in_dbt(shop):
    def build_version(number, grantee):
        sql, grants = f"select {number} as id", {"select": [grantee]}
        shop.write_files({"seeds/codes.csv": f"id\n{number}\n"})
        shop.write_model("replaced", sql)
        shop.write_model("copied", sql, copy_grants=True, change_tracking=True)
        shop.write_model("viewed", sql, materialized="view", copy_grants=True)
        shop.write_model("log", sql, materialized="incremental", grants=grants)
        shop.run_make("-j4")

    names = ("codes", "replaced", "copied", "viewed", "log")
    build_version(1, "analyst")
    shop.execute_sql(*(f"grant select on @.{name} to role manual" for name in names))

    build_version(2, "reporter")

    expected = [{"MANUAL"}, set(), {"MANUAL"}, {"MANUAL"}, {"REPORTER"}]
    assert [fetch_grantees(shop, name) for name in names] == expected
    assert shop.list_relations() == set(names)
    assert shop.run_make().built_nodes == set()


def test_debug_reports_the_version(shop):
    assert re.search(r"snowflake \d", shop.run_command("mkgen debug").output)


def test_create_table_as_orders_its_clauses_as_documented(shop):
    materialization = """{% materialization direct, default %}
        {% call statement('main') %}{{ create_table_as(false, this, sql) }}{% endcall %}
        {{ return({'relations': [this]}) }}
    {% endmaterialization %}"""
    shop.write_files({"macros/direct.sql": materialization})
    config = {"change_tracking": True, "copy_grants": True, "copy_tags": True}
    shop.write_model("own", "select 1 as id", materialized="direct", table_tag="a = 'b'", **config)

    shop.run_make()

    clauses = "change_tracking = true copy grants copy tags with tag (a = 'b') as ("
    assert any(clauses in event["sql"] for event in fetch_statements(shop))


def test_insert_overwrite_replaces_every_row(shop):
    shop.create_source("events", "select * from (values (1), (2)) as t(id)")
    config = {"materialized": "incremental", "incremental_strategy": "insert_overwrite"}
    shop.write_model("newest", f"select * from {SOURCE}", **config)
    shop.run_make()

    shop.execute_sql("delete from @.events where id = 1")
    shop.run_make()

    assert shop.fetch_rows("newest") == [(2,)]
    assert shop.run_make().built_nodes == set()


def test_delete_and_insert_is_atomic_under_an_error_and_a_kill(shop):
    def write_version(amount, **config):
        config |= {"unique_key": "id", "incremental_strategy": "delete+insert"}
        shop.write_model(
            "latest", f"select 1 as id, {amount} as amount", materialized="incremental", **config
        )

    write_version("10")
    shop.run_make()
    write_version("'text'")
    shop.run_make(ok=False)
    assert shop.fetch_rows("latest") == [(1, 10)]

    write_version("20", post_hook="select system$wait({{ env_var('SECONDS', '0') }})")
    process = shop.start_command("make", env={"SECONDS": "600"})
    wait_until(lambda: any("wait(600)" in event["sql"] for event in fetch_statements(shop)))
    shop.kill_process_group(process)
    assert shop.fetch_rows("latest") == [(1, 10)]
    open_transactions = shop.execute_sql("show transactions")

    shop.run_make()

    assert len(shop.execute_sql("show transactions")) == len(open_transactions) - 1
    assert shop.fetch_rows("latest") == [(1, 20)]


def test_interrupt_cancels_the_running_statement(shop):
    shop.write_model("slow", "select system$wait(600) as result")
    process = shop.start_command("mkgen > Makefile && exec make")
    wait_until(lambda: any("wait(600)" in event["sql"] for event in fetch_statements(shop)))

    process.terminate()

    process.communicate(timeout=60)
    assert any("system$cancel_all_queries" in event["sql"] for event in fetch_statements(shop))
    assert shop.list_relations() == set()


def test_session_state_of_one_node_does_not_reach_another(shop):
    override = """{% macro set_query_tag() %}
        {% if model.name == 'first' %}
          {% do run_query("alter session set query_tag = 'own'") %}
        {% endif %}
    {% endmacro %}"""
    shop.write_files({"macros/tags.sql": override})
    shop.write_model("first", "select 111 as id", pre_hook="use warehouse large")
    shop.write_model("second", "select 222 as id from {{ ref('first') }}")

    shop.run_make()

    creations = [e for e in fetch_statements(shop) if e["sql"].startswith("create temporary")]
    expected = [("LARGE", "own"), ("TRANSFORMING", None)]
    assert [(event["warehouse"], event["query_tag"]) for event in creations] == expected


def test_reader_uses_a_session_that_sees_the_commits_of_its_parents(shop):
    def build_version(number):
        """Return the sessions that published a parent after the login of the reader's session."""
        for name in ("first", "second", "third"):
            shop.write_model(name, f"select {number} as id, system$wait(2) as result")
        parents = "{{ ref('first') }} as a, {{ ref('second') }} as b, {{ ref('third') }} as c"
        shop.write_model("reader", f"select 111 + a.id + b.id + c.id as total from {parents}")
        shop.run_make("-j4")
        events = shop.harness.fetch_events(shop)
        (index,) = [
            index
            for index, event in enumerate(events)
            if event.get("sql", "").startswith("create") and "select 111" in event["sql"]
        ]
        session_ids = [event.get("session_id") for event in events]
        later_events = events[session_ids.index(session_ids[index]) : index]
        writer_ids = {e["session_id"] for e in later_events if " clone " in e.get("sql", "")}
        return writer_ids - {session_ids[index]}

    assert build_version(1) == set()

    shop.write_profile(account="consistent")

    assert build_version(2) != set()


def test_logins_are_handed_to_the_connector(shop):
    def log_in(**settings):
        shop.write_profile(**{"password": None} | settings)
        result = shop.run_command("mkgen show --inline 'select 1 as id'", ok=None)
        return result, [e["login"] for e in shop.harness.fetch_events(shop) if "login" in e]

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    encryption = serialization.BestAvailableEncryption(b"key-passphrase")
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )
    shop.write_files({"key.p8": pem.decode()})
    for source in ({"private_key_path": "key.p8"}, {"private_key": pem.decode()}):
        result, logins = log_in(**source, private_key_passphrase="key-passphrase")
        assert (result.exit_code, logins[0]["AUTHENTICATOR"]) == (0, "SNOWFLAKE_JWT")

    client = {"oauth_client_id": "client-id", "oauth_client_secret": "client+secret/="}
    result, logins = log_in(authenticator="oauth", token="valid-refresh-token", **client)
    assert (result.exit_code, logins[0]["TOKEN"]) == (0, "issued-access-token")

    result, logins = log_in(authenticator="oauth", token="expired-refresh-token", **client)
    assert "cannot log in to Snowflake" in result.output and not logins

    result, logins = log_in(password="wrong-password")
    assert "Incorrect username or password" in result.output and len(logins) == 1
    assert "wrong-password" not in result.output and "Traceback" not in result.output
    retries = {"retry_all": True, "connect_retries": 2, "connect_timeout": 0}
    assert len(log_in(password="wrong-password", **retries)[1]) == 3
