"""`mkgen why` and build warnings identify stale nodes and their causes."""

from support.project import PROJECT


def test_why_prints_the_dependency_chain_from_the_file_to_the_node(shop):
    shop.write_files({"seeds/sales.csv": "n\n1\n"})
    shop.write_model("orders", "from {{ ref('sales') }}")
    shop.write_model("revenue", "from {{ ref('orders') }}")
    shop.run_make()
    shop.write_files({"seeds/sales.csv": "n\n2\n"})
    assert shop.run_command("mkgen why revenue").output == (
        "sales will run: seeds/sales.csv changed\n"
        "orders may run: if the data of sales changes\n"
        "revenue may run: if the data of orders changes\n"
        "  refresh: under `refresh_mode: auto`, in full if it builds in under about a second;"
        " otherwise incremental, by the key (n)\n"
    )


def test_unselected_stale_ancestor_is_reported(shop):
    shop.write_model("parent", "select 1 as n")
    shop.write_model("child", "from {{ ref('parent') }}")
    shop.run_make()
    shop.write_model("parent", "select 2 as n")
    assert "parent is stale but not selected" in shop.run_make("SELECT=child").output
    assert shop.run_make().built_nodes == {"parent", "child"}


def test_why_reports_a_changed_file_that_on_run_start_loads(shop):
    hook = "on-run-start: [\"create or replace table readings as from 'mw.csv'\"]\n"
    shop.write_files({"dbt_project.yml": PROJECT + hook, "mw.csv": "mw\n5\n"})
    shop.write_model("peak", "select max(mw) as mw from readings")
    shop.run_make()
    shop.run_make("-q")
    shop.write_files({"mw.csv": "mw\n9\n"})
    assert "mw.csv changed" in shop.run_command("mkgen why").output
