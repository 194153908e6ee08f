"""The projects for incremental refresh, and the changes made to their inputs between runs."""

import subprocess
import sys
from pathlib import Path

import duckdb

from bench.projects import write_project

ORDER_MODELS = {
    "orders": "select * from {{ ref('stg_orders') }}"
    " qualify row_number() over (partition by order_id order by batch desc) = 1",
    "taxed_orders": "select o.*, o.cents * r.percent // 100 as tax from {{ ref('orders') }} as o"
    " left join {{ ref('regions') }} as r using (region)",
    "customers": "select customer_id, count(*) as orders, sum(cents + tax) as cents,"
    " median(cents) as usual_cents from {{ ref('taxed_orders') }} group by 1",
    "regions": "select 'r' || i as region, 5 + i % 20 as percent from range(50) t(i)",
}
ORDER_TESTS = "models: [{name: orders, columns: [{name: order_id, data_tests: [unique]}]}]"
# One order in a hundred replaces one of the batch before.
ORDERS_SQL = """
select {key} as order_id, {customer_key} as customer_id, batch,
    'r' || n % 50 as region, (n * 7919 + batch) % 99991 as cents
from (
    select i // {rows} as batch, if(i % 100 = 0, greatest(i - {rows} + 1, -i), i) as n
    from range({start} * {rows}, {stop} * {rows}) t(i))
"""
SEQUENTIAL_KEYS = {"key": "n", "customer_key": "n // 5"}
RANDOM_KEYS = {"key": "md5(n::text)::uuid", "customer_key": "md5('c' || n // 5)::uuid"}


def write_daily_project(root: Path, generator: Path, input_format: str, days: int, rows: int):
    """The directory `manual` has the project with manually written incremental models."""
    options = ["--input", input_format, "--rows", str(rows)]
    _run_generator(generator, root, "--days", str(days), *options)
    _run_generator(generator, root / "manual", "--days", "0", "--manual-incremental", *options)
    if input_format == "parquet":  # on which this optimizer of DuckDB 1.5.1 has an internal error
        settings = "settings: {disabled_optimizers: top_n_window_elimination}, threads:"
        profile = (root / "profiles.yml").read_text().replace("threads:", settings)
        (root / "profiles.dbt2.yml").write_text(profile)


def apply_daily_step(root: Path, run_number: int, generator: Path, step: str) -> None:
    _run_generator(generator, root, "--step", step)


def change_prices(root: Path, run_number: int, product_count: int) -> None:
    """Change the price of the first `product_count` products of the daily project."""
    path = root / "seeds/products.csv"
    header, *lines = path.read_text().splitlines()
    changed = [f"{line.rpartition(',')[0]},{run_number}" for line in lines[:product_count]]
    path.write_text("\n".join([header, *changed, *lines[product_count:]]))


def write_orders_project(root: Path, keys: dict, batch_count: int, rows: int, is_table: bool):
    """Each batch is a Parquet file, or with `is_table`, rows that another program has loaded."""
    source = "raw_orders" if is_table else "'raw/*/*.parquet'"
    staging = "{{ config(materialized='view') }} select * from " + source
    files = {"models/tests.yml": ORDER_TESTS}
    write_project(root, ORDER_MODELS | {"stg_orders": staging}, files)
    _write_batches(root, range(batch_count), keys, rows, is_table)


def add_order_batch(
    root: Path, run_number: int, keys: dict, batch_count: int, rows: int, is_table: bool
) -> None:
    batch = batch_count + run_number - 1
    _write_batches(root, range(batch, batch + 1), keys, rows, is_table)


def _write_batches(root: Path, batches: range, keys: dict, rows: int, is_table: bool) -> None:
    def format_query(start: int, stop: int) -> str:
        return ORDERS_SQL.format(start=start, stop=stop, rows=rows, **keys)

    with duckdb.connect(str(root / "shape.duckdb") if is_table else ":memory:") as connection:
        if is_table:
            query = format_query(batches.start, batches.stop)
            connection.execute(f"create table if not exists raw_orders as {query} limit 0")
            connection.execute(f"insert into raw_orders {query}")
            return
        for batch in batches:
            path = root / f"raw/{batch // 1000:03}/{batch:06}.parquet"
            path.parent.mkdir(parents=True, exist_ok=True)
            connection.sql(format_query(batch, batch + 1)).write_parquet(str(path))


def _run_generator(generator: Path, root: Path, *options: str) -> None:
    subprocess.run([sys.executable, generator, root, *options], check=True)
