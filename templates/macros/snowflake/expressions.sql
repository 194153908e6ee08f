{# The cross-database macros whose default SQL is invalid on Snowflake, or means something else. #}

{% macro snowflake__current_timestamp() %}convert_timezone('UTC', current_timestamp()){% endmacro %}

{% macro snowflake__current_timestamp_in_utc_backcompat() -%}
  cast(convert_timezone('UTC', {{ dbt.current_timestamp_backcompat() }}) as timestamp)
{%- endmacro %}

{% macro snowflake__snapshot_get_time() %}cast({{ current_timestamp() }} as timestamp_ntz){% endmacro %}

{% macro snowflake__snapshot_string_as_time(timestamp) %}cast('{{ timestamp }}' as timestamp_ntz){% endmacro %}

{% macro snowflake__date(year, month, day) %}date_from_parts({{ year }}, {{ month }}, {{ day }}){% endmacro %}

{% macro snowflake__dateadd(datepart, interval, from_date_or_timestamp) %} dateadd({{ datepart }}, {{ interval }}, {{ from_date_or_timestamp }}) {% endmacro %}

{% macro snowflake__datediff(first_date, second_date, datepart) %} datediff({{ datepart }}, {{ first_date }}, {{ second_date }}) {% endmacro %}

{% macro snowflake__any_value(expression) %}any_value({{ expression }}){% endmacro %}

{% macro snowflake__bool_or(expression) %}boolor_agg({{ expression }}){% endmacro %}

{% macro snowflake__listagg(measure, delimiter_text, order_by_clause, limit_num) -%}
  {%- set order = ' within group (' ~ order_by_clause ~ ')' if order_by_clause else '' -%}
  {%- if limit_num -%}
    array_to_string(array_slice(array_agg({{ measure }}){{ order }}, 0, {{ limit_num }}), {{ delimiter_text }})
  {%- else -%}
    listagg({{ measure }}, {{ delimiter_text }}){{ order }}
  {%- endif -%}
{%- endmacro %}

{% macro snowflake__array_construct(inputs=[], data_type='integer') %}array_construct({{ inputs | join(', ') }}){% endmacro %}

{% macro snowflake__cast(field, type) %}
  {%- set is_geospatial = type | lower in ['geography', 'geometry'] %} {{ 'to_' ~ type | lower ~ '(' ~ field ~ ')' if is_geospatial else dbt.default__cast(field, type) | trim }} {% endmacro %}

{# TRY_CAST accepts only text, and has no VARIANT or geospatial result. #}
{% macro snowflake__safe_cast(field, type) -%}
  {%- if type | lower in ['geography', 'geometry'] -%}
    {{ ' ' }}try_to_{{ type | lower }}({{ field }}){{ ' ' }}
  {%- elif type | lower == 'variant' -%}
    {{ dbt.cast(field, type) }}
  {%- else -%}
    {{ dbt.default__safe_cast(dbt.string_literal(field) if field is number else field, type) }}
  {%- endif -%}
{%- endmacro %}

{# The text of a timestamp or a float would lose digits. #}
{% macro snowflake__cast_to_key_text(field, type) %}cast(hash({{ dbt.cast(field, type) }}) as varchar){% endmacro %}

{# The numbers are integers, as in dbt on Snowflake. #}
{% macro snowflake__generate_series(upper_bound) %}
  select cast(generated_number as integer) as generated_number
  from ({{ dbt.default__generate_series(upper_bound) }}) as series
  order by 1
{% endmacro %}
