"""Identifies the statements that a read-only command must not send.

A read-only database protects its own tables and sequences, but not files or other systems.
"""

import re

from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.sql.dialect import SqlDialect

QUERY_KEYWORDS = {"select", "with", "from", "values", "table", "describe", "show"}
QUERY_KEYWORDS |= {"summarize", "pivot", "unpivot"}
_WRITING_FUNCTION = re.compile(
    r"(force_)?checkpoint|enable_(logging|profiling)|(create|destroy)_external_resource"
    r"|(mysql|postgres)_execute|ducklake_(add|cleanup|delete|expire|flush|merge|rewrite|set)_\w+"
    r"|dblink_exec|lo_export"
)
_WRITING_PREFIX = re.compile(
    r"(?i)export |create (or replace )?persistent |drop persistent "
    r'|(set|pragma) (\w+ )?"?(profil(e|ing)_output|log_query_path|\w*logging_(output|storage))\b'
)


class WriteAttempt(BaseException):
    """A template tried to write in a read-only session. Jinja code must not catch this."""


def has_writes(sql: str, analysis: SqlAnalysis, dialect: SqlDialect) -> bool:
    prefixes = (" ".join(statement.tokens[:5]) for statement in dialect.parse_statements(sql))
    if analysis.writes or analysis.written_files or any(map(_WRITING_PREFIX.match, prefixes)):
        return True
    return any(map(_WRITING_FUNCTION.fullmatch, analysis.calls))
