{# Types, text, dates and arrays in GoogleSQL. The results have the types that they have under dbt. #}

{% macro bigquery__type_float() %}FLOAT64{% endmacro %}
{% macro bigquery__type_numeric() %}numeric{% endmacro %}
{% macro bigquery__type_int() %}INT64{% endmacro %}

{% macro bigquery__type_of_cells(kind) -%}
  {{ {'number': 'float64', 'integer': 'int64', 'text': 'string', 'boolean': 'bool'}.get(kind, kind) }}
{%- endmacro %}

{% macro bigquery__safe_cast(field, type) %} safe_cast({{ field }} as {{ type }}) {% endmacro %}

{% macro bigquery__string_literal(value) %}'''{{ value }}'''{% endmacro %}

{% macro bigquery__escape_single_quotes(expression) %}{{ expression | replace("'", "\\'") }}{% endmacro %}

{% macro bigquery__position(substring_text, string_text) %} strpos({{ string_text }}, {{ substring_text }}){% endmacro %}

{% macro bigquery__split_part(string_text, delimiter_text, part_number) -%}
  {%- set parts = 'split(' ~ string_text ~ ', ' ~ delimiter_text ~ ')' -%}
  {%- if part_number is number and part_number < 0 %} array_reverse({{ parts }})[safe_ordinal({{ -part_number }})]
  {%- else %} {{ parts }}[safe_ordinal({{ part_number }})]
  {%- endif %} {% endmacro %}

{% macro bigquery__hash(field) %}to_hex({{ dbt.default__hash(field) }}){% endmacro %}

{# Must produce the same IDs as dbt, so that either tool can continue the other's snapshot. #}
{% macro bigquery__snapshot_hash_arguments(args) -%}
  to_hex(md5({% for arg in args %}{{ " || '|' || " if not loop.first }}coalesce(cast({{ arg }} as string), ''){% endfor %}))
{%- endmacro %}

{% macro bigquery__except() %} except distinct {% endmacro %}

{% macro bigquery__intersect() %} intersect distinct {% endmacro %}

{% macro bigquery__any_value(expression) %}any_value({{ expression }}){% endmacro %}

{% macro bigquery__bool_or(expression) %}logical_or({{ expression }}){% endmacro %}

{% macro bigquery__listagg(measure, delimiter_text, order_by_clause, limit_num) -%}
  string_agg({{ measure }}, {{ delimiter_text }} {{ order_by_clause or '' }} {{ 'limit ' ~ limit_num if limit_num }})
{%- endmacro %}

{% macro bigquery__array_construct(inputs=[], data_type='int64') -%}
  {{ 'array<' ~ data_type ~ '>' if not inputs }}[{{ inputs | join(', ') }}]
{%- endmacro %}

{% macro bigquery__array_append(array, new_element) %}array_concat({{ array }}, [{{ new_element }}]){% endmacro %}

{% macro bigquery__array_concat(array_1, array_2) %}array_concat({{ array_1 }}, {{ array_2 }}){% endmacro %}

{% macro bigquery__current_timestamp() %}current_timestamp(){% endmacro %}

{% macro bigquery__current_timestamp_in_utc_backcompat() %} current_timestamp() {% endmacro %}

{% macro bigquery__snapshot_get_time() %}{{ current_timestamp() }}{% endmacro %}

{% macro bigquery__date(year, month, day) %}date({{ year }}, {{ month }}, {{ day }}){% endmacro %}

{% macro bigquery__date_trunc(datepart, date) %}timestamp_trunc(cast({{ date }} as timestamp), {{ datepart }}){% endmacro %}

{% macro bigquery__dateadd(datepart, interval, from_date_or_timestamp) %} datetime_add(cast({{ from_date_or_timestamp }} as datetime), interval {{ interval }} {{ datepart }}) {% endmacro %}

{% macro bigquery__datediff(first_date, second_date, datepart) -%}
  datetime_diff(cast({{ second_date }} as datetime), cast({{ first_date }} as datetime), {{ datepart }})
{%- endmacro %}

{% macro bigquery__generate_series(upper_bound) %}
  {%- do dbt.get_powers_of_two(upper_bound) %}
  select generated_number from unnest(generate_array(1, {{ upper_bound }})) as generated_number
{% endmacro %}
