"""Copies a DuckDB file into a new one without its free blocks, and lists the metadata of each."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator

from mkgen.engines.connection import Connection, Row
from mkgen.engines.duckdb.dialect import quote_identifier, quote_string
from mkgen.engines.duckdb.engine import open_connection
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName

COPY_DATABASE = "mkgen_compacted"
OBJECT_TYPES = (
    *("schemas", "tables", "views", "columns", "indexes", "constraints"),
    *("sequences", "types", "functions", "triggers"),
)
# Catalog columns that describe storage or caching, and may differ in an equivalent copy.
_STORAGE_COLUMN = re.compile(
    r"(.*_)?oid|database_name|estimated_size|constraint_index|is_bound|(start|last)_value"
)


def checkpoint_database(output: JsonDict) -> None:
    """Merge the write-ahead log into the file. Fails if another program has the file open."""
    with open_connection(output | {"attach": []}) as connection:
        connection.execute("checkpoint")


@contextlib.contextmanager
def copy_database(output: JsonDict, file: str, copy: str) -> Iterator[Connection]:
    """Copy `file` to `copy`. Within the block both are attached read-only, which blocks writers."""
    options = (output.get("config_options") or {}) | {"temp_directory": f"{copy}.tmp"}
    overrides: JsonDict = {"path": ":memory:", "attach": [], "config_options": options}
    original = output["database"]
    with open_connection(output | overrides) as connection:
        connection.execute("set preserve_insertion_order = true")
        if original.lower() == "memory":
            connection.execute("attach ':memory:' as mkgen_idle; use mkgen_idle; detach memory")
        name = quote_identifier(original)
        connection.execute(f"attach {quote_string(file)} as {name} (read_only)")
        storage_options = _format_storage_options(connection, original)
        connection.execute(f"attach {quote_string(copy)} as {COPY_DATABASE} ({storage_options})")
        connection.execute(f"copy from database {name} to {COPY_DATABASE}")
        connection.execute(f"checkpoint {COPY_DATABASE}; detach {COPY_DATABASE}")
        connection.execute(f"attach {quote_string(copy)} as {COPY_DATABASE} (read_only)")
        yield connection


def read_metadata(connection: Connection, database: str) -> dict[str, Counter[Row]]:
    """Return all content of `database` except table rows, by object type."""
    sql = "select function_name from duckdb_functions() where function_name like 'duckdb_%'"
    functions = {name for (name,) in connection.execute(sql).rows}
    metadata = {"format": Counter[Row]([(_format_storage_options(connection, database),)])}
    for object_type in OBJECT_TYPES:
        if (function := f"duckdb_{object_type}") in functions:
            schema = connection.describe_query(f"from {function}()")
            names = [name for name, _ in schema if not _STORAGE_COLUMN.fullmatch(name)]
            casts = ", ".join(f"{quote_identifier(name)}::varchar" for name in names)
            sql = f"select {casts} from {function}() where database_name = {quote_string(database)}"
            metadata[object_type] = Counter(connection.execute(sql).rows)
    return metadata


def list_tables(connection: Connection, database: str) -> list[RelationName]:
    condition = f"lower(database_name) = lower({quote_string(database)})"
    sql = f"select database_name, schema_name, table_name from duckdb_tables() where {condition}"
    return [RelationName(*row) for row in connection.execute(sql).rows]


def _format_storage_options(connection: Connection, database: str) -> str:
    source = "duckdb_databases() join pragma_database_size() using (database_name)"
    sql = f"select tags['storage_version'], block_size from {source} where database_name = "
    version, block_size = connection.execute(sql + quote_string(database)).rows[0]
    return f"storage_version {quote_string(re.split('[+ ]', version)[0])}, block_size {block_size}"
