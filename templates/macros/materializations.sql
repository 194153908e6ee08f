{# What a project's own materializations and snapshot strategies build on. #}

{% macro materialization_test_default() -%}
  {% call statement('main', fetch_result=true, auto_begin=false) %}
    {{ get_test_sql(sql, config.get('fail_calc'), config.get('warn_if'), config.get('error_if'), config.get('limit')) }}
  {% endcall %}
  {% do return({'relations': []}) %}
{%- endmacro %}

{% macro default__get_true_sql() %}true{% endmacro %}

{% macro default__validate_sql(sql) -%}
  {% call statement('validate_sql', auto_begin=false) %}explain {{ sql }}{% endcall %}
  {% do return(load_result('validate_sql')) %}
{%- endmacro %}

{% macro default__drop_table(relation) %}{{ get_drop_sql(relation.incorporate(type='table')) }}{% endmacro %}

{% macro default__drop_view(relation) %}{{ get_drop_sql(relation.incorporate(type='view')) }}{% endmacro %}

{% macro default__drop_schema_named(schema_name) -%}
  {% do adapter.drop_schema(api.Relation.create(target.database, schema_name)) %}
{%- endmacro %}

{% macro default__create_columns(relation, columns) -%}
  {% for column in columns %}
    {% do adapter.run_statement('alter table ' ~ relation.render() ~ ' add column ' ~ column.quoted ~ ' ' ~ column.data_type, true) %}
  {% endfor %}
{%- endmacro %}

{% macro get_snapshot_table_column_names() -%}
  {% set renamed, names = config.get('snapshot_meta_column_names') or {}, {} %}
  {% for name in ['dbt_valid_to', 'dbt_valid_from', 'dbt_scd_id', 'dbt_updated_at', 'dbt_is_deleted'] %}
    {% do names.update({name: renamed.get(name) or name}) %}
  {% endfor %}
  {% do return(names) %}
{%- endmacro %}

{% macro build_snapshot_strategy(updated_at, row_changed) -%}
  {% set deletes = adapter.get_hard_deletes_behavior(config) %}
  {% do return({
    'unique_key': config.get('unique_key'),
    'updated_at': updated_at,
    'row_changed': row_changed,
    'scd_id': snapshot_hash_arguments(api.Relation.scd_args(config.get('unique_key'), updated_at)),
    'hard_deletes': deletes,
    'invalidate_hard_deletes': deletes == 'invalidate',
  }) %}
{%- endmacro %}

{# The built-in snapshot passes `staged`: its temporary `table`, and SQL for `now` and for the new
   row's `updated_at`. dbt_valid_from and dbt_updated_at differ where it has moved an interval. #}
{% macro snapshot_timestamp_strategy(node, snapshotted_rel, current_rel, model_config, target_exists, staged={}) -%}
  {% set columns, updated_at = get_snapshot_table_column_names(), config.get('updated_at') %}
  {% set is_older = ' < ' ~ staged.get('updated_at', current_rel ~ '.' ~ updated_at) %}
  {% set row_changed -%}
    ({{ snapshotted_rel }}.{{ columns.dbt_valid_from }}{{ is_older }} or {{ snapshotted_rel }}.{{ columns.dbt_updated_at }}{{ is_older }})
  {%- endset %}
  {% do return(dbt.build_snapshot_strategy(updated_at, row_changed)) %}
{%- endmacro %}

{# Returns whether a checked column is new, and the quoted names of those that are not. #}
{% macro snapshot_check_all_get_existing_columns(node, target_exists, check_cols_config='all') -%}
  {% set select_list = '*' if check_cols_config == 'all' else dbt.listed(check_cols_config, 'check_cols') | join(', ') %}
  {% set checked = get_columns_in_query('select ' ~ select_list ~ ' from (\n' ~ node['compiled_code'] ~ '\n) as checked') %}
  {% if not target_exists %}{% do return((false, [])) %}{% endif %}
  {% set stored, existing = get_columns_in_query('select * from ' ~ this) | map('lower') | list, [] %}
  {% for name in checked if name | lower in stored %}{% do existing.append(adapter.quote(name)) %}{% endfor %}
  {% do return((existing | length < checked | length, existing)) %}
{%- endmacro %}

{% macro snapshot_check_strategy(node, snapshotted_rel, current_rel, model_config, target_exists, staged={}) -%}
  {% set source = {'compiled_code': 'select * from ' ~ staged.table} if staged else node %}
  {% set has_new_column, names = snapshot_check_all_get_existing_columns(source, target_exists, config.get('check_cols')) %}
  {% set row_changed -%}
    ({{ has_new_column | lower }}{% for name in names %} or {{ snapshotted_rel }}.{{ name }} is distinct from {{ current_rel }}.{{ name }}{% endfor %})
  {%- endset %}
  {% do return(dbt.build_snapshot_strategy(config.get('updated_at') or staged.get('now') or snapshot_get_time(), row_changed)) %}
{%- endmacro %}
