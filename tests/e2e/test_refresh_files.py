"""A refresh reads some files of a glob exactly as a full rebuild would read them."""

import zipfile

import duckdb
import pytest
from support.refresh import (
    assert_matches_query,
    build_sales_project,
    format_sales_csv,
    list_refresh_tables,
    list_refreshed_tables,
    set_refresh_mode,
)


def build_reader_project(project, files, sql):
    set_refresh_mode(project, "incremental")
    project.write_files(files)
    project.write_model("result", sql)
    project.run_make()


def apply_change(project, files, sql):
    """Return whether `result` was refreshed incrementally."""
    project.write_files(files)
    project.run_make()
    assert_matches_query(project, "result", sql)
    return "result" in list_refreshed_tables(project)


@pytest.mark.parametrize(
    "sql",
    [
        "select * from 'raw/*.csv'",
        "select * from read_csv('./raw/*.csv', filename = true)",
        "select origin, count(*) as n from read_csv('raw/*.csv', filename = 'origin') group by 1",
        "select *, filename from read_csv('raw/*.csv')",
        "select * from read_csv(['raw/*.csv', 'raw/02*.csv'], union_by_name = true)",
    ],
)
def test_reader_options_apply_to_changed_files(shop, sql):
    build_reader_project(shop, {f"raw/0{n}.csv": format_sales_csv(n) for n in (1, 2, 3)}, sql)

    assert apply_change(shop, {"raw/02 it's [new].csv": format_sales_csv(4)}, sql)
    assert apply_change(shop, {"raw/03.csv": None, "raw/09.csv": format_sales_csv(3)}, sql)
    assert apply_change(shop, {"raw/01.csv": None}, sql)


def test_hive_partitions_and_parquet_files(shop):
    def write_partition(day):
        path = shop.root / f"raw/day={day}/part.parquet"
        path.parent.mkdir(parents=True)
        duckdb.execute(f"copy (select range as n from range(5)) to '{path}'")

    sql = "select day, sum(n) as total from read_parquet('raw/*/*.parquet') group by 1"
    write_partition(1)
    build_reader_project(shop, {}, sql)

    write_partition(2)
    assert apply_change(shop, {}, sql)
    write_partition("unknown")  # makes the column text
    assert not apply_change(shop, {}, sql)


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_file_after_the_sample_gets_the_types_of_the_sample(shop, suffix):
    def format_file(value):
        return f"code\n{value}\n" if suffix == "csv" else f'{{"code": {value}}}\n'

    sql = f"select * from 'raw/*.{suffix}'"
    files = {f"raw/{n:02}.{suffix}": format_file("1.5" if n == 5 else n) for n in range(40)}
    build_reader_project(shop, files, sql)

    assert apply_change(shop, {f"raw/50.{suffix}": format_file(7)}, sql)
    assert not apply_change(shop, {f"raw/05.{suffix}": format_file(5)}, sql)


def test_view_is_recreated_only_for_a_file_of_the_sample(shop):
    shop.write_files({f"raw/{n:02}.csv": f"code\n{n}\n" for n in range(40)})
    shop.write_model("codes", "from 'raw/*.csv'", materialized="view")
    shop.write_model("total", "select count(*) as n from {{ ref('codes') }}")
    shop.run_make()

    shop.write_files({"raw/50.csv": "code\n50\n"})
    assert shop.run_make().built_nodes == {"total"}
    assert shop.query_rows("from total") == [(41,)]

    shop.write_files({"raw/03.csv": "code\nthree\n"})
    assert shop.run_make().built_nodes == {"codes", "total"}


def test_date_format_of_a_new_first_file_applies_to_unchanged_files(shop):
    sql = "select * from 'raw/*.csv'"
    files = {"raw/1.csv": "n,day\n1,25/01/2026\n", "raw/2.csv": "n,day\n2,03/04/2026\n"}
    build_reader_project(shop, files, sql)

    assert apply_change(shop, {"raw/3.csv": "n,day\n3,05/06/2026\n"}, sql)
    assert not apply_change(shop, {"raw/1.csv": "n,day\n1,01/25/2026\n"}, sql)


def test_new_column_under_union_by_name_rebuilds_in_full(shop):
    sql = "select * from read_csv('raw/*.csv', union_by_name = true)"
    build_reader_project(shop, {"raw/1.csv": "a,b\n1,2\n"}, sql)

    assert apply_change(shop, {"raw/2.csv": "b\n3\n"}, sql)
    assert not apply_change(shop, {"raw/3.csv": "a,c\n4,5\n"}, sql)
    assert not apply_change(shop, {"raw/3.csv": None}, sql)


def test_malformed_file_fails_and_keeps_the_table(shop):
    build_sales_project(shop, {})
    rows = shop.query_rows("from sales order by all")

    shop.write_files({"raw/09.csv": "other,columns\n1,2\n"})
    assert "09.csv" in shop.run_make(ok=False).output
    assert shop.query_rows("from sales order by all") == rows

    shop.write_files({"raw/09.csv": format_sales_csv(9)})
    shop.run_make()
    assert list_refreshed_tables(shop) == {"sales"}


def test_dropped_columns_are_stored_nowhere(shop):
    sql = (
        "select day, amount from 'raw/*.csv'"
        " qualify row_number() over (partition by email, phone order by day) = 1"
    )
    header = "email,phone,day,amount\n"
    build_reader_project(shop, {"raw/1.csv": f"{header}ann@x.test,5550100,2026-01-01,1\n"}, sql)

    assert apply_change(shop, {"raw/2.csv": f"{header}bob@x.test,5550101,2026-01-02,2\n"}, sql)

    paths = [shop.root / "shop.duckdb", *(shop.root / "target").rglob("*")]
    assert not any(b"@x.test" in path.read_bytes() for path in paths if path.is_file())
    tables = shop.query_rows("select schema_name, table_name from duckdb_tables()")
    values = {
        v for name in tables for row in shop.query_rows(f"from {'.'.join(name)}") for v in row
    }
    assert len(tables) > 2 and not values & {5550100, 5550101, "ann@x.test", "bob@x.test"}


def test_file_in_a_listed_directory_is_read(shop):
    sql = "select * from read_csv(['raw/*.csv', 'more'])"
    build_reader_project(shop, {"raw/1.csv": "n\n1\n", "more/1.csv": "n\n2\n"}, sql)

    apply_change(shop, {"more/2.csv": "n\n3\n", "raw/2.csv": "n\n4\n"}, sql)

    assert shop.query_rows("select sum(n) from result") == [(10,)]


def test_declared_columns_are_refreshed(shop):
    sql = "select * from read_csv('raw/*.csv', columns = {n: 'smallint'}, header = true)"
    build_reader_project(shop, {"raw/1.csv": "n\n1\n"}, sql)

    assert apply_change(shop, {"raw/2.csv": "n\n2\n"}, sql)


def test_remote_file_is_rebuilt_in_full(shop):
    with zipfile.ZipFile(shop.root / "data.zip", "w") as archive:
        archive.writestr("a/1.csv", "n\n1\n")
    output = {
        "type": "duckdb",
        "path": "shop.duckdb",
        "filesystems": [{"fs": "zip", "fo": "data.zip"}],
    }
    shop.write_files({"profiles.yml": str({"shop": {"target": "dev", "outputs": {"dev": output}}})})

    build_reader_project(shop, {}, "select * from read_csv('zip://a/1.csv')")

    assert shop.query_rows("from result") == [(1,)] and list_refresh_tables(shop) == []
