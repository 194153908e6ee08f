"""Replaces relation names in a query and preserves the rest of its text."""

from collections.abc import Callable, Sequence

import sqlglot
from sqlglot import exp


def replace_relations(
    sql: str, dialect: str, resolve_name: Callable[[tuple[str, ...]], str | None]
) -> str | None:
    """Return the rewritten `sql`, or None if it cannot be parsed.

    `resolve_name` maps the lowercase parts of a name to its replacement, or to None to keep it.
    """
    try:
        tree = sqlglot.parse_one(sql, dialect=dialect)
    except sqlglot.errors.SqlglotError:
        return None

    def find_replacement(parts: Sequence[exp.Expr]) -> str | None:
        has_positions = parts and all("start" in part.meta for part in parts)
        return resolve_name(tuple(part.name.lower() for part in parts)) if has_positions else None

    edits = []
    for table in tree.find_all(exp.Table):
        if (name := find_replacement(table.parts)) and not find_cte(table):
            alias = "" if table.alias else f" as {sql[_get_span(table.parts[-1:])]}"
            edits.append((_get_span(table.parts), name + alias))
    for column in tree.find_all(exp.Column):
        if len(qualifiers := column.parts[:-1]) > 1 and find_replacement(qualifiers):
            edits.append((_get_span(qualifiers), sql[_get_span(qualifiers[-1:])]))
    for span, text in sorted(edits, key=lambda edit: -edit[0].start):
        sql = sql[: span.start] + text + sql[span.stop :]
    return sql


def _get_span(parts: Sequence[exp.Expr]) -> slice:
    return slice(parts[0].meta["start"], parts[-1].meta["end"] + 1)


def find_cte(table: exp.Table) -> exp.CTE | None:
    """Return the CTE in scope that `table` names. A non-recursive CTE sees only earlier ones."""
    child: exp.Expr = table
    while not table.db and (parent := child.parent):
        ctes: list[exp.CTE] = []
        if isinstance(parent, exp.With):
            ctes = parent.expressions[: None if parent.recursive else child.index]
        elif isinstance(parent, exp.Query) and not isinstance(child, exp.With):
            ctes = parent.ctes
        if matches := [cte for cte in ctes if cte.alias.lower() == table.name.lower()]:
            return matches[-1]
        child = parent
    return None
