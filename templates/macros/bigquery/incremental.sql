{# BigQuery's incremental strategies. Apart from `copy_partitions`, each writes with one statement. #}

{% macro check_incremental_config() -%}
  {%- set strategy, partitioning = config.get('incremental_strategy'), adapter.parse_partition_by(config.get('partition_by')) -%}
  {%- if strategy == 'delete+insert' -%}
    {%- do exceptions.raise_compiler_error('BigQuery has no delete+insert strategy: use merge or insert_overwrite') -%}
  {%- elif strategy == 'insert_overwrite' and not partitioning -%}
    {%- do exceptions.raise_compiler_error('the strategy insert_overwrite needs the config partition_by') -%}
  {%- elif partitioning and partitioning.copy_partitions and strategy not in ['insert_overwrite', 'microbatch'] -%}
    {%- do exceptions.raise_compiler_error('copy_partitions needs the strategy insert_overwrite or microbatch') -%}
  {%- elif strategy == 'microbatch' and partitioning and partitioning.granularity != config.get('batch_size') -%}
    {%- do exceptions.raise_compiler_error(
      "partition_by.granularity must equal batch_size, got '" ~ partitioning.granularity ~ "' and '" ~ config.get('batch_size') ~ "'"
    ) -%}
  {%- endif -%}
{%- endmacro %}

{# Returns the batch as a FROM item, and the columns to write. Under ingestion-time partitioning,
   the batch's partitioning column becomes the pseudocolumn _PARTITIONTIME. #}
{% macro get_batch_source(arg_dict) -%}
  {% do dbt.check_incremental_config() %}
  {% set partitioning = adapter.parse_partition_by(config.get('partition_by')) %}
  {% if not (partitioning and partitioning.time_ingestion_partitioning) %}
    {% do return((arg_dict.temp_relation, arg_dict.dest_columns)) %}
  {% endif %}
  {% set columns = diff_columns(arg_dict.dest_columns, [api.Column(partitioning.field, '')]) %}
  {% do return(('(' ~ partitioning.format_ingestion_query(arg_dict.temp_relation) ~ ')', columns + [api.Column('_PARTITIONTIME', 'TIMESTAMP')])) %}
{%- endmacro %}

{% macro bigquery__check_for_schema_changes(source_relation, target_relation) -%}
  {% set changes = dbt.default__check_for_schema_changes(source_relation, target_relation) %}
  {% set partitioning = adapter.parse_partition_by(config.get('partition_by')) %}
  {% if partitioning and partitioning.time_ingestion_partitioning %}
    {% set added = diff_columns(changes.source_not_in_target, [api.Column(partitioning.field, '')]) %}
    {% do changes.update(source_not_in_target=added, schema_changed=added + changes.target_not_in_source + changes.new_target_types != []) %}
  {% endif %}
  {% do return(changes) %}
{%- endmacro %}

{% macro bigquery__get_incremental_default_sql(arg_dict) %}{{ get_incremental_merge_sql(arg_dict) }}{% endmacro %}

{% macro bigquery__get_incremental_delete_insert_sql(arg_dict) -%}
  {%- do dbt.check_incremental_config() -%}
  {{ dbt.default__get_incremental_delete_insert_sql(arg_dict) }}
{%- endmacro %}

{% macro bigquery__get_incremental_append_sql(arg_dict) -%}
  {{ get_insert_into_sql(arg_dict.target_relation, *dbt.get_batch_source(arg_dict)) }}
{%- endmacro %}

{% macro bigquery__get_incremental_merge_sql(arg_dict) -%}
  {%- set source, columns = dbt.get_batch_source(arg_dict) -%}
  {%- set predicates = dbt.listed(arg_dict.get('incremental_predicates'), 'incremental_predicates')
    + [dbt.predicate_for_avoid_require_partition_filter()] | select | list -%}
  {{ get_merge_sql(arg_dict.target_relation, source, arg_dict.get('unique_key'), columns, predicates) }}
{%- endmacro %}

{# One query shows that no key is NULL, as is usual. Plain equality then lets BigQuery skip blocks. #}
{% macro bigquery__get_merge_sql(target, source, unique_key, dest_columns, incremental_predicates=none) -%}
  {%- set keys = dbt.unique_key_parts(unique_key) -%}
  {%- if not keys %}{% do return(get_insert_into_sql(target, source, dest_columns)) %}{% endif -%}
  {%- set updated = get_merge_update_columns(config.get('merge_update_columns'), config.get('merge_exclude_columns'), dest_columns) -%}
merge into {{ target }} as DBT_INTERNAL_DEST
using {{ source }} as DBT_INTERNAL_SOURCE
on {% if dbt.has_null_values(source, keys) -%}
  {{ dbt.merge_condition(dbt.get_unrestricted_source(target), source, keys, dest_columns, incremental_predicates) }}
{%- else -%}
  {% for key in keys %}{{ ' and ' if not loop.first }}DBT_INTERNAL_SOURCE.{{ key }} = DBT_INTERNAL_DEST.{{ key }}{% endfor %}
  {{- dbt.and_each(dbt.listed(incremental_predicates, 'incremental_predicates')) }}
{%- endif %}
when matched then {{ dbt.merge_update(updated) }}
when not matched then {{ dbt.merge_insert(dest_columns | map(attribute='quoted') | list) }}
{%- endmacro %}

{% macro has_null_values(source, expressions) -%}
  {% set sql = 'select 1 from ' ~ source ~ ' where (' ~ expressions | join(') is null or (') ~ ') is null limit 1' %}
  {% do return(adapter.run_statement(sql).data | length > 0) %}
{%- endmacro %}

{# An outer join or an EXISTS needs an equality. IF gives both sides one type, and so the same JSON. #}
{% macro bigquery__keys_match(new, old, source, key) -%}
  {%- if dbt.has_null_values(source, [key]) -%}
    to_json_string(struct(if(true, {{ new }}, {{ old }}) as k)) = to_json_string(struct(if(false, {{ new }}, {{ old }}) as k))
  {%- else -%}
    {{ new }} = {{ old }}
  {%- endif -%}
{%- endmacro %}

{% macro bigquery__cast_to_key_text(field, type) -%}
  if({{ field }} is null, null, to_json_string({{ dbt.safe_cast(field, type) }}))
{%- endmacro %}

{% macro get_insert_overwrite_merge_sql(target, source, dest_columns, predicates, include_sql_header=false) -%}
{{ config.get('sql_header') or '' if include_sql_header }}
merge into {{ target }} as DBT_INTERNAL_DEST
using {{ source }} as DBT_INTERNAL_SOURCE
on false
when not matched by source{{ dbt.and_each(predicates or []) }} then delete
when not matched then {{ dbt.merge_insert(dest_columns | map(attribute='quoted') | list) }}
{%- endmacro %}

{# Partitions are named by constants, so that the merge reads no others. #}
{% macro bigquery__get_incremental_insert_overwrite_sql(arg_dict) -%}
  {%- set source, columns = dbt.get_batch_source(arg_dict) -%}
  {%- set target, partitioning = arg_dict.target_relation, adapter.parse_partition_by(config.get('partition_by')) -%}
  {%- set static_list = config.get('partitions') | join(', ') if config.get('partitions') else '' -%}
  {%- set new_value = partitioning.render_wrapped('new_rows') -%}
  {%- set is_replaced = 'coalesce(' ~ new_value ~ ' in (' ~ static_list ~ '), false)' if static_list else new_value ~ ' is not null' -%}
  {%- set has_id = partitioning.format_has_partition_id('new_rows') if partitioning.is_copyable else 'false' -%}
  {%- set rows = adapter.run_statement(
    'select distinct cast(' ~ new_value ~ ' as string), ' ~ is_replaced ~ ', ' ~ has_id ~ ' from ' ~ source ~ ' as new_rows'
  ).data -%}
  {%- set replaced, retained = rows | selectattr(1) | map(attribute=0) | list, rows | rejectattr(1) | map(attribute=0) | list -%}
  {%- set rows_without_id = rows | selectattr(1) | rejectattr(2) | list -%}
  {%- if partitioning.is_copyable and not rows_without_id and (static_list or not retained) -%}
    {%- do dbt.copy_partitions(arg_dict, partitioning, dbt.evaluate_partitions(partitioning) if static_list else replaced) -%}
  {%- elif static_list or rows -%}
    {%- if retained -%}
      {%- set source = dbt.get_rows_without_copies(source, target, columns, partitioning, is_replaced, retained) -%}
    {%- endif -%}
    {%- if static_list and partitioning.is_prunable -%}
      {{ get_insert_overwrite_merge_sql(target, source, columns, [partitioning.render_wrapped('DBT_INTERNAL_DEST') ~ ' in (' ~ static_list ~ ')']) }}
    {%- elif static_list or replaced -%}
      {%- set values = dbt.evaluate_partitions(partitioning) | reject('none') | list if static_list else replaced -%}
      {{ get_insert_overwrite_merge_sql(target, source, columns, [partitioning.format_filter('DBT_INTERNAL_DEST', values)]) }}
    {%- else -%}
      {{ get_insert_into_sql(target, source, columns) }}
    {%- endif -%}
  {%- endif -%}
{%- endmacro %}

{% macro get_incremental_insert_overwrite_sql(arg_dict) -%}
  {{ adapter.dispatch('get_incremental_insert_overwrite_sql', 'dbt')(arg_dict) }}
{%- endmacro %}

{# As in dbt, a row outside the replaced partitions is appended: one whose partition is NULL, or is
   not in `partitions`. It is left out if the table has an identical row, so a rerun adds nothing. #}
{% macro get_rows_without_copies(source, target, columns, partitioning, is_replaced, retained) -%}
  {%- set field, values = '_PARTITIONTIME' if partitioning.time_ingestion_partitioning else partitioning.field, retained | reject('none') | list -%}
  (select * from {{ source }} as new_rows
  where {{ is_replaced }} or to_json_string(struct({% for column in columns %}{{ ', ' if not loop.first }}cast(new_rows.{{ column.quoted }} as {{ column.data_type }}) as c{{ loop.index }}{% endfor %})) not in (
    select to_json_string(struct({% for column in columns %}{{ ', ' if not loop.first }}cast(old_rows.{{ column.quoted }} as {{ column.data_type }}) as c{{ loop.index }}{% endfor %}))
    from {{ target }} as old_rows
    where old_rows.{{ field }} is null {{ 'or ' ~ partitioning.format_filter('old_rows', values) if values }}
  ))
{%- endmacro %}

{% macro evaluate_partitions(partitioning) -%}
  {% set values = [] %}
  {% for value in config.get('partitions') %}{% do values.append('cast(cast(' ~ value ~ ' as ' ~ partitioning.data_type ~ ') as string)') %}{% endfor %}
  {% do return(adapter.run_statement('select ' ~ values | join(', ')).data[0] | list) %}
{%- endmacro %}

{# The oldest goes first, so that after an interruption a filter on the newest row resumes correctly. #}
{% macro copy_partitions(arg_dict, partitioning, values) -%}
  {%- for value in (values | map('int') if partitioning.data_type == 'int64' else values) | unique | sort -%}
    {%- do adapter.copy_partition(arg_dict.temp_relation, arg_dict.target_relation, partitioning.get_partition_id(value | string)) -%}
  {%- endfor -%}
{%- endmacro %}

{# dbt requires `partition_by`. Without it, the rows of the batch's period are replaced. #}
{% macro bigquery__get_incremental_microbatch_sql(arg_dict) -%}
  {%- if config.get('partition_by') -%}
    {{ get_incremental_insert_overwrite_sql(arg_dict) }}
  {%- else -%}
    {%- set source = '(select * from ' ~ arg_dict.temp_relation ~ ' as new_rows where ' ~ dbt.is_in_batch('new_rows') ~ ')' -%}
    {{ get_insert_overwrite_merge_sql(arg_dict.target_relation, source, arg_dict.dest_columns, [dbt.is_in_batch('DBT_INTERNAL_DEST')]) }}
  {%- endif -%}
{%- endmacro %}

{% macro is_in_batch(alias) -%}
  {%- set time = 'cast(' ~ alias ~ '.' ~ config.get('event_time') ~ ' as timestamp)' -%}
  {{ time }} >= timestamp '{{ model.batch.event_time_start }}' and {{ time }} < timestamp '{{ model.batch.event_time_end }}'
{%- endmacro %}
