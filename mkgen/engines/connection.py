"""The interface for running statements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from mkgen.model.node import Node
from mkgen.sql.dialect import Schema, SqlDialect

type Row = tuple[Any, ...]
type Connector = Callable[[], Connection]


class QueryResult(NamedTuple):
    names: list[str]
    rows: list[Row]


class Connection(ABC):
    """Not thread-safe, except for `cancel`. A failed statement raises `DatabaseError`."""

    def __init__(self, dialect: SqlDialect) -> None:
        self.dialect = dialect
        self.in_transaction = False

    @abstractmethod
    def execute(self, sql: str) -> QueryResult: ...

    @abstractmethod
    def stream_rows(self, sql: str) -> Iterator[Row]:
        """Yield the rows of `sql` without buffering the whole result."""

    @abstractmethod
    def describe_query(self, sql: str) -> Schema: ...

    @abstractmethod
    def cancel(self) -> None:
        """Stop the running statement."""

    @abstractmethod
    def close(self) -> None: ...

    def bind_node(self, node: Node) -> None:  # noqa: B027
        """Apply the configs that affect how the statements of `node` run."""

    def fetch_value(self, sql: str) -> Any:
        return self.execute(sql).rows[0][0]

    def isolate_errors(self) -> AbstractContextManager[None]:
        """Wrap a block in which a failed statement must not abort the open transaction."""
        return nullcontext()

    def suspend_timeouts(self) -> AbstractContextManager[None]:
        """Wrap statements that dbt would not send, and whose timeout would fail the node.

        The block must not begin or end a transaction.
        """
        return nullcontext()

    def begin(self) -> None:
        if not self.in_transaction:
            self.execute("begin")
            self.in_transaction = True

    def commit(self) -> None:
        if self.in_transaction:
            self.in_transaction = False
            self.execute("commit")

    def rollback(self) -> None:
        if self.in_transaction:
            self.in_transaction = False
            self.execute("rollback")
