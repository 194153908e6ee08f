"""User-facing errors, and the registry of secrets that are redacted from all output."""

import os
from collections.abc import Iterable
lazy import difflib

from mkgen.util import redaction

MAX_EXCERPT_WIDTH = 160

_secrets: set[str] = set()


class MkgenError(Exception):
    """Printed as location, message, excerpt and hint, without a traceback."""

    def __init__(
        self,
        message: str,
        *,
        path: str | None = None,
        line: int | None = None,
        excerpt: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.excerpt, self.hint = message, excerpt, hint
        self.path, self.line = path, line

    def attach_location(self, path: str, line: int | None = None) -> MkgenError:
        """Set `path` and `line`, unless the error already has a location."""
        if self.path is None:
            self.path, self.line = path, line
        return self

    def __str__(self) -> str:
        location = ":".join(str(part) for part in (self.path, self.line) if part)
        message = redact_error_message(self.message)
        lines = [f"{location}: {message}" if location else message]
        if excerpt := redact_error_message(self.excerpt or self._read_source_line()).strip():
            lines.append(f"    {excerpt[:MAX_EXCERPT_WIDTH]}")
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return redact_secrets("\n".join(lines))

    def _read_source_line(self) -> str:
        # A line of profiles.yml may contain a password.
        if not self.path or not self.line or self.path.endswith("profiles.yml"):
            return ""
        try:
            with open(self.path, encoding="utf-8-sig", errors="replace") as file:
                return next((text for n, text in enumerate(file, 1) if n == self.line), "")
        except OSError:
            return ""


class DatabaseError(MkgenError):
    """The engine rejected a statement. `sql_line` is relative to the start of `sql`."""

    def __init__(self, message: str, sql: str = "", sql_line: int | None = None) -> None:
        super().__init__(message)
        self.sql, self.sql_line = sql, sql_line


def suggest_name(name: str, names: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(name, sorted(names), n=1)
    return f"the closest name is '{matches[0]}'" if matches else None


def find_line(text: str, *substrings: str) -> int | None:
    """Search `text` for each of `substrings` in order, and return the line of the last match."""
    position = -1
    for substring in substrings:
        if (index := text.find(substring, max(position, 0))) >= 0:
            position = index
    return text.count("\n", 0, position) + 1 if position >= 0 else None


def register_secret(value: str) -> None:
    if value.strip():
        _secrets.add(value)


def register_environment_secrets() -> None:
    for name, value in os.environ.items():
        if name.startswith(redaction.SECRET_PREFIX):
            register_secret(value)


def register_named_value(name: str, value: object, public_text: str = "") -> None:
    """Pass the credentials in a var or an environment variable to `register_secret`.

    A credential that occurs in `public_text` is skipped, since masking it there would reveal it.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            register_named_value(str(key), item, public_text)
    elif isinstance(value, list):
        for item in value:
            register_named_value(name, item, public_text)
    else:
        text, is_credential = str(value), redaction.is_credential_name(name)
        for credential in [text] if is_credential else redaction.find_embedded_credentials(text):
            if len(credential) >= redaction.MIN_GUESSED_LENGTH and credential not in public_text:
                register_secret(credential)


def redact_secrets(text: str) -> str:
    """Mask every value that was passed to `register_secret`."""
    return redaction.mask_secrets(text, frozenset(_secrets)) if _secrets else text


def redact_error_message(text: str) -> str:
    """Mask registered secrets, their fragments, and credentials recognized by their syntax."""
    text = redaction.mask_embedded_credentials(redact_secrets(text))
    return redaction.mask_fragments(text, frozenset(_secrets))


register_environment_secrets()
