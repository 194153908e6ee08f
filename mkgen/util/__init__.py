"""General-purpose helpers that are independent of dbt projects."""
