{# Hash `columns` into a row key. Each is hashed first, so ('ab', 'c') and ('a', 'bc') differ. #}
{% macro surrogate_key(columns) -%}
    md5(
    {%- for column in columns -%}
        coalesce(md5(cast({{ column }} as varchar)), 'null'){{ " || " if not loop.last }}
    {%- endfor -%}
    )
{%- endmacro %}
