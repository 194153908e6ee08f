"""Splits SQL into tokens in linear time, without the cost of importing sqlglot."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

_LETTER = r"[^\s\x00-@\[-^`{-\x7f]"  # includes `_` and every non-ASCII character
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")
_SIGNED_OPERATOR = re.compile(r"[-+*/<>=]+[-+]")
_OPERATOR_PART = re.compile(r"^.*[^-+]|.")  # `=-` is two operators, whereas `@-` is one


class LexicalRules(NamedTuple):
    """The defaults are PostgreSQL's. Changing a dialect's rules changes its stored digests."""

    identifier_quote: str = '"'
    string_quotes: str = "'"  # each character delimits a string literal
    has_backslash_escapes: bool = False  # in every string; otherwise only in e'...'
    raw_string_prefixes: str = ""  # the letters that disable those escapes, as in r'...'
    has_triple_quotes: bool = False  # '''...''' may contain quotes, and has backslash escapes
    has_dollar_quotes: bool = True
    has_nested_comments: bool = True
    line_comment_starters: tuple[str, ...] = ("--",)


class Statement(NamedTuple):
    text: str
    tokens: list[str]


@cache
def _compile_token_pattern(rules: LexicalRules) -> re.Pattern[str]:
    comment = "(?:" + "|".join(map(re.escape, rules.line_comment_starters)) + ")"
    # Literals separated only by whitespace and line comments form one token, because a newline
    # between them decides whether they are concatenated. Adjacent ones are a doubled quote.
    gap = rf"(?:\s|{comment}[^\n\r]*[\n\r])*"
    alternatives = []
    for quote in rules.string_quotes:
        raw = f"{quote}[^{quote}]*{quote}?"
        escaped = rf"{quote}[^{quote}\\]*(?:\\.[^{quote}\\]*)*{quote}?"
        if rules.has_triple_quotes:
            alternatives.append(rf"[bB]?{quote * 3}(?:[^\\]|\\.?)*?(?:{quote * 3}|\Z)")
        default = escaped if rules.has_backslash_escapes else raw
        alternatives += [f"{prefix}{raw}" for prefix in rules.raw_string_prefixes]
        alternatives.append(f"[eE]{escaped}(?:{gap}{escaped})*")
        alternatives.append(f"(?:[bBnNxX]|[uU]&)?{default}(?:{gap}{default})*")
    quote = rules.identifier_quote
    alternatives += [
        f"(?:[uU]&)?(?:{quote}[^{quote}]*{quote}?)+",
        rf"{_LETTER}(?:[\w$]+|{_LETTER})*",
        r"(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d)?\w*",
    ]
    if rules.has_dollar_quotes:
        alternatives.append(rf"(\$(?:{_LETTER}(?:{_LETTER}|[0-9])*)?\$).*?(?:\2|\Z)")
    operators = "-+*/<>=~!@#%^&|`?".replace(quote, "")
    alternatives.append(rf"\$\w+|:[:=]|/\*|(?:(?!{comment}|/\*)[{operators}])+|.|\Z")
    return re.compile(rf"\s*(?:{comment}[^\n\r]*\s*)*({'|'.join(alternatives)})", re.DOTALL)


def tokenize(sql: str, rules: LexicalRules) -> Iterator[tuple[str, int]]:
    """Yield each token and its offset. An unterminated literal or comment is the last token."""
    pattern, position = _compile_token_pattern(rules), 0
    while True:
        for match in pattern.finditer(sql, position):
            token, offset = match[1], match.start(1)
            if not token:
                return
            if token == "/*":
                break
            if token[-1] in "+-" and _SIGNED_OPERATOR.fullmatch(token):
                yield from ((m[0], offset + m.start()) for m in _OPERATOR_PART.finditer(token))
            else:
                yield token, offset
        if (comment_end := _find_comment_end(sql, offset, rules)) is None:
            yield sql[offset:], offset
            return
        position = comment_end


def _find_comment_end(sql: str, offset: int, rules: LexicalRules) -> int | None:
    if not rules.has_nested_comments:
        return index + 2 if (index := sql.find("*/", offset + 2)) >= 0 else None
    depth = 0
    for delimiter in _COMMENT_DELIMITER.finditer(sql, offset):
        depth += 1 if delimiter[0] == "/*" else -1
        if not depth:
            return delimiter.end()
    return None


def digest_tokens(tokens: Iterable[str]) -> str:
    text = "\0".join(tokens).encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def digest_statements(statements: list[Statement]) -> str:
    return digest_tokens("\0".join((*statement.tokens, ";")) for statement in statements)
