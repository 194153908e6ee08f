"""The relations, files and functions that a SQL text reads and writes."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

type NameParts = tuple[str, ...]  # a name as it is qualified in the SQL, in lower case
# For each relation, a superset of the column names that are read. None means all columns.
type ColumnsByRelation = dict[NameParts, frozenset[str] | None]


class RowOrder(StrEnum):
    NONE = "none"
    EXPLICIT = "explicit"  # set by the query itself
    INHERITED = "inherited"  # that of the relations that it reads


class ColumnDependencies(NamedTuple):
    """The token digest of a part of a query, and the columns that this part reads."""

    digest: str
    relations: ColumnsByRelation


class SqlAnalysis(NamedTuple):
    digest: str  # of the tokens, so it ignores comments and whitespace
    relations: ColumnsByRelation
    files: tuple[str, ...] = ()  # local paths and glob patterns, as written
    has_sampling_options: bool = False  # see `SqlDialect.file_sampling_options`
    calls: frozenset[str] = frozenset()  # every possible function name, including `current_date`
    unknown_calls: frozenset[str] = frozenset()  # the subset that sqlglot does not recognize
    volatile_reason: str | None = None  # why equal input may give a different result
    order: RowOrder = RowOrder.NONE
    depends_on_order: bool = False  # the order of its input may change which rows it returns
    # By output column of a plain SELECT. The key "" has everything that determines the row set.
    outputs: dict[str, ColumnDependencies] | None = None
    writes: frozenset[NameParts] = frozenset()  # relations and stored functions
    creates: frozenset[NameParts] = frozenset()  # the persistent relations among `writes`
    written_files: tuple[str, ...] = ()
    is_opaque: bool = False  # it may write any relation
    call_schemas: Mapping[str, str] = {}  # of each function whose calls all name the same schema
