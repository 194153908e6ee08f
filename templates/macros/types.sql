{# Type names and casts on every engine. #}

{% macro default__type_string() %}{{ api.Column.translate_type('string') }}{% endmacro %}
{% macro trino__type_string() %}varchar{% endmacro %}

{% macro default__type_float() %}float{% endmacro %}
{% macro duckdb__type_float() %}{{ 'DOUBLE' if adapter.behavior.duckdb_float_as_double else 'float' }}{% endmacro %}
{% macro trino__type_float() %}double{% endmacro %}

{% macro default__type_numeric() %}numeric(28,6){% endmacro %}
{% macro trino__type_numeric() %}decimal(28, 6){% endmacro %}

{% macro default__type_int() %}integer{% endmacro %}
{% macro default__type_bigint() %}bigint{% endmacro %}
{% macro default__type_boolean() %}boolean{% endmacro %}
{% macro default__type_timestamp() %}timestamp{% endmacro %}

{# For adapter.convert_type: the SQL type for a cell type of a result table. #}
{% macro default__type_of_cells(kind) -%}
  {{ {'number': 'float8', 'datetime': 'timestamp without time zone'}.get(kind, kind) }}
{%- endmacro %}

{% macro trino__type_of_cells(kind) -%}
  {{ {'number': 'DOUBLE', 'datetime': 'TIMESTAMP', 'text': 'VARCHAR', 'date': 'DATE'}.get(kind, kind) }}
{%- endmacro %}

{% macro default__cast(field, type) %} cast({{ field }} as {{ type }}) {% endmacro %}

{% macro default__safe_cast(field, type) %} try_cast({{ field }} as {{ type }}) {% endmacro %}
{% macro postgres__safe_cast(field, type) %} cast({{ field }} as {{ type }}) {% endmacro %}

{% macro default__cast_bool_to_text(field) %} cast({{ field }} as {{ api.Column.translate_type('string') }}) {% endmacro %}
