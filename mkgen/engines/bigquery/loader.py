"""Creates datasets and temporary tables, and loads seeds with load jobs."""

import json
import re
import tempfile
from collections.abc import Iterable
from typing import IO

from mkgen.engines.bigquery import table_config
from mkgen.engines.bigquery.catalog import BigQueryCatalog
from mkgen.engines.bigquery.data_types import quote_identifier
from mkgen.engines.bigquery.dialect import DIALECT, format_relation
from mkgen.engines.bigquery.staging import BigQueryConnection
from mkgen.engines.commit_strategy import CommitStrategy, Destination
from mkgen.engines.connection import Row
from mkgen.engines.loader import Loader, SeedFile
from mkgen.errors import MkgenError
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.sql.dialect import Schema
lazy from mkgen.engines.seed_rows import open_seed

# As in dbt, a time without a zone is a DATETIME.
INFERRED_TYPE_NAMES = {"text": "STRING", "double precision": "FLOAT64", "timestamp": "DATETIME"}
INFERRED_TYPE_NAMES |= {"timestamp with time zone": "TIMESTAMP"}
# dbt passes `column_types` to a load job, which takes names that DDL does not.
DECLARED_TYPE_NAMES = {"float": "FLOAT64", "text": "STRING"}


class BigQueryLoader(Loader[BigQueryConnection]):
    def __init__(self, commit_strategy: CommitStrategy, catalog: BigQueryCatalog) -> None:
        self._commit_strategy = commit_strategy
        self._catalog = catalog

    def create_schema(self, connection: BigQueryConnection, database: str, schema: str) -> None:
        connection.area.lease.check_held()
        connection.api.create_dataset(database, schema)
        self._catalog.add_dataset(database, schema)

    def create_temp_table(
        self, connection: BigQueryConnection, name: RelationName, sql: str
    ) -> RelationName:
        table, config = (
            connection.reserve_temp_name(name, RelationType.TABLE),
            connection.node_config,
        )
        clauses = table_config.format_options(table_config.build_temp_options(config))
        partitioning = connection.get_partitioning()
        is_copied = partitioning and partitioning.is_copyable
        if is_copied and config.get("materialized") == "incremental":
            clauses = f"{table_config.format_layout(config)} {clauses}"
        connection.execute(f"create table {format_relation(table)} {clauses} as (\n{sql}\n)")
        return table

    def load_seed(
        self, connection: BigQueryConnection, table: Destination, seed: SeedFile
    ) -> list[str]:
        connection.begin()
        declared_types = {name.strip(): text for name, text in seed.column_types.items()}
        # BigQuery parses a declared TIMESTAMP itself, since its values may have offsets.
        unparsed = [name for name, text in seed.column_types.items() if "time" in text.lower()]
        seed = seed._replace(column_types=seed.column_types | dict.fromkeys(unparsed, "text"))
        with (
            open_seed(seed, DIALECT, INFERRED_TYPE_NAMES) as rows,
            tempfile.NamedTemporaryFile() as file,
        ):
            schema = tuple(
                (name, _convert_type(declared_types.get(name), text)) for name, text in rows.schema
            )
            definition = ", ".join(f"{quote_identifier(name)} {text}" for name, text in schema)
            _write_json_lines(file, schema, rows.reader.stream_rows(rows.sql))
            self._commit_strategy.replace_empty_table(connection, table, definition)
            file.flush()
            if file.tell():
                name = connection.resolve_name(DIALECT.parse_relation_name(table.name))
                connection.inner.load_json(file.name, name)
            return rows.warnings


def _convert_type(declared_type: str | None, inferred_type: str) -> str:
    """NUMERIC has 29 digits before the decimal point and 9 after it, and BIGNUMERIC 38 each."""
    if declared_type:
        return DECLARED_TYPE_NAMES.get(declared_type.strip().lower(), declared_type)
    return "BIGNUMERIC" if re.match(r"decimal\(", inferred_type) else inferred_type


def _write_json_lines(file: IO[bytes], schema: Schema, rows: Iterable[Row]) -> None:
    """Unlike CSV, this format distinguishes a blank line from a row of one NULL."""
    names = [name for name, _ in schema]
    json_names = [name for name, text in schema if text.strip().lower() == "json"]
    for row in rows:
        values = dict(zip(names, row, strict=True))
        for name in json_names:
            try:
                values[name] = values[name] and json.loads(values[name])
            except ValueError as error:
                raise MkgenError(f"a value of the column '{name}' is not JSON: {error}") from None
        file.write(json.dumps(values).encode() + b"\n")
