"""dbt's node selection syntax and methods."""
