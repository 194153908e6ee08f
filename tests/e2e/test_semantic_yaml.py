"""Semantic models and metrics that are nested in a model, as dbt 1.12 allows."""

import json
import subprocess
from pathlib import Path

import jsonschema
from support.dbt_reference import DBT, PRINT_SCHEMAS, needs_dbt, read_artifact

PROJECT = {
    "models/orders.sql": "select 1 as id, 2 as buyer_id, date '2024-01-01' as day, 3 as amount",
    "models/days.sql": "select date '2024-01-01' as date_day",
    "models/schema.yml": """
        models:
          - name: days
            time_spine: {standard_granularity_column: date_day}
            columns: [{name: date_day, granularity: day}]
          - name: orders
            description: All orders.
            semantic_model: {name: sales, config: {meta: {team: a}}}
            agg_time_dimension: sold_on
            columns:
              - {name: id, entity: {name: sale, type: primary}, data_tests: [unique]}
              - {name: buyer_id, entity: foreign}
              - {name: day, granularity: day, dimension: {type: time, name: sold_on}}
              - {name: amount, description: In cents., dimension: categorical}
            derived_semantics:
              dimensions: [{name: is_large, type: categorical, expr: amount > 2}]
              entities: [{name: pair, type: foreign, expr: id + buyer_id}]
            metrics:
              - {name: revenue, type: simple, agg: sum, expr: amount}
              - name: large_sales
                type: simple
                agg: count
                expr: 1
                hidden: true
                filter: "{{ Dimension('sale__is_large') }}"
                non_additive_dimension: {name: sold_on, window_agg: max, group_by: [buyer_id]}
              - {name: plain_sales, type: simple, agg: count, expr: id}
              - {name: running, type: cumulative, input_metric: revenue, grain_to_date: week}
        metrics:
          - {name: average, type: ratio, numerator: revenue, denominator: large_sales}
          - name: growth
            type: derived
            expr: revenue - earlier
            input_metrics: [{name: revenue}, {name: revenue, alias: earlier, offset_window: 1 day}]
          - name: upsell
            type: conversion
            entity: buyer_id
            calculation: conversion_rate
            base_metric: plain_sales
            conversion_metric: plain_sales
        saved_queries:
          - {name: daily, query_params: {metrics: [growth]}}
    """,
}
EXPECTED_PARENTS = {
    "semantic_model.shop.sales": ["model.shop.orders"],
    "metric.shop.revenue": ["semantic_model.shop.sales"],
    "metric.shop.large_sales": ["semantic_model.shop.sales"],
    "metric.shop.running": ["metric.shop.revenue"],
    "metric.shop.average": ["metric.shop.large_sales", "metric.shop.revenue"],
    "metric.shop.growth": ["metric.shop.revenue"],
    "metric.shop.upsell": ["metric.shop.plain_sales"],
}


def test_semantic_entries_are_linked_and_selectable(shop):
    shop.write_files(PROJECT)
    result = shop.run_command("mkgen build -s +saved_query:daily")
    assert (result.built_nodes, result.tested_nodes) == ({"orders"}, {"unique_orders_id"})
    assert "warning" not in result.output
    manifest = read_artifact(shop, "manifest")
    assert {key: manifest["parent_map"][key] for key in EXPECTED_PARENTS} == EXPECTED_PARENTS
    entities = manifest["semantic_models"]["semantic_model.shop.sales"]["entities"]
    assert [(entity["name"], entity["expr"]) for entity in entities] == [
        ("sale", "id"),
        ("buyer_id", None),
        ("pair", "id + buyer_id"),
    ]
    assert shop.run_command("mkgen -q ls -s state:modified --state target 2>/dev/null").output == ""


def test_measure_with_create_metric_defines_a_metric(shop):
    shop.write_model("orders", "select 1 as id")
    semantic_model = (
        "{name: s, model: ref('orders'), measures: [{name: n, agg: sum, create_metric: true}]}"
    )
    shop.write_files({"models/schema.yml": f"semantic_models: [{semantic_model}]"})
    assert shop.run_command("mkgen build -s +metric:n").built_nodes == {"orders"}


def test_simple_metric_outside_a_model_is_an_error(shop):
    shop.write_files({"models/schema.yml": "metrics:\n  - {name: revenue, type: simple, agg: sum}"})
    output = shop.run_command("mkgen parse", ok=False).output
    assert "models/schema.yml:2: the metric 'revenue' has `agg` but no semantic model" in output


@needs_dbt
def test_manifest_is_valid_and_equivalent_to_that_of_dbt(shop):
    shop.write_files(PROJECT)
    shop.run_command("mkgen parse")
    python = Path(DBT).resolve().with_name("python")
    schema = json.loads(subprocess.check_output([python, "-c", PRINT_SCHEMAS]))["manifest"]
    jsonschema.Draft202012Validator(schema).validate(read_artifact(shop, "manifest"))
    ls_arguments = "ls -q -s state:modified --exclude state:modified.macros --state target"
    assert (
        shop.run_command(
            f"{DBT} {ls_arguments} --target-path old", env={"DO_NOT_TRACK": "1"}
        ).output
        == ""
    )
    assert shop.run_command("mkgen -q ls -s state:modified --state old 2>/dev/null").output == ""
