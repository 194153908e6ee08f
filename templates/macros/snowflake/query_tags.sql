{# For a project's own materializations and overrides. mkgen sends the config `query_tag` with each
   statement of its node, which needs no further statement. #}

{% macro get_current_query_tag() -%}
  {% do return(run_query("show parameters like 'query_tag' in session").rows[0].value) %}
{%- endmacro %}

{% macro default__set_query_tag() %}{% do return(none) %}{% endmacro %}

{% macro default__unset_query_tag(original_query_tag) %}{% endmacro %}
