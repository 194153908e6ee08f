"""A query as a tree of SQL fragments, with its views and CTEs inlined once for each reference.

Operators compare by identity, so two scans of one table can be given different rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from mkgen.engines.refresh_support import FileReader
from mkgen.model.relation_name import RelationName
from mkgen.sql.dialect import Schema, SqlDialect
from mkgen.state.fingerprint import ColumnNames

type Template = tuple[str | Operator, ...]
type Replacements = Mapping[Operator, str]  # a query to run in place of each operator


@dataclass(frozen=True, eq=False)
class Operator:
    template: Template  # its SQL, around the operators that it reads

    @cached_property
    def children(self) -> list[Operator]:
        return [part for part in self.template if isinstance(part, Operator)]

    @cached_property
    def scans(self) -> tuple[Scan, ...]:
        if isinstance(self, Scan):
            return (self,)
        return tuple(scan for child in self.children for scan in child.scans)

    def format_query(self, replacements: Replacements) -> str:
        if self in replacements:
            return replacements[self]
        return "".join(
            part if isinstance(part, str) else part.format_query(replacements)
            for part in self.template
        )


@dataclass(frozen=True, eq=False)
class Scan(Operator):
    input_id: str  # equal for scans of the same rows
    label: str
    schema: Schema


@dataclass(frozen=True, eq=False)
class TableScan(Scan):
    name: RelationName
    columns: ColumnNames  # those that the query may read


@dataclass(frozen=True, eq=False)
class FileScan(Scan):
    implicit_column: str | None  # see `FileReader.implicit_path_column`; last in `schema`
    reader: FileReader


def format_empty_query(dialect: SqlDialect, schema: Schema) -> str:
    quote = dialect.quote_identifier
    columns = [f"cast(null as {data_type}) as {quote(name)}" for name, data_type in schema]
    return f"select {', '.join(columns) or 1} where false"
