"""Splits a file into its top-level Jinja blocks: macros, tests, snapshots and docs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mkgen.errors import MkgenError

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TAG = re.compile(
    rf"""\{{\#.*?(?:\#\}}|\Z)
    | \{{%[-+]?\s*raw\s*[-+]?%\}}.*?(?:\{{%[-+]?\s*endraw\s*[-+]?%\}}|\Z)
    | \{{\{{(?:[^'"}}]++|{_STRING}|\}}(?!\}})|['"])*+(?:\}}\}}|\Z)
    | \{{%[-+]?\s*(?P<tag>\w+)\s*(?P<name>\w+)?(?:[^'"%]++|{_STRING}|%(?!\}})|['"])*+(?:%\}}|\Z)""",
    re.DOTALL | re.VERBOSE,
)
BLOCK_KINDS = frozenset({"macro", "test", "data_test", "materialization", "snapshot", "docs"})


class Block(NamedTuple):
    kind: str
    name: str
    start_tag: str
    body: str
    end_tag: str
    line: int


def find_tags(text: str) -> Iterator[str]:
    """Yield each expression and statement tag, except those in comments and raw blocks."""
    return (match[0] for match in _TAG.finditer(text) if match["tag"] or match[0][1] == "{")


def find_blocks(text: str, path: str) -> list[Block]:
    blocks = []
    start_tag, kind, depth, line, line_offset = None, "", 0, 1, 0
    for match in _TAG.finditer(text):
        tag = match["tag"]
        if start_tag is None:
            if tag in BLOCK_KINDS:
                start_tag, kind, depth = match, tag, 1
                line += text.count("\n", line_offset, match.start())
                line_offset = match.start()
        elif tag == kind:
            depth += 1
        elif tag == f"end{kind}" and (depth := depth - 1) == 0:
            if not start_tag["name"]:
                raise MkgenError(f"the {kind} block has no name", path=path, line=line)
            body = text[start_tag.end() : match.start()]
            blocks.append(Block(kind, start_tag["name"], start_tag[0], body, match[0], line))
            start_tag = None
    if start_tag is not None:
        hint = f"end it with {{% end{kind} %}}, and check the tags inside it"
        raise MkgenError(f"the {kind} block is never closed", path=path, line=line, hint=hint)
    return blocks
