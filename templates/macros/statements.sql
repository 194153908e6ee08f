{# Running SQL from a template, hooks, and the flags that a config can override. #}

{% macro statement(name=none, fetch_result=false, auto_begin=true, language='sql') -%}
  {%- if execute -%}
    {%- if language != 'sql' -%}
      {%- do exceptions.raise_compiler_error("a statement block runs SQL only, not " ~ language) -%}
    {%- endif -%}
    {%- set result = adapter.run_statement(caller(), auto_begin) -%}
    {%- if name is not none -%}
      {%- do store_result(name, result=result) -%}
    {%- endif -%}
  {%- endif -%}
{%- endmacro %}

{% macro noop_statement(name=none, message=none, code=none, rows_affected=none, res=none) -%}
  {%- do caller() -%}
  {%- if name is not none -%}
    {%- do store_raw_result(name, message=message, code=code, rows_affected=rows_affected, agate_table=res) -%}
  {%- endif -%}
{%- endmacro %}

{% macro run_query(sql) -%}
  {% call statement('run_query_statement', fetch_result=true, auto_begin=false) %}{{ sql }}{% endcall %}
  {% do return(load_result('run_query_statement').table) %}
{%- endmacro %}

{% macro default__get_binding_char() %}{% do return(adapter.get_binding_char()) %}{% endmacro %}

{% macro default__get_batch_size() %}{% do return(10000) %}{% endmacro %}

{% macro run_hooks(hooks, inside_transaction=true) -%}
  {%- for hook in hooks if hook.get('transaction', true) == inside_transaction -%}
    {%- if loop.first and not inside_transaction -%}
      {%- do adapter.commit() -%}
    {%- endif -%}
    {%- do adapter.run_statement(render(hook['sql']), inside_transaction) -%}
  {%- endfor -%}
{%- endmacro %}

{% macro make_hook_config(sql, inside_transaction) -%}
  {{ tojson({'sql': sql, 'transaction': inside_transaction}) }}
{%- endmacro %}

{% macro before_begin(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}

{% macro in_transaction(sql) %}{{ make_hook_config(sql, true) }}{% endmacro %}

{% macro after_commit(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}

{% macro set_sql_header(config) -%}
  {% do config.set('sql_header', caller()) %}
{%- endmacro %}

{% macro should_full_refresh() -%}
  {% set config_value = config.get('full_refresh') %}
  {% do return(flags.FULL_REFRESH if config_value is none else config_value) %}
{%- endmacro %}

{% macro should_store_failures() -%}
  {% set config_value = config.get('store_failures') %}
  {% do return(flags.STORE_FAILURES if config_value is none else config_value) %}
{%- endmacro %}

{% macro is_incremental() -%}
  {% if not execute or model.config.materialized != 'incremental' or should_full_refresh() %}
    {% do return(false) %}
  {% endif %}
  {% set existing = adapter.get_relation(this.database, this.schema, this.identifier) %}
  {% do return(existing is not none and existing.is_table) %}
{%- endmacro %}

{% macro default__collect_freshness(source, loaded_at_field, filter) -%}
  {% call statement('collect_freshness', fetch_result=true, auto_begin=false) %}
    select max({{ loaded_at_field }}) as max_loaded_at, {{ current_timestamp() }} as snapshotted_at
    from {{ source }}
    {{ 'where ' ~ filter if filter }}
  {% endcall %}
  {% do return(load_result('collect_freshness')) %}
{%- endmacro %}

{% macro default__collect_freshness_custom_sql(source, loaded_at_query) -%}
  {% call statement('collect_freshness_custom_sql', fetch_result=true, auto_begin=false) %}
    select (
      {{ loaded_at_query }}
    ) as max_loaded_at, {{ current_timestamp() }} as snapshotted_at
  {% endcall %}
  {% do return(load_result('collect_freshness_custom_sql')) %}
{%- endmacro %}

{% macro is_core_v2() %}{% do return(false) %}{% endmacro %}
