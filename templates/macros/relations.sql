{# Finding, naming, creating and dropping relations and schemas. #}

{% macro load_cached_relation(relation) -%}
  {% do return(adapter.get_relation(relation.database, relation.schema, relation.identifier)) %}
{%- endmacro %}

{% macro load_relation(relation) %}{% do return(load_cached_relation(relation)) %}{% endmacro %}

{% macro default__get_or_create_relation(database, schema, identifier, type) -%}
  {% set existing_relation = adapter.get_relation(database, schema, identifier) %}
  {% do return([existing_relation is not none, existing_relation or api.Relation.create(database, schema, identifier, type)]) %}
{%- endmacro %}

{% macro default__suffixed_relation(relation, suffix) -%}
  {% do return(relation.replace_path(identifier=relation.identifier ~ suffix)) %}
{%- endmacro %}

{# PostgreSQL would truncate a long name, which removes the suffix. #}
{% macro postgres__suffixed_relation(relation, suffix) -%}
  {% set max_length = relation.relation_max_name_length() - suffix | length %}
  {% do return(relation.replace_path(identifier=relation.identifier[:max_length] ~ suffix)) %}
{%- endmacro %}

{% macro default__make_intermediate_relation(base_relation, suffix='__dbt_tmp') -%}
  {% do return(dbt.suffixed_relation(base_relation, suffix)) %}
{%- endmacro %}

{% macro default__make_backup_relation(base_relation, backup_relation_type, suffix='__dbt_backup') -%}
  {% do return(dbt.suffixed_relation(base_relation, suffix).incorporate(type=backup_relation_type)) %}
{%- endmacro %}

{% macro make_temp_relation(base_relation, suffix='__dbt_tmp') -%}
  {% do return(adapter.dispatch('make_temp_relation', 'dbt')(base_relation, suffix)) %}
{%- endmacro %}

{% macro default__make_temp_relation(base_relation, suffix) -%}
  {% set temp_relation = dbt.suffixed_relation(base_relation, suffix ~ adapter.unique_suffix()) %}
  {% do return(temp_relation.replace_path(database=none, schema=none)) %}
{%- endmacro %}

{# Trino has no temporary tables. #}
{% macro trino__make_temp_relation(base_relation, suffix) -%}
  {% do return(dbt.suffixed_relation(base_relation, suffix)) %}
{%- endmacro %}

{# The DDL keyword for the type of `relation`. #}
{% macro relation_keyword(relation) -%}
  {%- set typed_relation = relation if relation.type else load_cached_relation(relation) -%}
  {{ typed_relation.type | replace('_', ' ') if typed_relation else 'table' }}
{%- endmacro %}

{% macro create_table_as(temporary, relation, compiled_code, language='sql', partitioned_by=none, sorted_by=none, table_options=none) -%}
  {%- if language != 'sql' -%}
    {%- do exceptions.raise_compiler_error('create_table_as takes SQL only: materialize a Python model as table or incremental') -%}
  {%- endif -%}
  {%- set create = adapter.dispatch('create_table_as', 'dbt') -%}
  {%- if partitioned_by or sorted_by or table_options -%}
    {{ create(temporary, relation, compiled_code, partitioned_by=partitioned_by, sorted_by=sorted_by, table_options=table_options) }}
  {%- else -%}
    {{ create(temporary, relation, compiled_code) }}
  {%- endif -%}
{%- endmacro %}

{% macro default__create_table_as(temporary, relation, sql) -%}
  {%- set name = relation.include(database=false, schema=false) if temporary else relation -%}
  {{ dbt.fill_new_table('temporary table' if temporary else 'table', name, sql, temporary) }}
{%- endmacro %}

{% macro postgres__create_table_as(temporary, relation, sql) -%}
  {%- if config.get('unlogged') and not temporary -%}
    {{ dbt.fill_new_table('unlogged table', relation, sql, temporary) }}
  {%- else -%}
    {{ dbt.default__create_table_as(temporary, relation, sql) }}
  {%- endif -%}
{%- endmacro %}

{% macro trino__create_table_as(temporary, relation, sql) -%}
  {{ dbt.fill_new_table('table', relation, sql, temporary, dbt.properties(temporary)) }}
{%- endmacro %}

{% macro fill_new_table(keyword, relation, sql, temporary, options='') -%}
  {%- set has_contract = dbt.check_contract(sql) and not temporary -%}
  {{ config.get('sql_header') or '' }}
create {{ keyword }} {{ relation.render() }}
  {%- if has_contract %} {{ get_table_columns_and_constraints() }} {{ options }};
insert into {{ relation.render() }} ({{ dbt.get_column_names() }})
{{ get_select_subquery(sql) }};
  {%- else %} {{ options }} as (
{{ sql }}
);
  {%- endif %}
{%- endmacro %}

{# The clauses that engine-specific configs add to a CREATE statement. #}
{% macro default__relation_options(kind) %}{% endmacro %}

{% macro postgres__relation_options(kind) %}{{ 'unlogged' if kind == 'table' and config.get('unlogged') }}{% endmacro %}

{% macro trino__relation_options(kind) -%}
  {%- if config.get('on_table_exists', 'rename') not in ['rename', 'drop', 'replace'] -%}
    {%- do exceptions.raise_compiler_error('a stale table is always replaced, so on_table_exists must be rename, drop or replace') -%}
  {%- elif kind == 'view' -%}
    security {{ config.get('view_security') or 'definer' }}
  {%- else -%}
    {{ 'grace period ' ~ config.get('grace_period') if kind != 'table' and config.get('grace_period') }} {{ dbt.properties() }}
  {%- endif -%}
{%- endmacro %}

{# Trino's table properties. A temporary table must not share the location of the persistent table. #}
{% macro properties(temporary=false) -%}
  {%- set settings = dict(config.get('properties') or {}) -%}
  {%- for option, key in [('file_format', 'format'), ('table_format', 'type')] if config.get(option) -%}
    {%- if key in settings -%}
      {%- do exceptions.raise_compiler_error('set either ' ~ option ~ ' or properties.' ~ key ~ ', not both') -%}
    {%- endif -%}
    {%- do settings.update({key: dbt.string_literal(config.get(option))}) -%}
  {%- endfor -%}
  {%- if temporary and 'location' in settings -%}
    {%- do settings.update(location=settings.location.rstrip("'/") ~ "__dbt_tmp'") -%}
  {%- endif -%}
  {%- if settings -%}
    with ({{ settings.items() | map('join', ' = ') | join(', ') }})
  {%- endif -%}
{%- endmacro %}

{% macro default__create_view_as(relation, sql) -%}
  {%- do dbt.check_contract(sql) -%}
  {{ config.get('sql_header') or '' }}
create view {{ relation.render() }} as (
{{ sql }}
);
{%- endmacro %}

{% macro trino__create_view_as(relation, sql) -%}
  {%- do dbt.check_contract(sql) -%}
create or replace view {{ relation.render() }} {{ dbt.relation_options('view') }} as
{{ sql }}
{% endmacro %}

{% macro default__get_create_table_as_sql(temporary, relation, sql) -%}
  {{ create_table_as(temporary, relation, sql) }}
{%- endmacro %}

{% macro default__get_create_view_as_sql(relation, sql) %}{{ create_view_as(relation, sql) }}{% endmacro %}

{% macro default__get_drop_sql(relation) -%}
  drop {{ dbt.relation_keyword(relation) }} if exists {{ relation.render() }} cascade
{%- endmacro %}

{% macro trino__get_drop_sql(relation) -%}
  drop {{ dbt.relation_keyword(relation) }} if exists {{ relation.render() }}
{%- endmacro %}

{% macro default__drop_relation(relation) -%}
  {% do adapter.run_statement(get_drop_sql(relation)) %}
{%- endmacro %}

{% macro drop_relation_if_exists(relation) -%}
  {% if relation is not none %}{% do adapter.drop_relation(relation) %}{% endif %}
{%- endmacro %}

{% macro default__get_rename_sql(relation, new_name) -%}
  alter {{ dbt.relation_keyword(relation) }} {{ relation.render() }} rename to {{ new_name }}
{%- endmacro %}

{% macro default__rename_relation(from_relation, to_relation) -%}
  {%- set new_name = to_relation.include(database=false, schema=false).render() -%}
  {%- do adapter.run_statement(get_rename_sql(from_relation, new_name), true) -%}
{%- endmacro %}

{% macro trino__rename_relation(from_relation, to_relation) -%}
  {% do adapter.run_statement(get_rename_sql(from_relation, to_relation.render()), true) %}
{%- endmacro %}

{% macro default__truncate_relation(relation) -%}
  {% do adapter.run_statement('truncate table ' ~ relation.render(), true) %}
{%- endmacro %}

{# Few of Trino's connectors can truncate. #}
{% macro trino__truncate_relation(relation) -%}
  {% do adapter.run_statement('delete from ' ~ relation.render(), true) %}
{%- endmacro %}

{% macro default__schema_of(relation) %}{{ relation.without_identifier().render() }}{% endmacro %}

{% macro postgres__schema_of(relation) -%}
  {{ adapter.verify_database(relation.database) if relation.database }}
  {{- relation.without_identifier().include(database=false).render() }}
{%- endmacro %}

{% macro default__create_schema(relation) -%}
  {% do adapter.run_statement('create schema if not exists ' ~ dbt.schema_of(relation)) %}
{%- endmacro %}

{% macro default__drop_schema(relation) -%}
  {% do adapter.run_statement('drop schema if exists ' ~ dbt.schema_of(relation) ~ ' cascade') %}
{%- endmacro %}

{% macro default__information_schema_name(database) -%}
  {{ database ~ '.' if database }}INFORMATION_SCHEMA
{%- endmacro %}

{% macro duckdb__information_schema_name(database) %}system.information_schema{% endmacro %}

{% macro postgres__information_schema_name(database) %}information_schema{% endmacro %}

{% macro default__list_schemas(database) -%}
  {% set name = (database or target.database).strip('"') %}
  {% do return(run_query(
    'select schema_name from ' ~ information_schema_name(adapter.quote(name)) ~ '.schemata'
    ~ ' where lower(catalog_name) = ' ~ dbt.quoted_text(name | lower)
  )) %}
{%- endmacro %}

{% macro default__check_schema_exists(information_schema, schema) -%}
  {% do return(run_query('select ' ~ adapter.check_schema_exists(information_schema.database, schema) | int)) %}
{%- endmacro %}

{% macro default__list_relations_without_caching(schema_relation) -%}
  {% set query %}
    select table_catalog as database, table_name as name, table_schema as schema,
      case table_type when 'VIEW' then 'view' else 'table' end as type
    from {{ information_schema_name(adapter.quote(schema_relation.database)) }}.tables
    where lower(table_catalog) = {{ dbt.quoted_text(schema_relation.database | lower) }}
      and lower(table_schema) = {{ dbt.quoted_text(schema_relation.schema | lower) }}
  {% endset %}
  {% do return(run_query(query)) %}
{%- endmacro %}

{% macro quoted_text(text) %}'{{ adapter.escape_sql_string(text) }}'{% endmacro %}
