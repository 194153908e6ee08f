"""Snowflake's profile, names and SQL analysis. None of them needs the connector."""

import pytest

from mkgen.engines.search_path import SearchPath
from mkgen.engines.snowflake.dialect import DIALECT
from mkgen.engines.snowflake.name_resolution import list_candidate_keys
from mkgen.engines.snowflake.profile import build_connector_settings, complete_profile
from mkgen.errors import MkgenError
from mkgen.model.relation_name import RelationName
from mkgen.sql.dependencies.analyzer import analyze_sql

OUTPUT = {"type": "snowflake", "account": "org-a", "user": "me", "database": "db", "schema": "s"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"account": None}, "needs `account`"),
        ({"user": ""}, "needs `user`"),
        ({"wharehouse": "w"}, "the closest name is 'warehouse'"),
        ({"retries": 2}, "use `connect_retries`"),
        ({"connect_retries": "many"}, "must be a whole number"),
        ({"retry_all": "maybe"}, "must be true or false"),
        ({"token": "t"}, "`token` has no effect"),
        ({"authenticator": "oauth"}, "needs `token`"),
        ({"authenticator": "oauth", "token": "t", "oauth_client_id": "i"}, "`oauth_client_secret`"),
        ({"authenticator": "workload_identity"}, "needs `workload_identity_provider`"),
        ({"workload_identity_entra_resource": "r"}, "requires the provider AZURE"),
        ({"private_key": "k", "private_key_path": "p"}, "not both"),
        ({"revocation_check_mode": "strict"}, "ADVISORY, ENABLED, DISABLED"),
        ({"revocation_check_mode": "enabled", "insecure_mode": True}, "contradicts"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(MkgenError) as error:
        complete_profile(OUTPUT | settings)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"account": "my_org-a"}, {"host": "my-org-a.snowflakecomputing.com"}),
        (
            {"account": "x1.eu-west-1"},
            {"account": "x1", "host": "x1.eu-west-1.snowflakecomputing.com"},
        ),
        ({"account": "x1.cn-north-1.aws"}, {"host": "x1.cn-north-1.aws.snowflakecomputing.cn"}),
        ({"account": "org-id.global"}, {"account": "org"}),
        ({"pass": 1234}, {"password": "1234"}),
        ({"authenticator": "jwt", "token": "t"}, {"authenticator": "oauth", "token": "t"}),
        ({"authenticator": "externalbrowser"}, {"client_store_temporary_credential": True}),
        ({"insecure_mode": "True"}, {"crl_check_mode": "DISABLED"}),
        ({"client_session_keep_alive": "False"}, {"client_session_keep_alive": False}),
    ],
)
def test_settings_reach_the_connector(settings, expected):
    assert build_connector_settings(complete_profile(OUTPUT | settings)).items() >= expected.items()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("use warehouse large", ["db.s.t", "db.public.t"]),
        ("use secondary roles all", ["db.s.t", "db.public.t"]),
        ("use schema other", ["db.other.t", "db.public.t"]),
        ('use "My db".raw', ["my db.raw.t", "my db.public.t"]),
        ("use database other", ["other.public.t"]),
    ],
)
def test_unqualified_name_follows_use(statement, expected):
    search_path = SearchPath().apply_statement(
        DIALECT.parse_statements(statement)[0].tokens, DIALECT
    )
    assert list_candidate_keys(("t",), OUTPUT, None, search_path) == expected
    view = RelationName("RAW", "CRM", "V")
    assert list_candidate_keys(("t",), OUTPUT, view, search_path)[0] == "raw.crm.t"


@pytest.mark.parametrize(
    "sql",
    [
        "select $cutoff",
        "select ids.nextval",
        "select identifier('a') from t",
        "select * from table('t')",
        "select * from db..t",
        "select $1 from @stage/file",
        "select * from t at(offset => -60)",
    ],
)
def test_untracked_inputs_make_a_query_volatile(sql):
    assert analyze_sql(sql, DIALECT).volatile_reason


def test_ordinary_snowflake_syntax_is_analyzed():
    sql = r"select a:b::int, '\'$x' // it's" + "\nfrom t, table(flatten(c))"
    analysis = analyze_sql(sql, DIALECT)
    assert not analysis.volatile_reason and analysis.relations[("t",)] >= {"a", "c"}
    assert analyze_sql("alter table a swap with b", DIALECT).writes == {("a",), ("b",)}
    assert not analyze_sql("alter session set week_start = 1", DIALECT).is_opaque
    clone = analyze_sql("create or replace transient table a clone b", DIALECT)
    assert (clone.writes, list(clone.relations)) == ({("a",)}, [("b",)])
