{# A unique_key that is NULL in every part identifies no row if several rows have it. Such a row
   then matches only an identical one: earlier rows are kept, as in dbt, and none is loaded twice. #}

{# The columns that tell rows without a key apart. Empty unless the key is ambiguous.
   `source_columns` is for a `source` that is a subquery, and not a relation. #}
{% macro get_null_key_columns(target, source, keys, dest_columns, source_columns=[]) -%}
  {% set batch_columns = adapter.get_columns_in_relation(source) if keys and source is mapping else source_columns %}
  {% set batch_count = dbt.count_null_keys(source, keys) if batch_columns else 0 %}
  {% if batch_count == 0 or (batch_count == 1 and dbt.count_null_keys(target, keys) < 2) %}
    {% do return([]) %}
  {% endif %}
  {% do return(dest_columns | reject('in', diff_columns(dest_columns, batch_columns)) | list) %}
{%- endmacro %}

{% macro count_null_keys(relation, keys) -%}
  {% set sql = 'select count(*) from ' ~ relation ~ ' where ' ~ dbt.get_null_key_condition(keys) %}
  {% do return(adapter.run_statement(sql).data[0][0]) %}
{%- endmacro %}

{% macro get_null_key_condition(keys, prefix='') -%}
  {% for key in keys %}{{ ' and ' if not loop.first }}({{ prefix }}{{ key }}) is null{% endfor %}
{%- endmacro %}

{# A further key: the column's text in a row without a key, and NULL in every other row. #}
{% macro get_null_key_expression(column, keys, prefix='') -%}
  case when {{ dbt.get_null_key_condition(keys, prefix) }} then {{ dbt.cast_to_key_text(prefix ~ column.quoted, column.data_type) }} end
{%- endmacro %}

{# Not every type has equality. The cast to `type` gives old and new rows the same text. #}
{% macro default__cast_to_key_text(field, type) %}cast({{ dbt.safe_cast(field, type) }} as varchar){% endmacro %}

{% macro trino__cast_to_key_text(field, type) %}if({{ field }} is not null, format('%s', {{ dbt.safe_cast(field, type) }})){% endmacro %}

{# The parts of `unique_key`, and the further keys that the rows without one need. #}
{% macro get_delete_keys(target, source, unique_key, dest_columns, source_columns=[]) -%}
  {% set keys, further_keys = dbt.unique_key_parts(unique_key), [] %}
  {% for column in dbt.get_null_key_columns(target, source, keys, dest_columns, source_columns) %}
    {% do further_keys.append(dbt.get_null_key_expression(column, keys)) %}
  {% endfor %}
  {% do return(keys + further_keys) %}
{%- endmacro %}
