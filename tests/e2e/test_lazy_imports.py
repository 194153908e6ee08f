"""A build whose SQL is in the cached plan does not import Jinja."""


def test_rebuild_from_the_cached_plan_does_not_import_jinja(shop):
    shop.write_files({"orders.csv": "id\n1\n"})
    shop.write_model("orders", "from 'orders.csv'")
    shop.run_make()
    shop.write_files({"orders.csv": "id\n22\n"})

    result = shop.run_command("mkgen build", env={"PYTHONPROFILEIMPORTTIME": "1"})

    assert result.built_nodes == {"orders"}
    assert " duckdb\n" in result.output
    assert "jinja2" not in result.output
