{# Reading a relation's columns, and changing them when an incremental model's query changes. #}

{% macro default__get_columns_in_relation(relation) -%}
  {% do return(adapter.get_columns_in_relation(relation)) %}
{%- endmacro %}

{% macro sql_convert_columns_in_relation(table) -%}
  {% set columns = [] %}
  {% for row in table %}{% do columns.append(api.Column(*row)) %}{% endfor %}
  {% do return(columns) %}
{%- endmacro %}

{% macro get_list_of_column_names(columns) %}{% do return(columns | map(attribute='name') | list) %}{% endmacro %}

{% macro get_quoted_csv(column_names) -%}
  {% for name in column_names %}{{ ', ' if not loop.first }}{{ adapter.quote(name) }}{% endfor %}
{%- endmacro %}

{% macro default__get_empty_subquery_sql(select_sql, select_sql_header=none) -%}
{{ select_sql_header or '' }}
select * from (
{{ select_sql }}
) as __dbt_sbq where false limit 0
{%- endmacro %}

{% macro default__get_limit_subquery_sql(sql, limit) -%}
{{ sql }}
{{ 'limit ' ~ limit if limit is not none }}
{%- endmacro %}

{% macro get_column_schema_from_query(select_sql, select_sql_header=none) -%}
  {% do adapter.run_statement(select_sql_header or '') %}
  {% do return(adapter.get_column_schema_from_query(get_empty_subquery_sql(select_sql))) %}
{%- endmacro %}

{% macro default__get_columns_in_query(select_sql) -%}
  {% do return(adapter.run_statement(get_empty_subquery_sql(select_sql)).column_names) %}
{%- endmacro %}

{% macro diff_columns(source_columns, target_columns) -%}
  {% set target_names = target_columns | map(attribute='name') | map('lower') | list %}
  {% set missing_columns = [] %}
  {% for column in source_columns if column.name | lower not in target_names %}
    {% do missing_columns.append(column) %}
  {% endfor %}
  {% do return(missing_columns) %}
{%- endmacro %}

{% macro default__diff_column_data_types(source_columns, target_columns) -%}
  {% set changes = [] %}
  {% for new in source_columns %}
    {% for old in target_columns if old.name | lower == new.name | lower %}
      {% if old.data_type != new.data_type and not new.can_expand_to(old) %}
        {% do changes.append({'column_name': old.name, 'new_type': new.data_type}) %}
      {% endif %}
    {% endfor %}
  {% endfor %}
  {% do return(changes) %}
{%- endmacro %}

{# Copies to a new column, which works for any two types. No CASCADE, so no view is dropped. #}
{% macro default__alter_column_type(relation, column_name, new_column_type) -%}
  {%- set table, old, new = relation.render(), adapter.quote(column_name), adapter.quote(column_name ~ '__dbt_alter') -%}
  {#- A cast to sized text would truncate a long value, whereas assigning it raises an error. -#}
  {%- set cast_type = dbt.type_string() if modules.re.fullmatch('(?i)(var)?char[a-z ]*[(][0-9]+[)]', new_column_type) else new_column_type -%}
  {%- for sql in [
    'alter table ' ~ table ~ ' add column ' ~ new ~ ' ' ~ new_column_type,
    'update ' ~ table ~ ' set ' ~ new ~ ' = ' ~ dbt.cast(old, cast_type),
    'alter table ' ~ table ~ ' drop column ' ~ old,
    'alter table ' ~ table ~ ' rename column ' ~ new ~ ' to ' ~ old,
  ] -%}
    {%- do adapter.run_statement(sql, true) -%}
  {%- endfor -%}
{%- endmacro %}

{# A DuckLake can only widen a type in place. Otherwise the values move to a new last column. #}
{% macro duckdb__alter_column_type(relation, column_name, new_column_type) -%}
  {%- set table, column = relation.render(), adapter.quote(column_name) -%}
  {%- set check = 'select can_cast_implicitly(any_value(' ~ column ~ '), null::' ~ new_column_type ~ ') from ' ~ table ~ ' where false' -%}
  {%- if adapter.is_ducklake(relation) and not adapter.run_statement(check).data[0][0] -%}
    {%- do dbt.default__alter_column_type(relation, column_name, new_column_type) -%}
  {%- else -%}
    {% call statement() %}
      alter table {{ table }} alter {{ column }} set data type {{ new_column_type }}
    {% endcall %}
  {%- endif -%}
{%- endmacro %}

{# Uses one commit, because an interruption of the default statements could lose the values. #}
{% macro trino__alter_column_type(relation, column_name, new_column_type) -%}
  {%- set table, column = relation.render(), adapter.quote(column_name) -%}
  {%- set definition = adapter.run_statement('show create table ' ~ table).data[0][0] -%}
  {%- set other_names = get_list_of_column_names(adapter.get_columns_in_relation(relation)) | reject('eq', column_name) | list -%}
  {%- call statement() -%}
    create or replace table {{ table }} {{ definition.partition('\n)\n')[2] }} as
    select {{ get_quoted_csv(other_names) ~ ', ' if other_names }}{{ dbt.cast(column, new_column_type) }} as {{ column }} from {{ table }}
  {%- endcall -%}
{%- endmacro %}

{% macro default__alter_relation_add_remove_columns(relation, add_columns=none, remove_columns=none) -%}
  {%- set prefix = 'alter table ' ~ relation.render() -%}
  {%- for column in add_columns or [] -%}
    {%- do adapter.run_statement(prefix ~ ' add column ' ~ adapter.quote(column.name) ~ ' ' ~ column.data_type, true) -%}
  {%- endfor -%}
  {%- for column in remove_columns or [] -%}
    {%- do adapter.run_statement(prefix ~ ' drop column ' ~ adapter.quote(column.name), true) -%}
  {%- endfor -%}
{%- endmacro %}

{# For adapter.expand_target_column_types. An unbounded text column stays unbounded. #}
{% macro default__widen_text_columns(from_relation, to_relation) -%}
  {%- set sized_columns = adapter.get_columns_in_relation(to_relation) | selectattr('char_size') | list -%}
  {%- for new in adapter.get_columns_in_relation(from_relation) if sized_columns and new.is_string() -%}
    {%- for old in sized_columns if old.name == new.name and (new.char_size is none or old.can_expand_to(new)) -%}
      {%- do alter_column_type(to_relation, old.name, new.data_type) -%}
    {%- endfor -%}
  {%- endfor -%}
{%- endmacro %}

{% macro incremental_validate_on_schema_change(on_schema_change, default='ignore') -%}
  {{ on_schema_change if on_schema_change in ['ignore', 'fail', 'append_new_columns', 'sync_all_columns'] else default }}
{%- endmacro %}

{% macro default__check_for_schema_changes(source_relation, target_relation) -%}
  {% set new = adapter.get_columns_in_relation(source_relation) %}
  {% set old = adapter.get_columns_in_relation(target_relation) %}
  {% set added, removed, retyped = diff_columns(new, old), diff_columns(old, new), diff_column_data_types(new, old) %}
  {% do return({
    'schema_changed': added + removed + retyped != [],
    'source_columns': new,
    'target_columns': old,
    'source_not_in_target': added,
    'target_not_in_source': removed,
    'new_target_types': retyped,
  }) %}
{%- endmacro %}

{% macro default__sync_column_schemas(on_schema_change, target_relation, schema_changes_dict) -%}
  {%- set is_full_sync = on_schema_change == 'sync_all_columns' -%}
  {%- set removed = schema_changes_dict.target_not_in_source if is_full_sync else [] -%}
  {%- do alter_relation_add_remove_columns(target_relation, schema_changes_dict.source_not_in_target, removed) -%}
  {%- for change in schema_changes_dict.new_target_types if is_full_sync -%}
    {%- do alter_column_type(target_relation, change.column_name, change.new_type) -%}
  {%- endfor -%}
{%- endmacro %}

{# DuckDB neither drops nor retypes a column of a table that has an index. #}
{% macro duckdb__sync_column_schemas(on_schema_change, target_relation, schema_changes_dict) -%}
  {%- set needs_reindex = on_schema_change == 'sync_all_columns'
    and (schema_changes_dict.target_not_in_source or schema_changes_dict.new_target_types)
    and dbt.duckdb_catalog_entries('indexes', 'index_name', target_relation) -%}
  {%- if needs_reindex %}{% do dbt.remake_without_indexes(target_relation) %}{% endif -%}
  {%- do dbt.default__sync_column_schemas(on_schema_change, target_relation, schema_changes_dict) -%}
  {%- if needs_reindex %}{% do create_indexes(target_relation) %}{% endif -%}
{%- endmacro %}

{# Returns the columns to load, or an empty value to use the target's columns. #}
{% macro default__process_schema_changes(on_schema_change, source_relation, target_relation) -%}
  {% if on_schema_change == 'ignore' %}{% do return({}) %}{% endif %}
  {% if not incremental_validate_on_schema_change(on_schema_change, '') %}
    {% do exceptions.raise_compiler_error(
      "on_schema_change must be ignore, fail, append_new_columns or sync_all_columns, got '" ~ on_schema_change ~ "'"
    ) %}
  {% endif %}
  {% set changes = check_for_schema_changes(source_relation, target_relation) %}
  {% if not changes.source_columns %}
    {% do exceptions.raise_compiler_error('cannot read the columns of ' ~ source_relation) %}
  {% elif changes.schema_changed and on_schema_change == 'fail' %}
    {% do exceptions.raise_compiler_error(dbt.schema_change_message(target_relation, changes)) %}
  {% elif changes.schema_changed %}
    {% do sync_column_schemas(on_schema_change, target_relation, changes) %}
  {% endif %}
  {% do return(changes.source_columns) %}
{%- endmacro %}

{% macro schema_change_message(relation, changes) -%}
  the query's columns differ from those of {{ relation }}, and on_schema_change is 'fail'
  {%- for label, names in [
    ('added', changes.source_not_in_target | map(attribute='name') | list),
    ('removed', changes.target_not_in_source | map(attribute='name') | list),
    ('of another type', changes.new_target_types | map(attribute='column_name') | list),
  ] if names %}
    {{ label }}: {{ names | join(', ') }}
  {%- endfor %}
hint: rebuild the model with FULL_REFRESH=1, or set on_schema_change to append_new_columns or sync_all_columns
{%- endmacro %}

{% macro default__get_limit_sql(sql, limit) %}{{ dbt.default__get_limit_subquery_sql(sql, limit) }}{% endmacro %}

{% macro default__format_column(column) -%}
  {% do return({'name': column.name, 'data_type': column.dtype, 'formatted': column.name | lower ~ ' ' ~ column.dtype}) %}
{%- endmacro %}

{% macro format_columns(columns) -%}
  {% set formatted = [] %}
  {% for column in columns %}{% do formatted.append(format_column(column)) %}{% endfor %}
  {% do return(formatted) %}
{%- endmacro %}
