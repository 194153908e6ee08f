"""The error that makes a refresh fall back to a full rebuild."""

lazy from sqlglot import exp

lazy from mkgen.refresh.analysis.sql_text import SqlText


class UnprovenError(Exception):
    """`construct` forces a full rebuild. It is at `node` in `text`, if those are given."""

    def __init__(
        self, construct: str, text: SqlText | None = None, node: exp.Expr | None = None
    ) -> None:
        self.construct = construct
        self.text = text
        self.node = node
