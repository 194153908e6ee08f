{# dbt-duckdb's macros for models that are stored as files. #}

{% macro location_exists(location) %}{% do return(adapter.location_exists(location)) %}{% endmacro %}

{% macro external_location(relation, config) -%}
  {%- set options = config.get('options') or {} -%}
  {{ adapter.external_root() }}/{{ relation.identifier }}
  {{- '.' ~ (config.get('format') or options.get('format') or 'parquet') if not options.get('partition_by') }}
{%- endmacro %}

{% macro write_to_file(relation, location, options) -%}
  {% call statement('write_to_file') %}copy {{ relation }} to {{ dbt.quoted_text(location) }} ({{ options }}){% endcall %}
{%- endmacro %}

{# An in-memory database starts without the views of unselected external models. #}
{% macro register_upstream_external_models() -%}
  {%- for id in selected_resources if execute and id in graph.nodes -%}
    {%- for parent in graph.nodes[id].depends_on.nodes if parent in graph.nodes and parent not in selected_resources -%}
      {%- set node = graph.nodes[parent] -%}
      {%- set view = api.Relation.create(node.database, node.schema, node.alias) -%}
      {%- if node.config.materialized == 'external' and not load_relation(view) -%}
        {%- do adapter.create_schema(view) -%}
        {%- set location = render(node.config.get('location') or external_location(view, node.config)) -%}
        {%- do adapter.run_statement('create view ' ~ view ~ ' as select * from ' ~ adapter.external_reader(node.config, location, render)) -%}
      {%- endif -%}
    {%- endfor -%}
  {%- endfor -%}
{%- endmacro %}
