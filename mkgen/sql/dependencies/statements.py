"""Classifies statements by keyword. sqlglot parses only those that may contain a query."""

import logging
from dataclasses import dataclass
from itertools import pairwise

import sqlglot
from sqlglot import exp

from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dependencies import token_analysis
from mkgen.sql.dependencies.analysis_builder import AnalysisBuilder, UnsupportedSqlError
from mkgen.sql.dependencies.effects import ROUTINE_TYPES, WRITE_TYPES
from mkgen.sql.dependencies.visitor import DependencyVisitor
from mkgen.sql.tokenizer import Statement

# sqlglot warns of unknown syntax, but only the engine validates SQL.
logging.getLogger("sqlglot").disabled = True

UNANALYZED_REASON = "has SQL that mkgen cannot analyze"
QUERY_KEYWORDS = frozenset(
    {"describe", "from", "pivot", "select", "show", "summarize", "table", "unpivot", "values"}
    | {"with"}
)
WRITE_KEYWORDS = frozenset({"copy", "delete", "insert", "into", "merge", "update"})
ROOT_TYPES = (exp.Query, exp.Values, exp.Pivot, exp.Describe, exp.Summarize, exp.Show, *WRITE_TYPES)
INERT_KEYWORDS = frozenset(
    {"abort", "analyse", "analyze", "attach", "begin", "checkpoint", "commit", "detach", "end"}
    | {"force", "grant", "install", "load", "lock", "reindex", "release", "reset", "revoke"}
    | {"rollback", "savepoint", "set", "start", "use", "vacuum", "declare"}
)
INERT_PRAGMAS = ("enable_", "disable_", "force_checkpoint", "verify_", "threads", "memory_limit")
CATALOG_PRAGMAS = ("database_", "show", "storage_info", "table_info", "version", "platform")
RELATION_TYPES = frozenset({"table", "view"})
TYPES_WITH_QUERY = RELATION_TYPES | ROUTINE_TYPES
ROWLESS_TYPES = frozenset(
    {"index", "privileges", "role", "secret", "sequence", "session", "type", "user", "warehouse"}
)
MODIFIERS = frozenset(
    {"default", "global", "local", "materialized", "or", "persistent", "recursive", "replace"}
    | {"temp", "temporary", "unique", "unlogged", "secure", "transient"}
)


def analyze_statement(statement: Statement, builder: AnalysisBuilder) -> DependencyVisitor | None:
    """Record the effects of `statement`. Return the visitor of its tree, if it was parsed."""
    words = [token.lower() for token in statement.tokens]
    keyword = next((word for word in words if word != "("), "")
    if reason := builder.dialect.find_untracked_input(words):
        builder.mark_volatile(reason)
    try:
        if words[:2] == ["copy", "from"]:  # of a whole database
            raise UnsupportedSqlError
        is_definition = words[0] == "create" and _parse_object_type(words)[0] in TYPES_WITH_QUERY
        if keyword in QUERY_KEYWORDS or keyword in WRITE_KEYWORDS or is_definition:
            return _visit_statement(statement, builder)
        _CommandAnalyzer(words, builder).analyze_command()
        _analyze_subqueries(statement.tokens, builder)
    except UnsupportedSqlError:
        builder.mark_volatile(UNANALYZED_REASON)
        builder.is_opaque |= keyword not in QUERY_KEYWORDS or not WRITE_KEYWORDS.isdisjoint(words)
        for relation in token_analysis.find_quoted_relations(words, builder.dialect):
            builder.add_read(relation, None)
    return None


def _visit_statement(statement: Statement, builder: AnalysisBuilder) -> DependencyVisitor:
    try:
        root = sqlglot.parse_one(statement.text, read=builder.dialect.sqlglot_name)
        if isinstance(root, ROOT_TYPES):
            return DependencyVisitor(root, statement.tokens, builder)
    except Exception as error:  # On unusual input, sqlglot raises any exception type.
        raise UnsupportedSqlError from error
    raise UnsupportedSqlError


def _analyze_subqueries(tokens: list[str], builder: AnalysisBuilder) -> None:
    """As in `set variable latest = (select max(day) from orders)`."""
    for (start, bracket), (end, _) in pairwise(token_analysis.iterate_top_level(tokens)):
        inner_words = (token.lower() for token in tokens[start + 1 : end])
        if bracket in ("(", "[", "{") and not {"select", "from"}.isdisjoint(inner_words):
            query = ["select", *tokens[start : end + 1]]
            _visit_statement(Statement(" ".join(query), query), builder)


def _parse_object_type(words: list[str], start: int = 1) -> tuple[str, int]:
    """Return the first word from `start` on that is not a modifier, and the index after it."""
    indexes = (index for index in range(start, len(words)) if words[index] not in MODIFIERS)
    return next(((words[index], index + 1) for index in indexes), ("", len(words)))


@dataclass(frozen=True)
class _CommandAnalyzer:
    """Records the effects of a statement that needs no parser, such as DROP."""

    words: list[str]  # the tokens in lower case
    builder: AnalysisBuilder

    def analyze_command(self) -> None:
        words, builder = self.words, self.builder
        match words[0]:
            case "alter":
                self._analyze_alter(*_parse_object_type(words))
            case "comment":
                object_type, start = _parse_object_type(words, 2)
                if object_type in RELATION_TYPES:
                    builder.add_write(self._parse_name(start))
                elif object_type == "column" and (table := self._parse_name(start)[:-1]):
                    builder.add_write(table)
            case "create":
                self._analyze_create(*_parse_object_type(words))
            case "drop":
                self._analyze_drop(*_parse_object_type(words))
            case "pragma":
                if (pragma := self._parse_name(1)[-1]).startswith(CATALOG_PRAGMAS):
                    builder.mark_volatile(f"reads the catalog through pragma {pragma}")
                elif words[2:3] != ["="] and not pragma.startswith(INERT_PRAGMAS):
                    raise UnsupportedSqlError
            case "truncate":
                for name in self._parse_names(2 if words[1:2] == ["table"] else 1):
                    builder.add_write(name)
            case keyword if keyword not in INERT_KEYWORDS:
                raise UnsupportedSqlError
        if words[0] in ("drop", "truncate", "alter") and words[-1] == "cascade":
            builder.is_opaque |= builder.dialect.has_cascading_ddl

    def _parse_name_and_end(self, start: int) -> tuple[NameParts, int]:
        for modifier in (["if", "exists"], ["only"]):
            if self.words[start : start + len(modifier)] == modifier:
                start += len(modifier)
        name, end = token_analysis.parse_dotted_name(self.words, start, self.builder.dialect)
        if not name:
            raise UnsupportedSqlError
        return name, end

    def _parse_name(self, start: int) -> NameParts:
        return self._parse_name_and_end(start)[0]

    def _parse_names(self, start: int) -> list[NameParts]:
        top_level = token_analysis.iterate_top_level(self.words)
        starts = [start, *(index + 1 for index, word in top_level if word == ",")]
        return list(map(self._parse_name, starts))

    def _analyze_create(self, object_type: str, start: int) -> None:
        is_empty_schema = object_type == "schema" and "create" not in self.words[start:]
        if object_type == "index" and "on" in self.words:
            self.builder.add_write(self._parse_name(self.words.index("on", start) + 1))
        elif object_type not in ROWLESS_TYPES and not is_empty_schema:
            raise UnsupportedSqlError

    def _analyze_drop(self, object_type: str, start: int) -> None:
        if object_type in RELATION_TYPES:
            for name in self._parse_names(start):
                self.builder.add_drop(name)
        elif object_type in ROUTINE_TYPES:
            is_table_macro = self.words[start : start + 1] == ["table"]
            self.builder.writes.update(self._parse_names(start + is_table_macro))
        elif object_type not in ROWLESS_TYPES or self.words[-1] == "cascade":
            self.builder.is_opaque = True

    def _analyze_alter(self, object_type: str, start: int) -> None:
        builder = self.builder
        if object_type not in RELATION_TYPES:
            # Renaming a value of an enum changes every table that contains it.
            builder.is_opaque |= object_type not in ROWLESS_TYPES or object_type == "type"
            return
        name, end = self._parse_name_and_end(start)
        match self.words[end : end + 2]:
            case ["rename", "to"]:
                new_name = self._parse_name(end + 2)
                is_temporary = builder.is_temporary(name)
                builder.add_drop(name)
                builder.add_create(name[: -len(new_name)] + new_name, is_temporary=is_temporary)
            case ["set", "schema"]:
                builder.add_drop(name)
                new_name = (*name[:-2], *self._parse_name(end + 2), name[-1])
                builder.add_create(new_name, is_temporary=False)
            case ["swap", "with"]:
                builder.add_write(name)
                builder.add_write(self._parse_name(end + 2))
            case action:
                builder.add_write(name)
                builder.is_opaque |= action[1:] == ["partition"] or "inherit" in action
