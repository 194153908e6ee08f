"""Quoting for SQL that only DuckDB runs: seed readers and external files. Else use `SqlDialect`."""


def quote_identifier(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def quote_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
