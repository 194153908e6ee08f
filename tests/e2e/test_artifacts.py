"""Artifacts match dbt's schemas, contain no secrets, and work as `--state` in both tools.

The tests that run dbt itself need it on the PATH, or its path in MKGEN_TEST_DBT.
"""

import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
from support.dbt_reference import DBT, PRINT_SCHEMAS, needs_dbt, read_artifact

ALL_RESOURCE_TYPES = {
    "dbt_project.yml": """
        name: shop
        profile: shop
        on-run-start: ["select 1"]
        models: {shop: {+materialized: table, +post-hook: "select 2"}}
    """,
    "seeds/raw.csv": "id,day\n1,2024-01-01\n",
    "models/orders.sql": "{{ config(pre_hook='select 3') }} select id, day from {{ ref('raw') }}",
    "models/days.sql": "select date '2024-01-01' as date_day",
    "models/off.sql": "{{ config(enabled=false) }} select 1",
    "models/people_v1.sql": "select {{ one() }} as id",
    "macros/one.sql": "{% macro one() %}1{% endmacro %}",
    "analyses/peek.sql": "from {{ ref('orders') }}",
    "tests/none.sql": "from {{ ref('orders') }} where false",
    "models/about.md": "{% docs orders %}\nAll orders.\n{% enddocs %}",
    "snapshots/history.yml": """
        snapshots:
          - name: history
            relation: ref('orders')
            config: {strategy: check, unique_key: id, check_cols: all}
    """,
    "models/all.yml": """
        groups: [{name: sales, owner: {name: Sales}}]
        sources:
          - name: app
            schema: main
            config: {freshness: {warn_after: {count: 1, period: day}}, meta: {team: app}}
            tables:
              - {name: raw, config: {loaded_at_field: "day::timestamp"}, columns: [{name: id}]}
              - {name: gone, config: {loaded_at_field: seen}}
        models:
          - name: orders
            description: "{{ doc('orders') }}"
            config: {group: sales, access: public, contract: {enforced: true}, meta: {a: 1}}
            constraints: [{type: check, expression: id > 0}]
            columns:
              - {name: id, data_type: int, constraints: [{type: not_null}], data_tests: [unique]}
              - {name: day, data_type: date}
          - {name: people, latest_version: 1, versions: [{v: 1, deprecation_date: 2099-01-01}]}
          - name: days
            time_spine: {standard_granularity_column: date_day}
            columns: [{name: date_day, granularity: day}]
        unit_tests:
          - name: passes_rows_on
            model: orders
            given: [{input: "ref('raw')", rows: [{id: 2}]}]
            expect: {format: csv, rows: "id\\n2"}
            overrides: {vars: {a: 1}}
        exposures:
          - {name: board, type: dashboard, owner: {name: Sales}, depends_on: ["ref('orders')"]}
        semantic_models:
          - name: sales
            model: ref('orders')
            defaults: {agg_time_dimension: sold_on}
            entities: [{name: sale, type: primary, expr: id}]
            dimensions:
              - {name: sold_on, expr: day, type: time, type_params: {time_granularity: day}}
            measures: [{name: sold, agg: sum, expr: 1}]
        metrics:
          - name: sold
            label: Sold
            type: simple
            type_params: {measure: sold}
            filter: "{{ Dimension('sale__sold_on') }} > '2020-01-01'"
        saved_queries:
          - name: daily
            query_params: {metrics: [sold], group_by: ["TimeDimension('metric_time', 'day')"]}
            exports: [{name: daily, config: {export_as: table}}]
    """,
}


@pytest.fixture
def project(shop):
    shop.write_files(ALL_RESOURCE_TYPES)
    return shop


def write_all_artifacts(shop):
    shop.run_command("mkgen build && mkgen docs generate")
    shop.run_command("mkgen source freshness", ok=False)


def test_artifacts_describe_the_project(project):
    write_all_artifacts(project)
    manifest = read_artifact(project, "manifest")
    orders = manifest["nodes"]["model.shop.orders"]
    assert (orders["description"], orders["alias"]) == ("All orders.", "orders")
    assert manifest["parent_map"]["model.shop.orders"] == ["seed.shop.raw"]
    assert "exposure.shop.board" in manifest["child_map"]["model.shop.orders"]
    assert list(manifest["disabled"]) == ["model.shop.off"]
    assert manifest["metrics"]["metric.shop.sold"]["type_params"]["measure"]["name"] == "sold"
    catalog = read_artifact(project, "catalog")
    columns = catalog["nodes"]["model.shop.orders"]["columns"].values()
    assert [(column["index"], column["name"], column["type"]) for column in columns] == [
        (1, "id", "INTEGER"),
        (2, "day", "DATE"),
    ]
    assert list(catalog["sources"]) == ["source.shop.app.raw"]
    assert (
        project.run_command("mkgen -q ls -s state:modified --state target 2>/dev/null").output == ""
    )


@needs_dbt
def test_artifacts_validate_against_dbt_schemas(project):
    write_all_artifacts(project)
    python = Path(DBT).resolve().with_name("python")
    for name, schema in json.loads(subprocess.check_output([python, "-c", PRINT_SCHEMAS])).items():
        jsonschema.Draft202012Validator(schema).validate(read_artifact(project, name))


@needs_dbt
def test_manifests_of_dbt_and_mkgen_compare_as_unmodified(project):
    project.run_command("mkgen parse --target-path mkgen_state")
    # The built-in macros have different source text, so dbt considers their callers modified.
    ls_command = "ls -q -s state:modified --exclude state:modified.macros --state mkgen_state"
    env = {"DO_NOT_TRACK": "1"}
    assert project.run_command(f"{DBT} {ls_command} --target-path dbt_state", env=env).output == ""
    assert (
        project.run_command("mkgen -q ls -s state:modified --state dbt_state 2>/dev/null").output
        == ""
    )


def test_deferred_build_runs_only_modified_nodes(shop):
    shop.write_files(
        {
            "profiles.yml": """
        shop:
          target: ci
          outputs:
            prod: {type: duckdb, path: prod.duckdb}
            ci: {type: duckdb, path: shop.duckdb, attach: [{path: prod.duckdb, read_only: true}]}
    """
        }
    )
    shop.write_model("orders", "select 2 as n")
    shop.write_model("totals", "from {{ ref('orders') }}")
    shop.run_command("mkgen build --target prod --target-path live")
    shop.write_model("totals", "select n * 2 from {{ ref('orders') }}")

    assert shop.run_command("mkgen build -s state:modified+ --defer --state live").built_nodes == {
        "totals"
    }
    assert shop.query_rows("from totals") == [(4,)]


def test_manifest_is_rewritten_only_when_its_content_changes(shop):
    path = shop.root / "target/manifest.json"
    shop.write_model("orders", "select 1 as n")
    shop.run_make()
    shop.run_command("mkgen build --no-write-json")
    assert not path.exists()
    shop.run_command("mkgen build")
    original_content = path.read_text()
    shop.run_command("mkgen ls && mkgen test")
    assert path.read_text() == original_content

    shop.write_model("orders", "select 2 as n")
    shop.run_command("mkgen parse")
    assert "select 2" in path.read_text()
    path.write_text("{}")
    shop.run_command("mkgen parse")
    assert "select 2" in path.read_text()


def test_artifacts_contain_no_secrets(shop):
    profile = "{type: duckdb, path: shop.duckdb, password: \"{{ env_var('PW') }}\"}"
    shop.write_files({"profiles.yml": f"shop: {{target: a, outputs: {{a: {profile}}}}}"})
    meta = "{{ config(meta={'pw': env_var('PW')}) }}"
    shop.write_model(
        "orders", meta + "select '{{ env_var('PW') }}' as a, '{{ var('api_key') }}' as b"
    )
    env = {"PW": 'pé"one', "DBT_ENV_SECRET_X": "hidden-two"}
    for command in ("build", "compile"):
        shop.run_command(
            f"mkgen {command} --vars '{{x: hidden-two, api_key: hidden-three}}'", env=env
        )
        files = [*shop.root.glob("target/*.json"), *shop.root.glob("target/compiled/**/*.sql")]
        text = "".join(path.read_text() for path in files)
        assert "*****" in text
        assert not any(part in text for part in ('"one', "hidden-two", "hidden-three"))
