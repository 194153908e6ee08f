{# The merge strategy. Configs refer to the old row as DBT_INTERNAL_DEST and the new as DBT_INTERNAL_SOURCE. #}

{% macro get_merge_sql(target, source, unique_key, dest_columns, incremental_predicates=none, predicates=none) -%}
  {{ adapter.dispatch('get_merge_sql', 'dbt')(target, source, unique_key, dest_columns, predicates or incremental_predicates) }}
{%- endmacro %}

{% macro default__get_merge_sql(target, source, unique_key, dest_columns, incremental_predicates=none) -%}
  {%- if not unique_key -%}
    {%- do return(get_insert_into_sql(target, source, dest_columns)) -%}
  {%- endif -%}
  {%- set updated = get_merge_update_columns(config.get('merge_update_columns'), config.get('merge_exclude_columns'), dest_columns) -%}
{{ dbt.merge_opening(target, source) }}
on {{ dbt.merge_condition(target, source, unique_key, dest_columns, incremental_predicates) }}
when matched then {{ dbt.merge_update(updated) }}
when not matched then {{ dbt.merge_insert(dest_columns | map(attribute='quoted') | list) }}
{%- endmacro %}

{% macro duckdb__get_merge_sql(target, source, unique_key, dest_columns, incremental_predicates=none) -%}
  {%- set clauses = dbt.merge_clauses_from_config() -%}
  {%- set using = dbt.listed(config.get('merge_on_using_columns'), 'merge_on_using_columns') -%}
  {%- set returning = dbt.listed(config.get('merge_returning_columns'), 'merge_returning_columns') -%}
  {#- BY NAME fails on a column that the target lacks, so then the shared ones are spelled out. -#}
  {%- set offered = adapter.get_columns_in_relation(source) if source is mapping else [] -%}
  {%- set extra = diff_columns(offered, dest_columns) -%}
  {%- set shared = offered | reject('in', extra) | map(attribute='quoted') | list if extra else [] -%}
{{ dbt.merge_opening(target, source) }}
{% if using and not incremental_predicates -%}
using ({{ using | join(', ') }})
{%- else -%}
on {{ dbt.merge_condition(target, source, using or unique_key, dest_columns, incremental_predicates) }}
{%- endif %}
{%- for key, words in [('when_matched', 'when matched'), ('when_not_matched', 'when not matched')] %}
  {%- for clause in clauses[key] %}
{{ words }}{{ ' by ' ~ clause.by if clause.get('by') }}{{ dbt.and_each(dbt.listed(clause.get('condition'), 'a merge condition')) }}
then {{ dbt.merge_action(clause, dest_columns, shared) }}
  {%- endfor %}
{%- endfor %}
{{ 'returning ' ~ returning | join(', ') if returning }}
{%- endmacro %}

{% macro merge_opening(target, source) -%}
{{ config.get('sql_header') or '' }}
merge into {{ target }} as DBT_INTERNAL_DEST
using {{ source }} as DBT_INTERNAL_SOURCE
{%- endmacro %}

{% macro merge_condition(target, source, unique_key, dest_columns, predicates) -%}
  {%- set keys = dbt.unique_key_parts(unique_key) -%}
  {%- for key in keys -%}
    {{ ' and ' if not loop.first }}({{ dbt.keys_match('DBT_INTERNAL_SOURCE.' ~ key, 'DBT_INTERNAL_DEST.' ~ key, source, key) }})
  {%- else -%}
    false
  {%- endfor -%}
  {%- for column in dbt.get_null_key_columns(target, source, keys, dest_columns) %}
    and ({{ dbt.keys_match(
      dbt.get_null_key_expression(column, keys, 'DBT_INTERNAL_SOURCE.'),
      dbt.get_null_key_expression(column, keys, 'DBT_INTERNAL_DEST.'),
      source,
      dbt.get_null_key_expression(column, keys),
    ) }})
  {%- endfor -%}
  {{ dbt.and_each(dbt.listed(predicates, 'incremental_predicates')) }}
{%- endmacro %}

{% macro default__get_merge_update_columns(merge_update_columns, merge_exclude_columns, dest_columns) -%}
  {% if merge_update_columns and merge_exclude_columns %}
    {% do exceptions.raise_compiler_error('set either merge_update_columns or merge_exclude_columns, not both') %}
  {% endif %}
  {% set excluded = dbt.listed(merge_exclude_columns, 'merge_exclude_columns') | map('lower') | list %}
  {% set others = [] %}
  {% for column in dest_columns if column.name | lower not in excluded %}
    {% do others.append(column.quoted) %}
  {% endfor %}
  {% do return(dbt.listed(merge_update_columns, 'merge_update_columns') or others) %}
{%- endmacro %}

{# Copies `columns` from the new row, apart from those that `expressions` sets. #}
{% macro merge_update(columns, expressions={}) -%}
  {%- if expressions is not mapping -%}
    {%- do exceptions.raise_compiler_error('the set expressions of a merge must map columns to SQL, not be ' ~ expressions) -%}
  {%- endif -%}
  {%- set computed = expressions | map('lower') | map('trim', '"') | list -%}
  {%- set assignments = expressions.items() | map('join', ' = ') | list -%}
  {%- for column in columns if column | lower | trim('"') not in computed -%}
    {%- do assignments.append(column ~ ' = DBT_INTERNAL_SOURCE.' ~ column) -%}
  {%- endfor -%}
  update set {{ assignments | join(', ') }}
{%- endmacro %}

{% macro merge_insert(columns) -%}
  insert ({{ columns | join(', ') }}) values (DBT_INTERNAL_SOURCE.{{ columns | join(', DBT_INTERNAL_SOURCE.') }})
{%- endmacro %}

{# dbt-duckdb's `merge_clauses`, or the same structure made from its simpler configs. #}
{% macro merge_clauses_from_config() -%}
  {% set update = {
    'include': config.get('merge_update_columns'),
    'exclude': config.get('merge_exclude_columns'),
    'set_expressions': config.get('merge_update_set_expressions'),
  } %}
  {% set explicit = update.values() | select | list %}
  {% set if_old, if_new = config.get('merge_update_condition'), config.get('merge_insert_condition') %}
  {% set clauses = {
    'when_matched': [{'action': 'update', 'mode': 'explicit' if explicit else 'by_name', 'condition': if_old, 'update': update}],
    'when_not_matched': [{'action': 'insert', 'mode': 'by_name', 'condition': if_new}],
  } %}
  {% set given = config.get('merge_clauses') %}
  {% if given is none %}{% do return(clauses) %}{% endif %}
  {% if explicit or if_old or if_new %}
    {% do exceptions.raise_compiler_error('merge_clauses replaces the other merge_update, merge_exclude and merge_insert configs: remove them') %}
  {% elif given is not mapping or not given or given | reject('in', clauses) | list %}
    {% do exceptions.raise_compiler_error('merge_clauses must be a mapping with when_matched, when_not_matched or both') %}
  {% endif %}
  {% for key, entries in given.items() if not entries or entries is not iterable or entries | reject('mapping') | list %}
    {% do exceptions.raise_compiler_error('merge_clauses.' ~ key ~ ' must be a list of one or more mappings') %}
  {% endfor %}
  {% do return(dict(clauses, **given)) %}
{%- endmacro %}

{% macro merge_action(clause, dest_columns, shared) -%}
  {%- set action, mode = clause.get('action'), clause.get('mode') -%}
  {%- set writes, details = action in ['update', 'insert'], clause.get(action) or {} -%}
  {%- if action in ['delete', 'do_nothing'] -%}
    {{ action | replace('_', ' ') }}
  {%- elif action == 'error' -%}
    error {{ dbt.quoted_text(clause.error_message) if clause.get('error_message') }}
  {%- elif action == 'update' and clause.get('set_expressions') -%}
    {{ dbt.merge_update([], clause.set_expressions) }}
  {%- elif writes and mode == 'by_name' and shared -%}
    {{ dbt.merge_update(shared) if action == 'update' else dbt.merge_insert(shared) }}
  {%- elif writes and mode in ['by_name', 'by_position'] -%}
    {{ action }} {{ mode | replace('_', ' ') }}
  {%- elif writes and mode == 'star' -%}
    {{ 'update set *' if action == 'update' else 'insert *' }}
  {%- elif action == 'update' and mode == 'explicit' -%}
    {%- set copied = get_merge_update_columns(details.get('include'), details.get('exclude'), dest_columns) -%}
    {{ dbt.merge_update(copied, details.get('set_expressions') or {}) }}
  {%- elif action == 'insert' and mode == 'explicit' -%}
    insert ({{ details.get('columns', []) | join(', ') }}) values ({{ details.get('values', []) | join(', ') }})
  {%- else -%}
    {%- do exceptions.raise_compiler_error(
      'a merge clause needs the action delete, do_nothing or error, or else update or insert with the mode '
      ~ 'by_name, by_position, star or explicit; this one is ' ~ clause
    ) -%}
  {%- endif -%}
{%- endmacro %}
