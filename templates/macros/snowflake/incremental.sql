{# The incremental strategies. The statements of one batch share a transaction. #}

{% macro snowflake__get_incremental_default_sql(arg_dict) %}{{ get_incremental_merge_sql(arg_dict) }}{% endmacro %}

{# Snowflake cannot evaluate every correlated subquery, so this joins the new keys instead. #}
{% macro snowflake__get_delete_insert_merge_sql(target, source, unique_key, dest_columns, incremental_predicates=none) -%}
  {%- set keys = dbt.get_delete_keys(target, source, unique_key, dest_columns) -%}
  {%- set predicates = dbt.listed(incremental_predicates, 'incremental_predicates') -%}
  {%- if keys -%}
delete from {{ target }}{{ dbt.alias_used_by(predicates) }}
using (select distinct {% for key in keys %}{{ ', ' if not loop.first }}{{ key }} as dbt_key_{{ loop.index }}{% endfor %} from {{ source }}) as dbt_new_keys
where {% for key in keys -%}
  {{ ' and ' if not loop.first }}({{ dbt.keys_match('dbt_key_' ~ loop.index, '(' ~ key ~ ')', source, key) }})
{%- endfor %}{{ dbt.and_each(predicates) }};
{% endif -%}
{{ get_insert_into_sql(target, source, dest_columns) }}
{%- endmacro %}

{# Compared with a TIMESTAMP_NTZ, a literal would lose its offset. #}
{% macro snowflake__within_batch(literal_prefix) -%}
  {{ dbt.default__within_batch(literal_prefix, 'cast(' ~ config.get('event_time') ~ ' as timestamp_tz)') }}
{%- endmacro %}

{# dbt-snowflake's predicates refer to the table as DBT_INTERNAL_TARGET. #}
{% macro snowflake__get_incremental_microbatch_sql(arg_dict) -%}
  {%- set predicates = dbt.listed(arg_dict.get('incremental_predicates'), 'incremental_predicates') -%}
  {%- set within = dbt.within_batch('') -%}
delete from {{ arg_dict.target_relation }} as DBT_INTERNAL_TARGET
where {{ within }}{{ dbt.and_each(predicates) }};
{{ get_insert_into_sql(arg_dict.target_relation, arg_dict.temp_relation, arg_dict.dest_columns) }}
where {{ within }}
{%- endmacro %}

{# Replaces every row of the table. Columns are matched by name. #}
{% macro get_incremental_insert_overwrite_sql(arg_dict) -%}
  {%- set names = dbt.listed(config.get('overwrite_columns'), 'overwrite_columns') | join(', ')
    or get_quoted_csv(arg_dict.dest_columns | map(attribute='name')) -%}
insert overwrite into {{ arg_dict.target_relation.render() }} ({{ names }})
select {{ names }} from {{ arg_dict.temp_relation.render() }}
{%- endmacro %}

{% macro snowflake_dml_explicit_transaction(dml) %}{% do return('begin;\n' ~ dml ~ '\n;\ncommit;') %}{% endmacro %}

{# Snowflake changes only a length or a precision in place. Any other change is made in a clone,
   which is then swapped in, because an interruption between its statements could lose the values. #}
{% macro snowflake__alter_column_type(relation, column_name, new_column_type) -%}
  {%- set table = relation.render() -%}
  {%- set old_type = (run_query('describe table ' ~ table).rows | selectattr('name', 'eq', column_name) | first).type -%}
  {%- set old_base, _, collation = old_type.partition(' COLLATE ') -%}
  {%- set old, new = api.Column.from_description('', old_base), api.Column.from_description('', new_column_type) -%}
  {%- set is_longer = old.is_string() and new.is_string() and not new.can_expand_to(old) -%}
  {%- set has_same_scale = old.is_numeric() and new.is_numeric() and old.numeric_scale == (new.numeric_scale or 0) -%}
  {%- if is_longer or has_same_scale -%}
    {%- set collate = ' collate ' ~ collation if collation else '' -%}
    {%- do adapter.run_statement('alter table ' ~ table ~ ' alter column ' ~ adapter.quote(column_name) ~ ' set data type ' ~ new_column_type ~ collate) -%}
  {%- else -%}
    {%- do adapter.commit() -%}
    {%- set copy = relation.replace_path(identifier=relation.qualified_name.identifier ~ '__DBT_ALTER').quote(identifier=true) -%}
    {%- set definition = run_query("select get_ddl('table', " ~ dbt.quoted_text(table) ~ ')').rows[0][0] | lower -%}
    {%- if ' storage lifecycle policy ' in definition -%}
      {%- do exceptions.raise_compiler_error('cannot change the type of ' ~ column_name ~ ' in ' ~ table ~ ': a clone would lose its storage lifecycle policy') -%}
    {%- endif -%}
    {%- set kind = 'transient table' if definition.startswith('create or replace transient') else 'table' -%}
    {%- do adapter.run_statement('drop table if exists ' ~ copy) -%}
    {%- do adapter.run_statement('create ' ~ kind ~ ' ' ~ copy ~ ' clone ' ~ table ~ ' copy grants') -%}
    {%- do dbt.default__alter_column_type(copy, column_name, new_column_type) -%}
    {%- do adapter.run_statement('alter table ' ~ copy ~ ' resume recluster' if config.get('cluster_by') else '') -%}
    {%- do adapter.run_statement('alter table ' ~ table ~ ' swap with ' ~ copy) -%}
    {%- do adapter.run_statement('drop table ' ~ copy) -%}
  {%- endif -%}
{%- endmacro %}
