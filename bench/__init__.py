"""The benchmark: mkgen against dbt, SQLMesh and bare DuckDB. `./dev bench --help` explains."""
