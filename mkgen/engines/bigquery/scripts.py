"""Multi-statement queries, and the variables and temporary objects that they define.

BigQuery forgets those when a job ends. dbt therefore sends `sql_header` and the model as one job.
mkgen sends several jobs for a model, so each one repeats the definitions that it uses.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from mkgen.sql.tokenizer import Statement

# A statement that starts with one of these shares state with the rest of its script.
_SCRIPT_KEYWORDS = frozenset({"begin", "case", "end", "execute", "for", "if", "loop", "repeat"})
_SCRIPT_KEYWORDS |= {"while"}
_TEMPORARY_OBJECT = re.compile(
    r"create (?:or replace )?temp(?:orary)? (?:aggregate )?(?:function|table)"
    r" (?:if not exists )?(\S+)"
)
SYSTEM_VARIABLE = "@@"  # stands for all of them


def list_defined_names(tokens: Sequence[str]) -> list[str]:
    """Return the variables or the temporary object that a statement defines or assigns."""
    if (keyword := tokens[0].lower()) not in ("declare", "set"):
        match = _TEMPORARY_OBJECT.match(" ".join(tokens[:10]).lower())
        return [match[1].strip("`")] if match else []
    words = [_normalize_token(token) for token in tokens[1:]]
    if keyword == "set":
        names = list(itertools.takewhile(lambda word: not word.startswith("="), words))
        return (
            [SYSTEM_VARIABLE] if SYSTEM_VARIABLE in names else [n for n in names if n not in "(,)"]
        )
    comma_count = len(list(itertools.takewhile(",".__eq__, words[1::2])))
    return words[: 2 * comma_count + 1 : 2]


def is_script(statements: Sequence[Statement]) -> bool:
    """Whether `statements` must be sent together."""
    return len(statements) > 1 and any(
        tokens[0].lower() in _SCRIPT_KEYWORDS or list_defined_names(tokens)
        for _, tokens in statements
    )


def count_leading_definitions(statements: Sequence[Statement]) -> int:
    return len(list(itertools.takewhile(lambda s: list_defined_names(s.tokens), statements)))


class _Definition(NamedTuple):
    text: str
    keyword: str
    names: frozenset[str]
    used_names: frozenset[str]


class Definitions:
    """Those that one connection has received so far."""

    def __init__(self) -> None:
        self._definitions: list[_Definition] = []

    def add_statements(self, statements: Sequence[Statement]) -> None:
        """A declaration replaces what is known about its names."""
        for text, tokens in statements:
            keyword, names = tokens[0].lower(), frozenset(list_defined_names(tokens))
            if keyword != "set":
                self._definitions = [old for old in self._definitions if not old.names & names]
            used_names = frozenset(map(_normalize_token, tokens))
            self._definitions.append(_Definition(text, keyword, names, used_names))

    def format_prefix(self, statements: Sequence[Statement]) -> str:
        """Return the definitions that `statements` use, directly or not."""
        if not self._definitions:
            return ""
        names = {_normalize_token(token) for _, tokens in statements for token in tokens}
        names.add(SYSTEM_VARIABLE)
        used: list[_Definition] = []
        for definition in reversed(self._definitions):
            if definition.names & names:
                used.insert(0, definition)
                names |= definition.used_names
        ordered = sorted(used, key=lambda definition: definition.keyword != "declare")
        return "".join(f"{definition.text};\n" for definition in ordered)


def _normalize_token(token: str) -> str:
    return token.lower().strip("`")
