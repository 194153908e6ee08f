{# The parts of the statement that creates a user-defined function, which `model` describes.
   An engine supports functions by defining NAME__scalar_function_sql(target_relation). #}

{% macro default__scalar_function_create_replace_signature_sql(target_relation) -%}
  create or replace function {{ target_relation.render() }}({{ formatted_scalar_function_args_sql() }})
  returns {{ model.returns.data_type }} {{ scalar_function_volatility_sql() }} as
{%- endmacro %}

{% macro default__formatted_scalar_function_args_sql() -%}
  {%- for argument in model.arguments -%}
    {{ argument.name }} {{ argument.data_type }}
    {%- if argument.default_value is not none %} default {{ argument.default_value }}{% endif -%}
    {{ ', ' if not loop.last }}
  {%- endfor -%}
{%- endmacro %}

{% macro default__scalar_function_volatility_sql() -%}
  {{ {'deterministic': 'immutable', 'stable': 'stable', 'non-deterministic': 'volatile'}.get(model.config.volatility, '') }}
{%- endmacro %}

{% macro default__scalar_function_body_sql() -%}
  {{ dbt.quoted_text(model.compiled_code) }} language sql
{%- endmacro %}
