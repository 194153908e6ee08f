"""`show`, `read`, `diff` and `prune` return the same results on every engine."""

import json
from decimal import Decimal

import mkgen

ORDERS_SQL = """
    select id, cast(amount as decimal(30, 2)) as amount, cast(note as varchar) as note,
        id = 1 as is_first, array[id, null] as ids, timestamp '2020-01-02 03:04:05' as at_time
    from (values {}) as t(id, amount, note)
"""


def run_json_command(shop, command):
    output = shop.run_command(f"mkgen {command} --format json").output
    return json.loads(output.lower(), parse_float=Decimal)  # Snowflake's names are in upper case


def test_rows_are_shown_exactly(shop):
    shop.write_model("orders", ORDERS_SQL.format("(1, 12345678901234567890.10, '')"))
    shop.run_make()

    (row,) = run_json_command(shop, "show orders")

    amount = Decimal("12345678901234567890.10")
    assert row.pop("at_time").startswith("2020-01-02 03:04:05")
    assert row == {"id": 1, "amount": amount, "note": "", "is_first": True, "ids": [1, None]}
    assert mkgen.read("orders", project_dir=shop.root).iloc[:, 1].tolist() == [amount]


def test_diff_previews_views_and_incremental_models(shop):
    shop.write_model("orders", ORDERS_SQL.format("(1, 1.5, 'a'), (2, 2.5, 'b')"))
    shop.write_model("recent", "select * from {{ ref('orders') }}", materialized="view")
    key_config = {"unique_key": "id", "incremental_strategy": shop.key_strategy}
    shop.write_model(
        "retained", "select * from {{ ref('recent') }}", materialized="incremental", **key_config
    )
    shop.run_make()
    shop.write_model("orders", ORDERS_SQL.format("(2, 2.5, null), (3, 3.5, 'c')"))

    result = run_json_command(shop, "diff retained")

    assert result["rows"] == {"before": 2, "after": 3, "added": 1, "removed": 0, "changed": 1}
    assert result["changed_by_column"] == {"note": 1}
    assert result["columns"] == []
    assert run_json_command(shop, "diff orders")["rows"]["removed"] == 2
    assert len(shop.fetch_rows("retained", "id")) == 2


def test_a_target_is_compared_with_a_duckdb_file(shop):
    outputs = {"dev": shop.output, "file": {"type": "duckdb", "path": "other.duckdb"}}
    shop.write_files({"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": outputs}})})
    shop.write_model("orders", ORDERS_SQL.format("(1, 1.5, ''), (2, 2.5, 'dev')"))
    shop.run_make()
    shop.write_files({"models/orders.sql": ORDERS_SQL.format("(1, 1.5, ''), (2, 2.5, 'file')")})
    shop.run_make("TARGET=file")

    result = run_json_command(shop, "diff orders --against file --key id")

    assert result["changed_by_column"] == {"note": 1}


def test_prune_drops_unreferenced_relations(shop):
    shop.write_model("retained", "select 1 as id")
    shop.write_model("old", "select 1 as id", schema="side")
    shop.write_model("old_view", "select * from {{ ref('old') }}", materialized="view")
    shop.write_model("referenced", "select 1 as id")
    shop.run_make()
    shop.execute_sql("create view @.unmanaged as select * from @.referenced")
    shop.write_files({f"models/{name}.sql": None for name in ("old", "old_view", "referenced")})

    message = shop.run_command("mkgen prune --drop").output

    assert f"dropped the table {shop.schema}_side.old" in message.lower()
    assert shop.list_relations() == {"retained", "referenced", "unmanaged"}
    assert shop.run_make().built_nodes == set()
