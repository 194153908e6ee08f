"""Which queries are refreshed incrementally. Either way, a table equals its query."""

import pytest
from support.refresh import (
    SHOPS,
    assert_matches_query,
    build_sales_project,
    format_sales_csv,
    get_refresh_record,
    list_refreshed_tables,
)

STEPS = {
    "added file": {"raw/04.csv": format_sales_csv(4)},
    "corrected file": {"raw/02.csv": format_sales_csv(2, revision=1)},
    "copied and removed files": {"raw/05.csv": format_sales_csv(4), "raw/01.csv": None},
    "changed seed": {"seeds/shops.csv": SHOPS.replace("b,north", "d,west")},
    "file and seed": {"raw/05.csv": None, "seeds/shops.csv": SHOPS},
}
INCREMENTAL_QUERIES = {
    "filtered": "select id, amount * 2 as doubled from $sales as s where amount > 0",
    "one_column": "select shop from $sales as s",
    "unnested": "select id, unnest(string_split(note, ' ')) as word from $sales as s",
    "lateral": "select id, word from $sales as s, unnest(string_split(note, ' ')) as w(word)",
    "word_counts": "select word, count(*) as n from"
    " (select upper(unnest(string_split(note, ' '))) as word from $sales as s) group by 1",
    "lateral_counts": "select word, day, sum(amount) as total"
    " from $sales as s, unnest(string_split(note, ' ')) as w(word) group by all",
    "renamed": "select distinct * exclude (id, amount, note) rename (shop as day, day as shop)"
    " from $sales as s",
    "null_safe_join": "select a.id, b.n from $sales a join (select region, count(*) as n"
    " from $sales s left join $shops using (shop) group by 1) b"
    " on a.note is not distinct from b.region",
    "spine": "select id, day from range(390, 440) as r(id) left join $sales as s using (id)",
    "spine_totals": "select r.n, sum(amount) as total"
    " from generate_series(0, 90) as r(n) left join $sales as s on s.amount = r.n group by 1",
    "timestamp_join": "select a.id, b.n from $sales a join (select day::timestamp as moment,"
    " count(*) as n from $sales as s group by 1) b on a.day = b.moment",
    "literal_column": "select small * factor as product, count(*) as n"
    " from (select 10000 as factor, amount::smallint as small from $sales as s) group by 1",
    "unioned": "select id from $sales as s union select amount from $sales as s",
    "union_all": "select id, shop from $sales as s union all select null, shop from $shops",
    "by_name": "select id, shop from $sales as s union all by name select * from $shops",
    "joined": "select s.id, p.region from $sales s join $shops p on s.shop = p.shop",
    "comma_join": "select id, region from $sales s, $shops p where s.shop = p.shop",
    "left_joined": "select s.*, p.region from $sales s left join $shops p using (shop)",
    "anti_joined": "select s.* from $sales s anti join $shops p on p.shop = s.shop",
    "self_joined": "select a.id, b.day from $sales a join $sales b on a.id = b.id + 100",
    "by_lookup": "select region, day, sum(amount) as total"
    " from $sales s left join $shops using (shop) group by all",
    "by_nullable_key": "select region, count(*) as n"
    " from $sales s left join $shops using (shop) group by 1",
    "by_expression": "select date_trunc('month', day) as month, median(amount) as middle,"
    " list(amount order by amount) as amounts from $sales as s group by 1",
    "monthly": "with daily as (select day, sum(amount) as total from $sales as s group by day)"
    " select month(day) as month, max(total) as best from daily group by 1",
    "aggregate_lookup": "select p.*, t.total from $shops p left join"
    " (select shop, sum(amount) as total from $sales as s group by 1) t on t.shop = p.shop",
    "join_on_maximum": "select s.id from $sales s join (select shop, max(amount) as most"
    " from $sales as s group by 1) m on m.most = s.amount and m.shop = s.shop",
    "distinct_rows": "select distinct shop, day from $sales as s",
    "hidden_partition": "select id, sum(amount) over (partition by shop order by day) as so_far"
    " from $sales as s",
    "named_window": "select shop, rank() over w as position from $sales as s"
    " window w as (partition by shop order by amount)",
    "shadowed_partition": "select id // 10 as id, amount from $sales as s"
    " qualify rank() over (partition by id order by day desc) = 1",
    "deduplicated": "with latest(id, day) as (select id, day from $sales as s qualify"
    " rank() over (partition by id order by day desc) = 1)"
    " select day, count(*) as n from latest group by day",
    "guarded_cast": "select note::int as code, count(*) as n from $sales as s"
    " where note similar to '[0-9]+' group by 1",
    "float_key": "select amount * 0.0::double as zero, id from $sales as s",
}
# The second item is part of the reason that is recorded.
FULL_QUERIES = {
    "total": ("select count(*) as n from $sales as s", "an aggregate of all rows"),
    "macro_total": ("select wavg(id, 1) as mean from $sales as s", "an aggregate of all rows"),
    "constant_key": ("select 'x' as x, count(*) from $sales as s group by all", "GROUP BY"),
    "top_rows": ("select amount from $sales as s order by amount desc limit 5", "LIMIT"),
    "sorted_rows": ("with s as (from $sales as s order by id) from s", "ORDER BY"),
    "share": ("select id, id / sum(id) over () as share from $sales as s", "PARTITION BY"),
    "above_mean": ("from $sales as s where id > (select avg(id) from $sales as s)", "subquery"),
    "dropped_key": ("select count(*) as n from $sales as s group by day", "GROUP BY"),
    "rolled_up": ("select day, count(*) from $sales as s group by rollup (day)", "ROLLUP"),
    "full_join": ("select id from $sales s full join $shops using (shop)", "FULL JOIN"),
    "zipped": (
        "select word, count(*) from (select unnest(string_split(note, ' ')) as word,"
        " unnest([1, 2, 3]) from $sales as s) group by 1",
        "no key column",
    ),
    "outer_aggregate": ("select (select max(s.id)) as most from $sales as s", "aggregate"),
    "values_using": (
        "select id, count(day) as n from (values (101), (205)) as v(id)"
        " left join $sales as s using (id) group by 1",
        "GROUP BY",
    ),
    "replaced_name": (
        "select distinct id from (select distinct on (shop) * replace (day as shop)"
        " from $sales as s order by shop, id)",
        "DISTINCT ON",
    ),
    "collated": ("select distinct upper(shop collate nocase) as s from $sales as s", "COLLATE"),
    "implicit_cast": (
        "select a.id from $sales a join $sales b on a.amount = b.amount::double and a.id > b.id",
        "like types",
    ),
}


@pytest.mark.parametrize("materialized", ["table", "view"])
def test_listed_queries_are_refreshed_incrementally(shop, materialized):
    build_sales_project(shop, INCREMENTAL_QUERIES, materialized=materialized)

    for step_name, files in STEPS.items():
        shop.write_files(files)
        built_names = shop.run_make().built_nodes & INCREMENTAL_QUERIES.keys()

        assert built_names and built_names <= list_refreshed_tables(shop), step_name
        for name, sql in INCREMENTAL_QUERIES.items():
            assert_matches_query(shop, name, sql)
    assert shop.run_make().built_nodes == set()


def test_unproven_queries_are_rebuilt_in_full_with_a_reason(shop):
    build_sales_project(shop, {name: sql for name, (sql, _) in FULL_QUERIES.items()})

    shop.write_files(STEPS["corrected file"])
    shop.run_make()

    assert list_refreshed_tables(shop) == {"sales"}
    for name, (sql, reason) in FULL_QUERIES.items():
        assert_matches_query(shop, name, sql)
        assert reason in get_refresh_record(shop, name)["fallback"], name


def test_unproven_part_is_constant_while_its_input_is_unchanged(shop):
    sql = "select id from $sales as s where shop in (select max(shop) from $shops)"
    build_sales_project(shop, {"result": sql})

    shop.write_files(STEPS["corrected file"])
    shop.run_make()
    assert "result" in list_refreshed_tables(shop)
    assert_matches_query(shop, "result", sql)

    shop.write_files(STEPS["changed seed"])
    shop.run_make()
    assert "result" not in list_refreshed_tables(shop)
    assert_matches_query(shop, "result", sql)


def test_output_without_a_key_follows_the_delta(shop):
    sql = "select amount * length(region) as product from $sales as s join $shops using (shop)"
    build_sales_project(shop, {"result": sql})

    shop.write_files(STEPS["copied and removed files"])
    shop.run_make()

    assert "result" in list_refreshed_tables(shop)
    assert_matches_query(shop, "result", sql)


def test_macro_with_a_window_forces_a_full_rebuild(shop):
    shop.query_rows("create macro share(x) as x / sum(x) over ()", write=True)
    sql = "select id, share(id) as part from $sales as s"
    build_sales_project(shop, {"result": sql})

    shop.write_files(STEPS["added file"])
    shop.run_make()

    assert list_refreshed_tables(shop) == {"sales"}
    assert_matches_query(shop, "result", sql)
