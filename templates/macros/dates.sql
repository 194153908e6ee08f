{# The clock and date arithmetic on every engine. #}

{% macro default__current_timestamp() %}now(){% endmacro %}

{% macro trino__current_timestamp() %}current_timestamp{% endmacro %}

{% macro default__current_timestamp_backcompat() %} cast(current_timestamp as timestamp) {% endmacro %}

{% macro default__current_timestamp_in_utc_backcompat() %} cast(current_timestamp at time zone 'UTC' as timestamp) {% endmacro %}

{% macro default__snapshot_get_time() %}cast({{ current_timestamp() }} as timestamp){% endmacro %}

{% macro trino__snapshot_get_time() %}{{ current_timestamp() }}{% endmacro %}

{% macro default__snapshot_string_as_time(timestamp) %}timestamp '{{ timestamp }}'{% endmacro %}

{% macro default__date(year, month, day) %}make_date({{ year }}, {{ month }}, {{ day }}){% endmacro %}

{% macro trino__date(year, month, day) %}date '{{ modules.datetime.date(year, month, day) }}'{% endmacro %}

{% macro default__date_trunc(datepart, date) %}date_trunc('{{ datepart }}', {{ date }}){% endmacro %}

{% macro default__dateadd(datepart, interval, from_date_or_timestamp) %}
  {%- set step = '3 month' if datepart | lower == 'quarter' else '1 ' ~ datepart %} ({{ from_date_or_timestamp }} + ({{ interval }}) * interval '{{ step }}') {% endmacro %}

{% macro duckdb__dateadd(datepart, interval, from_date_or_timestamp) -%}
  ({{ from_date_or_timestamp }} + cast({{ interval }} as bigint) * interval 1 {{ datepart | lower }})
{%- endmacro %}

{% macro trino__dateadd(datepart, interval, from_date_or_timestamp) -%}
  date_add('{{ datepart }}', {{ interval }}, {{ from_date_or_timestamp }})
{%- endmacro %}

{# datediff counts the boundaries crossed, and a week starts on Sunday. #}
{% macro default__datediff(first_date, second_date, datepart) -%}
  {%- set first, second = 'cast(' ~ first_date ~ ' as timestamp)', 'cast(' ~ second_date ~ ' as timestamp)' -%}
  {%- set months = {'year': 12, 'quarter': 3, 'month': 1} -%}
  {%- set per_second = {'hour': '/ 3600', 'minute': '/ 60', 'second': '', 'millisecond': '* 1000', 'microsecond': '* 1000000'} -%}
  {%- if datepart == 'day' -%}
    (cast({{ second_date }} as date) - cast({{ first_date }} as date))
  {%- elif datepart == 'week' -%}
    ((cast(date_trunc('week', {{ second }} + interval '1 day') as date) - cast(date_trunc('week', {{ first }} + interval '1 day') as date)) / 7{{ dbt.backward_week(first_date, second_date) }})
  {%- elif datepart in months -%}
    ((date_part('year', {{ second }}) - date_part('year', {{ first }})) * {{ 12 // months[datepart] }}
    {%- if datepart != 'year' %} + date_part('{{ datepart }}', {{ second }}) - date_part('{{ datepart }}', {{ first }}){% endif %})
  {%- elif datepart in per_second -%}
    round(date_part('epoch', date_trunc('{{ datepart }}', {{ second }}) - date_trunc('{{ datepart }}', {{ first }})) {{ per_second[datepart] }})
  {%- else -%}
    {%- do exceptions.raise_compiler_error("datediff cannot count in '" ~ datepart ~ "' on " ~ adapter.type()) -%}
  {%- endif -%}
{%- endmacro %}

{# The cast binds to only the last term of an expression, as in dbt-duckdb. #}
{% macro duckdb__datediff(first_date, second_date, datepart) -%}
  {%- if datepart == 'week' -%}
    (date_diff('day', date_trunc('week', ({{ first_date }})::timestamp + interval 1 day), date_trunc('week', ({{ second_date }})::timestamp + interval 1 day)) // 7{{ dbt.backward_week(first_date, second_date) }})
  {%- else -%}
    date_diff('{{ datepart }}', {{ first_date }}::timestamp, {{ second_date }}::timestamp)
  {%- endif -%}
{%- endmacro %}

{# Trino's own function counts whole units, and dbt-trino's week starts on Monday. #}
{% macro trino__datediff(first_date, second_date, datepart) -%}
  (date_diff('{{ datepart }}'
  {%- for timestamp in [first_date, second_date] -%}
    , date_trunc('{{ datepart }}', cast({{ timestamp }} as timestamp))
  {%- endfor -%}
  ){{ dbt.backward_week(first_date, second_date) if datepart == 'week' }})
{%- endmacro %}

{# For a negative interval between equal weekdays, dbt counts one extra week. #}
{% macro backward_week(first_date, second_date) -%}
  {%- set first, second = dbt.cast(first_date, 'timestamp'), dbt.cast(second_date, 'timestamp') -%}
  {{ ' ' }}- case when {{ first }} > {{ second }} and extract(dow from {{ first }}) = extract(dow from {{ second }}) then 1 else 0 end
{%- endmacro %}

{% macro default_last_day(date, datepart) -%}
  {%- set next_period = dbt.dateadd(datepart, 1, dbt.date_trunc(datepart, date)) -%}
  cast({{ dbt.dateadd('day', -1, next_period) }} as date)
{%- endmacro %}

{% macro default__last_day(date, datepart) %}{{ dbt.default_last_day(date, datepart) }}{% endmacro %}

{% macro py_current_timestring() -%}
  {{ modules.datetime.datetime.now().strftime('%Y%m%d%H%M%S%f') }}
{%- endmacro %}

{% macro convert_datetime(date_str, date_fmt) -%}
  {% set message = "the date '" ~ date_str ~ "' is not in the format '" ~ date_fmt ~ "'" %}
  {% do return(try_or_compiler_error(message, modules.datetime.datetime.strptime, date_str | trim, date_fmt)) %}
{%- endmacro %}

{% macro dates_in_range(start_date_str, end_date_str=none, in_fmt='%Y%m%d', out_fmt='%Y%m%d') -%}
  {% set first = convert_datetime(start_date_str, in_fmt) %}
  {% set last = first if end_date_str is none else convert_datetime(end_date_str, in_fmt) %}
  {% if last < first %}
    {% do exceptions.raise_compiler_error('the range starts on ' ~ first ~ ', after its end on ' ~ last) %}
  {% endif %}
  {% set days = [] %}
  {% for offset in range((last - first).days + 1) %}
    {% set day = first + modules.datetime.timedelta(offset) %}
    {% do days.append(day.strftime(out_fmt) if out_fmt else day) %}
  {% endfor %}
  {% do return(days) %}
{%- endmacro %}

{% macro partition_range(raw_partition_date, date_fmt='%Y%m%d') -%}
  {% set bounds = (raw_partition_date | string).split(',') %}
  {% if bounds | length > 2 %}
    {% do exceptions.raise_compiler_error("a partition range must be one or two dates, got '" ~ raw_partition_date ~ "'") %}
  {% endif %}
  {% do return(dates_in_range(bounds[0], bounds[-1], date_fmt)) %}
{%- endmacro %}
