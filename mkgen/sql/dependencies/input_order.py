"""Finds the constructs whose result depends on the order in which rows are read."""

import re
from typing import Any

from sqlglot import exp

_ORDERED_AGGREGATES = frozenset(
    {"any_value", "arbitrary", "array_agg", "first", "group_concat", "last", "list", "listagg"}
    | {"string_agg", "json_group_array", "json_group_object", "variant_group_array"}
    | {"json_array_agg", "json_object_agg", "reservoir_quantile"}
)
_POSITION_FUNCTIONS = frozenset(
    {"fill", "first_value", "lag", "last_value", "lead", "nth_value", "ntile", "row_number"}
)
# These choose among tied rows by input order, with or without ORDER BY.
_TIE_BREAKING_FUNCTION = re.compile(r"arg_?m(ax|in)\w*|m(ax|in)_by|mode|approx_top_k")
# A query without any of these words needs no traversal.
_WORDS = {
    "array",
    "limit",
    "offset",
    "fetch",
    "rows",
    "positional",
    "rowid",
    "sample",
    "tablesample",
}
_TRIGGER = re.compile(
    rf"\b(?:{'|'.join(_WORDS | _ORDERED_AGGREGATES | _POSITION_FUNCTIONS)}|distinct\s+on)\b",
    re.IGNORECASE,
)
_CALL_WRAPPERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls)


def find_order_dependence(sql: str, root: exp.Expr) -> tuple[str, exp.Expr] | None:
    """Return a description of such a construct in `root`, the tree of `sql`, and its node."""
    for node in root.walk() if _TRIGGER.search(sql) else ():
        if description := _describe_dependence(node):
            return description, node
    return None


def list_tie_constructs(root: exp.Expr) -> list[str]:
    """Name the constructs in `root` whose result may depend on the order of tied rows."""
    return list(dict.fromkeys(filter(None, map(_describe_tie_construct, root.walk(bfs=False)))))


def get_function_name(call: exp.Func) -> str:
    return (call.name if isinstance(call, exp.Anonymous) else call.sql_name()).lower()


def get_window_clause(window: exp.Expr, key: str) -> Any:
    """Return the argument `key` of `window`, or of the named window that it extends."""
    definitions = window.parent_select.args.get("windows") if window.parent_select else None
    by_name = {definition.name.lower(): definition for definition in definitions or ()}
    while not window.args.get(key) and (base := by_name.pop(window.alias.lower(), None)):
        window = base
    return window.args.get(key)


def _describe_dependence(node: exp.Expr) -> str | None:
    is_sorted = node.parent and node.parent.args.get("order")
    match node:
        case exp.Limit() | exp.Offset() | exp.Fetch() if not is_sorted:
            return "LIMIT without ORDER BY"
        case exp.Distinct() if node.args.get("on") and not is_sorted:
            return "DISTINCT ON without ORDER BY"
        case exp.Join() if node.method == "POSITIONAL":
            return "POSITIONAL JOIN"
        case exp.Array() if any(_is_unsorted_query(item) for item in node.expressions):
            return "ARRAY of a query without ORDER BY"
        case exp.TableSample():
            return "a sample"
        case exp.Column() if node.name.lower() == "rowid":
            return "rowid"
        case exp.Window() if node.arg_key != "windows" and not get_window_clause(node, "order"):
            frame = get_window_clause(node, "spec")
            if frame and frame.text("kind").lower() == "rows" and not _is_unbounded(frame):
                return "a ROWS frame without ORDER BY"
        case exp.Func():
            name = get_function_name(node)
            if name in _ORDERED_AGGREGATES | _POSITION_FUNCTIONS and not _has_order(node):
                return f"{name}() without ORDER BY"
    return None


def _describe_tie_construct(node: exp.Expr) -> str | None:
    if description := _describe_dependence(node):
        return description
    match node:
        case exp.Limit() | exp.Offset() | exp.Fetch():
            return "ORDER BY with LIMIT"
        case exp.Distinct() if node.args.get("on"):
            return "DISTINCT ON"
        case exp.Join() if node.method == "ASOF":
            return "ASOF JOIN"
        case exp.WindowSpec() if node.text("kind").lower() == "rows" and not _is_unbounded(node):
            return "a ROWS frame"
        case exp.Func():
            name = get_function_name(node)
            is_positional = name in _ORDERED_AGGREGATES | _POSITION_FUNCTIONS
            return f"{name}()" if is_positional or _TIE_BREAKING_FUNCTION.fullmatch(name) else None
    return None


def _is_unsorted_query(node: exp.Expr) -> bool:
    return isinstance(node, exp.Query) and not node.unnest().args.get("order")


def _is_unbounded(frame: exp.Expr) -> bool:
    return frame.text("start").upper() == frame.text("end").upper() == "UNBOUNDED"


def _has_order(call: exp.Expr) -> bool:
    arguments = [child.unnest() for child in call.iter_expressions()]
    if any(isinstance(part, exp.Order) for a in arguments for part in (a, a.args.get("this"))):
        return True
    while isinstance(call.parent, _CALL_WRAPPERS):
        call = call.parent
    if isinstance(call.parent, exp.Window):
        order = get_window_clause(call.parent, "order")
        return bool(order and order.find(exp.Column, exp.Star))  # a constant sorts nothing
    return isinstance(call.parent, exp.WithinGroup)
