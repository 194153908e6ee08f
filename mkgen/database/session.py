"""One node's connection. It analyzes each statement that the project's own code sends."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mkgen.database.database import Database
from mkgen.database.read_only import QUERY_KEYWORDS, WriteAttempt, has_writes
from mkgen.database.transaction import TransactionScope
from mkgen.database.write_log import ANY_KEY, CATALOG_KEY, TYPES_KEY, get_function_key
from mkgen.engines.catalog import RelationEntry
from mkgen.engines.connection import Connection, QueryResult
from mkgen.engines.search_path import SearchPath
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts, SqlAnalysis
from mkgen.sql.dialect import Schema

_READ_ONLY_KEYWORDS = QUERY_KEYWORDS | {"explain", "set", "reset", "pragma"}
_TYPE_DDL = re.compile(r"\b(?:create|replace|drop|alter)\s+type\s", re.IGNORECASE)
_WRITING_KEYWORD = re.compile(
    r"(?i)\b(insert|update|delete|merge|truncate|create|drop|alter|refresh|execute|perform|call)\s"
)
_TUNING_SETTING = re.compile(r"(?i)\b(threads|memory_limit|max_memory|temp_directory|s3_\w+)\b")


class LoggedStatement(NamedTuple):
    """One of the project's statements, with its names resolved as they were when it ran."""

    sql: str
    analysis: SqlAnalysis
    keyword: str  # the first
    read_keys: dict[NameParts, list[str]]  # the candidates for each name, in lookup order
    written_keys: set[str]
    created_keys: set[str]
    file_patterns: list[str]
    replaces_rows: bool  # none of its target's previous rows remain
    is_temporary: bool


class SessionOptions(NamedTuple):
    """`Session.override_options` changes these for a block."""

    is_read_only: bool = False  # a statement that writes raises `WriteAttempt`
    is_tracking: bool = True  # False for built-in macros, which touch only the node's relation
    search_path: SearchPath | None = None  # one that the connection does not have yet
    before_statement: Callable[[str], object] | None = None
    before_commit: Callable[[], object] | None = None


class Session(TransactionScope):
    def __init__(
        self, database: Database, connection: Connection, writer_id: str, is_read_only: bool = False
    ) -> None:
        super().__init__(database, connection, writer_id)
        self.options = SessionOptions(is_read_only)
        self.statement_log: list[LoggedStatement] = []
        self.inspected_keys: set[str] = set()  # the relations whose metadata Jinja requested
        self.executed_headers: set[str] = set()
        self._analyses: list[SqlAnalysis] = []
        self._search_path = database.engine.catalog.default_search_path

    @contextlib.contextmanager
    def override_options(self, **options: Any) -> Iterator[None]:
        """`options` are fields of `SessionOptions`."""
        previous, self.options = self.options, self.options._replace(**options)
        try:
            yield
        finally:
            self.options = previous

    def suspend_tracking(self) -> contextlib.AbstractContextManager[None]:
        return self.override_options(is_tracking=False)

    @property
    def search_path(self) -> SearchPath:
        return self.options.search_path or self._search_path

    # The protocol that Jinja's `adapter` uses.

    def execute_sql(self, sql: str, *, begin: bool = False) -> QueryResult:
        """Run each statement of `sql`. With `begin`, open a transaction first."""
        result = QueryResult([], [])
        dialect = self.connection.dialect
        for statement in dialect.split_statements(sql):
            keyword = dialect.get_first_keyword(statement)
            if keyword in ("commit", "end"):
                self.commit()
            elif keyword in ("rollback", "abort"):
                self.rollback()
            elif keyword in ("begin", "start"):
                self.connection.begin()
            else:
                result = self._execute_statement(statement, keyword, begin)
        return result

    def get_connection(self, for_write: bool) -> Connection:
        """For an adapter method that uses the engine's API instead of SQL."""
        if for_write and self.options.is_read_only:
            raise WriteAttempt
        self._has_run_statements |= for_write
        return self.connection

    def get_relation_type(self, name: RelationName) -> RelationType | None:
        self.inspected_keys.add(name.key)
        return self.find_relation_type(name.key)

    def list_relations(self, database: str, schema: str) -> list[RelationEntry]:
        self.inspected_keys.add(CATALOG_KEY)
        pattern = RelationName(database, schema, "")
        return self._engine.catalog.list_relations(self.connection, pattern)

    def get_columns(self, name: RelationName) -> Schema:
        lacks_database = self.database.plan.target["database"] and not name.database
        if lacks_database or not name.schema:  # the name may be that of a temporary table
            exists = self._engine.catalog.list_relations(self.connection, name)
            return self.get_schema(name) if exists else ()
        if self.options.is_tracking:
            if not self.get_relation_type(name):
                return ()
            if self.find_relation(name.key) == (name, RelationType.VIEW):
                view = self.connection.dialect.format_relation(name)
                self._analyses.append(self.database.analyze_sql(f"select 1 from {view}"))
        return self.get_schema(name)

    def describe_query(self, sql: str) -> Schema:
        dialect = self.connection.dialect
        # DuckDB executes whatever it is asked to describe, unless that is a query.
        for statement in dialect.split_statements(sql) if self.options.is_tracking else ():
            keyword = dialect.get_first_keyword(statement)
            self.mark_modified(self._track_statement(statement, keyword))
        return self.connection.describe_query(sql)

    def commit(self) -> None:
        if self.connection.in_transaction and self.options.before_commit:
            self.options.before_commit()
        super().commit()

    # The rest is for mkgen's own code.

    def commit_if_required(self, keyword: str) -> None:
        """Commit if a statement that starts with `keyword` cannot join the open transaction."""
        if not self._engine.commit_strategy.can_run_before_commit(self.connection, keyword):
            analyses = self.take_analyses()
            self.commit()
            self._analyses = analyses

    def take_analyses(self) -> list[SqlAnalysis]:
        """Return the analyses of the project's statements since the last call."""
        analyses, self._analyses = self._analyses, []
        return analyses

    def list_candidate_keys(self, parts: NameParts, view: RelationName | None = None) -> list[str]:
        """Return the keys that `parts` may denote on this connection, in lookup order."""
        return self._engine.catalog.list_candidate_keys(parts, self.search_path, view)

    def resolve_key(self, parts: NameParts) -> str:
        keys = self.list_candidate_keys(parts)
        return next(filter(self.find_relation, keys), keys[0])

    def get_written_keys(self, analysis: SqlAnalysis) -> set[str]:
        keys = {self.resolve_key(parts) for parts in analysis.writes - analysis.creates}
        keys |= {self.list_candidate_keys(parts)[0] for parts in analysis.creates}
        if analysis.is_opaque or any(map(self._is_writing_function, analysis.unknown_calls)):
            keys.add(ANY_KEY)
        return keys

    def _is_writing_function(self, name: str) -> bool:
        """On PostgreSQL, `select load_orders()` may modify any table."""
        function = self.find_function(name)
        if function is None or function.body is None:
            return bool(function and _WRITING_KEYWORD.search(function.signature))
        analysis = self.database.analyze_sql(function.body)
        return bool(analysis.writes or analysis.is_opaque)

    def _execute_statement(self, sql: str, keyword: str, begin: bool) -> QueryResult:
        written_keys, writes_files = set[str](), False
        if self.options.is_tracking:
            if self.options.before_statement:
                self.options.before_statement(sql)
            written_keys = self._track_statement(sql, keyword)
            writes_files = bool(self._analyses[-1].written_files)
            self.commit_if_required(keyword)
        if begin and not self.database.is_autocommit:
            self.connection.begin()
        self.mark_modified(written_keys)
        self._has_run_statements = True
        result = self.connection.execute(sql)
        if keyword in ("attach", "detach", "load"):
            self.database.catalog.invalidate_databases(is_attachment=keyword == "attach")
        if writes_files:
            self.database.input_snapshot.invalidate_digests()
        self.publish_changes()
        return result

    def _track_statement(self, sql: str, keyword: str) -> set[str]:
        """Log the statement, and return the keys that it writes."""
        analysis = self.database.analyze_sql(sql)
        dialect = self.connection.dialect
        keys = self.get_written_keys(analysis)
        is_write = keys or keyword not in _READ_ONLY_KEYWORDS
        if self.options.is_read_only and (is_write or has_writes(sql, analysis, dialect)):
            raise WriteAttempt
        self._analyses.append(analysis)
        tokens = [token for token, _ in dialect.tokenize(sql)]
        words = [token.lower() for token in tokens]
        expand_pattern = self.search_path.expand_file_pattern
        statement = LoggedStatement(
            sql,
            analysis,
            keyword,
            read_keys={parts: self.list_candidate_keys(parts) for parts in analysis.relations},
            written_keys=set(keys),
            created_keys={self.list_candidate_keys(parts)[0] for parts in analysis.creates},
            file_patterns=[pattern for path in analysis.files for pattern in expand_pattern(path)],
            replaces_rows=keyword == "truncate"
            or (keyword == "delete" and not {"where", "using"} & set(words))
            or (keyword == "create" and bool(analysis.creates) and "exists" not in words[:8]),
            is_temporary=keyword == "create" and bool({"temp", "temporary"} & set(words[:4])),
        )
        self.statement_log.append(statement)
        self._search_path = self._search_path.apply_statement(tokens, dialect)
        is_setting = keyword in ("set", "reset") or (keyword == "pragma" and "=" in sql)
        is_run_hook = self.writer_id.startswith("operation.")
        if is_setting and is_run_hook and not _TUNING_SETTING.search(sql):
            self.database.session_settings.append(analysis.digest)
        if keyword in ("create", "drop") and {"macro", "function"} & set(words):
            keys |= {get_function_key(parts[-1]) for parts in analysis.writes}
        return keys | {TYPES_KEY} if _TYPE_DDL.search(sql) else keys
