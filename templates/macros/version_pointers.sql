{# The name of the view that selects from a model's latest version. #}

{% macro default__generate_latest_version_pointer_alias(custom_alias_name=none, node=none) -%}
  {{ (custom_alias_name or node.name) | trim }}
{%- endmacro %}
