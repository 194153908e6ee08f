"""Where a connection looks for unqualified relation names and for relative file paths."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from mkgen.model.node import JsonDict
from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import SqlDialect

_SETTINGS = ("search_path", "schema", "file_search_path", "home_directory")
_SCOPE_KEYWORDS = ("session", "local", "global")


def qualify_key(parts: NameParts, target: JsonDict) -> str:
    """Return the key of `parts`, with the target's database and schema for omitted qualifiers."""
    defaults = (target["database"], target["schema"])
    return ".".join((*defaults[: max(3 - len(parts), 0)], *parts)).lower()


class SearchPath(NamedTuple):
    # Each value that `search_path` was given, oldest first: one may be relative to the one before.
    schema_settings: tuple[str, ...] = ()
    file_directories: str = ""  # comma-separated
    home_directory: str = ""
    is_known: bool = True  # False after a statement that sets it to a computed value

    def expand_file_pattern(self, pattern: str) -> list[str]:
        """Return every glob pattern that the engine may try for `pattern`."""
        if pattern.startswith("~") and self.home_directory:
            return [self.home_directory + pattern[1:]]
        if pattern.startswith(("/", "~", "file://")):
            return [pattern]
        directories = filter(None, self.file_directories.split(","))
        return [pattern, *(os.path.join(directory, pattern) for directory in directories)]

    def apply_statement(self, tokens: Sequence[str], dialect: SqlDialect) -> SearchPath:
        """Return the search path after the statement with these `tokens` has run."""
        words = [token.lower() for token in tokens]
        if "set_config" in words and "'search_path'" in words:
            return self._replace(is_known=False)
        if words[0] == "use":
            return self._apply_setting("search_path", tokens[1:], dialect)
        name_index = 2 if words[1:2] and words[1] in _SCOPE_KEYWORDS else 1
        quote = dialect.lexical_rules.identifier_quote
        name = "".join(words[name_index : name_index + 1]).strip(quote)
        if words[0] not in ("set", "reset", "pragma") or name not in _SETTINGS:
            return self
        has_operator = words[name_index + 1 : name_index + 2] in (["="], ["to"])
        return self._apply_setting(name, tokens[name_index + 1 + has_operator :], dialect)

    def _apply_setting(self, name: str, tokens: Sequence[str], dialect: SqlDialect) -> SearchPath:
        constant = re.compile(rf"'(?:[^']|'')*'|{dialect.identifier_pattern}|[.,]")
        texts = (token[1:-1].replace("''", "'") if token[0] == "'" else token for token in tokens)
        value = "".join(texts)
        if not tokens or not all(map(constant.fullmatch, tokens)) or value.lower() == "default":
            return self._replace(is_known=False)
        if name == "file_search_path":
            return self._replace(file_directories=value)
        if name == "home_directory":
            return self._replace(home_directory=value)
        return self._replace(schema_settings=(*self.schema_settings, value))
