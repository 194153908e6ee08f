"""The files that dbt writes to the target path, in its formats."""
