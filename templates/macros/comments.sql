{# persist_docs: descriptions stored as comments in the database. #}

{% macro default__persist_docs(relation, model, for_relation=true, for_columns=true) -%}
  {%- if for_relation and config.persist_relation_docs() and model.description -%}
    {%- do adapter.run_statement(alter_relation_comment(relation, model.description)) -%}
  {%- endif -%}
  {%- if for_columns and config.persist_column_docs() and model.columns -%}
    {%- set names = get_list_of_column_names(adapter.get_columns_in_relation(relation)) -%}
    {%- do adapter.run_statement(alter_column_comment(relation, validate_doc_columns(relation, model.columns, names))) -%}
  {%- endif -%}
{%- endmacro %}

{% macro validate_doc_columns(relation, column_dict, existing_column_names) -%}
  {% set existing_columns = {} %}
  {% for name, column in column_dict.items() %}
    {% if dbt.stored_column_name(name, column, existing_column_names) %}
      {% do existing_columns.update({name: column}) %}
    {% else %}
      {% do exceptions.warn(relation.render() ~ " has no column '" ~ name ~ "' to describe") %}
    {% endif %}
  {% endfor %}
  {% do return(existing_columns) %}
{%- endmacro %}

{# Returns the database's name of a column from YAML, or an empty string. #}
{% macro stored_column_name(name, column, stored_names) -%}
  {%- if name in stored_names -%}
    {{ name }}
  {%- elif not column.get('quote') -%}
    {% for stored_name in stored_names if stored_name | lower == name | lower | trim('"') %}{{ stored_name if loop.first }}{% endfor %}
  {%- endif -%}
{%- endmacro %}

{% macro default__alter_relation_comment(relation, relation_comment) -%}
  comment on {{ dbt.relation_keyword(relation) }} {{ relation.render() }} is {{ dbt.quoted_text(relation_comment) }};
{%- endmacro %}

{% macro default__alter_column_comment(relation, column_dict) -%}
  {%- set names = get_list_of_column_names(adapter.get_columns_in_relation(relation)) -%}
  {%- for name, column in column_dict.items() -%}
    {%- set stored_name = dbt.stored_column_name(name, column, names) -%}
    {%- if stored_name %}
comment on column {{ relation.render() }}.{{ adapter.quote(stored_name) }} is {{ dbt.quoted_text(column.get('description') or '') }};
    {%- endif -%}
  {%- endfor -%}
{%- endmacro %}
