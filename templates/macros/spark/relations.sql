{# Creating, naming and listing relations. A project may override each `*_clause` macro. #}

{% macro spark__generate_database_name(custom_database_name=none, node=none) %}{% do return(none) %}{% endmacro %}

{% macro spark__relation_options(kind) -%}
  {%- if kind == 'view' -%}
    {{ dbt.view_column_comments(sql) }} {{ comment_clause() }}
  {%- else -%}
    {%- do dbt.check_file_format() -%}
    {{ file_format_clause() }} {{ options_clause() }} {{ tblproperties_clause() }}
    {{ partition_cols('partitioned by') }} {{ clustered_cols('clustered by') }}
    {{ location_clause() }} {{ comment_clause() }}
  {%- endif -%}
{%- endmacro %}

{% macro default__file_format_clause() -%}
  {{ 'using ' ~ config.get('file_format') if config.get('file_format') }}
{%- endmacro %}

{% macro default__location_clause() -%}
  {{ 'location ' ~ dbt.quoted_text(config.get('location_root') ~ '/' ~ model.alias) if config.get('location_root') }}
{%- endmacro %}

{% macro default__options_clause() -%}
  {%- set options = dict(dbt.mapping_config('options')) -%}
  {%- if config.get('file_format') == 'hudi' and config.get('unique_key') -%}
    {%- set key = dbt.unique_key_parts(config.get('unique_key')) | join(',') -%}
    {%- if dbt.unique_key_parts(options.setdefault('primaryKey', key)) | join(',') != key -%}
      {%- do exceptions.raise_compiler_error('unique_key and options.primaryKey must name the same columns') -%}
    {%- endif -%}
  {%- endif -%}
  {{ dbt.property_list('options', options) }}
{%- endmacro %}

{% macro default__tblproperties_clause() -%}
  {{ dbt.property_list('tblproperties', dbt.mapping_config('tblproperties')) }}
{%- endmacro %}

{% macro default__partition_cols(label, required=false) -%}
  {%- set columns = dbt.listed(config.get('partition_by'), 'partition_by') -%}
  {{ label ~ ' (' ~ columns | join(', ') ~ ')' if columns }}
{%- endmacro %}

{% macro default__clustered_cols(label, required=false) -%}
  {%- set columns, bucket_count = dbt.listed(config.get('clustered_by'), 'clustered_by'), config.get('buckets') -%}
  {%- if columns and bucket_count -%}
    {{ label }} ({{ columns | join(', ') }}) into {{ bucket_count }} buckets
  {%- elif columns or bucket_count -%}
    {%- do exceptions.warn('clustered_by and buckets have no effect unless both are set') -%}
  {%- endif -%}
{%- endmacro %}

{% macro default__comment_clause() -%}
  {{ 'comment ' ~ dbt.quoted_text(model.description) if config.persist_relation_docs() and model.description }}
{%- endmacro %}

{% macro mapping_config(name) -%}
  {% if (config.get(name) or {}) is not mapping %}
    {% do exceptions.raise_compiler_error(name ~ ' must be a mapping, not ' ~ config.get(name)) %}
  {% endif %}
  {% do return(config.get(name) or {}) %}
{%- endmacro %}

{# As in dbt, a value is the text of a literal, so `\t` is a tab. #}
{% macro property_list(keyword, properties) -%}
  {%- if properties -%}
    {{ keyword }} ({% for key, value in properties.items() -%}
      {{ ', ' if not loop.first }}'{{ key }}' = '{{ modules.re.sub("(?<!\\\\)'", "\\\\'", value | string) }}'
    {%- endfor %})
  {%- endif -%}
{%- endmacro %}

{% macro default__create_temporary_view(relation, compiled_code) -%}
create or replace temporary view {{ relation.include(schema=false).render() }} as
{{ compiled_code }}
{% endmacro %}

{% macro spark__create_table_as(temporary, relation, sql) -%}
  {%- if temporary -%}
    {{ create_temporary_view(relation, sql) }}
  {%- else -%}
    {%- set query = get_select_subquery(sql) if dbt.check_contract(sql) else sql -%}
create {{ 'or replace' if config.get('file_format') in ['delta', 'iceberg'] }} table {{ relation.render() }} {{ dbt.relation_options('table') }} as
{{ query }}
  {% endif -%}
{%- endmacro %}

{% macro spark__create_view_as(relation, sql) -%}
  {%- do dbt.check_contract(sql) -%}
create or replace view {{ relation.render() }} {{ dbt.view_column_comments(sql) }} {{ comment_clause() }} as
{{ sql }}
{% endmacro %}

{% macro spark__get_drop_sql(relation) -%}
  drop {{ dbt.relation_keyword(relation) }} if exists {{ relation.render() }}
{%- endmacro %}

{% macro spark__rename_relation(from_relation, to_relation) -%}
  {% do adapter.run_statement(get_rename_sql(from_relation, to_relation.render())) %}
{%- endmacro %}

{% macro spark__list_schemas(database) %}{% do return(run_query('show databases')) %}{% endmacro %}

{% macro spark__list_relations_without_caching(schema_relation) -%}
  {% do return(run_query('show table extended in ' ~ schema_relation.schema ~ " like '*'")) %}
{%- endmacro %}

{% macro default__get_columns_in_relation_raw(relation) -%}
  {% do return(run_query('describe extended ' ~ relation.render())) %}
{%- endmacro %}

{% macro fetch_tbl_properties(relation) -%}
  {% do return(run_query('show tblproperties ' ~ relation.render())) %}
{%- endmacro %}

{# If the table's format cannot alter the column, the connection rewrites the table. #}
{% macro spark__alter_column_type(relation, column_name, new_column_type) -%}
  {% do adapter.run_statement('alter table ' ~ relation.render() ~ ' alter column ' ~ adapter.quote(column_name) ~ ' type ' ~ new_column_type) %}
{%- endmacro %}

{# Spark's strings have no length. #}
{% macro spark__widen_text_columns(from_relation, to_relation) %}{% endmacro %}
