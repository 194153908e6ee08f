"""Jinja rendering with the context variables of dbt."""
