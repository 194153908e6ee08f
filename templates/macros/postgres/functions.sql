{# User-defined functions, with their comments and grants. #}

{% macro postgres__scalar_function_sql(target_relation) -%}
  {{ scalar_function_create_replace_signature_sql(target_relation) }}
  {{ scalar_function_body_sql() }}
  {%- if config.persist_relation_docs() %}
  ; comment on function {{ target_relation.render() }}({{ model.arguments | map(attribute='data_type') | join(', ') }})
  is {{ dbt.quoted_text(model.description or '') }}
  {%- endif %}
{%- endmacro %}

{# A function's grants cover each overload that the user owns. PUBLIC keeps its default privilege. #}
{% macro postgres__apply_grants(relation, grant_config, should_revoke=true) -%}
  {%- if relation.type != 'function' -%}
    {%- do return(dbt.default__apply_grants(relation, grant_config, should_revoke)) -%}
  {%- endif -%}
  {%- set overloads_sql -%}
    select oid::regprocedure::text, (
      select string_agg(distinct grantee::regrole::text, ', ') from aclexplode(proacl)
      where grantor = proowner and grantee not in (0, proowner) and grantee not in (
        select given.grantee from pg_default_acl, aclexplode(defaclacl) as given
        where defaclrole = proowner and defaclobjtype = 'f' and defaclnamespace in (0, pronamespace)
      )
    )
    from pg_proc, parse_ident({{ dbt.quoted_text(relation.include(database=false).render()) }}) as parts
    where pronamespace = quote_ident(parts[1])::regnamespace and proname = parts[2]
      and pg_get_userbyid(proowner) = current_user
  {%- endset -%}
  {%- for signature, old_grantees in run_query(overloads_sql).rows -%}
    {%- if should_revoke and old_grantees -%}
      {%- do call_dcl_statements(['revoke all on function ' ~ signature ~ ' from ' ~ old_grantees]) -%}
    {%- endif -%}
    {%- for privilege, grantees in (grant_config or {}).items() if grantees -%}
      {%- set names = dbt.listed(grantees, 'grants.' ~ privilege) | join(', ') -%}
      {%- do call_dcl_statements(['grant ' ~ privilege ~ ' on function ' ~ signature ~ ' to ' ~ names]) -%}
    {%- endfor -%}
  {%- endfor -%}
{%- endmacro %}
