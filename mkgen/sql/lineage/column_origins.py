"""The result types of lineage tracing. Loading them from the cache does not import sqlglot."""

from typing import NamedTuple

InputColumn = tuple[str, str]  # a relation's owner, and the name of its column in lower case
FILE_OWNER = ""  # the owner of columns from a file or a table function


class InputRelation(NamedTuple):
    owner: str
    columns: tuple[str, ...] | None  # None if they are not known


class ColumnOrigin(NamedTuple):
    inputs: frozenset[InputColumn] = frozenset()
    is_computed: bool = False  # False if the value is passed through unchanged
    incomplete_reason: str = ""  # why `inputs` may be incomplete. It never quotes the SQL.


class QueryLineage(NamedTuple):
    columns: tuple[tuple[str, ColumnOrigin], ...] = ()  # an expression without a name has ""
    incomplete_reason: str = ""  # why there may be more columns than these
    default_owner: str | None = None  # the owner that any other column is passed through from

    def get_origin(self, name: str) -> ColumnOrigin:
        for column_name, origin in self.columns:
            if column_name == name:
                return origin
        if self.default_owner is not None:
            return ColumnOrigin(frozenset({(self.default_owner, name)}))
        reason = self.incomplete_reason or "the SQL does not name this column"
        return ColumnOrigin(incomplete_reason=reason)
