"""The documentation site that `make docs` writes, tested in a browser."""

import json
import random
import re

import pytest
from playwright.sync_api import expect
from support.browser import launch_chromium, open_page
from support.project import TempProject

from mkgen.site.layout import compute_layout

SITE_PATH = "target/docs/index.html"
IMAGE = '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1" onload="alert(6)"/>'
FILES = {
    "raw/orders.csv": "id,cents,buyer\n1,250,Marigold\n2,400,Thistle\n3,400,Thistle\n",
    "seeds/rates.csv": "code,rate\nZorkmid,2\n",
    "models/docs.md": """
        {% docs __overview__ %}# Welcome{% enddocs %}
        {% docs amount %}In **euros**, before tax.{% enddocs %}
        """,
    "models/staging/stg_orders.sql": """
        {{ config(materialized='view', tags=['daily']) }}
        with raw as (select * from {{ source('till', 'orders') }})
        select id, cents / 100 as amount, buyer from raw
        """,
    "models/staging/priced.sql": """
        {{ config(materialized='ephemeral') }}
        select o.*, o.amount * rate as local from {{ ref('stg_orders') }} o, {{ ref('rates') }}
        """,
    "models/marts/orders.sql": """
        {{ config(materialized='incremental', unique_key='id', tags=['daily']) }}
        select * from {{ ref('priced') }}
        {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}
        """,
    "models/marts/revenue.sql": "select sum(local) as total from {{ ref('orders') }}",
    "models/marts/buyers.sql": "select buyer from {{ ref('stg_orders') }}",
    "models/marts/spread.sql": "select columns('am.*') from {{ ref('stg_orders') }}",
    "models/marts/broken.sql": "select buyer::int as n from {{ ref('stg_orders') }}",
    "snapshots/history.sql": """
        {% snapshot history %}
        {{ config(unique_key='id', strategy='check', check_cols='all') }}
        select id, buyer from {{ ref('stg_orders') }}
        {% endsnapshot %}
        """,
    "models/schema.yml": """
        sources:
          - name: till
            tables: [{name: orders, meta: {external_location: raw/orders.csv}}]
        models:
          - name: orders
            description: One row for each *sale*.
            columns:
              - {name: id, data_tests: [unique]}
              - name: amount
                description: '{{ doc("amount") }}'
                data_tests: [{unique: {config: {severity: warn}}}]
          - name: buyers
            columns: [{name: buyer, data_tests: [unique]}]
        exposures:
          - {name: board, type: dashboard, owner: {name: Finance}, depends_on: ["ref('revenue')"]}
        """,
}
ALL_NODE_NAMES = (
    "till.orders rates stg_orders priced orders revenue buyers spread broken history board fresh"
)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture(scope="module")
def site_path(tmp_path_factory):
    """A project with a node in every state."""
    shop = TempProject(tmp_path_factory.mktemp("site"))
    shop.write_files(FILES)
    shop.run_make("-k -j4", ok=False)
    shop.write_files(
        {"models/marts/revenue.sql": "select max(local) as total from {{ ref('orders') }}"}
    )
    shop.write_model("fresh", "select 1 as one")
    assert SITE_PATH in shop.run_make("docs").output
    return shop.root / SITE_PATH


def read_site_nodes(path):
    match = re.search(r'<script type="application/json" id="data">(.*?)</script>', path.read_text())
    return {node["name"]: node for node in json.loads(match[1])["nodes"]}


def locate_card(page, name):
    return page.locator(".card").filter(has=page.locator("b").get_by_text(name, exact=True))


def get_card_names(page):
    return set(page.locator(".card b").all_text_contents())


def test_the_graph_shows_each_state_and_its_reason(browser, site_path):
    states = {"rates": "current", "orders": "warned", "buyers": "failed", "broken": "failed"}
    states |= {"revenue": "stale", "fresh": "never_built", "priced": "not_buildable"}
    with open_page(browser, site_path) as page:
        for name, state in states.items():
            expect(locate_card(page, name)).to_have_class(f"card {state}")
        assert get_card_names(page) == set(ALL_NODE_NAMES.split())
        locate_card(page, "revenue").click()
        expect(page.locator(".panel")).to_contain_text("its SQL changed")
        page.get_by_role("link", name="Focus").click()
        expect(page.locator(".card b")).to_have_text(["orders", "revenue", "board"])
        page.get_by_role("link", name="Whole graph").click()
        page.get_by_role("button", name="Failed").click()
        assert get_card_names(page) == {"buyers", "broken"}


SELECTIONS = {
    "orders": "orders",
    "b*": "buyers broken board",
    "tag:daily": "stg_orders orders",
    "path:models/staging": "stg_orders priced",
    "staging": "stg_orders priced",
    "+priced": "till.orders stg_orders rates priced",
    "orders+": "orders revenue board",
    "1+revenue+1": "orders revenue board",
    "rates fresh": "rates fresh",
    "tag:daily,models/marts": "orders",
    "source:till+1": "till.orders stg_orders",
    "@revenue": "till.orders stg_orders rates priced orders revenue board",
    "config.materialized:view": "stg_orders",
}


def test_selectors_filter_the_graph(browser, site_path):
    with open_page(browser, site_path) as page:
        for selector, names in SELECTIONS.items():
            page.fill("#select", selector)
            assert get_card_names(page) == set(names.split()), selector
        page.fill("#select", "orders+")
        page.fill("#exclude", "board")
        page.reload()
        expect(page.locator(".card b")).to_have_text(["orders", "revenue"])
        for selector, notice in {"colour:red": "not “colour”", "(": "Nothing matches"}.items():
            page.fill("#select", selector)
            expect(page.locator(".notice")).to_contain_text(notice)


def test_a_search_result_opens_the_model_page(browser, site_path):
    with open_page(browser, site_path) as page:
        page.fill("#search", "each sale")
        page.press("#search", "Enter")
        expect(page.locator("h1")).to_have_text("orders")
        expect(page.locator(".prose em")).to_have_text("sale")
        expect(page.locator("td strong")).to_have_text("euros")
        expect(page.locator(".properties")).to_contain_text("Rows3Last built")
        expect(page.locator("tr", has=page.locator(".name", has_text="amount"))).to_contain_text(
            "DOUBLE"
        )
        expect(page.locator("tr", has_text="amount has no duplicates")).to_contain_text("Warned")
        expect(page.locator("pre.code")).to_contain_text("{{ ref('priced') }}")
        page.get_by_role("button", name="Compiled").click()
        expect(page.locator("pre.code")).to_contain_text('"shop"."main"."stg_orders"')


def test_column_lineage_shows_both_directions_and_incomplete_nodes(browser, site_path):
    with open_page(browser, site_path, "#node?id=model.shop.orders") as page:
        page.locator("a.name", has_text="local").click()
        expect(page.locator(".upstream .column")).to_have_text(
            ["priced.local", "stg_orders.amount", "rates.rate", "till.orders.cents"]
        )
        expect(page.locator(".downstream .column")).to_have_text(["revenue.total"])
        page.locator(".upstream").get_by_text("stg_orders.").click()
        expect(page.locator(".lineage .warning")).to_contain_text("spread")
        page.locator(".lineage .warning a").click()
        expect(page.locator("p.warning")).to_contain_text("COLUMNS(...) is not followed")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_opens(browser, site_path, scheme):
    with open_page(browser, site_path, color_scheme=scheme) as page:
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)
        for name in ALL_NODE_NAMES.split():
            page.locator("#node-list").get_by_text(name, exact=True).click()
            expect(page.locator("h1")).to_have_text(name)
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("h1")).to_have_text("Welcome")
        page.get_by_role("link", name="Last run").click()
        expect(page.locator(".timeline .bar.failed").first).to_be_visible()


def test_the_critical_path_is_the_longest_chain(browser, shop):
    intervals = {"a": (0, 1), "slow": (1, 6), "quick": (1, 2), "alone": (0, 5), "z": (6, 7)}
    for name, parents in {
        "a": "",
        "slow": "a",
        "quick": "a",
        "alone": "",
        "z": "slow quick",
    }.items():
        shop.write_model(
            name,
            "select 1 as n"
            + "".join(f" -- {{{{ ref('{parent}') }}}}" for parent in parents.split()),
        )
    shop.run_make()
    path = shop.root / "target/run_results.json"
    run = json.loads(path.read_text())
    for result in run["results"]:
        start, end = (
            f"2026-01-01T00:00:0{t}Z" for t in intervals[result["unique_id"].split(".")[2]]
        )
        result["timing"] = [{"name": "execute", "started_at": start, "completed_at": end}]
    path.write_text(json.dumps(run))
    shop.run_make("docs")
    with open_page(browser, shop.root / SITE_PATH, "#run") as page:
        expect(page.locator(".step .link")).to_have_text(["a", "slow", "z"])
        expect(page.locator(".properties")).to_contain_text("Critical path7 sWork13 s")


def test_the_site_contains_no_row_data(site_path):
    assert "Marigold" in (site_path.parent.parent / "run_results.json").read_text()
    assert not re.search("Marigold|Thistle|Zorkmid", site_path.read_text())


def test_docs_neither_run_nor_require_a_build(browser, shop):
    shop.write_files(FILES)
    shop.run_command("mkgen docs generate")
    assert not (shop.root / "shop.duckdb").exists()
    assert (shop.root / "target/manifest.json").exists()
    nodes = read_site_nodes(shop.root / SITE_PATH)
    assert {node["state"] for node in nodes.values()} == {"never_built", "not_buildable"}
    assert [column["name"] for column in nodes["orders"]["columns"]] == [
        "id",
        "amount",
        "buyer",
        "local",
    ]
    with open_page(browser, shop.root / SITE_PATH, "#run") as page:
        expect(page.locator(".page")).to_contain_text("No run is on record")


def test_a_project_without_nodes_has_a_site(browser, shop):
    shop.run_command("mkgen docs")
    with open_page(browser, shop.root / SITE_PATH) as page:
        expect(page.locator(".total")).to_have_text("0 of 0 nodes")


def test_the_site_omits_secrets_and_query_results(shop):
    env = {"API_KEY": "quince-4471", "BUCKET": "medlar-bucket", "DBT_ENV_SECRET_X": "damson-9"}
    shop.write_files({"seeds/people.csv": "name\nMarigold\n"})
    shop.write_model(
        "keyed", "select '{{ env_var('API_KEY') | reverse }}' as k", materialized="ephemeral"
    )
    shop.write_model("child", "select * from {{ ref('keyed') }}")
    shop.write_model(
        "from_var", "select '{{ var('api_token') }}' as t, 'pg://me:sloe-77@db/x' as u -- damson-9"
    )
    shop.write_model("uppercased", "select '{{ var('api_token') | upper }}' as t")
    shop.write_model("unnamed", "select '{{ env_var('API_KEY') }}'")
    shop.write_model("listed", "select * from {{ source('far', 'files') }}")
    shop.write_model(
        "queried",
        """
        {% set rows = run_query('select name from ' ~ ref('people')) %}
        select name = '{{ rows[0][0] if execute }}' as first from {{ ref('people') }}
        """,
    )
    shop.write_files(
        {
            "medlar-bucket/a.csv": "n\n1\n",
            "models/schema.yml": """
                sources:
                  - name: far
                    description: In {{ env_var('BUCKET') }}
                    tables:
                      - name: files
                        meta: {external_location: "{{ env_var('BUCKET') }}/a.csv"}
                """,
        }
    )
    shop.write_model(
        "enum_typed", "select name::enum('{{ 'Mari' ~ 'gold' }}') as name from {{ ref('people') }}"
    )
    shop.run_make("VARS='{api_token: rowan-31}'", env=env)
    shop.write_model("enum_typed", "select name from {{ ref('people') }}")
    shop.run_make("docs VARS='{api_token: rowan-31}'", env=env)

    text, nodes = (shop.root / SITE_PATH).read_text(), read_site_nodes(shop.root / SITE_PATH)
    assert not re.search("quince|ecniuq|medlar|damson|rowan|ROWAN|sloe|Marigold", text)
    assert "API_KEY" in nodes["child"]["redaction_reason"]
    assert "'$BUCKET/a.csv'" in nodes["listed"]["sql"]
    assert "results of queries" in nodes["queried"]["redaction_reason"]
    assert nodes["queried"]["columns"][0]["sources"][0][1] == "name"


def test_a_regenerated_site_reflects_database_and_environment_changes(shop):
    names = "{{ adapter.get_columns_in_relation(ref('orders')) | map(attribute='name') | join }}"
    shop.write_model("orders", "select 1 as a")
    shop.write_model("copied", f"select {names} from {{{{ ref('orders') }}}}")
    shop.write_model("keyed", "select '{{ env_var('API_KEY', 'none') }}' as k")
    shop.run_make("all docs", env={"API_KEY": ""})
    assert read_site_nodes(shop.root / SITE_PATH)["copied"]["sql"].startswith("select a from")

    shop.write_model("orders", "select 1 as b")
    shop.run_make("all docs", env={"API_KEY": "abc"})

    nodes = read_site_nodes(shop.root / SITE_PATH)
    assert nodes["copied"]["sql"].startswith("select b from")
    assert "API_KEY" in nodes["keyed"]["redaction_reason"]


def test_markup_in_names_and_descriptions_is_escaped(browser, shop):
    markup = "</script><img src=x onerror=alert(1)><script>alert(2)</script><!--"
    links = "[a](javascript:alert(3)) [b](JaVa&#83;cript:alert(4)) [c](data:text/html,x)"
    images = "![far](https://example.com/x.png) ![out](assets/../out.svg) ![in](assets/in.svg)"
    column = {"name": markup, "description": markup, "data_tests": ["not_null"], "quote": True}
    model = {"name": "m", "description": f"{markup}\n\n{links} {images}", "columns": [column]}
    exposure = {"name": "e", "type": "ml", "url": "javascript:alert(5)", "owner": {"name": markup}}
    shop.write_files(
        {
            "dbt_project.yml": "name: shop\nprofile: shop\nasset-paths: [assets]\n",
            "assets/in.svg": IMAGE,
            "out.svg": IMAGE,
            "models/schema.yml": json.dumps({"models": [model], "exposures": [exposure]}),
        }
    )
    shop.write_model("m", f'select 1 as "{markup}"', tags=[markup])
    shop.run_make("all docs")
    with open_page(browser, shop.root / SITE_PATH, "#node?id=model.shop.m") as page:
        expect(page.locator("a.name")).to_have_text(markup)
        page.locator("a.name").click()
        expect(page.locator(".lineage .card b")).to_contain_text(markup)
        expect(page.locator("article > .prose")).to_contain_text(markup)
        expect(page.locator("img")).to_have_count(1)
        assert page.locator("img[alt=in]").evaluate("image => image.naturalWidth") == 1
        expect(page.locator("article > .prose a")).to_have_text(["far", "out"])
        page.locator("#node-list").get_by_text("e", exact=True).click()
        expect(page.locator(".properties")).to_contain_text("javascript:alert(5)")
        expect(page.locator(".properties a")).to_have_count(0)


def generate_parents(node_count, seed):
    generator = random.Random(seed)
    candidates = [[f"m{parent}" for parent in range(index * 3 // 4)] for index in range(node_count)]
    return {
        f"m{index}": generator.sample(parent_names, min(len(parent_names), generator.randrange(3)))
        for index, parent_names in enumerate(candidates)
    }


@pytest.mark.parametrize(("node_count", "seed"), [(1, 0), (12, 1), (60, 2), (300, 3), (2000, 4)])
def test_layout_has_forward_edges_and_unique_positions(node_count, seed):
    parents = generate_parents(node_count, seed)
    positions, bend_points = compute_layout(parents)
    assert len(set(positions.values())) == node_count
    assert not bend_points or set(bend_points) == {
        (parent, node) for node, parent_names in parents.items() for parent in parent_names
    }
    assert all(
        positions[parent][0] < positions[node][0]
        for node, parent_names in parents.items()
        for parent in parent_names
    )
    assert all(
        len(points) == positions[child][0] - positions[parent][0] - 1
        for (parent, child), points in bend_points.items()
    )


def test_a_large_graph_creates_cards_only_inside_the_viewport(browser, shop):
    for name, parent_names in generate_parents(600, 5).items():
        shop.write_model(
            name,
            "select 1 as n" + "".join(f" -- {{{{ ref('{parent}') }}}}" for parent in parent_names),
        )
    shop.run_command("mkgen docs")
    with open_page(browser, shop.root / SITE_PATH) as page:
        expect(page.locator(".total")).to_have_text("600 of 600 nodes")
        expect(page.locator(".card")).to_have_count(0)
        for _ in range(6):
            page.get_by_role("button", name="Zoom in").click()
        expect(page.locator(".card").first).to_be_attached()
        boxes = page.locator(".card").evaluate_all("all => all.map(c => c.getBoundingClientRect())")
        assert len(boxes) < 200
        for index, box in enumerate(boxes):
            for other in boxes[:index]:
                overlaps_horizontally = (
                    box["left"] < other["right"] and other["left"] < box["right"]
                )
                assert not (
                    overlaps_horizontally
                    and box["top"] < other["bottom"]
                    and other["top"] < box["bottom"]
                )
