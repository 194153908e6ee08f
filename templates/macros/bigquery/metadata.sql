{# Descriptions and grants. #}

{% macro bigquery__persist_docs(relation, model, for_relation=true, for_columns=true) -%}
  {%- if for_relation and config.persist_relation_docs() and model.description -%}
    {%- do adapter.run_statement(alter_relation_comment(relation, model.description)) -%}
  {%- endif -%}
  {%- if for_columns and config.persist_column_docs() and model.columns -%}
    {%- set names = dbt.list_column_paths(adapter.get_columns_in_relation(relation)) -%}
    {%- do adapter.run_statement(alter_column_comment(relation, validate_doc_columns(relation, model.columns, names))) -%}
  {%- endif -%}
{%- endmacro %}

{% macro list_column_paths(columns, prefix='') -%}
  {% set paths = [] %}
  {% for column in columns %}
    {% do paths.extend([prefix ~ column.name] + dbt.list_column_paths(column.fields, prefix ~ column.name ~ '.')) %}
  {% endfor %}
  {% do return(paths) %}
{%- endmacro %}

{% macro bigquery__alter_relation_comment(relation, relation_comment) -%}
  {% do adapter.update_table_description(relation.database, relation.schema, relation.identifier, relation_comment) %}
{%- endmacro %}

{% macro bigquery__alter_column_comment(relation, column_dict) -%}
  {% do adapter.update_columns(relation, column_dict) %}
{%- endmacro %}

{% macro grant_access_to(entity, entity_type, role, grant_target_dict) -%}
  {% do adapter.grant_access_to(entity, entity_type, role, grant_target_dict) %}
{%- endmacro %}

{% macro bigquery__copy_grants() %}{% do return(true) %}{% endmacro %}

{# The roles of the user who runs this are not listed, so that they are not revoked. #}
{% macro bigquery__get_show_grant_sql(relation) -%}
  select grantee, privilege_type
  from {{ adapter.quote(relation.database) }}.{{ adapter.quote('region-' ~ adapter.get_dataset_location(relation) | lower) }}.INFORMATION_SCHEMA.OBJECT_PRIVILEGES
  where object_schema = {{ dbt.quoted_text(relation.schema) }} and object_name = {{ dbt.quoted_text(relation.identifier) }}
    and not ends_with(grantee, ':' || session_user())
{%- endmacro %}

{# One statement for each role, because of the rate limit on a table's metadata. #}
{% macro bigquery__get_dcl_statement_list(relation, grant_config, get_dcl_macro) -%}
  {% set statements = [] %}
  {% for role, grantees in grant_config.items() if grantees %}
    {% do statements.append(get_dcl_macro(relation, role, grantees)) %}
  {% endfor %}
  {% do return(statements) %}
{%- endmacro %}

{% macro format_dcl_statement(verb, preposition, relation, role, grantees) -%}
  {{ verb }} {{ adapter.quote(role) }} on {{ dbt.relation_keyword(relation) }} {{ relation.render() }} {{ preposition }}
  {%- for grantee in grantees %}{{ ',' if not loop.first }} {{ dbt.quoted_text(grantee) }}{% endfor %}
{%- endmacro %}

{% macro bigquery__get_grant_sql(relation, privilege, grantees) -%}
  {{ dbt.format_dcl_statement('grant', 'to', relation, privilege, grantees) }}
{%- endmacro %}

{% macro bigquery__get_revoke_sql(relation, privilege, grantees) -%}
  {{ dbt.format_dcl_statement('revoke', 'from', relation, privilege, grantees) }}
{%- endmacro %}

{% macro bigquery__withdraw_grants(relation) -%}
  {%- do apply_grants(relation, {'roles/bigquery.dataViewer': []}, true) -%}
{%- endmacro %}
