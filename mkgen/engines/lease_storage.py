"""The relation that names the holder of a `Lease`. Only one client can create or rename it."""

import re

from mkgen.engines.connection import Connection
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.errors import DatabaseError
from mkgen.model.relation_name import RelationName


class LeaseStorage:
    """By default the relation is a view, which takes no files and no scan to write or read."""

    keyword = "view"
    # These match the engine's error messages.
    existing_pattern = re.compile(r"(?i)already exists")
    missing_pattern = re.compile(r"(?i)not exist|not found|cannot be found")
    missing_schema_pattern = re.compile(r"(?i)schema .*(not found|not exist|cannot be found)")

    def __init__(self, connection: Connection, database: str, name_prefix: str) -> None:
        self.connection = connection
        schema = connection.dialect.normalize_name(RECORDS_SCHEMA)
        self.name = RelationName(database, schema, f"turn_{name_prefix}")
        self._name_prefix = name_prefix
        self._name_sql = connection.dialect.format_relation(self.name)

    def try_create(self, holder: str) -> bool:
        try:
            self.write_holder(holder, "create")
        except DatabaseError as error:
            if self.existing_pattern.search(error.message):
                return False
            if not self.missing_schema_pattern.search(error.message):
                if self.read_holder():  # two commits conflicted, and the other one succeeded
                    return False
                raise
            self.create_schema()
            return self.try_create(holder)
        return True

    def create_schema(self) -> None:
        schema = self.connection.dialect.format_relation(self.name._replace(identifier=""))
        self.connection.execute(f"create schema if not exists {schema}")

    def write_holder(self, holder: str, command: str = "create or replace") -> None:
        query = f"select '{holder}' as holder"
        self.connection.execute(f"{command} {self.keyword} {self._name_sql} as {query}")

    def read_holder(self) -> str:
        """Return an empty string if the relation does not exist."""
        try:
            return str(self.connection.fetch_value(f"select holder from {self._name_sql}"))
        except DatabaseError as error:
            if self.missing_pattern.search(error.message):
                return ""
            raise

    def try_revoke(self, token: str) -> RelationName | None:
        """Return the relation's new name. Of several runs that revoke `token`, one succeeds."""
        tombstone = self.name._replace(identifier=f"{self._name_prefix}grave_{token}")
        try:
            self.rename_relation(tombstone)
        except DatabaseError as error:
            if self.existing_pattern.search(error.message) or self.missing_pattern.search(
                error.message
            ):
                return None
            raise
        return tombstone

    def rename_relation(self, new_name: RelationName) -> None:
        new_sql = self.connection.dialect.format_relation(new_name)
        self.connection.execute(f"alter {self.keyword} {self._name_sql} rename to {new_sql}")

    def drop_relation(self, name: RelationName) -> None:
        name_sql = self.connection.dialect.format_relation(name)
        self.connection.execute(f"drop {self.keyword} if exists {name_sql}")
