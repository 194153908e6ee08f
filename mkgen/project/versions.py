"""Expands a versioned model's YAML entry into one entry for each version."""

from collections.abc import Iterator
from typing import Any

from mkgen.errors import MkgenError, find_line
from mkgen.model import configs
from mkgen.model.configs import get_entry_config
from mkgen.model.node import JsonDict
from mkgen.project.files import read_text
from mkgen.project.generic_tests import TEST_KEYS

# A version's candidate file stems in order of preference, its entry and its unrendered config.
type VersionEntry = tuple[list[str], JsonDict, JsonDict]


def expand_versions(entry: JsonDict, unrendered: JsonDict, path: str) -> Iterator[VersionEntry]:
    name, versions = entry["name"], entry.get("versions")
    config = get_entry_config(unrendered)
    if not versions:
        yield [name], entry, config
        return
    if (latest := entry.get("latest_version")) is None:
        latest = max((version["v"] for version in versions), key=_get_sort_key)
    if str(latest) not in [str(version["v"]) for version in versions]:
        line = find_line(read_text(path), f"name: {name}", "latest_version")
        message = f"`latest_version` {latest} is not a version of '{name}'"
        raise MkgenError(message, path=path, line=line)
    unrendered_configs = map(get_entry_config, configs.to_list(unrendered["versions"]))
    for version, version_config in zip(versions, unrendered_configs, strict=False):
        has_tests = any(key in version for key in TEST_KEYS)
        inherited = {key: entry[key] for key in entry if not (has_tests and key in TEST_KEYS)}
        merged = inherited | version | {"version": version["v"], "latest_version": latest}
        merged["config"] = configs.merge_configs({}, map(get_entry_config, (entry, version)))
        merged["columns"] = _merge_columns(entry.get("columns") or [], version.get("columns") or [])
        file_stems = [version.get("defined_in") or f"{name}_v{version['v']}"]
        file_stems += [name] if str(version["v"]) == str(latest) else []
        yield file_stems, merged, config | version_config


def _get_sort_key(version: Any) -> tuple[float, str]:
    try:
        return (float(version), "")
    except TypeError, ValueError:
        return (float("inf"), str(version))


def _merge_columns(inherited: list[JsonDict], version_columns: list[JsonDict]) -> list[JsonDict]:
    rule = next((column for column in version_columns if column.get("name") is None), {})
    if (include := configs.to_list(rule.get("include") or "all")) not in (["all"], ["*"]):
        inherited = [column for column in inherited if column["name"] in include]
    exclude = rule.get("exclude") or ()
    inherited = [column for column in inherited if column["name"] not in exclude]
    return inherited + [column for column in version_columns if column.get("name") is not None]
