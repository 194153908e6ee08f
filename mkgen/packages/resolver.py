"""Resolves a project's package entries to one pinned version of every required package."""

import os
import re
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mkgen.errors import MkgenError
from mkgen.model.warnings import LogFunction
from mkgen.packages.archive import extract_archive, remove_escaping_links
from mkgen.packages.entries import PackageEntry, PackageKind, RenderFunction, parse_entries
from mkgen.packages.git import check_out_revision
from mkgen.packages.http import download_url
from mkgen.packages.hub import HubClient, Release
from mkgen.project.files import read_yaml
from mkgen.project.packages import PACKAGE_LIST_FILES, PROJECT_FILE

MAX_PACKAGE_COUNT = 500
UNPINNED_REVISIONS = ("HEAD", "main", "master")


class PinnedPackage(NamedTuple):
    entry: PackageEntry
    name: str  # of its directory in the install path
    origin: Path | Release  # a hub release is not downloaded until it is installed
    pin: str = ""  # the version of a hub package, or the commit of a git package


class Resolver:
    """Fetches packages into numbered subdirectories of `staging_directory`."""

    def __init__(
        self, staging_directory: Path, render: RenderFunction, warn: LogFunction, hub: HubClient
    ) -> None:
        self._directories = (staging_directory / str(index) for index in count())
        self._render, self._warn, self._hub = render, warn, hub

    def resolve_packages(self, entries: list[PackageEntry], is_locked: bool) -> list[PinnedPackage]:
        """Breadth first, as in dbt. A later range may lower a version; no package is removed.

        If `is_locked`, `entries` already includes the transitive dependencies.
        """
        requirements: dict[tuple[str, ...], list[PackageEntry]] = {}
        packages: dict[tuple[str, ...], PinnedPackage] = {}
        while entries:
            for entry in entries:
                requirements.setdefault(entry.identity, []).append(entry)
            if len(requirements) > MAX_PACKAGE_COUNT:
                raise MkgenError(f"the project requires more than {MAX_PACKAGE_COUNT} packages")
            identities = dict.fromkeys(entry.identity for entry in entries)
            entries = []
            for key in identities:
                old = packages.get(key)
                with requirements[key][0].attribute_errors():
                    package = packages[key] = self._pin_package(requirements[key], old)
                    if not is_locked and package != old:
                        entries += self._read_dependencies(package)
        _validate_names(list(packages.values()))
        return list(packages.values())

    def fetch_package(self, package: PinnedPackage) -> Path:
        """Return the directory that contains the files of `package`."""
        if isinstance(package.origin, Path):
            return package.origin
        with package.entry.attribute_errors():
            return self._download_tarball(package.entry, package.origin.tarball_url)

    def _pin_package(self, entries: list[PackageEntry], old: PinnedPackage | None) -> PinnedPackage:
        entry = entries[0]
        if entry.kind is PackageKind.HUB:
            release = self._hub.select_release(entries)
            return PinnedPackage(entry, release.project_name, release, release.version)
        if entry.git_url:
            return self._pin_commit(entries, old)
        if old:
            return old
        if entry.kind is PackageKind.TARBALL:
            directory = self._download_tarball(entry, entry.source)
            return PinnedPackage(entry, entry.get_string("name"), directory)
        directory = Path(entry.source).expanduser().resolve()
        return PinnedPackage(entry, self._read_project_name(directory), directory)

    def _pin_commit(self, entries: list[PackageEntry], old: PinnedPackage | None) -> PinnedPackage:
        by_revision = {name: entry for entry in entries if (name := entry.get_string("revision"))}
        if len(by_revision) > 1:
            labels = (f"{e.unrendered['revision']} ({e.required_by})" for e in by_revision.values())
            conflicts = " and ".join(labels)
            raise MkgenError(f"conflicting revisions {conflicts}", hint="use the same revision")
        revision, entry = next(iter(by_revision.items()), ("HEAD", entries[0]))
        if old and old.entry == entry:
            return old
        should_warn = all(entry.rendered.get(f"warn{sign}unpinned") is not False for sign in "-_")
        if should_warn and revision in UNPINNED_REVISIONS:
            self._warn(f"{entry.label} follows {revision}; set `revision` to a tag")
        work_tree = next(self._directories)
        commit = check_out_revision(str(entry.git_url), revision, work_tree)
        directory = Path(os.path.realpath(work_tree / entry.get_string("subdirectory")))
        if not directory.is_relative_to(work_tree):
            raise MkgenError("`subdirectory` is outside the repository")
        self._remove_links(entry, directory)
        return PinnedPackage(entry, self._read_project_name(directory), directory, commit)

    def _download_tarball(self, entry: PackageEntry, url: str) -> Path:
        directory = extract_archive(download_url(url), next(self._directories))
        self._remove_links(entry, directory)
        self._read_project_name(directory)  # validates its dbt_project.yml
        return directory

    def _remove_links(self, entry: PackageEntry, directory: Path) -> None:
        for link in remove_escaping_links(directory):
            self._warn(f"{entry.label}: skipped {link}, a symlink that leaves the package")

    def _read_project_name(self, directory: Path) -> str:
        if not (path := directory / PROJECT_FILE).is_file():
            raise MkgenError(f"{PROJECT_FILE} is missing", hint="check the path or `subdirectory`")
        settings = read_yaml(str(path))
        if not isinstance(settings, dict) or not settings.get("name"):
            raise MkgenError(f"{PROJECT_FILE} has no `name`")
        return str(self._render(settings["name"]))

    def _read_dependencies(self, package: PinnedPackage) -> list[PackageEntry]:
        if isinstance(package.origin, Release):
            return parse_entries(package.origin.dependencies, dict, package.name)
        for path in (package.origin / name for name in PACKAGE_LIST_FILES):
            content = read_yaml(str(path)) if path.is_file() else None
            if isinstance(content, dict) and content.get("packages"):
                entries = parse_entries(content["packages"], self._render, package.name)
                if package.entry.kind is PackageKind.LOCAL:
                    return [_rebase_local_path(entry, package.origin) for entry in entries]
                return entries
        return []


def _rebase_local_path(entry: PackageEntry, parent_directory: Path) -> PackageEntry:
    """A local path is relative to `parent_directory` if it exists there, else to the project."""
    directory = parent_directory / entry.source
    is_relative = entry.kind is PackageKind.LOCAL and not os.path.isabs(entry.source)
    if is_relative and (directory / PROJECT_FILE).is_file():
        return parse_entries([{"local": os.path.relpath(directory)}], dict, entry.required_by)[0]
    return entry


def _validate_names(packages: list[PinnedPackage]) -> None:
    entries_by_name: dict[str, PackageEntry] = {}
    for entry, name, *_ in packages:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise entry.create_error(f"{name!r} is not a valid package name")
        if (first := entries_by_name.setdefault(name, entry)) is not entry:
            message = f"{first.label} (required by {first.required_by}) is also named {name}"
            raise entry.create_error(message, "install that package from one source only")
