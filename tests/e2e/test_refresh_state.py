"""When a table is refreshed, and what is stored between runs."""

import pytest
from support.refresh import (
    assert_matches_query,
    build_sales_project,
    expand_refs,
    format_sales_csv,
    get_refresh_record,
    list_refresh_tables,
    list_refreshed_tables,
    set_refresh_mode,
)

DAILY = "select day, sum(amount) as total from $sales as s group by 1"
NEW_FILE = {"raw/04.csv": format_sales_csv(4)}
CORRECTED_FILE = {"raw/02.csv": format_sales_csv(2, revision=1)}


def test_output_line_counts_added_and_removed_rows(shop):
    build_sales_project(shop, {})

    shop.write_files(
        {"raw/01.csv": format_sales_csv(1) + "7,a,2026-01-01,1,y\n", "raw/03.csv": None}
    )

    assert "67 rows: 1 added, 33 removed)" in shop.run_make().output


def test_delta_is_kept_until_its_readers_have_applied_it(shop):
    build_sales_project(shop, {"daily": DAILY})
    for files in (NEW_FILE, CORRECTED_FILE):
        shop.write_files(files)
        shop.run_make("sales")
    assert len(list_refresh_tables(shop, "delta")) == 2

    shop.run_make()

    assert list_refreshed_tables(shop) == {"daily"}
    assert_matches_query(shop, "daily", DAILY)
    assert list_refresh_tables(shop, "delta") == []


def test_reader_of_unchanged_columns_is_skipped_and_needs_no_delta(shop):
    build_sales_project(shop, {"daily": DAILY})
    shop.write_files(NEW_FILE)
    shop.run_make()

    shop.write_files({"raw/02.csv": format_sales_csv(2).replace("x y", "z")})
    assert shop.run_make().built_nodes == {"sales"}
    assert list_refresh_tables(shop, "delta") == []

    shop.write_files(CORRECTED_FILE)
    shop.run_make()
    assert list_refreshed_tables(shop) == {"sales", "daily"}
    assert_matches_query(shop, "daily", DAILY)


@pytest.mark.parametrize("materialized", ["source", "incremental", "table"])
def test_input_without_a_delta_is_compared_by_checksums(shop, materialized):
    set_refresh_mode(shop, "incremental")
    shop.query_rows(
        "create table loaded as select range % 5 as k, range as n from range(20)", write=True
    )
    parent = "loaded"
    if materialized != "source":
        meta = {"mkgen": {"refresh_mode": "full"}}
        shop.write_model(
            "copied", "from loaded", materialized=materialized, unique_key="n", meta=meta
        )
        parent = "{{ ref('copied') }}"
    shop.write_model("totals", f"select k, sum(n) as total from {parent} group by 1")
    shop.run_make()

    for statement in (
        "update loaded set k = null where n = 3",
        "insert into loaded values (0, 50)",
    ):
        shop.query_rows(statement, write=True)
        shop.run_make()
        assert list_refreshed_tables(shop) == {"totals"}
        assert_matches_query(shop, "totals", "select k, sum(n) as total from loaded group by 1")


@pytest.mark.parametrize(
    "statement",
    ["delete from daily where total = (select max(total) from daily)", "drop table _mkgen.{}"],
    ids=["modified table", "dropped index"],
)
def test_damage_causes_a_full_rebuild(shop, statement):
    build_sales_project(shop, {"daily": DAILY}, materialized="view")
    shop.query_rows(statement.format(*list_refresh_tables(shop)), write=True)

    shop.write_files(NEW_FILE)
    shop.run_make()

    assert list_refreshed_tables(shop) == set()
    assert_matches_query(shop, "daily", DAILY)


def test_edited_view_causes_a_full_rebuild(shop):
    build_sales_project(shop, {"daily": DAILY}, materialized="view")

    shop.write_model("sales", "from read_csv('raw/*.csv') where amount > 9", materialized="view")
    shop.write_files(NEW_FILE)
    shop.run_make()

    assert_matches_query(shop, "daily", DAILY.replace("group", "where amount > 9 group"))


def test_forced_run_and_full_mode_rebuild_in_full(shop):
    build_sales_project(shop, {"daily": DAILY})
    shop.write_files(NEW_FILE)
    assert shop.run_make("-B").built_nodes >= {"sales", "daily"}
    assert list_refreshed_tables(shop) == set()

    set_refresh_mode(shop, "full")
    shop.write_files(CORRECTED_FILE)
    assert shop.run_make().built_nodes == {"sales", "daily"}
    assert list_refreshed_tables(shop) == set() and list_refresh_tables(shop) == []


def test_auto_leaves_quick_tables_alone(shop):
    shop.write_files({"raw/01.csv": format_sales_csv(1)})
    shop.write_model("sales", "from 'raw/*.csv'")
    shop.run_make()

    shop.write_files(NEW_FILE)
    shop.run_make()

    assert list_refreshed_tables(shop) == set() and list_refresh_tables(shop) == []


def test_auto_refreshes_a_slow_table_unless_most_rows_change(shop):
    shop.write_files({f"raw/{n}.csv": f"n\n{n}\n" for n in range(10, 20)})
    # Each row takes about 0.3 s.
    sql = "select n, list_count([sha256(repeat((n + i)::text, 50000)) for i in range(2000)]) as c"
    shop.write_model("slow", f"{sql} from 'raw/*.csv'")
    shop.run_make()

    shop.write_files({"raw/20.csv": "n\n20\n"})
    shop.run_make()
    assert list_refreshed_tables(shop) == {"slow"}

    shop.write_files({f"raw/{n}.csv": f"n\n{n + 50}\n" for n in range(11, 18)})
    shop.run_make()
    assert list_refreshed_tables(shop) == set()
    assert "share of rows" in get_refresh_record(shop, "slow")["fallback"]


def test_hooks_run_on_a_fully_rebuilt_table(shop):
    build_sales_project(shop, {})
    hook = "update {{ this }} set total = total + 1"
    shop.write_model("daily", expand_refs(DAILY), post_hook=hook)
    shop.run_make()

    shop.write_files(NEW_FILE)
    shop.run_make()

    assert_matches_query(shop, "daily", DAILY.replace("sum(amount)", "sum(amount) + 1"))


def test_contract_is_enforced_on_refreshed_rows(shop):
    columns = [
        {"name": "total", "data_type": "hugeint", "constraints": [{"type": "not_null"}]},
        {"name": "day", "data_type": "date", "constraints": [{"type": "primary_key"}]},
    ]
    model = {"name": "daily", "config": {"contract": {"enforced": True}}, "columns": columns}
    shop.write_files({"models/daily.yml": str({"models": [model]})})
    build_sales_project(shop, {"daily": DAILY})

    shop.write_files(CORRECTED_FILE)
    shop.run_make()
    assert "daily" in list_refreshed_tables(shop)
    assert_matches_query(shop, "daily", f"select total, day from ({DAILY})")

    shop.write_files({"raw/09.csv": "id,shop,day,amount,note\n1,a,2026-09-01,,y\n"})
    assert "NOT NULL" in shop.run_make(ok=False).output


@pytest.mark.parametrize(
    "sql",
    [
        "select id from $sales as s limit 70",
        "select id, row_number() over () as position from $sales as s",
        "select id, row_number() over (order by (select null)) as position from $sales as s",
        "select array(select id from $sales as s) as ids",
        "select shop, string_agg(id) as ids, first(id) as first_id from $sales as s group by 1",
    ],
)
def test_new_reader_of_the_row_order_gets_that_of_a_full_rebuild(shop, sql):
    build_sales_project(shop, {"passed": "from $sales as s"})
    shop.write_files(CORRECTED_FILE)
    shop.run_make()
    assert list_refreshed_tables(shop) == {"sales", "passed"}

    shop.write_model("result", sql.replace("$sales", "{{ ref('passed') }}"))
    shop.run_make()
    assert_matches_query(shop, "result", sql)

    shop.write_files({"raw/01.csv": format_sales_csv(1, revision=1)})
    shop.run_make()
    assert_matches_query(shop, "result", sql)
    assert shop.run_make().built_nodes == set()


def test_new_reader_of_the_row_order_rebuilds_the_tables_in_between(shop):
    joined = "select s.* from read_csv('raw/*.csv') as s semi join range(1000) r(id) using (id)"
    build_sales_project(shop, {"joined": joined})
    full_mode = {"mkgen": {"refresh_mode": "full"}}
    shop.write_model("copied", "from {{ ref('joined') }}", meta=full_mode)
    shop.run_make()
    shop.write_files(CORRECTED_FILE)
    shop.run_make()

    shop.write_model("numbered", "select id, row_number() over () from {{ ref('copied') }}")
    assert shop.run_make().built_nodes == {"joined", "copied", "numbered"}

    assert_matches_query(shop, "numbered", "select id, row_number() over () from joined")
    assert shop.run_make().built_nodes == set()


def test_record_of_a_former_alias_retains_no_delta(shop):
    build_sales_project(shop, {"daily": DAILY})
    shop.write_model("daily", expand_refs(DAILY), alias="by_day")

    shop.write_files(CORRECTED_FILE)
    shop.run_make()

    assert list_refresh_tables(shop, "delta") == []
