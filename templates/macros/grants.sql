{# The `grants` config. #}

{# Whether a relation that was dropped and created again keeps its grants. #}
{% macro default__copy_grants() %}{% do return(false) %}{% endmacro %}

{% macro should_revoke(existing_relation, full_refresh_mode=true) -%}
  {% do return(true if existing_relation and (not full_refresh_mode or copy_grants()) else false) %}
{%- endmacro %}

{% macro default__apply_grants(relation, grant_config, should_revoke=true) -%}
  {%- if grant_config -%}
    {%- set configured_grants = {} -%}
    {%- for privilege, grantees in grant_config.items() -%}
      {%- do configured_grants.update({privilege: dbt.listed(grantees, 'grants.' ~ privilege)}) -%}
    {%- endfor -%}
    {%- set current_grants = adapter.standardize_grants_dict(run_query(get_show_grant_sql(relation))) if should_revoke else {} -%}
    {%- do call_dcl_statements(
      get_dcl_statement_list(relation, diff_of_two_dicts(current_grants, configured_grants), get_revoke_sql)
      + get_dcl_statement_list(relation, diff_of_two_dicts(configured_grants, current_grants), get_grant_sql)
    ) -%}
  {%- endif -%}
{%- endmacro %}

{% macro duckdb__apply_grants(relation, grant_config, should_revoke=true) -%}
  {{ adapter.warn_once('DuckDB has no grants, so the `grants` config has no effect') if grant_config }}
{%- endmacro %}

{% macro default__get_dcl_statement_list(relation, grant_config, get_dcl_macro) -%}
  {% set statements = [] %}
  {% for privilege, grantees in grant_config.items() %}
    {% for grantee in grantees %}{% do statements.append(get_dcl_macro(relation, privilege, [grantee])) %}{% endfor %}
  {% endfor %}
  {% do return(statements) %}
{%- endmacro %}

{% macro default__call_dcl_statements(dcl_statement_list) -%}
  {% for text in dcl_statement_list %}{% do adapter.run_statement(text, true) %}{% endfor %}
{%- endmacro %}

{% macro default__get_grant_sql(relation, privilege, grantees) -%}
  grant {{ privilege }} on {{ relation.render() }} to {{ grantees | join(', ') }}
{%- endmacro %}

{% macro trino__get_grant_sql(relation, privilege, grantees) -%}
  grant {{ privilege }} on {{ relation.render() }} to {{ get_quoted_csv(grantees) }}
{%- endmacro %}

{% macro default__get_revoke_sql(relation, privilege, grantees) -%}
  revoke {{ privilege }} on {{ relation.render() }} from {{ get_quoted_csv(grantees) }}
{%- endmacro %}

{% macro default__get_show_grant_sql(relation) -%}
  select grantee, privilege_type
  from {{ relation.information_schema('table_privileges') }}
  where table_schema = {{ dbt.quoted_text(relation.schema) }} and table_name = {{ dbt.quoted_text(relation.identifier) }}
{%- endmacro %}

{# Excludes the owner's privileges and other roles' grants, which must not be revoked. #}
{% macro postgres__get_show_grant_sql(relation) -%}
  select case grantee when 0 then 'public' else pg_get_userbyid(grantee) end as grantee, privilege_type
  from pg_class, aclexplode(relacl)
  where oid = {{ dbt.quoted_text(relation.render()) }}::regclass and grantor = relowner and grantee <> relowner
  {%- if model.config.materialized not in ['incremental', 'snapshot'] %}
    {#- A new relation would get these default privileges, so an existing one keeps them. #}
    and (grantee, privilege_type) not in (
      select given.grantee, given.privilege_type from pg_default_acl, aclexplode(defaclacl) as given
      where defaclrole = relowner and defaclobjtype = 'r' and defaclnamespace in (0, relnamespace)
    )
  {%- endif %}
{%- endmacro %}

{# For a relation that has been replaced, and whose `grants` config was removed. #}
{% macro default__withdraw_grants(relation) %}{% endmacro %}

{% macro postgres__withdraw_grants(relation) -%}
  {%- do apply_grants(relation, {'select': []}, true) -%}
{%- endmacro %}
