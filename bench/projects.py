"""The projects that are timed, and the edits made to them between runs."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb

LEAF_MODEL = "layer3_0"
BATCH_ROWS = 1000
PROJECT_YAML = "name: shape\nversion: '1.0'\nprofile: shape\nmodels:\n  +materialized: table\n"
PROFILE_YAML = """\
shape:
  target: dev
  outputs:
    dev: {type: duckdb, path: shape.duckdb, threads: 4}
"""
SOURCES_YAML = """\
version: 2
sources:
  - name: raw
    config:
      meta:
        external_location: "raw/*.parquet"
    tables:
      - name: events
"""
EVENTS_SQL = """
select i as id, i * 7919 % 99991 as cents, 'r' || (i * 31 % 13) as region,
    date '2026-01-01' + (i % 359)::int as day
from range({start}, {stop}) t(i)
"""
MACROS = """\
{% macro bucket(column, edges) %}
    {{ return(adapter.dispatch('bucket')(column, edges)) }}
{% endmacro %}

{% macro default__bucket(column, edges) -%}
case {% for edge in edges | sort %}
when {{ column }} < {{ edge }} then {{ loop.index }} {% endfor %}
else 0 end
{%- endmacro %}

{% macro row_key(columns) -%}
    {%- set parts = [] -%}
    {%- for column in columns -%}
        {%- do parts.append("cast(" ~ adapter.quote(column) ~ " as " ~ dbt.type_string() ~ ")") -%}
    {%- endfor -%}
    {{ dbt.hash(dbt.concat(parts)) }}
{%- endmacro %}

{% macro regions() %}
    {% set query %}select distinct region from {{ ref('events') }} order by 1{% endset %}
    {{ return(run_query(query).columns[0].values() if execute else []) }}
{% endmacro %}

{% macro columns_of(relation) -%}
    {%- for column in adapter.get_columns_in_relation(relation) -%}
        {{ adapter.quote(column.name) }},
    {%- endfor -%}
{%- endmacro %}
"""
MACRO_MODEL = """\
{% set step = var('step', 1000) + NUMBER %}
select {{ columns_of(ref('events')) }}
    {% for region in regions() %}
    case when region = '{{ region }}'
        then {{ bucket('cents', range(step, step * 9, step) | list) }} end as {{ region }}_bucket,
    {% endfor %}
    {{ row_key(['id', 'region', 'day']) }} as row_key
from {{ ref('events') }}
"""


def write_layered_project(
    root: Path,
    generator: Path,
    model_count: int,
    row_count: int,
    input_format: str,
    has_text_keys: bool = False,
) -> None:
    options = ["--models", str(model_count), "--rows", str(row_count), "--input", input_format]
    subprocess.run([sys.executable, generator, root, *options], check=True)
    for path in root.glob("models/staging/*.sql") if has_text_keys else ():
        path.write_text(path.read_text().replace("select id,", "select 'k' || id as id,"))


def edit_leaf(root: Path, run_number: int) -> None:
    """Change a leaf model's rows, with SQL that is unique to `run_number` and so not cached."""
    path = root / f"models/layer3/{LEAF_MODEL}.sql"
    sql, match_count = re.subn(r"a\.amount", f"length('{run_number}') + a.amount", path.read_text())
    if match_count != 1:
        raise ValueError(f"{path} must contain `a.amount` exactly once")
    path.write_text(sql)


def write_chain_project(root: Path, depth: int) -> None:
    models = {"link_0": EVENTS_SQL.format(start=0, stop=2000)}
    for index in range(1, depth):
        models[f"link_{index}"] = (
            f"select id, cents + 1 as cents from {{{{ ref('link_{index - 1}') }}}}"
        )
    write_project(root, models)


def write_fan_in_project(root: Path, parent_count: int) -> None:
    models = {
        f"part_{index}": EVENTS_SQL.format(start=index * 100, stop=index * 100 + 100)
        for index in range(parent_count)
    }
    union_sql = "\nunion all\n".join(f"select * from {{{{ ref('{name}') }}}}" for name in models)
    write_project(root, models | {"whole": union_sql})


def write_macro_project(root: Path, count: int) -> None:
    """Each model loops, dispatches, runs a query and reads the catalog while it renders."""
    models = {f"pivot_{index}": MACRO_MODEL.replace("NUMBER", str(index)) for index in range(count)}
    events = EVENTS_SQL.format(start=0, stop=2000)
    write_project(root, models | {"events": events}, {"macros/pivots.sql": MACROS})


def write_seed_project(root: Path, row_count: int) -> None:
    write_project(root, {})
    _export_query(EVENTS_SQL.format(start=0, stop=row_count), root / "seeds/events.csv")


def write_incremental_project(root: Path, row_count: int) -> None:
    history = (
        "{{ config(materialized='incremental') }}\nselect * from {{ source('raw', 'events') }}\n"
        "{% if is_incremental() %}where id > (select max(id) from {{ this }}){% endif %}"
    )
    totals = "select day, sum(cents) as cents from {{ ref('history') }} group by day"
    write_project(root, {"history": history, "totals": totals}, {"models/raw.yml": SOURCES_YAML})
    _export_query(EVENTS_SQL.format(start=-row_count, stop=0), root / "raw/0.parquet")


def append_batch(root: Path, run_number: int) -> None:
    batch = EVENTS_SQL.format(start=(run_number - 1) * BATCH_ROWS, stop=run_number * BATCH_ROWS)
    _export_query(batch, root / f"raw/{run_number}.parquet")


def write_snapshot_project(root: Path, row_count: int) -> None:
    history = (
        "{% snapshot history %}\n"
        "{{ config(target_schema='main', unique_key='id', strategy='timestamp',"
        " updated_at='updated_at') }}\n"
        "select * from {{ source('raw', 'events') }}\n{% endsnapshot %}\n"
    )
    write_project(root, {}, {"models/raw.yml": SOURCES_YAML, "snapshots/history.sql": history})
    update_rows(root, 0, row_count)


def update_rows(root: Path, run_number: int, row_count: int) -> None:
    """Change 1% of the source rows."""
    version_sql = f"if(id % 100 = 0, {run_number}, 0)"
    query = (
        f"select id, cents + {version_sql} as cents, region,"
        f" timestamp '2026-01-01' + to_days({version_sql}) as updated_at"
        f" from ({EVENTS_SQL.format(start=0, stop=row_count)})"
    )
    _export_query(query, root / "raw/events.parquet")


def write_project(
    root: Path, models: dict[str, str], extra_files: dict[str, str] | None = None
) -> None:
    files = {"dbt_project.yml": PROJECT_YAML, "profiles.yml": PROFILE_YAML} | (extra_files or {})
    files |= {f"models/{name}.sql": sql for name, sql in models.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def _export_query(query: str, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    escaped_path = str(path).replace("'", "''")
    with duckdb.connect() as connection:
        connection.execute(f"copy ({query}) to '{escaped_path}'")
