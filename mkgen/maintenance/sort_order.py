"""Checks that a table is stored in the order of its query's final ORDER BY."""

import itertools

from sqlglot import exp

from mkgen.engines.connection import Connection
from mkgen.sql.dialect import SqlDialect


def list_sort_keys(root: exp.Expr, names: list[str], dialect: SqlDialect) -> list[str]:
    """Return the leading terms of the final ORDER BY that the output columns `names` determine."""
    while isinstance(root, exp.Subquery) and not root.args.get("order"):
        root = root.this
    if not isinstance(root, exp.Query) or not (order := root.args.get("order")):
        return []
    keys = list[str]()
    for term in order.expressions:
        is_all = isinstance(term.this, exp.Var) and term.this.name.upper() == "ALL"
        columns = [exp.column(name, quoted=True) for name in names]
        for value in columns if is_all else [_resolve_term(term.this, root, columns)]:
            if value is None:
                return keys
            key = term.copy()
            key.set("this", value)
            keys.append(key.sql(dialect.sqlglot_name))
    return keys


def is_sorted(connection: Connection, table: str, names: list[str], keys: list[str]) -> bool:
    """Tied rows may be in any order. The engine must scan `table` in its stored order."""
    used_names = {name.lower() for name in names}
    index = next(n for i in itertools.count() if (n := f"row_index_{i}") not in used_names)
    rows = f"select *, row_number() over () as {index} from {table}"
    rank = f"row_number() over (order by {', '.join(keys)}, {index})"
    ranked = f"select {index} <> {rank} as is_moved from ({rows}) as numbered"
    return not connection.fetch_value(f"select count(*) from ({ranked}) as ranked where is_moved")


def _resolve_term(term: exp.Expr, query: exp.Query, columns: list[exp.Column]) -> exp.Expr | None:
    """Return `term` as an expression of the output `columns`, or None if that is unproven."""
    if isinstance(term, exp.Collate):
        value = _resolve_term(term.this, query, columns)
        return exp.Collate(this=value, expression=term.expression.copy()) if value else None
    if term.is_int:
        return columns[int(term.name) - 1].copy()
    by_name = {column.name.lower(): column for column in columns}
    if isinstance(term, exp.Column) and not term.table and term.name.lower() in by_name:
        aliases = [output.alias_or_name.lower() for output in query.selects]
        return by_name[term.name.lower()].copy() if aliases.count(term.name.lower()) < 2 else None
    outputs = query.selects if isinstance(query, exp.Select) else []
    if len(outputs) != len(columns) or any(o.is_star or o.find(exp.Columns) for o in outputs):
        return None
    by_value = {output.unalias(): column for output, column in zip(outputs, columns, strict=True)}
    if term in by_value:
        return by_value[term].copy()
    reads = list(term.find_all(exp.Column))
    is_scalar = not term.find(exp.AggFunc, exp.Anonymous, exp.Window, exp.Query)
    if not reads or not is_scalar or not all(column in by_value for column in reads):
        return None
    return term.transform(lambda n: by_value[n].copy() if isinstance(n, exp.Column) else n)
