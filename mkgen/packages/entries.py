"""Validates and renders the entries of packages.yml and package-lock.yml."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from typing import Any, NamedTuple

from mkgen.errors import MkgenError, register_secret, suggest_name
from mkgen.model.node import JsonDict
from mkgen.project.version_ranges import split_range

type RenderFunction = Callable[[Any], Any]


class PackageKind(StrEnum):
    """Each value is the key of an entry's source."""

    HUB = "package"
    GIT = auto()
    PRIVATE = auto()
    TARBALL = auto()
    LOCAL = auto()


# The keys that each kind allows, besides its source and `name`.
EXTRA_KEYS = {
    PackageKind.HUB: ("version", "install_prerelease", "install-prerelease"),
    PackageKind.GIT: ("revision", "subdirectory", "warn-unpinned", "warn_unpinned"),
    PackageKind.PRIVATE: ("provider", "revision", "subdirectory", "warn-unpinned"),
}
REQUIRED_KEYS = {PackageKind.HUB: "version", PackageKind.TARBALL: "name"}
AZURE_URL = "git@ssh.dev.azure.com:v3/{}"
PRIVATE_URLS = {"github": "git@github.com:{}.git", "gitlab": "git@gitlab.com:{}.git"}
PRIVATE_URLS |= {"ado": AZURE_URL, "azure_devops": AZURE_URL}
_CREDENTIALS = re.compile(r"(?<=://)([^/@]+)@")


class PackageError(MkgenError):
    """An error whose message already names its package."""


class PackageEntry(NamedTuple):
    kind: PackageKind
    unrendered: JsonDict  # has no secret from env_var(), so only this may reach a file or a message
    rendered: JsonDict  # the input of the lock file's hash
    required_by: str
    source: str
    version_range: list[str]

    def get_string(self, key: str) -> str:
        return "" if self.rendered.get(key) is None else str(self.rendered[key])

    @property
    def git_url(self) -> str | None:
        if self.kind is not PackageKind.PRIVATE:
            return self.source if self.kind is PackageKind.GIT else None
        if os.environ.get("DBT_ENV_PRIVATE_GIT_PROVIDER_INFO", "[]") not in ("", "[]"):
            hint = "unset it to use SSH, or specify the repository's URL under `git`"
            raise self.create_error("DBT_ENV_PRIVATE_GIT_PROVIDER_INFO is not supported", hint)
        provider = self.get_string("provider") or "github"
        if not (template := PRIVATE_URLS.get(provider)):
            message = f"`provider` must be one of {', '.join(PRIVATE_URLS)}, got '{provider}'"
            raise self.create_error(message)
        if template == AZURE_URL and self.source.count("/") < 2:
            message = f"the provider '{provider}' requires ORGANIZATION/PROJECT/REPOSITORY"
            raise self.create_error(message)
        return template.format(self.source)

    @property
    def label(self) -> str:
        return strip_credentials(str(self.unrendered[self.kind]))

    @property
    def identity(self) -> tuple[str, ...]:
        """Equal for all entries that require the same package, at any version."""
        if url := self.git_url:
            return PackageKind.GIT, url.removesuffix(".git"), self.get_string("subdirectory")
        is_local = self.kind is PackageKind.LOCAL
        return self.kind, os.path.realpath(self.source) if is_local else self.source

    def create_error(self, message: str, hint: str | None = None) -> PackageError:
        prefix = f"package {self.label} (required by {self.required_by})"
        return PackageError(f"{prefix}: {message}", hint=hint)

    @contextmanager
    def attribute_errors(self) -> Iterator[None]:
        try:
            yield
        except PackageError:
            raise
        except MkgenError as error:
            location = f"{os.path.basename(error.path)}:{error.line or 1}: " if error.path else ""
            raise self.create_error(location + error.message, error.hint) from None
        except OSError as error:
            raise self.create_error(f"cannot fetch the files: {error.strerror}") from None


def strip_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def parse_entries(items: object, render: RenderFunction, required_by: str) -> list[PackageEntry]:
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        hint = "start each with `- package:`, `- git:`, `- tarball:` or `- local:`"
        raise MkgenError(f"the packages of {required_by} must be a list of mappings", hint=hint)
    return [_parse_entry(item, render, required_by) for item in items]


def _parse_entry(unrendered: JsonDict, render: RenderFunction, required_by: str) -> PackageEntry:
    kinds = [kind for kind in PackageKind if kind in unrendered]
    if len(kinds) != 1:
        message = f"a package of {required_by} has the keys {', '.join(map(str, unrendered))}"
        raise MkgenError(message, hint=f"specify exactly one of {', '.join(PackageKind)}")
    kind, rendered = kinds[0], render(dict(unrendered))
    source, version_range = str(rendered[kind]), split_range(rendered.get("version", []))
    entry = PackageEntry(kind, unrendered, rendered, required_by, source, version_range)
    if credentials := _CREDENTIALS.search(entry.source):
        register_secret(credentials[1].partition(":")[2])
    valid_keys = ("name", *EXTRA_KEYS.get(kind, ()))
    for key in unrendered:
        if key != kind and key not in valid_keys:
            raise entry.create_error(f"unknown key `{key}`", suggest_name(str(key), valid_keys))
    for key in (kind, REQUIRED_KEYS.get(kind, kind)):
        if not rendered.get(key):
            raise entry.create_error(f"`{key}` is missing or empty")
    return entry
