{# Creating relations, with their configs, constraints, comments and grants. #}

{# For a table, mkgen adds COPY GRANTS itself. A view's column comments can only be set here. #}
{% macro snowflake__relation_options(kind, query=none, copy_clauses='') -%}
  {%- if kind == 'view' -%}
    {%- if config.persist_column_docs() and model.columns -%}
      {{ dbt.get_persist_docs_column_list(model.columns, adapter.get_column_schema_from_query(query or sql) | map(attribute='name') | list) }}
    {%- endif -%}
    {{ ' copy grants' if config.get('copy_grants') }}
  {%- elif config.get('change_tracking') | string | lower == 'true' -%}
    change_tracking = true
  {%- endif -%}
  {{ copy_clauses }}
  {{- ' with row access policy ' ~ config.get('row_access_policy') if config.get('row_access_policy') }}
  {{- ' with tag (' ~ config.get('table_tag') ~ ')' if config.get('table_tag') }}
{%- endmacro %}

{% macro get_persist_docs_column_list(model_columns, query_columns) -%}
  {%- set descriptions = {} -%}
  {%- for name, column in model_columns.items() -%}
    {%- do descriptions.update({dbt.stored_column_name(name, column, query_columns): column.get('description')}) -%}
  {%- endfor -%}
  ({% for name in query_columns -%}
    {{ ', ' if not loop.first }}{{ adapter.quote(name) }}{{ ' comment ' ~ dbt.quoted_text(descriptions[name]) if descriptions.get(name) }}
  {%- endfor %})
{%- endmacro %}

{% macro snowflake__create_table_as(temporary, relation, sql) -%}
  {%- set has_contract = dbt.check_contract(sql) -%}
  {%- set kind = 'temporary table' if temporary else 'table' if config.get('transient') is false else 'transient table' -%}
  {%- set cluster_keys = '' if temporary else dbt.listed(config.get('cluster_by'), 'cluster_by') | join(', ') -%}
  {%- set query = get_select_subquery(sql) if has_contract else sql -%}
  {%- if not temporary and (config.get('table_format') | lower == 'iceberg' or config.get('catalog_name')) -%}
    {%- do exceptions.raise_compiler_error('create_table_as does not support Iceberg tables on Snowflake') -%}
  {%- endif -%}
  {{ config.get('sql_header') or '' }}
create or replace {{ kind }} {{ relation.render() }} {{ get_table_columns_and_constraints() if has_contract }}
  {%- if not temporary %}
    {%- set copy_clauses = (' copy grants' if config.get('copy_grants') else '') ~ (' copy tags' if config.get('copy_tags') else '') %} {{ dbt.snowflake__relation_options('table', none, copy_clauses) }}
  {%- endif %} as (
{{ 'select * from (\n' ~ query ~ '\n) order by ' ~ cluster_keys if cluster_keys else query }}
);
  {%- if cluster_keys %}
alter table {{ relation.render() }} cluster by ({{ cluster_keys }});
  {%- endif %}
{%- endmacro %}

{% macro snowflake__create_view_as(relation, sql) -%}
  {%- do dbt.check_contract(sql) -%}
  {{ config.get('sql_header') or '' }}
create or replace {{ 'secure ' if config.get('secure') }}view {{ relation.render() }} {{ dbt.snowflake__relation_options('view', sql) }} as (
{{ sql }}
);
{%- endmacro %}

{# A temporary table belongs to a schema. #}
{% macro snowflake__make_temp_relation(base_relation, suffix) -%}
  {% do return(dbt.suffixed_relation(base_relation, suffix)) %}
{%- endmacro %}

{# An unqualified new name would move the relation to the session's schema. #}
{% macro snowflake__rename_relation(from_relation, to_relation) -%}
  {% do adapter.run_statement(get_rename_sql(from_relation, to_relation.render())) %}
{%- endmacro %}

{% macro snowflake__get_drop_sql(relation) -%}
  drop {{ 'dynamic table' if relation.is_dynamic_table else dbt.relation_keyword(relation) }} if exists {{ relation.render() }} {{ 'cascade' if relation.is_table }}
{%- endmacro %}

{% macro snowflake__list_schemas(database) -%}
  {% do return(run_query('show terse schemas in database ' ~ (database or target.database))) %}
{%- endmacro %}

{% macro snowflake__list_relations_without_caching(schema_relation) -%}
  {% do return(run_query('show objects in schema ' ~ (schema_relation if schema_relation is string else schema_relation.without_identifier()))) %}
{%- endmacro %}

{% macro snowflake__constraint_sql(constraint, columns=none) -%}
  {%- if constraint.type != 'check' -%}
    {{ dbt.default__constraint_sql(constraint, columns) }}
  {%- elif constraint.get('warn_unsupported', true) -%}
    {{ exceptions.warn('dbt-snowflake has no check constraint, so it is left out') }}
  {%- endif -%}
{%- endmacro %}

{% macro snowflake__alter_column_comment(relation, column_dict) -%}
  {%- set names, changes = get_list_of_column_names(adapter.get_columns_in_relation(relation)), [] -%}
  {%- for name, column in column_dict.items() if dbt.stored_column_name(name, column, names) and not relation.is_view -%}
    {%- do changes.append(adapter.quote(dbt.stored_column_name(name, column, names)) ~ ' comment ' ~ dbt.quoted_text(column.get('description') or '')) -%}
  {%- endfor -%}
  {{ 'alter table ' ~ relation.render() ~ ' alter ' ~ changes | join(', ') if changes }}
{%- endmacro %}

{% macro snowflake__copy_grants() %}{% do return(config.get('copy_grants') or false) %}{% endmacro %}

{# The grants of a newly created relation are the schema's future grants, which dbt does not revoke. #}
{% macro snowflake__apply_grants(relation, grant_config, should_revoke=true) -%}
  {%- set kind = model.config.materialized -%}
  {%- set is_replaced = kind in ['table', 'view'] or (kind == 'incremental' and should_full_refresh()) -%}
  {%- do dbt.default__apply_grants(relation, grant_config, should_revoke and (copy_grants() or not is_replaced)) -%}
{%- endmacro %}

{% macro snowflake__get_show_grant_sql(relation) -%}
  show grants on {{ dbt.relation_keyword(relation) }} {{ relation.render() }}
{%- endmacro %}

{% macro snowflake__get_grant_sql(relation, privilege, grantees) -%}
  grant {{ privilege }} on {{ dbt.relation_keyword(relation) }} {{ relation.render() }} to {{ grantees | join(', ') }}
{%- endmacro %}

{% macro snowflake__get_revoke_sql(relation, privilege, grantees) -%}
  revoke {{ privilege }} on {{ dbt.relation_keyword(relation) }} {{ relation.render() }} from {{ get_quoted_csv(grantees) }}
{%- endmacro %}
