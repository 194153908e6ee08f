"""BigQuery's profile, SQL text and analysis, which need no driver."""

import pytest

from mkgen.engines.bigquery import contracts, scripts, table_config
from mkgen.engines.bigquery.dialect import DIALECT
from mkgen.engines.bigquery.profile import complete_profile, list_candidate_keys
from mkgen.errors import MkgenError
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.sql.dependencies.analyzer import analyze_sql

PROFILE = {"type": "bigquery", "method": "oauth", "project": "my-project", "dataset": "Sales"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": None}, "needs `method`"),
        ({"project": None}, "needs `project`"),
        ({"method": "key"}, "the method 'key' is not supported"),
        ({"method": "service-account"}, "needs `keyfile`"),
        ({"method": "oauth-secrets", "refresh_token": "x"}, "needs `client_id`"),
        ({"locaton": "EU"}, "the closest name is 'location'"),
        ({"priority": "high"}, "`priority` must be interactive or batch, got 'high'"),
        ({"maximum_bytes_billed": "1 GB"}, "`maximum_bytes_billed` must be a whole number"),
        ({"scopes": "drive"}, "`scopes` must be a list"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(MkgenError) as error:
        complete_profile(PROFILE | settings)
    assert message in str(error.value)


def test_name_without_a_project_is_in_that_of_the_job_or_the_view():
    target = complete_profile(PROFILE | {"execution_project": "payer"})
    assert list_candidate_keys(("raw", "t"), target, None) == ["payer.raw.t"]
    assert list_candidate_keys(("raw", "t"), target, RelationName("p", "d", "v")) == ["p.raw.t"]


@pytest.mark.parametrize(
    "text", ["`a-1.Sales.t`", "`a-1`.`Sales`.t", "a-1.Sales.t", "`a-1.Sales`.t"]
)
def test_every_spelling_of_a_name_denotes_one_relation(text):
    assert DIALECT.parse_relation_name(text) == ("a-1", "Sales", "t")
    assert list(analyze_sql(f"select x from {text}", DIALECT).relations) == [("a-1", "sales", "t")]


@pytest.mark.parametrize("literal", ["'''a'b; -- c'''", 'r"""a";\n#"""', r"'a\';'", r"r'\d;'"])
def test_text_inside_a_literal_is_significant(literal):
    sql = f"select {literal} # it's; a comment\n"
    assert DIALECT.split_statements(sql) == [f"select {literal}"]
    assert DIALECT.compute_token_digest(sql) != DIALECT.compute_token_digest(sql.replace(";", "; "))


@pytest.mark.parametrize(
    ("sql", "statement_count", "keyword"),
    [
        ("delete from d.t where true; insert into d.t select 1", 2, "script"),
        ("begin transaction; delete from d.t where true; commit", 1, "script"),
        ("if true then select 1; end if", 1, "script"),
        ("declare x int64; set x = 1; select x;", 1, "select"),
        ("create temp function f() as (1)", 1, "set"),
        ("declare x int64; drop table d.t", 1, "drop"),
    ],
)
def test_scripts_are_not_split(sql, statement_count, keyword):
    assert len(DIALECT.split_statements(sql)) == statement_count
    assert DIALECT.get_first_keyword(sql) == keyword


def test_write_at_the_start_of_a_block_is_analyzed():
    assert analyze_sql("begin delete from d.t where true; end", DIALECT).writes == {("d", "t")}


def test_a_job_repeats_only_the_definitions_that_it_uses():
    definitions = scripts.Definitions()
    header = "declare a, b int64; declare c int64; set b = a + 1; create temp function f() as (2)"
    for sql in (header, "set @@time_zone = 'UTC'", header):
        definitions.add_statements(DIALECT.parse_statements(sql))

    prefix = definitions.format_prefix(DIALECT.parse_statements("select B"))

    assert prefix == "declare a, b int64;\nset @@time_zone = 'UTC';\nset b = a + 1;\n"


@pytest.mark.parametrize(
    ("expression", "is_volatile"),
    [
        ("current_date()", False),
        ("current_date('Asia/Tokyo')", True),
        ("current_datetime", True),
        ("generate_uuid()", True),
        ("_PARTITIONTIME", True),
        ("@@time_zone", True),
        ("ai.generate(x)", True),
        ("ai.score", False),
    ],
)
def test_volatile_expressions_are_recognized(expression, is_volatile):
    analysis = analyze_sql(f"select {expression} from d.t", DIALECT)
    has_volatile_call = analysis.calls & DIALECT.volatile_functions
    assert bool(has_volatile_call or analysis.volatile_reason) == is_volatile


@pytest.mark.parametrize(
    ("config", "clause", "value", "partition_id"),
    [
        ({}, "f", "2024-01-31", "20240131"),
        ({"granularity": "MONTH"}, "date_trunc(f, month)", "2024-01-01", "202401"),
        (
            {"data_type": "timestamp", "granularity": "hour"},
            "timestamp_trunc(f, hour)",
            "2024-01-31 07:00:00+00",
            "2024013107",
        ),
        (
            {"data_type": "int64", "range": {"start": -5, "end": 9, "interval": 2}},
            "range_bucket(f, generate_array(-5, 9, 2))",
            "-3",
            "-3",
        ),
    ],
)
def test_partitioning_has_its_clause_and_ids(config, clause, value, partition_id):
    partitioning = table_config.parse_partitioning({"field": "f"} | config)
    assert partitioning.format_clause() == f"partition by {clause}"
    assert partitioning.get_partition_id(value) == partition_id


def test_options_are_quoted_and_limited_to_the_type_of_relation():
    config = {"labels": {"a": "it's"}, "kms_key_name": "k", "require_partition_filter": True}
    labels = r"[('a', 'it\'s')]"
    assert table_config.build_options(config, RelationType.VIEW) == {"labels": labels}
    options = table_config.build_options(config, RelationType.TABLE)
    assert options == {"kms_key_name": "'k'", "labels": labels}
    with pytest.raises(MkgenError, match="Iceberg"):
        table_config.build_options({"table_format": "iceberg"}, RelationType.TABLE)


def test_dotted_columns_are_nested_with_their_constraints():
    columns = [("a", "array", ""), ("a.b.c", "int64", "not null"), ("a.d", "string(5)", "")]
    definition = contracts.nest_columns(columns)["a"].format_type("a", has_constraints=True)
    assert definition == "array<struct<`b` struct<`c` int64 not null>, `d` string(5)>>"
