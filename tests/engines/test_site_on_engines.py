"""The site, the report and lineage read every engine's catalog and SQL."""


def test_docs_report_and_lineage(shop):
    shop.write_model("orders", "select * from (values (1, 2), (1, 3)) as t(id, amount)")
    shop.write_model(
        "doubled", "with o as (select * from {{ ref('orders') }}) select amount * 2 as n from o"
    )
    column = "{name: id, data_tests: [{unique: {config: {severity: warn}}}]}"
    shop.write_files({"models/schema.yml": f"models: [{{name: orders, columns: [{column}]}}]"})
    shop.run_make()

    assert "(1 warned)" in shop.run_make("docs report").output
    site = (shop.root / "target/docs/index.html").read_text().lower()
    assert f'"name":"amount","type":"{shop.harness.integer_type}"' in site
    assert '"state":"warned"' in site
    assert "<- orders.amount" in shop.run_command("mkgen lineage doubled.n").output.lower()
