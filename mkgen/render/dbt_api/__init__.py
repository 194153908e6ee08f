"""The objects and functions of dbt's Jinja API. dbt dictates their public names."""
