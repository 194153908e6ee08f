"""Dependency analysis of SQL. sqlglot is slow to import, so `analysis_cache` defers it."""
