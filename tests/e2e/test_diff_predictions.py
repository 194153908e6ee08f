"""`mkgen diff` reports the rows that the next build then produces."""

import json
from collections import Counter

import pytest

ROWS_QUERY = "select id::varchar, item from orders"
DDL_MATERIALIZATION = """
{% materialization script, default %}
  {% call statement('main') %}{{ sql }}{% endcall %}
  {% do adapter.commit() %}
  {{ return({'relations': [this]}) }}
{% endmaterialization %}
"""


@pytest.mark.parametrize("strategy", ["delete+insert", "merge"])
def test_diff_predicts_a_batch_in_which_several_rows_have_a_null_key(shop, strategy):
    def write_batch(rows):
        shop.write_model(
            "orders",
            f"from (values {rows}) as batch(id, item)",
            materialized="incremental",
            incremental_strategy=strategy,
            unique_key="id",
        )

    write_batch("(1, 'tea'), (null, 'jam'), (null, 'oil')")
    shop.run_make()
    write_batch("(1, 'rum'), (null, 'jam'), (null, 'ale'), (null, 'rye')")

    prediction = json.loads(shop.run_command("mkgen diff orders --format json").output)
    old_rows = Counter(shop.query_rows(ROWS_QUERY))
    shop.run_make()
    new_rows = Counter(shop.query_rows(ROWS_QUERY))

    samples = prediction["samples"]
    assert prediction["rows"]["after"] == new_rows.total() == 5
    assert Counter(tuple(row.values()) for row in samples["added"]) == new_rows - old_rows
    assert Counter(tuple(row.values()) for row in samples["removed"]) == old_rows - new_rows


def test_ancestor_whose_custom_materialization_runs_ddl_is_read_as_it_is(shop):
    shop.write_files({"macros/script.sql": DDL_MATERIALIZATION})
    ddl = "create or replace table {{{{ this }}}} as select {} as id"
    shop.write_model("orders", ddl.format(1), materialized="script")
    shop.write_model("total", "select sum(id) as total from {{ ref('orders') }}")
    shop.run_make()
    shop.write_model("orders", ddl.format(2), materialized="script")

    assert "orders is read as it is now" in shop.run_command("mkgen diff total").output
