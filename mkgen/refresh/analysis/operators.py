"""The operators that have syntax trees, for the analysis."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from mkgen.refresh.analysis.sql_text import SqlText
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.query_template import Operator, Scan, Template


class ParsedOperator(Operator):
    def __reduce__(self) -> tuple[type[Operator], tuple[Template]]:
        """A cached plan omits the syntax tree, so that loading it does not import sqlglot."""
        return Operator, (self.template,)


@dataclass(frozen=True, eq=False)
class Opaque(ParsedOperator):
    """Any output row may depend on any input row. It is constant while its inputs are."""

    error: UnprovenError


@dataclass(frozen=True, eq=False)
class Union(ParsedOperator):
    """Its children are the branches."""

    text: SqlText
    node: exp.Expr
    is_distinct: bool = False
    is_by_name: bool = False


class JoinKind(Enum):
    INNER = auto()
    LEFT = auto()
    FILTER = auto()  # a semi or anti join: its columns are visible only in its own condition


class Source(NamedTuple):
    """One FROM item of a select."""

    node: exp.Expr
    operator: Operator | None  # None if it generates rows from other sources, as `unnest` does
    alias: str  # in lower case
    kind: JoinKind
    join: exp.Join | None  # None for the first

    @property
    def unnested(self) -> exp.Expr | None:
        """Return the list if this is `unnest(list) as alias(column)`."""
        call = self.node.this if isinstance(self.node, exp.Lateral) else self.node
        is_plain = isinstance(call, exp.Unnest) and not call.args.get("offset")
        has_one_column = len(call.expressions) == len(self.node.alias_column_names) == 1
        return call.expressions[0] if is_plain and has_one_column and self.join else None


@dataclass(frozen=True, eq=False)
class Select(ParsedOperator):
    text: SqlText
    node: exp.Select
    sources: tuple[Source, ...]
    is_grouped: bool
    is_distinct: bool
    partitions: tuple[list[exp.Expr], ...]  # of each window, and of DISTINCT ON

    @property
    def is_row_local(self) -> bool:
        """Whether each joined row yields its output rows regardless of the others."""
        return not (self.is_grouped or self.is_distinct or self.partitions)

    @cached_property
    def subquery_scans(self) -> list[Scan]:
        """Return the scans below expressions, such as `in (select ...)`."""
        sources = [source.operator for source in self.sources]
        return [scan for child in self.children if child not in sources for scan in child.scans]
