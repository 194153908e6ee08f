"""Finds and masks secrets in text. Masked text is for display only, never a value."""

import functools
import itertools
import re
from collections.abc import Iterator
lazy import json
lazy from urllib.parse import quote, quote_plus, unquote

SECRET_PREFIX = "DBT_ENV_SECRET"
MASK = "*****"
# A shorter part of a secret occurs in unrelated text by chance.
MIN_FRAGMENT_LENGTH = 4
MIN_GUESSED_LENGTH = 8  # for a value that is not declared as a secret, or is derived from one

# The patterns are strings, since compiling them would slow down the no-op path.
CREDENTIAL_NAME = (
    r"(?:passw(?:or)?d|pwd|passphrase|secret|token|signature|\bsig|key_id"
    r"|(?:access|account|api|encryption|private|secret)[_-]?key)"
)
_QUOTED_VALUE = r"""''(?:[^']|'''')+''(?!')|'(?:\\.|''|[^'\\])*'|"(?:\\.|""|[^"\\])*"|\{[^{}]*\}"""
# A value ends at the separator that precedes its name: `&` in a URL, `;` in an ODBC string,
# and whitespace in a libpq string. A URL's password may contain an unescaped `@` or `/`.
_CREDENTIAL_PATTERNS = (
    r"://[^/:@\s]*:(?!\d+/)([^\s]+)@",
    rf"[?&][\w-]*(?:{CREDENTIAL_NAME}|key|credential)=([^\s&'\"]+)",
    rf";\s*[\w-]*{CREDENTIAL_NAME}=(\{{(?:\}}\}}|[^}}])*\}}|[^;\n]+)",
    rf"{CREDENTIAL_NAME}=((?:{_QUOTED_VALUE})(?!\w)|(?:\\.|\S)+)",
    rf"(?<![\w.])(?:password|passwd|pwd)\s+=\s*({_QUOTED_VALUE}|(?:\\.|\S)+)(?=\s+\w+\s*=|\s*$)",
    rf"{CREDENTIAL_NAME}\s*(?:=\s*|\s)('(?:''|[^'\n])+')(?!\w)",
)
# Characters at which a URL, connection string or SQL parser may split an unescaped password.
_DELIMITERS = r"""[\s'"@/:;&=?#%,\\{}()\[\]]+"""


def is_credential_name(name: str) -> bool:
    """Whether a var or an environment variable with this name holds a credential."""
    # A token without a qualifier, or the PWD of a shell, is ordinary data.
    pattern = rf"^{SECRET_PREFIX}|(?!(?:^token|^pwd|key_id|sig(?:nature)?)$){CREDENTIAL_NAME}$"
    return re.search(pattern, name, re.IGNORECASE) is not None


def find_embedded_credentials(text: str) -> Iterator[str]:
    """Yield the passwords and tokens in a URL, a connection string or a SQL statement."""
    for match in _match_credentials(text):
        value = match[match.lastindex or 0]
        if value[0] + value[-1] in ("''", '""', "{}"):
            value = value[1:-1]
        yield value
        yield re.sub(r"\\(.)", r"\1", value)


def mask_secrets(text: str, secrets: frozenset[str]) -> str:
    """Mask each of `secrets` in `text`, also where it is quoted, URL-encoded or truncated."""
    text = _compile_secret_pattern(secrets).sub(MASK, text)
    if "..." not in text and "…" not in text:
        return text
    parts = re.split(r"(\.\.\.|…)", text)
    for secret, index in itertools.product(secrets, range(1, len(parts), 2)):
        # Mask the secret's prefix before an ellipsis, and its suffix after one.
        parts[index - 1] = _mask_trailing_prefix(parts[index - 1], secret)
        parts[index + 1] = _mask_trailing_prefix(parts[index + 1][::-1], secret[::-1])[::-1]
    return "".join(parts)


def mask_embedded_credentials(text: str) -> str:
    """Mask what `find_embedded_credentials` finds, unless it is a Jinja expression."""
    for match in reversed(list(_match_credentials(text))):
        start, end = match.span(match.lastindex or 0)
        is_masked = MASK in (value := text[start:end]) and not re.search(r"\w", value)
        if not is_masked and not value.lstrip("'\"").startswith("{{"):
            text = text[:start] + MASK + text[end:]
    return text


def mask_fragments(text: str, secrets: frozenset[str]) -> str:
    """Mask each word that a parser may have split off one of `secrets`."""
    for secret in secrets:
        for password in list(find_embedded_credentials(secret)) or [secret]:
            for fragment in re.split(_DELIMITERS, password):
                if len(fragment) >= MIN_FRAGMENT_LENGTH and fragment != secret:
                    text = re.sub(rf"(?i)(?<!\w){re.escape(fragment)}(?!\w)", MASK, text)
    return text


def _match_credentials(text: str) -> Iterator[re.Match[str]]:
    if not any(delimiter in text for delimiter in "=@'"):
        return iter(())  # avoids compiling the patterns
    return re.finditer("|".join(_CREDENTIAL_PATTERNS), text, re.IGNORECASE)


@functools.lru_cache(maxsize=1)
def _compile_secret_pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    encodings = {encoding for secret in secrets for encoding in _encode_secret(secret)}
    longest_first = sorted(filter(str.strip, encodings), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)))


def _encode_secret(secret: str) -> Iterator[str]:
    """Yield each encoding in which a driver or a serializer may print `secret`."""
    yield secret
    if len(secret) >= MIN_GUESSED_LENGTH:
        yield from (secret.lower(), secret.upper())
    if secret.isascii() and secret.isalnum():
        return
    lines = map(str.strip, secret.splitlines())
    yield from (line for line in lines if len(line) >= MIN_GUESSED_LENGTH)
    for value in (secret, unquote(secret), *find_embedded_credentials(secret)):
        encoded = value.encode(errors="surrogateescape")
        yield from (value, value.strip(), value.replace("'", "''"), value.replace('"', '""'))
        yield value.replace("\\", "\\\\").replace("'", "\\'")
        yield from (repr(value)[1:-1], repr(encoded)[2:-1])
        yield from (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
        yield from (quote(encoded), quote(encoded, safe=""), quote_plus(encoded))


def _mask_trailing_prefix(text: str, secret: str) -> str:
    for length in range(min(len(text), len(secret)), MIN_FRAGMENT_LENGTH - 1, -1):
        if text.endswith(secret[:length]):
            return text[:-length] + MASK
    return text
