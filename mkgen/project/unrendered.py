"""A node's configs as dbt 1.12 records them for `state:modified`, without evaluating Jinja."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.compiler import operators

from mkgen.model.node import JsonDict
from mkgen.project.blocks import find_tags

_CONFIG_CALL = re.compile(r"(?<![\w.])config\s*\(")
_PARSER = Environment(extensions=["jinja2.ext.do"])


def merge_entry_config(rendered: JsonDict, unrendered: JsonDict) -> JsonDict:
    """Merge both forms of an entry's config. dbt puts unrendered list items first."""
    merged = rendered | unrendered
    for key, value in unrendered.items():
        if isinstance(value, dict) and isinstance(rendered.get(key), dict):
            merged[key] = merge_entry_config(rendered[key], value)
        elif isinstance(value, list) and isinstance(rendered.get(key), list):
            merged[key] = value + rendered[key]
    return merged


def parse_config_arguments(code: str) -> JsonDict:
    """Return the source text of each keyword argument of the first `config` call in `code`."""
    if "config(" not in code:
        return {}
    tag = next(filter(_CONFIG_CALL.search, find_tags(code)), None)
    return _parse_tag(tag) if tag else {}


@cache
def _parse_tag(tag: str) -> JsonDict:
    try:
        calls = _PARSER.parse(tag).find_all(nodes.Call)
    except TemplateSyntaxError:  # the tag opens a block, so it is not a complete template
        return {}
    for call in calls:
        if isinstance(call.node, nodes.Name) and call.node.name == "config":
            return {keyword.key: _format_argument(keyword.value) for keyword in call.kwargs}
    return {}


def _format_argument(value: nodes.Expr) -> str:
    is_string = isinstance(value, nodes.Const) and isinstance(value.value, str)
    return str(value.as_const()) if is_string else _format_expression(value)


def _format_expression(expression: Any) -> str:
    """Return the source text of `expression`, or the `repr` of an unlisted node type."""
    match expression:
        case nodes.Const(value=value):
            return repr(value)
        case nodes.Name(name=name):
            return name
        case nodes.Keyword(key=key, value=value):
            return f"{key}={_format_expression(value)}"
        case nodes.Pair(key=key, value=value):
            return _join_expressions(": ", [key, value])
        case nodes.Call(node=callee, dyn_args=starred, dyn_kwargs=double_starred):
            arguments = [*map(_format_expression, (*expression.args, *expression.kwargs))]
            arguments += [f"*{_format_expression(starred)}"] if starred else []
            arguments += [f"**{_format_expression(double_starred)}"] if double_starred else []
            return f"{_format_expression(callee)}({', '.join(arguments)})"
        case nodes.List(items=items):
            return f"[{_join_expressions(', ', items)}]"
        case nodes.Tuple(items=items):
            return f"({_join_expressions(', ', items)}{',' if len(items) == 1 else ''})"
        case nodes.Dict(items=pairs):
            return f"{{{_join_expressions(', ', pairs)}}}"
        case nodes.Getattr(node=owner, attr=attribute):
            return f"{_format_expression(owner)}.{attribute}"
        case nodes.Getitem(node=owner, arg=key):
            return f"{_format_expression(owner)}[{_format_expression(key)}]"
        case nodes.Concat(nodes=parts):
            return _join_expressions(" ~ ", parts)
        case nodes.Operand(op=operator, expr=operand):
            return f"{operators[operator]} {_format_expression(operand)}"
        case nodes.Compare(expr=left, ops=operands):
            return _join_expressions(" ", [left, *operands])
        case nodes.Not(node=operand) | nodes.Neg(node=operand):
            prefix = "not " if isinstance(expression, nodes.Not) else "-"
            return f"{prefix}{_format_expression(operand)}"
        case nodes.And(left=left, right=right) | nodes.Or(left=left, right=right):
            return _join_expressions(f" {expression.operator} ", [left, right])
    return repr(expression)


def _join_expressions(separator: str, expressions: list[Any]) -> str:
    return separator.join(map(_format_expression, expressions))
