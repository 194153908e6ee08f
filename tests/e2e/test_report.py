"""The HTML test report that `make report` writes."""

import csv

import pytest
from playwright.sync_api import expect
from support.browser import launch_chromium, open_page

from mkgen.site.report import escape_formula

REPORT_PATH = "target/report.html"
MARKUP = "<img src=x onerror=alert(1)></td></table><script>alert(2)</script>"
SCHEMA = """
    models:
      - name: orders
        columns:
          - {name: id, data_tests: [unique]}
          - name: buyer
            data_tests:
              - not_null: {description: Ask **the till**}
      - name: revenue
        columns: [{name: total, data_tests: [not_null]}]
    """


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


def write_project(shop, buyer_sql):
    note_sql = f"case i when 0 then '{MARKUP}' when 1 then '=1+1' else 'é' end"
    shop.write_model(
        "orders",
        f'select i as id, {buyer_sql} as buyer, {note_sql} as "@note", -i as n from range(50) t(i)',
    )
    shop.write_model("revenue", "select sum(n) as total from {{ ref('orders') }}")
    shop.write_files({"models/schema.yml": SCHEMA})


def test_a_failed_build_is_reported_with_its_rows(browser, shop):
    write_project(shop, "'Ada'")
    shop.run_make()
    write_project(shop, "null")
    shop.run_make(ok=False)

    assert REPORT_PATH in shop.run_make("report").output

    with open_page(browser, shop.root / REPORT_PATH) as page:
        expect(page.locator("h1")).to_have_text("1 of 3 data checks needs attention")
        expect(page.locator(".problem.fail h2")).to_have_text("buyer is never empty")
        expect(page.locator(".problem strong")).to_have_text("the till")
        expect(page.locator(".rows tbody tr")).to_have_count(20)
        expect(page.locator(".rows td").nth(2)).to_have_text(MARKUP)
        expect(page.locator(".unbuilt")).to_contain_text("keeps its last good contents")
        with page.expect_download() as download:
            page.get_by_text("Download 50 rows as CSV").click()
        with open(download.value.path(), newline="", encoding="utf-8-sig") as file:
            rows = list(csv.reader(file))
        page.fill("#filter", "duplicates")
        expect(page.locator("#other-tests tbody tr:visible .badge")).to_have_text(["passed"])
    assert len(rows) == 51
    assert rows[0] == ["id", "buyer", "'@note", "n"]
    assert rows[2:4] == [["1", "", "'=1+1", "-1"], ["2", "", "é", "-2"]]


def test_failing_row_files_are_removed_once_the_test_passes(shop):
    write_project(shop, "null")
    assert "3 not run yet" in shop.run_make("report").output
    shop.run_make(ok=False)
    assert "1 failed" in shop.run_make("report").output
    assert len(list(shop.root.glob("target/report_rows/*.csv"))) == 1

    write_project(shop, "'Ada'")

    assert "(3 passed)" in shop.run_make("all report").output
    assert not list(shop.root.glob("target/report_rows/*"))


def test_a_passed_test_with_changed_inputs_is_reported_as_outdated(shop):
    write_project(shop, "'Ada'")
    shop.run_make()
    write_project(shop, "null")
    shop.run_make("report")
    assert "some are due to run again" in (shop.root / REPORT_PATH).read_text()


def test_a_test_that_cannot_run_shows_the_error_without_secrets(shop):
    shop.write_files({"tests/invalid_cast.sql": "select 'damson-9'::int"})
    env = {"DBT_ENV_SECRET_X": "damson-9"}
    shop.run_make(ok=False, env=env)
    assert "1 could not run" in shop.run_make("report", env=env).output
    text = (shop.root / REPORT_PATH).read_text()
    assert "Could not convert" in text
    assert "damson" not in text


@pytest.mark.parametrize("cell", ["=A1", "+A1", "-1+A1", "@SUM(1)", "\t=A1", "\rx", "  =A1", "-"])
def test_a_formula_is_quoted(cell):
    assert escape_formula(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["-12.50", "+3", "-1e-07", "a=b", "", "2026-01-01"])
def test_a_cell_that_is_not_a_formula_is_unchanged(cell):
    assert escape_formula(cell) == cell
