"""Splits a template without statements into literal text and expressions.

Compiling a template takes far longer than running it. Most models have no Jinja but a few calls
such as `ref('orders')`, which are identical in all files once string literals are extracted.
"""

import re
from typing import NamedTuple

_STRING = r"""'[^'\\]*+'|"[^"\\]*+\""""
_TAG = re.compile(
    rf"""(?x)\{{(?:
        \{{(?![-+]) ((?:[^'"{{}}]++|{_STRING})*+) (?<![-+])\}}\}}
      | \#(?![-+]) (?:[^#]++|\#(?!\}}))*+ (?<![-+])\#\}}
      | ([{{%\#])
    )"""
)
_ARGUMENT = re.compile(rf"(?<=[(,=\[])\s*+({_STRING})(?=\s*[,)\]])|{_STRING}")


class Segment(NamedTuple):
    text: str  # the literal text before the expression
    expression: str  # a template in which variables replace the string literals
    strings: dict[str, str]  # the values of those variables
    line: int


def has_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


def split_template(source: str) -> list[Segment] | None:
    """Return None if `source` needs Jinja's lexer: for statements, trimming or escapes."""
    if "\r" in source:
        return None
    segments, end, line = [], 0, 1
    for tag in _TAG.finditer(source):
        if tag[2]:
            return None
        text = source[end : tag.start()]
        line += text.count("\n")
        expression, strings = ("", {}) if tag[1] is None else _extract_strings(tag[1])
        segments.append(Segment(text, expression, strings, line))
        end, line = tag.end(), line + tag[0].count("\n")
    # Jinja drops one newline at the end.
    return [*segments, Segment(source[end:].removesuffix("\n"), "", {}, line)]


def _extract_strings(expression: str) -> tuple[str, dict[str, str]]:
    strings: dict[str, str] = {}

    def replace_literal(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        name = f"_mkgen_{len(strings)}"
        strings[name] = match[1][1:-1]
        return "\n" * match[0].count("\n") + name

    return f"{{{{{_ARGUMENT.sub(replace_literal, expression)}}}}}", strings
