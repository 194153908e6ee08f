"""Expressions over the columns of an operator."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Term(NamedTuple):
    """A deterministic function of one row."""

    parts: tuple[str | int, ...]  # SQL text, and the indexes of the columns within it
    data_type: str
    is_multivalued: bool = False  # it contains one `unnest`, and so has any number of values

    @property
    def is_column(self) -> bool:
        return len(self.parts) == 1 and isinstance(self.parts[0], int)

    @property
    def column_indexes(self) -> list[int]:
        return [part for part in self.parts if isinstance(part, int)]

    def format_sql(self, columns: Sequence[str]) -> str:
        return "".join(part if isinstance(part, str) else columns[part] for part in self.parts)

    def cast_to(self, data_type: str) -> Term:
        return self._replace(parts=("cast(", *self.parts, f" as {data_type})"), data_type=data_type)

    def substitute_columns(self, get_term: Callable[[int], Term]) -> Term:
        groups = ((part,) if isinstance(part, str) else get_term(part).parts for part in self.parts)
        is_multivalued = any(t.is_multivalued for t in (self, *map(get_term, self.column_indexes)))
        return Term(tuple(p for group in groups for p in group), self.data_type, is_multivalued)


type Terms = tuple[Term, ...]


class SourceTerm(NamedTuple):
    """A term over one source of a select."""

    source_index: int | None  # None for a constant
    term: Term
