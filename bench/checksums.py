"""Compares the relations of two tools by name, column names and row checksums."""

from contextlib import chdir
from pathlib import Path

import duckdb

COLUMNS_QUERY = """
select schema_name, table_name, list([column_name, data_type] order by column_index)
from duckdb_columns()
where not internal and not regexp_matches(schema_name, '^(_mkgen$|sqlmesh)')
group by all
"""


def summarize_relations(root: Path) -> dict[str, tuple]:
    """Skips each time-dependent `relation.column` that `root`/unstable_columns.txt lists."""
    exclusions_path = root / "unstable_columns.txt"
    unstable_columns = (
        set(exclusions_path.read_text().split()) if exclusions_path.exists() else set()
    )
    summaries = {}
    for path in sorted(root.glob("*.duckdb")):
        # Views read files by paths that are relative to the project.
        with chdir(root), duckdb.connect(path.name, read_only=True) as connection:
            for schema, name, columns in connection.sql(COLUMNS_QUERY).fetchall():
                if f"{name}.*" not in unstable_columns:
                    stable_columns = [
                        column
                        for column in columns
                        if f"{name}.{column[0]}" not in unstable_columns
                    ]
                    relation = f"{_quote_identifier(schema)}.{_quote_identifier(name)}"
                    summaries[f"{path.stem}.{schema}.{name}"] = _summarize_relation(
                        connection, relation, stable_columns
                    )
    return summaries


def _summarize_relation(
    connection: duckdb.DuckDBPyConnection, relation: str, columns: list
) -> tuple:
    # The order of a parallel sum changes the last digits of a float.
    values = ", ".join(
        f"printf('%.9g', {_quote_identifier(name)})"
        if data_type in ("DOUBLE", "FLOAT")
        else f"{_quote_identifier(name)}::varchar"
        for name, data_type in columns
    )
    query = f"select count(*), sum(hash([{values}]::varchar)) from {relation}"
    return [name for name, _ in columns], connection.sql(query).fetchall()


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def list_differences(actual: dict[str, tuple], expected: dict[str, tuple]) -> list[str]:
    return sorted(name for name in actual | expected if actual.get(name) != expected.get(name))
