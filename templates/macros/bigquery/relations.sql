{# Creating, altering and dropping BigQuery's relations. #}

{% macro partition_by(partition_config) %}{{ partition_config.format_clause() if partition_config }}{% endmacro %}

{% macro cluster_by(raw_cluster_by) %}{{ adapter.format_clustering(raw_cluster_by) }}{% endmacro %}

{% macro bigquery_options(opts) %}{{ adapter.format_options(opts) }}{% endmacro %}

{% macro bigquery_table_options(config, node, temporary=false) -%}
  {{ bigquery_options(adapter.get_table_options(config, node, temporary)) }}
{%- endmacro %}

{% macro bigquery_view_options(config, node) %}{{ bigquery_options(adapter.get_view_options(config, node)) }}{% endmacro %}

{% macro get_layout_clauses() -%}
  {{ partition_by(adapter.parse_partition_by(config.get('partition_by'))) }} {{ cluster_by(config.get('cluster_by')) }}
{%- endmacro %}

{% macro bigquery__relation_options(kind) -%}
  {%- if config.get('materialized') == 'incremental' %}{% do dbt.check_incremental_config() %}{% endif -%}
  {%- if kind == 'view' -%}
    {{ bigquery_view_options(config, model) }}
  {%- elif kind == 'table' -%}
    {{ dbt.get_layout_clauses() }} {{ bigquery_table_options(config, model) }}
  {%- else -%}
    {{ dbt.get_layout_clauses() }} {{ bigquery_options(adapter.get_relation_options(config, kind)) }}
  {%- endif -%}
{%- endmacro %}

{% macro bigquery__create_table_as(temporary, relation, sql) -%}
  {%- set has_contract = dbt.check_contract(sql) -%}
  {{ config.get('sql_header') or '' }}
create or replace table {{ relation.render() }} {{ get_table_columns_and_constraints() if has_contract }}
{{ dbt.get_layout_clauses() }} {{ bigquery_table_options(config, model, temporary) }} as (
{{ get_select_subquery(sql) if has_contract else sql }}
);
{%- endmacro %}

{% macro bigquery__create_view_as(relation, sql) -%}
  {%- do dbt.check_contract(sql) -%}
  {{ config.get('sql_header') or '' }}
create or replace view {{ relation.render() }} {{ bigquery_view_options(config, model) }} as
{{ sql }}
;
{%- endmacro %}

{# A temporary table would end with its job, so this is an ordinary one in the same dataset. #}
{% macro bigquery__make_temp_relation(base_relation, suffix) -%}
  {% do return(dbt.suffixed_relation(base_relation, suffix ~ adapter.unique_suffix())) %}
{%- endmacro %}

{% macro bigquery__get_drop_sql(relation) -%}
  drop {{ dbt.relation_keyword(relation) }} if exists {{ relation.render() }}
{%- endmacro %}

{% macro bigquery__list_schemas(database) %}{% do return(adapter.list_schemas(database)) %}{% endmacro %}

{% macro bigquery__check_schema_exists(information_schema, schema) -%}
  {% do return(adapter.check_schema_exists(information_schema.database, schema)) %}
{%- endmacro %}

{% macro bigquery__list_relations_without_caching(schema_relation) -%}
  {% do return(adapter.list_relations_without_caching(schema_relation)) %}
{%- endmacro %}

{# STRING has no length to widen. #}
{% macro bigquery__widen_text_columns(from_relation, to_relation) %}{% endmacro %}

{# A table allows five changes of its metadata in ten seconds, so the columns share a statement. #}
{% macro bigquery__alter_relation_add_remove_columns(relation, add_columns=none, remove_columns=none) -%}
  {%- if add_columns -%}
    {%- call statement() -%}
      alter table {{ relation.render() }}
      {%- for column in add_columns %}{{ ',' if not loop.first }} add column {{ column.quoted }} {{ column.data_type }}{% endfor %}
    {%- endcall -%}
  {%- endif -%}
  {%- if remove_columns -%}
    {%- call statement() -%}
      alter table {{ relation.render() }}
      {%- for column in remove_columns %}{{ ',' if not loop.first }} drop column {{ column.quoted }}{% endfor %}
    {%- endcall -%}
  {%- endif -%}
{%- endmacro %}

{# ALTER COLUMN only widens numbers. Rewriting the table is one atomic statement. #}
{% macro bigquery__alter_column_type(relation, column_name, new_column_type) -%}
  {%- set partitioning, column = adapter.parse_partition_by(config.get('partition_by')), adapter.quote(column_name) -%}
  {%- if partitioning and partitioning.time_ingestion_partitioning -%}
    {%- do exceptions.raise_compiler_error(
      'cannot change the type of ' ~ column ~ ' in a table that is partitioned by ingestion time: run a full refresh'
    ) -%}
  {%- endif -%}
  {%- call statement() -%}
    create or replace table {{ relation.render() }} {{ dbt.relation_options('table') }} as
    select * replace (cast({{ column }} as {{ new_column_type }}) as {{ column }}) from {{ dbt.get_unrestricted_source(relation) }}
  {%- endcall -%}
{%- endmacro %}

{# Every row passes this filter, which satisfies `require_partition_filter`. #}
{% macro predicate_for_avoid_require_partition_filter(target='DBT_INTERNAL_DEST') -%}
  {% set partitioning = adapter.parse_partition_by(config.get('partition_by')) %}
  {% if not (partitioning and config.get('require_partition_filter')) %}{% do return(none) %}{% endif %}
  {% set column = target ~ '.' ~ ('_PARTITIONTIME' if partitioning.time_ingestion_partitioning else partitioning.field) %}
  {% do return('(' ~ column ~ ' is null or ' ~ column ~ ' is not null)') %}
{%- endmacro %}

{% macro get_unrestricted_source(relation) -%}
  {%- set predicate = dbt.predicate_for_avoid_require_partition_filter('all_rows') -%}
  {{ '(select * from ' ~ relation ~ ' as all_rows where ' ~ predicate ~ ')' if predicate else relation }}
{%- endmacro %}
