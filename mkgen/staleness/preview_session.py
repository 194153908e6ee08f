"""A session that runs a hook's read-only queries, and only analyzes its other statements."""

from mkgen.database.read_only import QUERY_KEYWORDS, WriteAttempt, has_writes
from mkgen.database.session import Session
from mkgen.engines.connection import Connection, QueryResult
from mkgen.staleness.input_collector import InputCollector, InputDepth

_TRANSACTION_KEYWORDS = frozenset({"begin", "start", "commit", "end", "rollback", "abort"})


class PreviewSession(Session):
    """Raises `WriteAttempt` for a query whose result is known only by running the hook."""

    def execute_sql(self, sql: str, *, begin: bool = False) -> QueryResult:
        result = QueryResult([], [])
        for statement in self.connection.dialect.split_statements(sql):
            self.log_statements(statement)
            result = self.connection.execute(statement) if self._is_query(statement) else result
        return result

    def get_connection(self, for_write: bool) -> Connection:
        if for_write:
            raise WriteAttempt
        return self.connection

    def log_statements(self, sql: str) -> None:
        """Add each statement of `sql` to `statement_log` without running it."""
        dialect = self.connection.dialect
        for statement in dialect.split_statements(sql):
            if (keyword := dialect.get_first_keyword(statement)) not in _TRANSACTION_KEYWORDS:
                self._track_statement(statement, keyword)

    def mark_modified(self, keys: set[str]) -> None:
        if keys:
            raise WriteAttempt

    def _is_query(self, sql: str) -> bool:
        dialect = self.connection.dialect
        if dialect.get_first_keyword(sql) not in QUERY_KEYWORDS:
            return False
        statement = self.statement_log[-1]
        if statement.written_keys or has_writes(sql, statement.analysis, dialect):
            return False
        collector = InputCollector(self, InputDepth.SCHEMA)
        calls_only = statement.analysis._replace(relations={}, files=(), volatile_reason=None)
        collector.add_query(calls_only)
        if collector.volatility:  # a volatile function may have side effects
            raise WriteAttempt
        return True
