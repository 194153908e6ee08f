"""Profile validation that all server engines share. No setting is ever ignored."""

from collections.abc import Collection
from typing import Any

from mkgen.errors import MkgenError, suggest_name
from mkgen.model.node import JsonDict

COMMON_KEYS = {"type", "threads", "host", "port", "user", "database", "schema", "retries"}
NAME_KEYS = ("type", "user", "database", "dbname", "catalog", "schema", "host")


class Target(dict[str, Any]):
    """Jinja's `target`. Its items are the real values; its `repr` has their secrets masked.

    The digests in the database's records include that `repr`, and must not depend on a secret.
    """

    masked_values: JsonDict

    def __repr__(self) -> str:
        return repr(self | self.masked_values)


def format_public_names(output: JsonDict) -> str:
    """A password such as `postgres` is also a name in SQL, where masking it would reveal it."""
    return " ".join(["__dbt__", *(str(output[key]) for key in NAME_KEYS if key in output)])


def validate_output(
    output: JsonDict,
    aliases: dict[str, str],
    keys: Collection[str],
    required_keys: Collection[str] = ("host", "port"),
) -> JsonDict:
    """Return the non-null settings, with `aliases` resolved. `keys` extends `COMMON_KEYS`."""
    settings = {aliases.get(key, key): value for key, value in output.items() if value is not None}
    for key in sorted(settings.keys() - COMMON_KEYS - set(keys)):
        hint = suggest_name(key, {*keys, *COMMON_KEYS, *aliases}) or "remove it"
        raise MkgenError(f"`{key}` is not supported in this {output['type']} target", hint=hint)
    require_keys(settings, (*required_keys, "database", "schema"))
    for key in settings.keys() & {"port", "retries", "connect_timeout", "keepalives_idle"}:
        if not str(settings[key]).isdecimal():
            raise MkgenError(f"`{key}` must be a whole number")
        settings[key] = int(settings[key])
    text_keys = settings.keys() & {"host", "database", "schema"}
    return settings | {key: str(settings[key]) for key in text_keys}


def require_keys(output: JsonDict, keys: Collection[str]) -> None:
    if missing_keys := [f"`{key}`" for key in keys if output.get(key) in (None, "")]:
        raise MkgenError(f"this {output['type']} target needs {' and '.join(missing_keys)}")
