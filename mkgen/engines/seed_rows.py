"""Reads a seed for a server. DuckDB parses the file, so it has the same values on every engine."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from mkgen.engines.connection import Connection
from mkgen.engines.loader import SeedFile
from mkgen.seeds import infer_types
from mkgen.sql.dialect import Schema, SqlDialect
lazy from mkgen.engines.duckdb.engine import open_connection

# Declared types that DuckDB validates as the servers do. Other values reach the server as text.
PORTABLE_TYPE = re.compile(
    r"(?i)\s*((small|big)?int(eger|[248])?|bool(ean)?|date|timestamp( without time zone)?"
    r"|(decimal|numeric) ?\( ?([12]?\d|3[0-8]) ?(, ?\d+ ?)?\))\s*"
)


class SeedRows(NamedTuple):
    reader: Connection
    sql: str  # a query for `reader` that returns every value as text
    schema: Schema
    definition: str  # the column list for CREATE TABLE
    warnings: list[str]


@contextlib.contextmanager
def open_seed(seed: SeedFile, dialect: SqlDialect, renames: dict[str, str]) -> Iterator[SeedRows]:
    """`renames` maps inferred types to the server's names for them, where those differ."""
    columns = seed.column_types.items()
    server_types = {name: text for name, text in columns if not PORTABLE_TYPE.fullmatch(text)}
    with open_connection({}) as reader:
        types = seed.column_types | dict.fromkeys(server_types, "text")
        query = infer_types(lambda sql: reader.execute(sql).rows, seed.path, seed.delimiter, types)
        declared_types = {name.strip(): data_type for name, data_type in server_types.items()}
        schema = tuple(
            (name, declared_types.get(name) or renames.get(data_type, data_type))
            for name, data_type in query.columns
        )
        quote = dialect.quote_identifier if seed.quote_columns else str
        definition = ", ".join(f"{quote(name)} {data_type}" for name, data_type in schema)
        sql = reader.dialect.format_text_query(query.sql, schema)
        yield SeedRows(reader, sql, schema, definition, query.warnings)
