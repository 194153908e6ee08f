{# Tables of consecutive numbers and dates. #}

{% macro default__get_powers_of_two(upper_bound) -%}
  {% if upper_bound <= 0 %}
    {% do exceptions.raise_compiler_error('upper_bound must be greater than 0, got ' ~ upper_bound) %}
  {% endif %}
  {% do return([(upper_bound | round(0, 'ceil') | int - 1).bit_length(), 1] | max) %}
{%- endmacro %}

{# The numbers are doubles, as in dbt on these engines. #}
{% macro default__generate_series(upper_bound) %}
  select generated_number
  from (
    select cast(1 as double precision)
      {%- set bits = range(dbt.get_powers_of_two(upper_bound)) %}
      {%- for bit in bits %} + bit_{{ bit }}.worth{% endfor %} as generated_number
    from {% for bit in bits %}{{ ' cross join ' if not loop.first }}(values (0), ({{ 2 ** bit }})) as bit_{{ bit }} (worth){% endfor %}
  ) as sums
  where generated_number <= {{ upper_bound }}
  order by 1
{% endmacro %}

{% macro duckdb__generate_series(upper_bound) %}
  select generated_number from generate_series(1, {{ upper_bound }}) as series (generated_number)
{% endmacro %}

{% macro default__get_intervals_between(start_date, end_date, datepart) -%}
  {% set rows = adapter.run_statement('select ' ~ dbt.datediff(start_date, end_date, datepart)).data %}
  {% do return(rows[0][0] if rows else 1) %}
{%- endmacro %}

{% macro default__date_spine(datepart, start_date, end_date) %}
  select date_{{ datepart }}
  from (
    select {{ dbt.dateadd(datepart, 'cast(generated_number as bigint) - 1', start_date) }} as date_{{ datepart }}
    from ({{ dbt.generate_series(dbt.get_intervals_between(start_date, end_date, datepart)) }}) as numbers
  ) as periods
  where date_{{ datepart }} <= {{ end_date }}
{% endmacro %}

{% macro trino__date_spine(datepart, start_date, end_date) %}
  {{ dbt.default__date_spine(datepart, dbt.cast(start_date, 'date'), dbt.cast(end_date, 'date')) }}
{% endmacro %}
