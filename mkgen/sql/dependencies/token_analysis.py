"""Analysis of tokens alone, which also works if sqlglot cannot parse them."""

from collections.abc import Iterator
from itertools import pairwise

from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import SqlDialect

BARE_CALLS = frozenset(
    {"current_catalog", "current_date", "current_path", "current_role", "current_schema"}
    | {"current_time", "current_timestamp", "current_user", "localtime", "localtimestamp"}
    | {"session_user", "system_user", "user"}
)
OPERAND_PREFIXES = frozenset({"(", "[", ",", ".", "+", "-", "/", "||", "=", "<", ">"})
DEPTH_CHANGES = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def parse_name(token: str, dialect: SqlDialect) -> str | None:
    """Return the lower-case name of an identifier token, or None for any other token."""
    if token[0] == dialect.lexical_rules.identifier_quote:
        return dialect.parse_identifier(token).lower()
    is_word = token[0].isalpha() or token[0] == "_" or not token[0].isascii()
    is_string = token[-1] in dialect.lexical_rules.string_quotes
    return token.lower() if is_word and not is_string else None


def find_calls(tokens: list[str], dialect: SqlDialect) -> set[str]:
    before_parenthesis = {token for token, following in pairwise(tokens) if following == "("}
    calls = {name for token in before_parenthesis if (name := parse_name(token, dialect))}
    # DuckDB treats even a quoted "current_date" as the function if no column has that name.
    quote = dialect.lexical_rules.identifier_quote
    bare_calls = BARE_CALLS | dialect.extra_bare_calls
    calls.update(bare_calls.intersection(token.strip(quote).lower() for token in set(tokens)))
    if "current_date" in calls and _has_zoned_date(tokens):
        calls.add("current_timestamp")
    if "age" in calls and _has_unary_age(tokens, dialect):
        calls.add("current_date")
    return calls


def _has_zoned_date(tokens: list[str]) -> bool:
    """`current_date('Asia/Tokyo')` changes at another time than the session's date."""
    triples = zip(tokens, tokens[1:], tokens[2:], strict=False)
    return any(a.lower() == "current_date" and b == "(" and c != ")" for a, b, c in triples)


def find_call_schemas(tokens: list[str], dialect: SqlDialect) -> dict[str, str]:
    """Return the schema of each function that is called only with that qualifier."""
    schemas: dict[str, str | None] = {}
    for index, token in enumerate(tokens):
        if token == "(" and index and (name := parse_name(tokens[index - 1], dialect)):
            is_qualified = index > 2 and tokens[index - 2] == "."
            schema = parse_name(tokens[index - 3], dialect) if is_qualified else None
            schemas[name] = schema if schemas.get(name, schema) == schema else None
    return {name: schema for name, schema in schemas.items() if schema}


def _has_unary_age(tokens: list[str], dialect: SqlDialect) -> bool:
    """With one argument, age() counts from midnight."""
    is_unary_age: list[bool] = []
    for previous, token in pairwise(tokens):
        depth_change = DEPTH_CHANGES.get(token)
        if depth_change == 1:
            is_unary_age.append(parse_name(previous, dialect) == "age")
        elif is_unary_age and token == ",":
            is_unary_age[-1] = False
        elif is_unary_age and depth_change == -1 and is_unary_age.pop():
            return True
    return False


def find_operands(tokens: list[str], dialect: SqlDialect) -> set[str]:
    """Return the names whose adjacent punctuation allows them to be column references."""
    candidates = {
        token
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if before in OPERAND_PREFIXES and after not in ("(", ".", "as", "AS")
    }
    return {name for token in candidates if (name := parse_name(token, dialect))}


def iterate_top_level(tokens: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the index and lower-case text of each top-level token, including brackets."""
    depth = 0
    for index, token in enumerate(tokens):
        before, depth = depth, depth + DEPTH_CHANGES.get(token, 0)
        if not before or not depth:
            yield index, token.lower()


def parse_dotted_name(tokens: list[str], start: int, dialect: SqlDialect) -> tuple[NameParts, int]:
    """Return the possibly empty name that begins at `start`, and the index after it."""
    parts, end = [], start
    while start < len(tokens) and (name := parse_name(tokens[start], dialect)):
        parts.append(name)
        end = start + 1
        if tokens[end : end + 1] != ["."]:
            break
        start += 2
    return tuple(parts), end


def find_quoted_relations(tokens: list[str], dialect: SqlDialect) -> Iterator[NameParts]:
    """Yield the names in the form that `ref` prints, which may include qualified columns."""
    index = 0
    while index < len(tokens):
        name, end = parse_dotted_name(tokens, index, dialect)
        if len(name) > 1 and tokens[index][0] == dialect.lexical_rules.identifier_quote:
            yield name[:3]
        index = max(end, index + 1)
