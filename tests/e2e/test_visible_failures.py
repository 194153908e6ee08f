"""Every command and artifact reports warnings and failures."""

import pytest
from support.project import PROFILE, PROJECT

ID_NOT_NULL = "models: [{name: orders, columns: [{name: id, data_tests: [not_null]}]}]"


@pytest.fixture
def warning_shop(shop):
    shop.write_files({"notes.csv": "note\nprivate value\n"})
    shop.write_model("notes", "from read_csv('notes.csv', header = true)")
    shop.write_files(
        {"tests/no_notes.sql": "{{ config(severity='warn') }} from {{ ref('notes') }}"}
    )
    return shop


def test_warning_is_printed_and_recorded_in_every_run(warning_shop):
    for _ in range(2):
        result = warning_shop.run_command("mkgen build --quiet")
        assert "no_notes" in result.output and "private value" in result.output
        assert result.statuses["test.shop.no_notes"] == "warn"


def test_failing_rows_are_not_written_to_artifacts_or_records(warning_shop):
    warning_shop.run_command("mkgen build")
    assert "private value" not in (warning_shop.root / "target/run_results.json").read_text()
    assert "private value" not in str(warning_shop.query_rows("from _mkgen.records"))


def test_test_command_fails_until_a_rejected_table_is_fixed(shop):
    shop.write_files({"models/tests.yml": ID_NOT_NULL})
    shop.write_model("orders", "select 1 as id")
    shop.run_command("mkgen build")
    shop.write_model("orders", "select null::int as id")
    shop.run_command("mkgen build", ok=False)
    shop.run_command("rm -r target")
    assert "rolled back" in shop.run_command("mkgen test", ok=False).output

    shop.write_model("orders", "select 1 as id")

    assert shop.run_command("mkgen test").tested_nodes == {"not_null_orders_id"}


def test_on_error_continue_builds_the_child_and_still_fails(shop):
    shop.write_model("broken", "from missing_table", on_error="continue")
    shop.write_model("child", "-- depends_on: {{ ref('broken') }}\nselect 1 as id")
    result = shop.run_make(ok=False)
    assert result.statuses == {"model.shop.broken": "error", "model.shop.child": "success"}


def test_sql_header_runs_before_each_test(shop):
    shop.write_files(
        {"dbt_project.yml": PROJECT + "flags: {require_sql_header_in_test_configs: true}"}
    )
    header = "{{ config(sql_header='create temp macro is_bad(n) as n < 0;') }}"
    for name in ("first", "second"):
        shop.write_files(
            {f"tests/{name}.sql": header + "from {{ ref('orders') }} where is_bad(id)"}
        )
    shop.write_model("orders", "select -1 as id")
    statuses = shop.run_make(ok=False).statuses
    assert (statuses["test.shop.first"], statuses["test.shop.second"]) == ("fail", "fail")


def test_table_properties_are_passed_to_the_database(shop):
    shop.write_model("orders", "select 1 as id", table_properties="with (format_version = 2)")
    assert "WITH" in shop.run_make(ok=False).output  # an ordinary DuckDB file supports none


def test_corrupt_failing_rows_file_is_rewritten(warning_shop):
    warning_shop.run_make()
    warning_shop.run_command(
        "for file in target/mkgen/targets/dev/failures/*.csv; do echo x > $file; done"
    )
    assert "x" not in warning_shop.run_command("mkgen show no_notes", ok=False).output.split()
    warning_shop.run_make()
    assert "private value" in warning_shop.run_command("mkgen show no_notes").output


def test_flag_under_config_in_the_profile_is_rejected(shop):
    shop.write_files({"profiles.yml": PROFILE + "config: {warn_error: true}"})
    assert "`flags:`" in shop.run_command("mkgen build", ok=False).output


@pytest.mark.parametrize(
    ("sql", "option"), [("select 1 as renamed", ""), ("select -1 as id", "--warn-error")]
)
def test_test_command_fails_after_an_error_or_a_warning_rejected_a_table(shop, sql, option):
    test_sql = "{{ config(severity='warn') }} from {{ ref('orders') }} where id < 0"
    shop.write_files({"tests/positive.sql": test_sql})
    shop.write_model("orders", "select 1 as id")
    shop.run_command("mkgen build")
    shop.write_model("orders", sql)
    shop.run_command(f"mkgen build {option}", ok=False)
    assert "was rolled back" in shop.run_command(f"mkgen test {option}", ok=False).output
    shop.write_model("orders", "select 1 as id")
    shop.run_command(f"mkgen test {option}")
