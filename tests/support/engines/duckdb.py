"""DuckDB needs no server."""

import contextlib

lazy import duckdb

from support.engines.harness import EngineHarness


class DuckDBHarness(EngineHarness):
    dbt_requirements = ("dbt-duckdb",)
    table_comment_sql = "select comment from duckdb_tables() where schema_name = '@'"

    def start_server(self):
        return contextlib.nullcontext({"type": "duckdb", "path": "shop.duckdb"})

    def format_location(self, root):
        return {"path": str(root / "shop.duckdb")}

    def connect(self, project):
        return duckdb.connect(str(project.root / project.output["path"]))


HARNESS = DuckDBHarness()
