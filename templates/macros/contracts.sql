{# Contracts, for create_table_as and create_view_as: the declared columns and their constraints. #}

{# Returns whether a contract is enforced. If so, validates `sql` against it first. #}
{% macro check_contract(sql) -%}
  {% set is_enforced = (config.get('contract') or {}).get('enforced', false) %}
  {% if is_enforced %}{% do get_assert_columns_equivalent(sql) %}{% endif %}
  {% do return(is_enforced) %}
{%- endmacro %}

{% macro default__get_assert_columns_equivalent(sql) -%}
  {%- if not model.columns -%}
    {%- do exceptions.raise_compiler_error('an enforced contract needs the columns listed in YAML, each with a data_type') -%}
  {%- endif -%}
  {%- do adapter.run_statement(config.get('sql_header') or '') -%}
  {%- set expected = dbt.types_by_column(get_empty_schema_sql(model.columns)) -%}
  {%- set actual = dbt.types_by_column(sql) -%}
  {%- set mismatches = [] -%}
  {%- for name in dict(expected, **actual) if expected.get(name) != actual.get(name) -%}
    {%- do mismatches.append(name ~ ' is ' ~ actual.get(name, 'missing') ~ ' in the query and ' ~ expected.get(name, 'missing') ~ ' in the contract') -%}
  {%- endfor -%}
  {%- if mismatches -%}
    {%- do exceptions.raise_compiler_error('the contract is broken: ' ~ mismatches | join('; ')) -%}
  {%- endif -%}
{%- endmacro %}

{% macro types_by_column(sql) -%}
  {% set types = {} %}
  {% for column in get_column_schema_from_query(sql) %}
    {% do types.update({column.name: format_column(column).data_type}) %}
  {% endfor %}
  {% do return(types) %}
{%- endmacro %}

{% macro declared_name(column) %}{{ adapter.quote(column.name) if column.get('quote') else column.name }}{% endmacro %}

{% macro declared_type(column) -%}
  {%- if not column.get('data_type') %}{% do exceptions.column_type_missing(column.name) %}{% endif -%}
  {%- set is_aliased = (config.get('contract') or {}).get('alias_types', true) -%}
  {{ api.Column.translate_type(column.data_type) if is_aliased else column.data_type }}
{%- endmacro %}

{% macro default__get_empty_schema_sql(columns) -%}
  select {% for column in columns.values() -%}
    {{ ', ' if not loop.first }}cast(null as {{ dbt.declared_type(column) }}) as {{ dbt.declared_name(column) }}
  {%- endfor %}
{%- endmacro %}

{% macro default__get_column_names() -%}
  {% for column in model.columns.values() %}{{ ', ' if not loop.first }}{{ dbt.declared_name(column) }}{% endfor %}
{%- endmacro %}

{% macro default__get_select_subquery(sql) -%}
select {{ dbt.get_column_names() }} from (
{{ sql }}
) as model_subq
{%- endmacro %}

{% macro default__get_table_columns_and_constraints() -%}
  {%- set definitions = [] -%}
  {%- for column in model.columns.values() -%}
    {%- do definitions.extend(adapter.render_raw_columns_constraints({'': dict(column, data_type=dbt.declared_type(column))})) -%}
  {%- endfor -%}
  ({{ (definitions + adapter.render_raw_model_constraints(model.get('constraints') or [])) | join(', ') }})
{%- endmacro %}

{# `columns` is set for a table constraint, and none for a column constraint. #}
{% macro default__constraint_sql(constraint, columns=none) -%}
  {%- set constraint_type, expression = constraint.type, constraint.get('expression') or '' -%}
  {%- set column_list = ' (' ~ columns | join(', ') ~ ')' if columns else '' -%}
  {%- if constraint_type == 'check' -%}
    {{ 'check (' ~ expression ~ ')' if expression }}
  {%- elif constraint_type == 'custom' -%}
    {{ expression }}
  {%- elif constraint_type == 'not_null' -%}
    {{ 'not null ' ~ expression if not columns }}
  {%- elif constraint_type in ['unique', 'primary_key'] -%}
    {{ constraint_type | replace('_', ' ') }} {{ expression }}{{ column_list }}
  {%- elif constraint_type == 'foreign_key' -%}
    {%- set reference = constraint.get('to') or '' -%}
    {%- set parent = render('{' ~ '{ ' ~ reference ~ ' }' ~ '}') if reference.startswith(('ref(', 'source(')) else reference -%}
    {%- set keys = ' (' ~ constraint.to_columns | join(', ') ~ ')' if constraint.get('to_columns') else '' -%}
    {{ 'foreign key' ~ column_list ~ ' ' if columns }}references {{ dbt.referenced_table(parent) ~ keys if parent else expression }}
  {%- else -%}
    {%- do exceptions.raise_compiler_error("no constraint has the type '" ~ constraint_type ~ "'") -%}
  {%- endif -%}
{%- endmacro %}

{% macro trino__constraint_sql(constraint, columns=none) -%}
  {%- if constraint.type in ['not_null', 'custom'] -%}
    {{ dbt.default__constraint_sql(constraint, columns) }}
  {%- elif constraint.get('warn_unsupported', true) -%}
    {{ exceptions.warn('Trino has no ' ~ constraint.type ~ ' constraint, so it is left out') }}
  {%- endif -%}
{%- endmacro %}

{% macro default__referenced_table(name) %}{{ name }}{% endmacro %}

{# DuckDB rejects a foreign key that names a database, even its own. #}
{% macro duckdb__referenced_table(name) %}{{ name.removeprefix(adapter.quote(this.database) ~ '.') }}{% endmacro %}
