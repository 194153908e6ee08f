{# Contracts, in which a dotted name declares a field of a struct. #}

{% macro bigquery__format_column(column) -%}
  {% do return({'name': column.name, 'data_type': column.data_type, 'formatted': column.name | lower ~ ' ' ~ column.data_type}) %}
{%- endmacro %}

{% macro bigquery__get_empty_schema_sql(columns) -%}
  {{ dbt.default__get_empty_schema_sql(adapter.nest_column_data_types(columns)) }}
{%- endmacro %}

{% macro bigquery__get_column_names() %}{{ get_quoted_csv(adapter.nest_column_data_types(model.columns)) }}{% endmacro %}

{% macro bigquery__get_select_subquery(sql) -%}
select {% for name, column in adapter.nest_column_data_types(model.columns).items() -%}
  {{ ', ' if not loop.first }}{{ adapter.format_in_declared_order('model_subq.' ~ adapter.quote(name), column.data_type) }} as {{ adapter.quote(name) }}
{%- endfor %} from (
{{ sql }}
) as model_subq
{%- endmacro %}

{% macro bigquery__get_table_columns_and_constraints() -%}
  ({{ (adapter.render_raw_columns_constraints(model.columns) + adapter.render_raw_model_constraints(model.get('constraints') or [])) | join(', ') }})
{%- endmacro %}

{% macro bigquery__constraint_sql(constraint, columns=none) -%}
  {%- if constraint.type in ['primary_key', 'foreign_key'] -%}
    {{ dbt.default__constraint_sql(constraint, columns) }} not enforced
  {%- elif constraint.type not in ['check', 'unique'] -%}
    {{ dbt.default__constraint_sql(constraint, columns) }}
  {%- elif constraint.get('warn_unsupported', true) -%}
    {{ exceptions.warn('BigQuery has no ' ~ constraint.type ~ ' constraint, so it is left out') }}
  {%- endif -%}
{%- endmacro %}
