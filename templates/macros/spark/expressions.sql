{# Types, text, arrays and dates. Each returns the type that dbt-spark's macro returns. #}

{% macro spark__type_numeric() %}decimal(28,6){% endmacro %}

{% macro spark__type_of_cells(kind) -%}
  {{ {'number': 'double', 'integer': 'bigint', 'datetime': 'timestamp', 'text': 'string'}.get(kind, kind) }}
{%- endmacro %}

{# A unit test gives a nested value as the text of an expression. Without ANSI mode, CAST does not raise. #}
{% macro spark__safe_cast(field, type) -%}
  {%- set is_expression = field is string and modules.re.match('(?i)array|map|struct', type) and modules.re.fullmatch("(?s)'.*'", field) -%}
  {{ ' ' }}cast({{ modules.re.sub('\\\\([\\\\\'])', '\\1', field[1:-1]) if is_expression else field }} as {{ type }}){{ ' ' }}
{%- endmacro %}

{% macro spark__concat(fields) %}concat({{ fields | join(', ') }}){% endmacro %}

{% macro spark__any_value(expression) %}first({{ expression }}){% endmacro %}

{% macro spark__escape_single_quotes(expression) %}{{ expression | replace("'", "\\'") }}{% endmacro %}

{# A part that does not exist is NULL, whereas Spark's own split_part returns an empty string. #}
{% macro spark__split_part(string_text, delimiter_text, part_number) -%}
  {{ ' ' }}try_element_at(split({{ string_text }}, concat('\\Q', {{ delimiter_text }}, '\\E')), {{ part_number or 1 }}){{ ' ' }}
{%- endmacro %}

{% macro spark__snapshot_hash_arguments(args) -%}
  md5(concat_ws('|'{% for arg in args %}, coalesce(cast({{ arg }} as string), ''){% endfor %}))
{%- endmacro %}

{% macro spark__listagg(measure, delimiter_text, order_by_clause, limit_num) -%}
  {%- if order_by_clause -%}
    {%- do exceptions.warn('listagg ignores order_by_clause on Spark') -%}
  {%- endif -%}
  {%- set items = 'collect_list(' ~ measure ~ ')' -%}
  array_join({{ 'slice(' ~ items ~ ', 1, ' ~ limit_num ~ ')' if limit_num else items }}, {{ delimiter_text }})
{%- endmacro %}

{% macro spark__array_construct(inputs=[], data_type='integer') %}array({{ inputs | join(', ') }}){% endmacro %}

{% macro spark__array_append(array, new_element) %}concat({{ array }}, array({{ new_element }})){% endmacro %}

{% macro spark__array_concat(array_1, array_2) %}concat({{ array_1 }}, {{ array_2 }}){% endmacro %}

{% macro spark__current_timestamp() %}current_timestamp(){% endmacro %}

{% macro spark__current_timestamp_in_utc_backcompat() %} to_utc_timestamp(current_timestamp(), current_timezone()) {% endmacro %}

{# Raises for text that is not a timestamp, which CAST would turn into NULL. #}
{% macro strict_timestamp(value) -%}
  coalesce(cast({{ value }} as timestamp), if(({{ value }}) is null, null, raise_error(concat('not a timestamp: ', {{ value }}))))
{%- endmacro %}

{% macro spark__dateadd(datepart, interval, from_date_or_timestamp) -%}
  timestampadd({{ datepart }}, cast({{ interval }} as int), {{ dbt.strict_timestamp(from_date_or_timestamp) }})
{%- endmacro %}

{# Counts the boundaries crossed, and a week starts on Sunday. dbt-spark rounds the number of hours
   and of minutes away from zero instead. #}
{% macro spark__datediff(first_date, second_date, datepart) -%}
  {%- set first, second = dbt.strict_timestamp(first_date), dbt.strict_timestamp(second_date) -%}
  {%- set seconds = {'hour': 3600, 'minute': 60, 'second': 1} -%}
  {%- if datepart == 'day' -%}
    datediff({{ second }}, {{ first }})
  {%- elif datepart == 'year' -%}
    (year({{ second }}) - year({{ first }}))
  {%- elif datepart == 'week' -%}
    (datediff(next_day({{ second }}, 'sunday'), next_day({{ first }}, 'sunday')) div 7)
  {%- elif datepart in ['month', 'quarter'] -%}
    timestampdiff({{ datepart }}, date_trunc('{{ datepart }}', {{ first }}), date_trunc('{{ datepart }}', {{ second }}))
  {%- elif datepart in seconds -%}
    {%- set elapsed = '(unix_seconds(' ~ second ~ ') - unix_seconds(' ~ first ~ '))' -%}
    (cast(sign({{ elapsed }}) as bigint) * ceil(abs({{ elapsed }}) / {{ seconds[datepart] }}))
  {%- elif datepart in ['millisecond', 'microsecond'] -%}
    {%- set function = 'unix_millis' if datepart == 'millisecond' else 'unix_micros' -%}
    ({{ function }}({{ second }}) - {{ function }}({{ first }}))
  {%- else -%}
    {%- do exceptions.raise_compiler_error("datediff cannot count in '" ~ datepart ~ "' on spark") -%}
  {%- endif -%}
{%- endmacro %}
