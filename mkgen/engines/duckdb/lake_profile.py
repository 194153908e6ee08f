"""What a profile says about a DuckLake: where its metadata catalog is, and how to attach it."""

import re
from typing import NamedTuple

from mkgen.model.node import JsonDict

PATH_PREFIX = "ducklake:"
_CATALOG_PREFIX = re.compile(r"([a-z][a-z0-9+_]+):(?!//)|([a-z][a-z0-9+]+)://", re.IGNORECASE)
_SERVER_DATABASE = re.compile(
    r"\b(?:dbname|database|db)\s*=\s*'?([\w-]+)|://[^?]*/([\w-]+)(?:\?|$)"
)


class LakeProfile(NamedTuple):
    catalog_type: str | None  # None if only a persistent secret has it
    catalog_path: str
    options: JsonDict  # of ATTACH and of the lake's secret, by lower-case name

    @property
    def catalog_file(self) -> str | None:
        return self.catalog_path if self.catalog_type in ("duckdb", "sqlite") else None

    @property
    def default_options(self) -> JsonDict:
        """Without WAL, a SQLite catalog cannot commit while any other transaction is open."""
        parameters = _lower_keys(self.options.get("metadata_parameters"))
        is_configured = "meta_journal_mode" in self.options or "journal_mode" in parameters
        needs_wal = self.catalog_type == "sqlite" and not is_configured
        return {"meta_journal_mode": "wal"} if needs_wal else {}


def is_lake_path(path: str) -> bool:
    return path.lower().startswith(PATH_PREFIX)


def parse_lake(path: str, options: JsonDict, secrets: list[JsonDict]) -> LakeProfile | None:
    """Return None unless `path` with the ATTACH `options` denotes a DuckLake."""
    options = _lower_keys(options)
    if is_lake_path(path):
        path = path[len(PATH_PREFIX) :]
    elif str(options.get("type")).lower() != "ducklake":
        return None
    for secret in map(_lower_keys, secrets):
        if str(secret.get("type")).lower() == "ducklake" and secret.get("name") == path:
            options, path = secret | options, ""
    parameters = _lower_keys(options.get("metadata_parameters"))
    catalog_type = options.get("meta_type") or parameters.get("type")
    if "metadata_path" in options:
        path = str(options["metadata_path"])
    elif re.fullmatch(r"\w*", path):  # the name of a secret
        return LakeProfile(None, "", options)
    if match := _CATALOG_PREFIX.match(path):
        catalog_type, path = match[1] or match[2], path[match.end() :] if match[1] else path
    return LakeProfile(str(catalog_type or "duckdb").lower(), path, options)


def find_server_database(path: str) -> str | None:
    """Name a lake after its catalog's database, since the rest of `path` may have a password."""
    if not re.search(r"=|(postgres(ql)?|mysql)://", path):
        return None
    match = _SERVER_DATABASE.search(path)
    return match[1] or match[2] if match else "ducklake"


def _lower_keys(mapping: object) -> JsonDict:
    items = mapping.items() if isinstance(mapping, dict) else ()
    return {str(key).lower(): value for key, value in items if value is not None}
