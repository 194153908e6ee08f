"""Reads and writes package-lock.yml with dbt's format and hash, so both tools can use it."""

import hashlib
import json
import os

import yaml

from mkgen.cache.files import write_atomically
from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict
from mkgen.packages.entries import PackageEntry, PackageKind, RenderFunction, parse_entries
from mkgen.packages.resolver import PinnedPackage
from mkgen.project.files import read_yaml

LOCK_FILE = "package-lock.yml"
# The optional keys that dbt hashes even if an entry omits them.
HASHED_DEFAULTS: dict[str, JsonDict] = {
    "package": {"install_prerelease": False},
    "git": {"revision": None, "subdirectory": None, "warn-unpinned": None},
    "private": {"provider": None, "revision": None, "subdirectory": None, "warn-unpinned": None},
}


class _IndentedListDumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def read_lock_file(
    entries: list[PackageEntry], render: RenderFunction
) -> list[PackageEntry] | None:
    """Return the locked entries, or None if there is no lock file for `entries`."""
    if not os.path.exists(LOCK_FILE):
        return None
    try:
        content = read_yaml(LOCK_FILE)
    except MkgenError as error:
        error.hint = "add --upgrade to regenerate it"
        raise
    if not isinstance(content, dict) or content.get("sha1_hash") != _compute_hash(entries):
        return None
    return parse_entries(content.get("packages"), render, LOCK_FILE)


def write_lock_file(entries: list[PackageEntry], packages: list[PinnedPackage]) -> None:
    encoded = list(map(_encode_package, packages))
    content = {"packages": encoded, "sha1_hash": _compute_hash(entries)}
    write_atomically(LOCK_FILE, yaml.dump(content, Dumper=_IndentedListDumper))


def _encode_package(package: PinnedPackage) -> JsonDict:
    entry, keys = package.entry, (package.entry.kind.value, "subdirectory", "provider")
    fields = {key: entry.unrendered[key] for key in keys if entry.unrendered.get(key)}
    if package.pin:
        fields["version" if entry.kind is PackageKind.HUB else "revision"] = package.pin
    return fields | {"name": package.name}


def _compute_hash(entries: list[PackageEntry]) -> str:
    inputs = map(_get_hash_input, entries)
    lines = sorted(json.dumps(fields, sort_keys=True, default=str) for fields in inputs)
    return hashlib.sha1("\n".join(lines).encode(), usedforsecurity=False).hexdigest()


def _get_hash_input(entry: PackageEntry) -> JsonDict:
    values = {key: _normalize_value(value) for key, value in entry.rendered.items()}
    if values.get("name") is None:
        values.pop("name", None)
    return HASHED_DEFAULTS.get(entry.kind, {}) | values | {"unrendered": entry.unrendered}


def _normalize_value(value: object) -> object:
    """dbt converts an integer `revision` or `version` to a string, and keeps a float."""
    if isinstance(value, list):
        return list(map(_normalize_value, value))
    return str(value) if type(value) is int else value
