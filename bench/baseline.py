"""The baseline (the peer `floor`): runs a project's compiled models and tests directly on DuckDB.

`baseline.py prepare` (untimed) converts target/manifest.json to a script, which
`baseline.py THREADS` runs.
"""

import json
import sys
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter
from pathlib import Path

import duckdb

SCRIPT_PATH = Path("baseline.json")


def write_script() -> None:
    """The seeds must already be loaded: their column types are read from the database."""
    nodes = json.loads(Path("target/manifest.json").read_text())["nodes"]
    database = next(iter(nodes.values()))["database"] + ".duckdb"
    with duckdb.connect(database) as connection:
        statements = {
            unique_id: _build_statement(node, connection) for unique_id, node in nodes.items()
        }
    parents = {
        unique_id: [parent for parent in node["depends_on"].get("nodes", []) if parent in nodes]
        for unique_id, node in nodes.items()
    }
    SCRIPT_PATH.write_text(json.dumps([database, statements, parents]))


def _build_statement(node: dict, connection: duckdb.DuckDBPyConnection) -> str:
    relation = node["relation_name"]
    match node["config"]["materialized"]:
        case "test":
            return f"select count(*) from ({node['compiled_code']})"
        case "view" | "table" as kind:
            return f"create or replace {kind} {relation} as {_read_compiled_sql(node)}"
        case "incremental":
            return f"insert into {relation} {_read_compiled_sql(node)}"
        case "seed":
            types = {row[0]: row[1] for row in connection.sql(f"describe {relation}").fetchall()}
            options = f"header = true, auto_detect = false, columns = {types}"
            reader = f"read_csv('{node['original_file_path']}', {options})"
            return f"create or replace table {relation} as from {reader}"
        case kind:
            sys.exit(f"the baseline does not support the materialization '{kind}'")


def _read_compiled_sql(node: dict) -> str:
    return Path("target/compiled", node["package_name"], node["original_file_path"]).read_text()


def run_script(thread_count: int) -> None:
    database, statements, parents = json.loads(SCRIPT_PATH.read_text())
    sorter = TopologicalSorter(parents)
    sorter.prepare()
    with duckdb.connect(database) as connection, ThreadPoolExecutor(thread_count) as pool:

        def execute_node(unique_id: str) -> str:
            with connection.cursor() as cursor:
                cursor.execute(statements[unique_id]).fetchall()
            return unique_id

        running = set()
        while sorter.is_active():
            running |= {pool.submit(execute_node, unique_id) for unique_id in sorter.get_ready()}
            done, running = wait(running, return_when=FIRST_COMPLETED)
            sorter.done(*(future.result() for future in done))


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        write_script()
    else:
        run_script(int(sys.argv[1]))
