{# The SQL of each incremental strategy but merge. Unlike in dbt, NULLs in a unique_key match each
   other, so that such a row is replaced and not added again on every run. null_keys.sql has the
   exception. #}

{% macro default__get_incremental_default_sql(arg_dict) %}{{ get_incremental_delete_insert_sql(arg_dict) }}{% endmacro %}

{% macro trino__get_incremental_default_sql(arg_dict) %}{{ get_incremental_append_sql(arg_dict) }}{% endmacro %}

{% macro default__get_incremental_append_sql(arg_dict) -%}
  {{ get_insert_into_sql(arg_dict.target_relation, arg_dict.temp_relation, arg_dict.dest_columns) }}
{%- endmacro %}

{% macro default__get_incremental_delete_insert_sql(arg_dict) -%}
  {{ get_delete_insert_merge_sql(
    arg_dict.target_relation, arg_dict.temp_relation, arg_dict.get('unique_key'),
    arg_dict.dest_columns, arg_dict.get('incremental_predicates')
  ) }}
{%- endmacro %}

{% macro default__get_incremental_merge_sql(arg_dict) -%}
  {{ get_merge_sql(
    arg_dict.target_relation, arg_dict.temp_relation, arg_dict.get('unique_key'),
    arg_dict.dest_columns, arg_dict.get('incremental_predicates')
  ) }}
{%- endmacro %}

{% macro get_insert_into_sql(target_relation, temp_relation, dest_columns) -%}
  {%- set names = get_quoted_csv(dest_columns | map(attribute='name')) -%}
insert into {{ target_relation }} ({{ names }})
select {{ names }} from {{ temp_relation }}
{%- endmacro %}

{# The subquery renames the new keys, so that a key, which may be any expression, means the old row
   when it is written unqualified. #}
{% macro default__get_delete_insert_merge_sql(target, source, unique_key, dest_columns, incremental_predicates=none) -%}
  {%- set keys = dbt.get_delete_keys(target, source, unique_key, dest_columns) -%}
  {%- set predicates = dbt.listed(incremental_predicates, 'incremental_predicates') -%}
  {%- if keys -%}
delete from {{ target }}{{ dbt.alias_used_by(predicates) }}
where exists (
  select 1
  from (select {% for key in keys %}{{ ', ' if not loop.first }}{{ key }} as dbt_key_{{ loop.index }}{% endfor %} from {{ source }}) as dbt_new_keys
  where {% for key in keys -%}
    {{ ' and ' if not loop.first }}{{ dbt.keys_match('dbt_key_' ~ loop.index, '(' ~ key ~ ')', source, key) }}
  {%- endfor %}
){{ dbt.and_each(predicates) }};
{% endif -%}
{{ get_insert_into_sql(target, source, dest_columns) }}
{%- endmacro %}

{% macro trino__get_delete_insert_merge_sql(target, source, unique_key, dest_columns, incremental_predicates=none) -%}
  {%- set keys, matches = dbt.get_delete_keys(target, source, unique_key, dest_columns), [] -%}
  {%- for key in keys -%}
    {%- do matches.append(dbt.keys_match('dbt_key_' ~ loop.index, '(' ~ key ~ ')', source, key)) -%}
  {%- endfor -%}
  {%- if keys -%}
    {{ dbt.delete_and_insert_at_once(target, source, dest_columns, keys, matches + dbt.listed(incremental_predicates, 'incremental_predicates')) }}
  {%- else -%}
    {{ get_insert_into_sql(target, source, dest_columns) }}
  {%- endif -%}
{%- endmacro %}

{# One MERGE, for an engine that could be stopped between two statements. Its source holds the new
   rows, which match nothing, and a marker for each key, which deletes the rows that it matches. #}
{% macro delete_and_insert_at_once(target, source, dest_columns, keys, conditions, wanted='true') -%}
merge into {{ target }}{{ dbt.alias_used_by(conditions) }}
using (
  select true as dbt_deletes
    {%- for key in keys %}, dbt_key_{{ loop.index }}{% endfor %}
    {%- for column in dest_columns %}, null as dbt_new_{{ loop.index }}{% endfor %}
  from (
    select distinct 1 as one{% for key in keys %}, {{ key }} as dbt_key_{{ loop.index }}{% endfor %}
    {{ 'from ' ~ source if keys }}
  ) as dbt_new_keys
  union all
  select false{{ ', null' * keys | length }}, {{ get_quoted_csv(dest_columns | map(attribute='name')) }}
  from {{ source }} where {{ wanted }}
) as dbt_changes
on dbt_deletes{{ dbt.and_each(conditions) }}
when matched then delete
when not matched and not dbt_deletes then insert ({{ get_quoted_csv(dest_columns | map(attribute='name')) }})
values ({% for column in dest_columns %}{{ ', ' if not loop.first }}dbt_new_{{ loop.index }}{% endfor %})
{%- endmacro %}

{# A table that has an alias loses its own name, which a predicate may use instead. #}
{% macro alias_used_by(predicates) -%}
  {%- set used = modules.re.search('(?i)DBT_INCREMENTAL_TARGET|DBT_INTERNAL_DEST', predicates | join(' ')) -%}
  {{ ' as ' ~ used.group() if used }}
{%- endmacro %}

{% macro and_each(conditions) -%}
  {% for condition in conditions %} and ({{ condition }}
){% endfor %}
{%- endmacro %}

{# A config that is nothing, one text or a list of them, as a list. #}
{% macro listed(value, name) -%}
  {% set items = [] if not value else [value] if value is string or value is mapping or value is not iterable else value | list %}
  {% if items | reject('string') | list %}
    {% do exceptions.raise_compiler_error(name ~ ' must be text or a list of texts, not ' ~ value) %}
  {% endif %}
  {% do return(items) %}
{%- endmacro %}

{% macro normalize_string_or_list(raw, field_name) %}{% do return(dbt.listed(raw, field_name)) %}{% endmacro %}

{% macro normalize_incremental_predicates(incremental_predicates) -%}
  {% do return(dbt.listed(incremental_predicates, 'incremental_predicates')) %}
{%- endmacro %}

{# `a, b` and `(a, b)` are two keys. Where a comma could be inside an expression, the text stays whole. #}
{% macro unique_key_parts(unique_key) -%}
  {% set plain = unique_key is string and modules.re.fullmatch('[(]([^()\\[\'"]*)[)]|([^(\\[\'"]*)', unique_key) %}
  {% if plain %}
    {% do return(plain.group(plain.lastindex).split(',') | map('trim') | select | list) %}
  {% endif %}
  {% do return(dbt.listed(unique_key, 'unique_key')) %}
{%- endmacro %}

{# Equality under which NULL matches NULL, in a form that the engine can hash. `new` is `key` of `source`. #}
{% macro default__keys_match(new, old, source, key) %}{{ new }} is not distinct from {{ old }}{% endmacro %}

{# PostgreSQL hashes arrays, whose NULLs are equal. Both must have one type: CASE finds it, and the
   planner then folds the CASE away. #}
{% macro postgres__keys_match(new, old, source, key) -%}
  array[case when true then {{ new }} else {{ old }} end] = array[case when false then {{ new }} else {{ old }} end]
{%- endmacro %}

{# Trino hashes plain equality alone. That is enough unless a new key is NULL; then it hashes text. #}
{% macro trino__keys_match(new, old, source, key) -%}
  {%- if adapter.run_statement('select 1 from ' ~ source ~ ' where (' ~ key ~ ') is null limit 1').data -%}
    coalesce(cast(if(true, {{ new }}, {{ old }}) as varchar), '') = coalesce(cast(if(false, {{ new }}, {{ old }}) as varchar), '')
    and {{ new }} is not distinct from {{ old }}
  {%- else -%}
    {{ new }} = {{ old }}
  {%- endif -%}
{%- endmacro %}

{% macro default__get_incremental_microbatch_sql(arg_dict) -%}
  {{ dbt.replace_batch_sql(arg_dict, 'timestamp ') }}
{%- endmacro %}

{% macro trino__get_incremental_microbatch_sql(arg_dict) -%}
  {%- set within = dbt.within_batch('timestamp ') -%}
  {%- set predicates = dbt.listed(arg_dict.get('incremental_predicates'), 'incremental_predicates') -%}
  {{ dbt.delete_and_insert_at_once(arg_dict.target_relation, arg_dict.temp_relation, arg_dict.dest_columns, [], [within] + predicates, within) }}
{%- endmacro %}

{% macro duckdb__get_incremental_microbatch_sql(arg_dict) -%}
  {%- if arg_dict.get('unique_key') -%}
    {%- do exceptions.raise_compiler_error(
      "microbatch replaces rows by event_time, not by key: remove unique_key, or use the merge strategy"
    ) -%}
  {%- endif -%}
  {{ dbt.replace_batch_sql(arg_dict, '') }}
{%- endmacro %}

{% macro postgres__get_incremental_microbatch_sql(arg_dict) -%}
  {%- if not arg_dict.get('unique_key') -%}
    {%- do exceptions.raise_compiler_error('microbatch merges on PostgreSQL, so it needs a unique_key') -%}
  {%- endif -%}
  {{ get_incremental_merge_sql(arg_dict) }}
{%- endmacro %}

{% macro default__within_batch(literal_prefix, expression=none) -%}
  {%- set column, batch = expression or config.get('event_time'), model.get('batch') -%}
  {%- if not column or not batch -%}
    {%- do exceptions.raise_compiler_error('microbatch needs the configs event_time, begin and batch_size') -%}
  {%- endif -%}
  {{ column }} >= {{ literal_prefix }}'{{ batch.event_time_start }}' and {{ column }} < {{ literal_prefix }}'{{ batch.event_time_end }}'
{%- endmacro %}

{# Rows outside the batch are left out: no later run would delete them before adding them again. #}
{% macro replace_batch_sql(arg_dict, literal_prefix) -%}
  {%- set predicates = dbt.listed(arg_dict.get('incremental_predicates'), 'incremental_predicates') -%}
  {%- set within = dbt.within_batch(literal_prefix) -%}
delete from {{ arg_dict.target_relation }}{{ dbt.alias_used_by(predicates) }}
where {{ within }}{{ dbt.and_each(predicates) }};
{{ get_insert_into_sql(arg_dict.target_relation, arg_dict.temp_relation, arg_dict.dest_columns) }}
where {{ within }}
{%- endmacro %}
