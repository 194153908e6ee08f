"""`state:modified` selects only the edited nodes, whichever target or tool wrote the manifest."""

import pytest
from support.dbt_reference import DBT, needs_dbt

PROJECT = {
    "dbt_project.yml": """
        name: shop
        profile: shop
        models:
          shop:
            +materialized: "{{ 'table' if target.name == 'prod' else 'view' }}"
            +post-hook: ["select 1"]
        sources: {shop: {+meta: {environment: "{{ target.name }}"}}}
        exposures: {shop: {+meta: {environment: "{{ target.name }}"}}}
    """,
    "seeds/rates.csv": b"id\r\n1\r\n",
    "macros/settings.sql": "{% macro settings() %}{{ config(alias='renamed') }}{% endmacro %}",
    "models/conditional.sql": """
        {# {{ config(enabled=false) }} #}
        {{ config(
            materialized='table' if target.name == 'prod' else 'view',
            schema=target.name ~ '_x', enabled=not false and 1 < 2, unique_key=['a', 'b'],
            meta={'size': var('size', default=-1), 'pair': (1,), 'host': target['name'] | upper},
            pre_hook=["select 2"], post_hook="select '{{ this }}'"
        ) }}
        select 1 as id
    """,
    "models/indirect.sql": "{{ settings() }} select 1 as id",
    "models/described.sql": "select 1 as id",
    "models/people_v1.sql": "select 1 as id",
    "analyses/report.sql": "select 1",
    "tests/singular.sql": "{{ config(limit=1 if target.name == 'dev' else 2) }} select 1",
    "snapshots/inline.sql": """
        {% snapshot inline %}
        {{ config(unique_key='id', strategy='check', check_cols=['id'], schema=target.name) }}
        select 1 as id
        {% endsnapshot %}
    """,
    "models/schema.yml": """
        sources:
          - name: app
            schema: "app_{{ target.name }}"
            tables: [{name: users}]
          - name: plain
            tables:
              - {name: events, columns: [{name: id, data_tests: [unique]}]}
              - {name: quoted}
              - {name: queried, config: {loaded_at_query: select 1}}
        snapshots:
          - name: declared
            relation: ref('described')
            config: {unique_key: id, strategy: check, check_cols: [id], schema: "{{ target.name }}"}
        models:
          - name: described
            config:
              alias: "described_{{ target.name }}"
              pre_hook: ["select 3"]
              meta: {environment: "{{ target.name }}"}
            columns:
              - name: id
                data_tests:
                  - not_null: {config: {severity: "{{ var('severity', 'warn') }}"}}
                  - unique: {config: {where: id > 0, limit: 5}}
          - name: people
            config: {meta: {team: a}}
            versions: [{v: 1, config: {meta: {environment: "{{ target.name }}"}}}]
        exposures:
          - {name: board, type: dashboard, owner: {name: Sales}}
    """,
}
EDITS = {
    "app_{{": "application_{{",
    "{name: quoted}": "{name: quoted, quoting: {identifier: false}}",
    "loaded_at_query: select 1": "loaded_at_query: select 2",
    "check_cols: [id], schema": "check_cols: all, schema",
    "id > 0": "id > 1",
    "team: a": "team: b",
}
EDITED_NODES = {
    "app.users",
    "plain.quoted",
    "plain.queried",
    "declared",
    "unique_described_id",
    "people.v1",
}
LIST_MODIFIED = "ls -q --output name --indirect-selection empty -t dev"
LIST_MODIFIED += " --state old 2>/dev/null -s state:modified"
ENVIRONMENT = {"DO_NOT_TRACK": "1"}


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("mkgen", "mkgen"),
        pytest.param(DBT, "mkgen", marks=needs_dbt),
        pytest.param("mkgen", f"{DBT} --no-partial-parse", marks=needs_dbt),
    ],
    ids=["mkgen reads mkgen", "mkgen reads dbt", "dbt reads mkgen"],
)
def test_only_edits_are_modified_in_another_target(shop, writer, reader):
    shop.write_files(PROJECT)
    shop.run_command(f"{writer} parse -t prod --target-path old", env=ENVIRONMENT)
    command = f"{reader} {LIST_MODIFIED}"
    if reader != "mkgen":  # The built-in macros differ, so dbt sees their callers as modified.
        command = command.replace("state:modified", "state:modified,resource_type:source")
        command += " -s state:modified.configs state:modified.relation"
    assert shop.run_command(command, env=ENVIRONMENT).output == ""

    schema = PROJECT["models/schema.yml"]
    for old, new in EDITS.items():
        schema = schema.replace(old, new)
    shop.write_files({"models/schema.yml": schema})
    assert set(shop.run_command(command, env=ENVIRONMENT).output.split()) == EDITED_NODES


def test_source_without_unrendered_location_is_compared_by_its_other_fields(shop):
    source = "sources: [{name: app, schema: %s, tables: [{name: users}]}]"
    shop.write_files({"models/sources.yml": source % "raw"})
    shop.run_command("mkgen parse -t prod --target-path old")
    manifest = shop.root / "old/manifest.json"
    text = manifest.read_text()
    manifest.write_text(text.replace("unrendered_database", "a").replace("unrendered_schema", "b"))
    assert shop.run_command(f"mkgen {LIST_MODIFIED}").output == ""
    shop.write_files({"models/sources.yml": source % "landing"})
    assert shop.run_command(f"mkgen {LIST_MODIFIED}").output == "app.users\n"
