"""Where an engine stores build records, and how it appends and compacts them."""

from typing import Any

from mkgen.engines.connection import Connection
from mkgen.model.relation_name import RelationName

RECORDS_SCHEMA = "_mkgen"


class RecordStorage[C: Connection = Any]:
    # Lower-case names of databases whose records an earlier release kept in another database.
    relocated_databases = frozenset[str]()

    def __init__(self, databases: list[str], table_name: str = "records") -> None:
        self.databases = databases  # those that can store records, the main one first
        self.table_name = table_name
        self.is_writable = True  # otherwise this run's records are not stored
        self.has_sibling_tables = False  # other users may store this target's records elsewhere

    def locate_table(self, connection: C, database: str) -> RelationName:
        """Return the table of `database`, which need not exist. It may clear `is_writable`."""
        return RelationName(database, RECORDS_SCHEMA, self.table_name)

    def create_table(self, connection: C, table: RelationName) -> None:
        name = connection.dialect.format_relation(table)
        connection.execute(
            f"create table if not exists {name} ({format_record_columns(connection)})"
        )

    def append_rows(self, connection: C, table: RelationName, rows: list[str]) -> None:
        """Insert `rows`, which are VALUES tuples. Other connections may append concurrently."""
        name = connection.dialect.format_relation(table)
        connection.execute(f"insert into {name} values {', '.join(rows)}")

    def compact_table(self, connection: C, table: RelationName) -> None:
        """Delete each record that has a newer one with the same key."""
        name = connection.dialect.format_relation(table)
        condition = "newer.record_key = records.record_key and newer.serial > records.serial"
        newer = f"select 1 from {name} as newer where {condition}"
        connection.execute(f"delete from {name} as records where exists ({newer})")


def format_record_columns(connection: Connection) -> str:
    text = connection.dialect.text_type
    return f"record_key {text}, serial bigint, format integer, content {text}"
