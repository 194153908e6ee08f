{# The four built-in data tests. Each selects the failing rows.
   render/generic_test.py lists the configs that they read, and the arguments that they only interpolate. #}

{% test unique(model, column_name) -%}
  {{ adapter.dispatch('test_unique', 'dbt')(model, column_name) }}
{%- endtest %}

{% test not_null(model, column_name) -%}
  {{ adapter.dispatch('test_not_null', 'dbt')(model, column_name) }}
{%- endtest %}

{% test accepted_values(model, column_name, values, quote=true) -%}
  {{ adapter.dispatch('test_accepted_values', 'dbt')(model, column_name, values, quote) }}
{%- endtest %}

{% test relationships(model, column_name, to, field) -%}
  {{ adapter.dispatch('test_relationships', 'dbt')(model, column_name, to, field) }}
{%- endtest %}

{% macro default__test_unique(model, column_name) -%}
select {{ column_name }} as unique_field, count(*) as n_records
from {{ model }}
where {{ column_name }} is not null
group by 1
having count(*) > 1
{%- endmacro %}

{% macro default__test_not_null(model, column_name) -%}
select {{ '*' if should_store_failures() else column_name }}
from {{ model }}
where {{ column_name }} is null
{%- endmacro %}

{# Values are quoted without escaping, because projects escape apostrophes themselves. #}
{% macro default__test_accepted_values(model, column_name, values, quote=true) -%}
{%- set quote_character = "'" if quote else '' -%}
select {{ column_name }} as value_field, count(*) as n_records
from {{ model }}
where ({{ column_name }}) not in ({{ quote_character }}{{ values | join(quote_character ~ ', ' ~ quote_character) }}{{ quote_character }})
group by 1
{%- endmacro %}

{% macro default__test_relationships(model, column_name, to, field) -%}
select from_field
from (select {{ column_name }} as from_field from {{ model }}) as referring
where from_field is not null and not exists (
  select 1 from (select {{ field }} as to_field from {{ to }}) as referred
  where to_field = from_field
)
{%- endmacro %}

{% macro default__get_where_subquery(relation) -%}
  {% set condition = config.get('where') %}
  {% do return('(select * from ' ~ relation ~ ' where ' ~ condition ~ ') dbt_subquery' if condition else relation) %}
{%- endmacro %}

{% macro default__get_test_sql(main_sql, fail_calc, warn_if, error_if, limit) -%}
select
  {{ fail_calc }} as failures,
  {{ fail_calc }} {{ warn_if }} as should_warn,
  {{ fail_calc }} {{ error_if }} as should_error
from (
{{ get_limit_subquery_sql(main_sql, limit) }}
) dbt_internal_test
{%- endmacro %}
