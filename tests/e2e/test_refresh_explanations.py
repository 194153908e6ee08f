"""`mkgen why` and the site give a table's refresh key, or what forces a full rebuild."""

import re

import pytest
from playwright.sync_api import expect
from support.browser import launch_chromium, open_page
from support.project import PROJECT, TempProject

TOTALS_SQL = "select day, sum(amount) as total\nfrom {{ ref('sales') }}\ngroup by day\n"
FILES = {
    "dbt_project.yml": PROJECT + "    +meta: {mkgen: {refresh_mode: incremental}}\n",
    "raw/1.csv": "day,amount\n1,10\n1,20\n2,30\n",
    "models/sales.sql": "select day, amount from 'raw/*.csv'",
    "models/totals.sql": TOTALS_SQL,
}
NEW_FILE = {"raw/2.csv": "day,amount\n2,5\n3,7\n"}
BY_DAY = "incremental, by the key (day)"
RANKED_SQL = "select day, amount\nfrom {{ ref('sales') }}\norder by amount, day\nlimit 25\n"


def get_refresh_texts(shop, command="mkgen why"):
    output = shop.run_command(command).output
    return dict(re.findall(r"^(\w+) .*\n  refresh: (.*)$", output, re.MULTILINE))


@pytest.fixture(scope="module")
def changed_shop(tmp_path_factory):
    """A built project in which a new input file is pending."""
    shop = TempProject(tmp_path_factory.mktemp("refresh"))
    shop.write_files(FILES)
    shop.write_model("own", RANKED_SQL)
    shop.write_model("top_view", RANKED_SQL, materialized="view")
    shop.write_model("top_cte", "-- The smallest sales.\n" + RANKED_SQL, materialized="ephemeral")
    shop.write_model("from_view", "select day from {{ ref('top_view') }}")
    shop.write_model("from_cte", "select day from {{ ref('top_cte') }}")
    shop.write_model("forced", TOTALS_SQL, meta={"mkgen": {"refresh_mode": "full"}})
    shop.write_model("quick", TOTALS_SQL, meta={"mkgen": {"refresh_mode": "auto"}})
    shop.write_model("hooked", TOTALS_SQL, post_hook="select 1")
    shop.run_command("mkgen build")
    shop.write_files(NEW_FILE)
    return shop


@pytest.mark.parametrize("command", ["mkgen why", "mkgen why own from_view from_cte totals hooked"])
def test_why_gives_the_key_or_the_construct_and_its_line(changed_shop, command):
    texts = get_refresh_texts(changed_shop, command)
    assert texts["totals"] == BY_DAY
    assert texts["hooked"] == "always in full, because of its hooks"
    assert texts["own"] == "always in full, because of LIMIT at models/own.sql:4"
    assert texts["from_view"] == "always in full, because of LIMIT at models/top_view.sql:5"
    assert texts["from_cte"] == "always in full, because of LIMIT at models/top_cte.sql:6"


def test_quick_table_under_auto_is_described_only_if_it_is_named(changed_shop):
    texts = get_refresh_texts(changed_shop)
    assert "quick" not in texts
    assert texts["forced"] == "always in full, because of `refresh_mode: full`"
    text = get_refresh_texts(changed_shop, "mkgen why quick")["quick"]
    assert text.startswith("under `refresh_mode: auto`, in full if")
    assert text.endswith(f"otherwise {BY_DAY}")


def test_setting_on_a_model_that_is_not_a_table_is_reported(changed_shop):
    texts = get_refresh_texts(changed_shop, "mkgen why top_view top_cte")
    assert "has no effect with `materialized: view`" in texts["top_view"]
    assert "has no effect with `materialized: ephemeral`" in texts["top_cte"]


def test_named_table_is_described_before_and_after_its_first_build(shop):
    shop.write_files(FILES)
    assert get_refresh_texts(shop, "mkgen why totals") == {
        "sales": "in full in the next build, because it has never been built",
        "totals": "not known until sales is built",
    }
    assert "after that, incremental" in get_refresh_texts(shop, "mkgen why sales")["sales"]
    assert not (shop.root / "shop.duckdb").exists()
    shop.run_command("mkgen build --select sales")
    text = get_refresh_texts(shop, "mkgen why totals")["totals"]
    assert f"it has never been built; after that, {BY_DAY}" in text
    shop.run_command("mkgen build")
    assert shop.run_command("mkgen why").output == "mkgen: everything is up to date\n"
    assert shop.run_command("mkgen why totals").output == (
        f"totals will not run\n  refresh: {BY_DAY}\nmkgen: everything is up to date\n"
    )


def test_no_refresh_is_promised_where_the_decision_rules_it_out(shop):
    shop.write_files(FILES)
    shop.write_model("staged", "select * from {{ ref('sales') }}", materialized="view")
    shop.write_model("viewed", TOTALS_SQL.replace("sales", "staged"))
    shop.write_model("modified", "select distinct day from 'raw/*.csv'")
    shop.run_make()
    next_build = "in full in the next build, because"
    assert get_refresh_texts(shop, "make -nB")["totals"] == f"{next_build} a rerun was requested"

    shop.query_rows("delete from modified", write=True)
    shop.write_files(NEW_FILE)
    shop.write_model("totals", TOTALS_SQL + "order by day")
    shop.write_model("staged", "from {{ ref('sales') }} where day > 1", materialized="view")
    texts = get_refresh_texts(shop)
    assert texts["totals"] == f"{next_build} its SQL changed"
    assert texts["viewed"] == f"{next_build} the SQL of staged changed"
    assert texts["modified"] == f"{next_build} more than the rows of its inputs changed"
    assert get_refresh_texts(shop, "mkgen why totals")["totals"] == (
        "always in full, because of the final ORDER BY at models/totals.sql:4"
    )


def test_named_table_has_the_current_line_after_a_comment_is_added(shop):
    shop.write_files(FILES)
    shop.write_model("totals", TOTALS_SQL + "order by day")
    shop.run_command("mkgen build")
    shop.write_model("totals", "-- Sales by day.\n" + TOTALS_SQL + "order by day")
    assert get_refresh_texts(shop, "mkgen why totals")["totals"].endswith("models/totals.sql:5")


@pytest.mark.parametrize("materialized", ["table", "view", "ephemeral"])
def test_invalid_refresh_mode_is_an_error_with_its_location(shop, materialized):
    shop.write_model("one", "select 1 as n", materialized=materialized)
    shop.run_command("mkgen build")
    meta = {"mkgen": {"refresh_mode": "fast"}}
    shop.write_model("one", "select 1 as n", materialized=materialized, meta=meta)
    for command in ("mkgen build", "mkgen why"):
        output = shop.run_command(command, ok=False).output
        assert "models/one.sql:1" in output
        assert "must be auto, incremental or full, got 'fast'" in output


def test_site_shows_the_refresh_and_the_row_changes(shop):
    shop.write_files(FILES)
    shop.write_model("own", RANKED_SQL)
    shop.write_files({"DELIROGRAM.csv": "day\n1\n"})
    private_sql = """\
        select day, n from {{ ref('totals') }},
        (select count(*) as n from '{{ env_var("WORD") | upper }}.csv')
        """
    shop.write_model("private", private_sql)
    environment = {"WORD": "delirogram"}
    shop.run_command("mkgen build", env=environment)
    shop.write_files(NEW_FILE)
    shop.run_command("mkgen build && mkgen docs", env=environment)
    text = get_refresh_texts(shop, "WORD=delirogram mkgen why private")["private"]
    assert "a change of 'DELIROGRAM.csv' forces a full rebuild" in text
    path = shop.root / "target/docs/index.html"
    assert "DELIROGRAM" not in path.read_text()
    with launch_chromium() as browser, open_page(browser, path) as page:
        expect(page.locator(".card small", has_text="3 rows: 2 added, 1 removed")).to_have_count(1)
        for name, text in {
            "own": "always in full, because of LIMIT at models/own.sql:4",
            "private": f"{BY_DAY}; a change of input 1 forces a full rebuild,"
            " because of the SQL at models/private.sql:2",
            "totals": BY_DAY,
        }.items():
            page.goto(f"{path.as_uri()}#node?id=model.shop.{name}")
            expect(page.locator(".refresh")).to_have_text(f"Refresh: {text}")
        expect(page.locator(".properties")).to_contain_text("2 added, 1 removed")
