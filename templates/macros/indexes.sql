{# The `indexes` config. #}

{% macro default__create_indexes(relation) -%}
  {%- for index in config.get('indexes') or [] -%}
    {%- do adapter.run_statement(get_create_index_sql(relation, index) or '') -%}
  {%- endfor -%}
{%- endmacro %}

{# Names are unique, because the indexes of the table being replaced still exist. #}
{% macro default__get_create_index_sql(relation, index_dict) -%}
  {%- if index_dict is not mapping or not index_dict.get('columns') -%}
    {%- do exceptions.raise_compiler_error("an index must be a mapping such as {'columns': ['a', 'b']}, got " ~ index_dict) -%}
  {%- endif -%}
  create {{ 'unique ' if index_dict.get('unique') }}index "{{ local_md5(relation.render() ~ adapter.unique_suffix()) }}"
  on {{ relation.render() }} {{ 'using ' ~ index_dict.type if index_dict.get('type') }}
  ({{ dbt.listed(index_dict.columns, "an index's columns") | join(', ') }})
{%- endmacro %}

{# DuckDB has one type of index. #}
{% macro duckdb__get_create_index_sql(relation, index_dict) -%}
  {{ dbt.default__get_create_index_sql(relation, dict(index_dict, type=none) if index_dict is mapping else index_dict) }}
{%- endmacro %}

{% macro trino__get_create_index_sql(relation, index_dict) -%}
  {{ adapter.warn_once('Trino has no indexes, so the `indexes` config has no effect') }}
{%- endmacro %}

{% macro default__get_drop_index_sql(relation, index_name) -%}
  drop index if exists {{ relation.replace_path(identifier=index_name).quote(identifier=true).render() }}
{%- endmacro %}

{% macro duckdb_catalog_entries(view, column, relation) -%}
  {% set query %}
    select {{ column }} from duckdb_{{ view }}()
    where lower(concat_ws('.', database_name, schema_name, table_name)) = {{ dbt.quoted_text(relation.qualified_name.key) }}
  {% endset %}
  {% do return(adapter.run_statement(query).data | map('first') | list) %}
{%- endmacro %}

{% macro drop_indexes_on_relation(relation) -%}
  {%- for name in dbt.duckdb_catalog_entries('indexes', 'index_name', relation) -%}
    {%- do adapter.run_statement(get_drop_index_sql(relation, name)) -%}
  {%- endfor -%}
{%- endmacro %}

{# A dropped DuckDB index blocks changes to its columns until the commit. A copy of the table has no index. #}
{% macro remake_without_indexes(relation) -%}
  {%- set definition = dbt.duckdb_catalog_entries('tables', 'sql', relation)[0] -%}
  {%- set rows = make_temp_relation(relation) -%}
  {%- call statement() -%}
    create temporary table {{ rows }} as select * from {{ relation.render() }};
    drop table {{ relation.render() }};
    create table {{ relation.render() }} {{ modules.re.sub('^(?:"[^"]*"|[^"(])*', '', definition) | trim(';') }};
    insert into {{ relation.render() }} select * from {{ rows }};
    drop table {{ rows }}
  {%- endcall -%}
{%- endmacro %}
