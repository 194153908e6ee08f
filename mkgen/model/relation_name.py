"""The qualified name and the type of a table or view."""

from enum import StrEnum
from typing import NamedTuple, NoReturn

# Ends the identifier of a function node, which may share its name with a table.
FUNCTION_SUFFIX = "()"


class RelationType(StrEnum):
    TABLE = "table"
    VIEW = "view"
    MATERIALIZED_VIEW = "materialized_view"

    @property
    def keyword(self) -> str:
        """The type as DDL spells it."""
        return self.replace("_", " ")


class RelationName(NamedTuple):
    database: str
    schema: str
    identifier: str

    @property
    def key(self) -> str:
        """The case-insensitive identity of the relation."""
        return ".".join(self).lower()

    def without_function_suffix(self) -> RelationName:
        return self._replace(identifier=self.identifier.removesuffix(FUNCTION_SUFFIX))

    def __str__(self) -> NoReturn:
        raise TypeError(f"quoting depends on the engine: pass {self!r} to `format_relation`")
