"""Classifies one SELECT: its joins, grouping and windows. Anything unlisted is unproven."""

from collections.abc import Iterator

from sqlglot import exp

from mkgen.refresh.analysis.operators import JoinKind
from mkgen.refresh.analysis.sql_text import SqlText
from mkgen.refresh.errors import UnprovenError
from mkgen.sql.dependencies.input_order import get_function_name, get_window_clause

_SELECT_CLAUSES = frozenset(
    {"with_", "expressions", "distinct", "from_", "joins", "where", "group", "having", "windows"}
    | {"qualify", "order"}
)
_JOIN_KINDS = {
    ("", ""): JoinKind.INNER,
    ("", "INNER"): JoinKind.INNER,
    ("", "CROSS"): JoinKind.INNER,
    ("LEFT", ""): JoinKind.LEFT,
    ("LEFT", "OUTER"): JoinKind.LEFT,
    ("", "SEMI"): JoinKind.FILTER,
    ("", "ANTI"): JoinKind.FILTER,
}
_GROUPING_TYPES = (exp.Rollup, exp.Cube, exp.GroupingSets)
_GENERATORS = {"explode", "unnest", "unlist", "generate_subscripts", "regexp_split_to_table"}
_WINDOW_WRAPPERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)


def check_clauses(text: SqlText, node: exp.Expr, allowed_keys: frozenset[str]) -> None:
    for key, value in node.args.items():
        if value and key not in allowed_keys:
            clause = value[0] if isinstance(value, list) else value
            clause = clause if isinstance(clause, exp.Expr) else node
            raise UnprovenError(key.removesuffix("_").upper(), text, clause)


def check_select(text: SqlText, node: exp.Select, aggregates: frozenset[str]) -> None:
    check_clauses(text, node, _SELECT_CLAUSES)
    if group := node.args.get("group"):
        if grouping := group.find(*_GROUPING_TYPES):
            raise UnprovenError("ROLLUP, CUBE or GROUPING SETS", text, grouping)
        check_clauses(text, group, frozenset({"expressions", "all"}))
        has_key = any(key.find(exp.Column, exp.Literal) for key in group.expressions)
        if not (has_key or group.args.get("all")):
            raise UnprovenError("an aggregate of all rows", text, group)
    elif aggregate := node.args.get("having") or find_aggregate(text, node, aggregates):
        raise UnprovenError("an aggregate of all rows", text, aggregate)
    elif not any(isinstance(item.unalias(), exp.Column | exp.Star) for item in node.expressions):
        # In a subquery, an aggregate of only outer columns aggregates the outer query.
        for query in (q for item in node.expressions for q in item.find_all(exp.Select)):
            if aggregate := find_aggregate(text, query, aggregates):
                raise UnprovenError("an aggregate in a subquery", text, aggregate)


def iterate_scope(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield `node` and its descendants, apart from those of nested queries."""
    return node.walk(prune=lambda child: child is not node and isinstance(child, exp.Query))


def find_aggregate(text: SqlText, node: exp.Expr, aggregates: frozenset[str]) -> exp.Expr | None:
    """Return a call in `node` that aggregates a group, as opposed to a window."""
    for call in iterate_scope(node):
        if not isinstance(call, exp.Func):
            continue
        name = text.words[text.find_name_span(call).start] if "start" in call.meta else ""
        if isinstance(call, exp.AggFunc) or name.strip('"') in aggregates:
            outer: exp.Expr = call
            while isinstance(outer.parent, _WINDOW_WRAPPERS) and outer.arg_key == "this":
                outer = outer.parent
            if not (isinstance(outer.parent, exp.Window) and outer.arg_key == "this"):
                return call
    return None


def count_generators(node: exp.Select) -> int:
    """Count the calls that may return several rows, such as `unnest`."""
    calls = (part for part in iterate_scope(node) if isinstance(part, exp.Func))
    return sum(get_function_name(call) in _GENERATORS for call in calls)


def find_subquery(node: exp.Select) -> exp.Expr:
    """Return the first query in an expression of `node`, or else `node`."""
    queries = (part for part in iterate_scope(node) if isinstance(part, exp.Query))
    containers = exp.From | exp.Join | exp.CTE
    return next(
        (
            q
            for q in queries
            if q is not node and not (isinstance(q.parent, containers) and q.arg_key == "this")
        ),
        node,
    )


def get_join_kind(text: SqlText, join: exp.Join) -> JoinKind:
    kind = _JOIN_KINDS.get((join.side, join.kind))
    if kind is None or join.method:
        words = filter(None, [join.method, join.side, join.kind, "JOIN"])
        raise UnprovenError(" ".join(words), text, join)
    check_clauses(text, join, frozenset({"this", "on", "using", "side", "kind"}))
    return kind


def list_partitions(text: SqlText, node: exp.Select) -> list[list[exp.Expr]]:
    """Return the partition expressions of each window, and those of DISTINCT ON."""
    partitions = []
    for window in iterate_scope(node):
        if isinstance(window, exp.Window) and window.arg_key != "windows":
            if not (expressions := get_window_clause(window, "partition_by")):
                raise UnprovenError("a window without PARTITION BY", text, window)
            partitions.append(expressions)
    if (distinct := node.args.get("distinct")) and (columns := distinct.args.get("on")):
        aliases = [item.alias.lower() for item in node.expressions if item.alias]
        stars = (star for item in node.expressions for star in item.find_all(exp.Star, exp.Columns))
        if len(aliases) > len(set(aliases)) or any(any(star.args.values()) for star in stars):
            raise UnprovenError("DISTINCT ON beside replaced or duplicate names", text, distinct)
        partitions.append([_resolve_output_name(node, column) for column in columns.expressions])
    return partitions


def _resolve_output_name(node: exp.Select, expression: exp.Expr) -> exp.Expr:
    """In DISTINCT ON, the alias of an output takes precedence over a column of a source."""
    if isinstance(expression, exp.Column) and not expression.table:
        name = expression.name.lower()
        return next((item for item in node.expressions if item.alias.lower() == name), expression)
    return expression
