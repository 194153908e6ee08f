"""Writes a project of random models and data tests under `refresh_mode: incremental`."""

import json
from typing import NamedTuple

import duckdb

from support.project import PROJECT
from support.random_expressions import INTEGER, TEXT, filter_scope
from support.random_inputs import TableInput, create_inputs
from support.random_queries import QueryGenerator, Relation
from support.refresh_oracle import JINJA_REFERENCE, connect_oracle, count_failures, create_relation

TABLE_COUNT = 20
MAX_ROW_COUNT = 150  # of a model, before any change
HISTORY_QUERY = (
    "select id, max(k) as k, max(s) as s from {{ source('main', 'events') }}"
    " where id is not null group by id"
)
HISTORY_FILES = [
    {
        "models/history.sql": "{{ config(materialized='incremental', unique_key='id') }}"
        + HISTORY_QUERY
    },
    {
        "snapshots/history.sql": "{% snapshot history %}"
        "{{ config(unique_key='id', strategy='check', check_cols='all') }}"
        + HISTORY_QUERY
        + "{% endsnapshot %}"
    },
]


class Model(NamedTuple):
    name: str
    materialization: str
    query: Relation

    @property
    def parents(self):
        return set(JINJA_REFERENCE.findall(self.query.sql))


class DataTest(NamedTuple):
    name: str
    test_type: str
    model: str
    column: str
    arguments: dict
    parent: str | None = None  # of a relationships test
    severity: str = "warn"


class RandomRefreshProject:
    """`models` are in dependency order. `history` is an incremental model or a snapshot."""

    def __init__(self, shop, rng):
        self.shop, self.rng = shop, rng
        self.inputs = create_inputs(shop, rng)
        self.models, self.data_tests = [], []
        self.has_history = rng.random() < 0.4
        relations = [item.relation for item in self.inputs] * 2
        with connect_oracle(shop, self.inputs) as oracle:
            if self.has_history:
                shop.write_files(rng.choice(HISTORY_FILES))
                create_relation(oracle, Model("history", "table", Relation(HISTORY_QUERY, {}, 0)))
                sql = "(select id, k, s from {{ ref('history') }})"
                relations += [Relation(sql, {"id": INTEGER, "k": INTEGER, "s": TEXT}, 25)] * 2
            while len(self.tables) < TABLE_COUNT:
                relations.append(self._add_model(oracle, relations))
            for table in self.tables:
                if rng.random() < 0.4:
                    self._add_data_test(oracle, table)
        self._write_configuration()

    @property
    def tables(self):
        return [model for model in self.models if model.materialization == "table"]

    def _add_model(self, oracle, relations):
        """Generate queries until one is valid and has a bounded, nonempty result."""
        name = f"m{len(self.models)}"
        materialization = self.rng.choices(["table", "view", "ephemeral"], [8, 1, 1])[0]
        depth = self.rng.choice([1, 1, 2, 2, 3]) if materialization == "table" else 1
        while True:
            query = QueryGenerator(self.rng, relations).generate_statement(depth)
            model = Model(name, materialization, query)
            try:
                create_relation(oracle, model)
                result = oracle.sql(f"from {name}")
                row_count = len(result.fetchall())
            except duckdb.BinderException:
                continue
            assert result.columns == list(query.columns), query.sql
            if 0 < row_count <= MAX_ROW_COUNT:
                break
        self.models.append(model)
        self.shop.write_model(name, query.sql, materialized=materialization)
        return query._replace(sql=f"{{{{ ref('{name}') }}}}", row_count=row_count)

    def _add_data_test(self, oracle, table):
        rng = self.rng
        column, type_class = rng.choice(list(table.query.columns.items()))
        test_type, arguments, parent_name = rng.choice(["not_null", "unique"]), {}, None
        parent = rng.choice(self.tables)
        fields = filter_scope(parent.query.columns, type_class)
        if fields and rng.random() < 0.4:
            test_type, parent_name = "relationships", parent.name
            arguments = {"to": f"ref('{parent.name}')", "field": rng.choice(fields)}
        elif type_class in (INTEGER, TEXT) and rng.random() < 0.4:
            sql = f"select distinct {column}::varchar from {table.name} where {column} is not null"
            values = sorted({"0", "1", *(value for (value,) in oracle.execute(sql).fetchall())})
            test_type, arguments = "accepted_values", {"values": values}
        name = f"{test_type}_{table.name}"
        data_test = DataTest(name, test_type, table.name, column, arguments, parent_name)
        # The first build must succeed. A failing relationships test does not roll a table back.
        if not parent_name and not count_failures(oracle, data_test):
            data_test = data_test._replace(severity="error")
        self.data_tests.append(data_test)

    def _write_configuration(self):
        models = []
        for test in self.data_tests:
            config = {"severity": test.severity}
            entry = {"name": test.name, "arguments": test.arguments, "config": config}
            column = {"name": test.column, "data_tests": [{test.test_type: entry}]}
            models.append({"name": test.model, "columns": [column]})
        tables = [{"name": item.name} for item in self.inputs if isinstance(item, TableInput)]
        properties = {"sources": [{"name": "main", "tables": tables}], "models": models}
        self.shop.write_files(
            {
                "dbt_project.yml": PROJECT + "    +meta: {mkgen: {refresh_mode: incremental}}\n",
                "models/properties.yml": json.dumps(properties, indent=1),
            }
        )
