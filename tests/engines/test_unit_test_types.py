"""Unit test fixture values are cast to each engine's column types."""

import pytest


def run_unit_test(shop, source_sql, given, expected):
    shop.create_source("events", source_sql)
    shop.write_model("copied", "select * from {{ source('raw', 'events') }}")
    test = f"""
        unit_tests:
          - name: copies
            model: copied
            given: [{{input: "source('raw', 'events')", rows: [{given}]}}]
            expect: {{rows: [{expected}]}}
    """
    shop.write_files({"models/unit.yml": test})
    return shop.run_make(ok=None).statuses["unit_test.shop.copied.copies"]


def test_blank_number_is_null(shop):
    assert run_unit_test(shop, "select 1 as n", "{n: ''}", "{n: null}") == "pass"


def test_text_is_not_truncated_to_the_length_of_its_column(shop):
    sql = "select cast('abc' as varchar(3)) as code"

    assert run_unit_test(shop, sql, "{code: abcd}", "{code: abce}") == "fail"


@pytest.mark.engines("duckdb", "postgres")
def test_json_values_are_compared(shop):
    row = "{body: '[1]'}"

    assert run_unit_test(shop, "select cast('[]' as json) as body", row, row) == "pass"


@pytest.mark.engines("duckdb")
def test_column_of_untyped_nulls_accepts_a_fixture_value(shop):
    shop.write_model("blank", "select null as n", materialized="ephemeral")
    shop.write_model("copied", "select n, null as m from {{ ref('blank') }}")
    given = """[{input: "ref('blank')", rows: [{n: 1}]}]"""
    test = f"{{name: copies, model: copied, given: {given}, expect: {{rows: [{{n: 1, m: null}}]}}}}"
    shop.write_files({"models/unit.yml": f"unit_tests: [{test}]"})

    assert shop.run_make().statuses["unit_test.shop.copied.copies"] == "pass"
