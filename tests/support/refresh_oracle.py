"""Runs a random project's queries in a new in-memory DuckDB, without mkgen."""

import re
from collections import Counter
from typing import NamedTuple

import duckdb

from support.random_expressions import COLLATED
from support.random_inputs import SeedInput, TableInput

JINJA_REFERENCE = re.compile(r"\{\{ (?:ref\(|source\('main', )'(\w+)'\) \}\}")


class TableContents(NamedTuple):
    columns: list  # of names and types
    rows: Counter  # of each row's repr, which distinguishes 0.0 from -0.0


def connect_oracle(shop, inputs):
    """Return a connection that has the seeds and source tables, and `shop` attached read-only."""
    connection = duckdb.connect(config={"threads": 1})
    connection.execute(f"set file_search_path = '{shop.root}'")
    connection.execute(f"attach '{shop.root / 'shop.duckdb'}' as shop (read_only)")
    for item in inputs:
        if isinstance(item, SeedInput):
            reader = f"read_csv('seeds/{item.name}.csv', header = true, columns = {item.types})"
            connection.execute(f"create table {item.name} as from {reader}")
        elif isinstance(item, TableInput):
            connection.execute(f"create table {item.name} as from shop.{item.name}")
    return connection


def create_relation(connection, model):
    relation_type = "table" if model.materialization == "table" else "view"
    sql = JINJA_REFERENCE.sub(r"memory.\1", model.query.sql)
    connection.execute(f"create or replace {relation_type} {model.name} as {sql}")


def fetch_contents(connection, database, model):
    """Values that SQL leaves undefined in `model` (see `Relation.has_ties`) are normalized."""
    cursor = connection.execute(f"from {database}.{model.name}")
    columns = [(name, str(data_type)) for name, data_type, *_ in cursor.description]
    rows = cursor.fetchall()
    if model.query.has_ties:
        type_classes = model.query.columns.values()
        rows = [tuple(map(_normalize_value, row, type_classes, strict=True)) for row in rows]
    return TableContents(columns, Counter(map(repr, rows)))


def _normalize_value(value, type_class):
    if isinstance(value, float):
        return value + 0.0
    return value.lower() if value and type_class is COLLATED else value


def count_failures(connection, data_test):
    """Return the number of rows that the plain SQL of `data_test` finds in the full table."""
    column = data_test.column
    rows = f"select {column} from memory.{data_test.model} where {column} is not null"
    match data_test.test_type, data_test.arguments:
        case "not_null", _:
            sql = f"from memory.{data_test.model} where {column} is null"
        case "unique", _:
            sql = f"{rows} group by {column} having count(*) > 1"
        case "accepted_values", {"values": values}:
            sql = f"{rows} and {column}::varchar not in {tuple(values)} group by {column}"
        case "relationships", {"field": field}:
            parent = f"memory.{data_test.parent}"
            sql = f"from ({rows}) c anti join {parent} p on c.{column} = p.{field}"
    return connection.execute(f"select count(*) from ({sql})").fetchone()[0]
