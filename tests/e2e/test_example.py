"""The documented workflow of the example project, run on a copy."""

import shutil
from decimal import Decimal

import pytest
from support.project import REPOSITORY

BANK_ENTRY_NODES = {
    "stg_bank_entries",
    "mart_transactions",
    "mart_monthly_cash_flow",
    "mart_monthly_spending",
    "mart_closed_quarters",
}
OTHER_NODES = {"merchants", "categories", "stg_merchants", "mart_merchants", "mart_quarterly_tax"}


@pytest.fixture
def bakery(shop):
    generated_files = ("target", "Makefile", "dashboard.html", "*.duckdb*")
    example = REPOSITORY / "example_project"
    shutil.copytree(
        example, shop.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*generated_files)
    )
    (shop.root / "raw/2026-11.csv").unlink(missing_ok=True)
    return shop


def test_new_export_rebuilds_only_its_descendants(bakery):
    first_run = bakery.run_make("-j8")
    assert first_run.built_nodes == BANK_ENTRY_NODES | OTHER_NODES
    assert "LANTERN SIGNS" in first_run.output

    assert "nothing to do" in bakery.run_make("-j8").output

    bakery.run_command("cp incoming/2026-11.csv raw/")
    assert bakery.run_make("-j8").built_nodes == BANK_ENTRY_NODES

    exports = [path.read_text().splitlines()[1:] for path in bakery.root.glob("raw/*.csv")]
    entries = [line.split(",") for lines in exports for line in lines]
    total = sum(Decimal(paid_in or f"-{paid_out}") for *_, paid_in, paid_out in entries)
    actual_rows = bakery.query_rows(
        "select count(*), sum(amount) from mart_transactions", "bakery.duckdb"
    )
    assert actual_rows == [(len(entries), total)]


def test_adding_the_unknown_merchant_clears_the_warning(bakery):
    assert "warn" in bakery.run_make("-j8").statuses.values()

    bakery.run_command("echo 'LANTERN SIGNS,Lantern Signs,Repairs' >> seeds/merchants.csv")
    run = bakery.run_make("-j8")

    assert run.built_nodes == {"merchants", "mart_merchants", "mart_monthly_spending"}
    assert "warn" not in run.statuses.values()


def test_dashboard_is_regenerated_only_when_its_data_changes(bakery):
    page = bakery.root / "dashboard.html"
    bakery.run_make("dashboard.html")
    assert "January 2026 to October 2026" in page.read_text()
    assert page.read_text().count("<svg") == 4
    original_mtime = page.stat().st_mtime_ns

    bakery.run_command("sed -i.old 's/Tide Mill Flour/The Tide Mill/' seeds/merchants.csv")
    assert "mart_merchants" in bakery.run_make("dashboard.html").built_nodes
    assert page.stat().st_mtime_ns == original_mtime

    bakery.run_command("cp incoming/2026-11.csv raw/")
    bakery.run_make("dashboard.html")
    assert "January 2026 to November 2026" in page.read_text()
