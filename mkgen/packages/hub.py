"""Lists a package's releases on the hub, and selects one."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from mkgen.errors import MkgenError
from mkgen.model.command_hints import get_dbt_variable
from mkgen.model.node import JsonDict
from mkgen.model.warnings import LogFunction
from mkgen.packages.entries import PackageEntry
from mkgen.packages.http import DownloadError, download_url
from mkgen.project.version_ranges import Version, VersionBound, parse_bound, split_range
from mkgen.render.values import DBT_VERSION

DEFAULT_HUB_URL = "https://hub.getdbt.com/"
MAX_LISTED_VERSIONS = 8


class Release(NamedTuple):
    version: str
    project_name: str
    tarball_url: str
    dependencies: list[JsonDict]  # in the format of packages.yml
    dbt_range: list[str]


class HubClient:
    def __init__(self, warn: LogFunction, should_check_version: bool) -> None:
        self._warn, self._should_check_version = warn, should_check_version
        self._release_cache: dict[str, dict[Version, Release]] = {}

    def select_release(self, entries: list[PackageEntry]) -> Release:
        """Return the newest release that satisfies all `entries`, which name the same package."""
        package = entries[0].source
        bounds = [bound for entry in entries for bound in _parse_bounds(entry)]
        if package not in self._release_cache:
            self._release_cache[package] = self._fetch_releases(package)
        releases = sorted(self._release_cache[package].items())
        allows_prerelease = any(entries[0].rendered.get(f"install{sep}prerelease") for sep in "-_")
        allows_prerelease |= any(not bound.version.is_release for bound in bounds)
        candidates = [
            release
            for version, release in releases
            if version.is_release or allows_prerelease
            if all(bound.contains_version(version) for bound in bounds)
        ]
        if candidates:
            return self._select_compatible_release(package, candidates)
        ranges = (f"{', '.join(entry.version_range)} ({entry.required_by})" for entry in entries)
        newest = ", ".join(release.version for _, release in releases[-MAX_LISTED_VERSIONS:])
        message = f"no version matches {' and '.join(ranges)}"
        raise MkgenError(message, hint=f"the newest are {newest}")

    def _select_compatible_release(self, package: str, candidates: list[Release]) -> Release:
        """`candidates` is sorted by version, and is not empty."""
        newest = candidates[-1]
        if _is_compatible(newest):
            return newest
        message = f"version {newest.version} requires dbt {', '.join(newest.dbt_range)}"
        if self._should_check_version:
            candidates = list(filter(_is_compatible, candidates))
        if not candidates:
            raise MkgenError(message, hint="request another version, or add --no-version-check")
        message += f", and mkgen is compatible with dbt {DBT_VERSION}"
        self._warn(f"{package} {message}; using version {candidates[-1].version}")
        return candidates[-1]

    def _fetch_releases(self, package: str) -> dict[Version, Release]:
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", package):
            raise MkgenError("a hub package must be OWNER/NAME, such as dbt-labs/dbt_utils")
        hub_url = (get_dbt_variable("PACKAGE_HUB_URL") or DEFAULT_HUB_URL).rstrip("/")
        try:
            response = json.loads(download_url(f"{hub_url}/api/v1/{package}.json"))
            releases = {
                bound.version: _parse_release(version, metadata)
                for version, metadata in response["versions"].items()
                if (bound := parse_bound(version))
            }
        except DownloadError as error:
            if error.status == 404:
                raise MkgenError("the hub has no such package", hint="check its spelling") from None
            raise
        except ValueError, KeyError, TypeError, AttributeError:
            hint = "check DBT_PACKAGE_HUB_URL, and any proxy"
            raise MkgenError("the hub's response is not a list of versions", hint=hint) from None
        owner, name = package.split("/")
        owner = response.get("redirectnamespace") or owner
        name = response.get("redirectname") or name
        if (new_name := f"{owner}/{name}") != package:
            self._warn(f"{package} is renamed to {new_name}; newer versions use that name")
        return releases


def _parse_release(version: str, metadata: JsonDict) -> Release:
    name, url = str(metadata["name"]), str(metadata["downloads"]["tarball"])
    dbt_range = split_range(metadata.get("require_dbt_version") or [])
    return Release(version, name, url, metadata.get("packages") or [], dbt_range)


def _parse_bounds(entry: PackageEntry) -> Iterator[VersionBound]:
    for text in entry.version_range:
        if (bound := parse_bound(text)) is None:
            hint = 'write 1.3.0, or [">=1.3.0", "<2.0.0"]'
            raise entry.create_error(f"'{text}' is not a version", hint)
        yield bound


def _is_compatible(release: Release) -> bool:
    """Return whether `release` supports any patch release of the minor version in DBT_VERSION."""
    bounds = list(filter(None, map(parse_bound, release.dbt_range)))
    major, minor, _ = map(int, DBT_VERSION.split("."))
    patches = {0} | {bound.version.numbers[2] + offset for bound in bounds for offset in (0, 1)}
    versions = (Version((major, minor, patch), True, ()) for patch in patches)
    return any(all(bound.contains_version(version) for bound in bounds) for version in versions)
