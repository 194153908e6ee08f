"""Accumulates the reads and writes of the statements of one SQL text."""

import re
from dataclasses import dataclass, field

from mkgen.model.sql_analysis import ColumnsByRelation, NameParts
from mkgen.sql.dialect import SqlDialect

TEMPORARY_SCHEMAS = {("temp",), ("temp", "main"), ("pg_temp",)}
URL = re.compile(r"[a-z][a-z0-9+.-]*://|md:", re.IGNORECASE)


class UnsupportedSqlError(Exception):
    """The statement may be valid, but its dependencies cannot be determined."""


@dataclass
class AnalysisBuilder:
    dialect: SqlDialect
    relations: ColumnsByRelation = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    unknown_calls: set[str] = field(default_factory=set)
    volatile_reason: str | None = None
    writes: set[NameParts] = field(default_factory=set)
    creates: set[NameParts] = field(default_factory=set)
    written_files: set[str] = field(default_factory=set)
    is_opaque: bool = False
    temp_names: set[str] = field(default_factory=set)

    def mark_volatile(self, reason: str) -> None:
        self.volatile_reason = self.volatile_reason or reason

    def is_temporary(self, relation: NameParts) -> bool:
        schema = relation[:-1]
        return relation[-1] in self.temp_names and (not schema or schema in TEMPORARY_SCHEMAS)

    def add_read(self, relation: NameParts, columns: frozenset[str] | None) -> None:
        old = self.relations.get(relation, frozenset())
        self.relations[relation] = None if old is None or columns is None else old | columns

    def add_write(self, relation: NameParts) -> None:
        if not self.is_temporary(relation):
            self.writes.add(relation)

    def add_create(self, relation: NameParts, *, is_temporary: bool) -> None:
        if is_temporary or relation[:-1] == ("pg_temp",):
            self.temp_names.add(relation[-1])
        else:
            self.writes.add(relation)
            self.creates.add(relation)

    def add_drop(self, relation: NameParts) -> None:
        if self.is_temporary(relation):
            self.temp_names.remove(relation[-1])
        else:
            self.writes.add(relation)
            self.creates.discard(relation)

    def add_file(self, path: str | None, *, is_write: bool = False) -> None:
        """`path` is None if it is not a literal."""
        verb = "writes" if is_write else "reads"
        if path is None:
            self.mark_volatile(f"{verb} a file whose path is computed")
        elif url := URL.match(path):
            address = _redact_address(path[url.end() :])
            self.mark_volatile(f"{verb} the remote file {url[0]}{address}")
        elif path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            self.mark_volatile(f"{verb} the stream {path}")
        else:
            (self.written_files if is_write else self.files).add(path)


def _redact_address(address: str) -> str:
    """Remove the credentials and query from `address`. Each may contain the other's delimiter."""
    prefix = re.split(r"[?#;]", address, maxsplit=1)[0]
    return "..." if "@" in address[len(prefix) :] else prefix.rpartition("@")[2]
