{% macro duckdb__create_table_as(temporary, relation, sql, language='sql', partitioned_by=none, sorted_by=none, table_options=none) -%}
  {%- if temporary -%}
    {%- set options = '' -%}
  {%- elif partitioned_by or sorted_by or table_options is not none -%}
    {%- set options = dbt.format_lake_options(partitioned_by, sorted_by, dbt.get_table_properties() if table_options is none else table_options) -%}
  {%- else -%}
    {%- set options = dbt.format_configured_options(relation) -%}
  {%- endif -%}
  {%- if options -%}
    {{ dbt.fill_new_table('table', relation, sql, temporary, options) }}
  {%- else -%}
    {{ dbt.default__create_table_as(temporary, relation, sql) }}
  {%- endif -%}
{%- endmacro %}

{% macro duckdb__relation_options(kind) -%}
  {{ dbt.format_configured_options(this) if kind == 'table' }}
{%- endmacro %}

{% macro format_configured_options(relation) -%}
  {%- set partitioned_by = dbt.duckdb__get_partitioned_by(relation, false) -%}
  {%- set sorted_by = dbt.duckdb__get_sorted_by(relation, false) -%}
  {%- set properties = dbt.get_table_properties() -%}
  {%- set ignores_properties = properties and model.resource_type == 'seed' and not adapter.is_ducklake(relation) -%}
  {{ return(dbt.format_lake_options(partitioned_by, sorted_by, '' if ignores_properties else properties)) }}
{%- endmacro %}

{% macro format_lake_options(partitioned_by, sorted_by, properties) -%}
  {%- set clauses = [
    partitioned_by and 'partitioned by (' ~ partitioned_by ~ ')',
    sorted_by and 'sorted by (' ~ sorted_by ~ ')',
    properties,
  ] -%}
  {{ return(clauses | select | join(' ')) }}
{%- endmacro %}

{% macro get_table_properties() -%}
  {%- set properties = config.get('table_properties') or '' -%}
  {%- if properties is not string -%}
    {%- do exceptions.raise_compiler_error('table_properties must be the text of CREATE TABLE options, such as "with (format_version = 2)", not ' ~ properties) -%}
  {%- endif -%}
  {{ return(properties) }}
{%- endmacro %}

{# The entries are SQL, such as `year(created_at)`. #}
{% macro duckdb__get_partitioned_by(relation, temporary) -%}
  {{ return(dbt.list_layout_entries(relation, temporary, ['partitioned_by', 'partition_by']) | join(', ') or none) }}
{%- endmacro %}

{# The entries are column names. #}
{% macro duckdb__get_sorted_by(relation, temporary) -%}
  {%- set columns = [] -%}
  {%- for name in dbt.list_layout_entries(relation, temporary, ['sorted_by', 'sort_by']) -%}
    {%- do columns.append('"' ~ name | replace('"', '""') ~ '"') -%}
  {%- endfor -%}
  {{ return(columns | join(', ') or none) }}
{%- endmacro %}

{% macro duckdb__alter_table_set_partitioned_by(relation, partitioned_by) -%}
  alter table {{ relation }} set partitioned by ({{ partitioned_by }});
{%- endmacro %}

{% macro duckdb__alter_table_set_sorted_by(relation, sorted_by) -%}
  alter table {{ relation }} set sorted by ({{ sorted_by }});
{%- endmacro %}

{# The value of the first of `keys` that is configured. As in dbt, it has no effect outside a lake. #}
{% macro list_layout_entries(relation, temporary, keys) -%}
  {%- for key in keys if not temporary and config.get(key) not in [none, ''] -%}
    {%- set value = config.get(key) -%}
    {%- if adapter.is_ducklake(relation) -%}
      {%- set entries = [value] if value is string else value -%}
      {%- if entries is mapping or entries is not sequence or not entries or entries | reject('string') | list or '' in entries -%}
        {%- do exceptions.raise_compiler_error(key ~ ' must be a column name or a non-empty list of them, not ' ~ value) -%}
      {%- endif -%}
      {{ return(entries) }}
    {%- elif value and adapter.is_iceberg(relation) -%}
      {%- do exceptions.raise_compiler_error('the config `' ~ key ~ '` is not supported in iceberg: set the layout with ALTER TABLE in a post-hook') -%}
    {%- endif -%}
  {%- endfor -%}
  {{ return([]) }}
{%- endmacro %}
