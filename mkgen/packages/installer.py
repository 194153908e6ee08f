"""Fetches all packages into a staging directory, then renames each into the install path."""

import os
import shutil
import tempfile
from pathlib import Path

from mkgen.errors import MkgenError, redact_secrets
from mkgen.model.node import JsonDict
from mkgen.model.warnings import LogFunction
from mkgen.packages.entries import PackageKind, RenderFunction, parse_entries
from mkgen.packages.hub import HubClient
from mkgen.packages.lock import LOCK_FILE, read_lock_file, write_lock_file
from mkgen.packages.resolver import PinnedPackage, Resolver

STAGING_PREFIX = ".mkgen-deps-"
type FetchedPackage = tuple[PinnedPackage, Path]


def install_packages(
    unrendered_entries: list[JsonDict],
    *,
    install_path: str,
    render: RenderFunction,
    log: LogFunction,
    warn: LogFunction,
    upgrade: bool = False,
    lock_only: bool = False,
    version_check: bool = True,
) -> None:
    """The working directory must be the project's. `render` expands the Jinja in an entry."""
    log, warn = _add_redaction(log), _add_redaction(warn)
    entries = parse_entries(unrendered_entries, render, "the project")
    if not entries and not os.path.exists(LOCK_FILE):
        log("the project lists no packages")
        return
    locked_entries = None if upgrade else read_lock_file(entries, render)
    if lock_only and locked_entries is not None:
        log(f"{LOCK_FILE} is up to date")
        return
    try:
        install_root = None if lock_only else _create_install_root(install_path)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=install_root) as temp_path:
            staging_root = Path(temp_path).resolve()
            is_locked = bool(locked_entries)
            # A locked version has no alternative, and a later dbt may have selected it.
            hub = HubClient(warn, should_check_version=version_check and not is_locked)
            resolver = Resolver(staging_root, render, warn, hub)
            packages = resolver.resolve_packages(locked_entries or entries, is_locked)
            directories = list(map(resolver.fetch_package, packages)) if install_root else []
            if not is_locked:
                write_lock_file(entries, packages)
                log(f"wrote {LOCK_FILE}")
            if install_root:
                fetched = list(zip(packages, directories, strict=True))
                _replace_packages(install_root, staging_root, fetched, log)
    except OSError as error:
        raise MkgenError(f"cannot install packages: {error.strerror}", path=install_path) from None


def _add_redaction(log: LogFunction) -> LogFunction:
    return lambda message: log(redact_secrets(message))


def _create_install_root(install_path: str) -> Path:
    install_root = Path(install_path).resolve()
    if Path.cwd().is_relative_to(install_root):
        message = f"packages-install-path is '{install_path}', which contains the project"
        raise MkgenError(message, hint="use a dedicated directory, such as dbt_packages")
    install_root.mkdir(parents=True, exist_ok=True)
    return install_root


def _replace_packages(
    install_root: Path, staging_root: Path, fetched: list[FetchedPackage], log: LogFunction
) -> None:
    local_paths = [path for package, path in fetched if package.entry.kind is PackageKind.LOCAL]

    def contains_local_package(directory: Path) -> bool:
        return any(path.is_relative_to(directory) for path in local_paths)

    for (entry, name, _, pin), source in fetched:
        if source == (destination := install_root / name):
            continue
        if contains_local_package(destination):
            raise entry.create_error(f"{destination} contains a local package", "move that package")
        if entry.kind is PackageKind.LOCAL:
            link = staging_root / f"link-{name}"
            link.symlink_to(os.path.relpath(source, install_root))
            source = link
        _replace_directory(source, destination, staging_root / f"old-{name}")
        log(f"installed {f'{name} {pin}'.rstrip()} from {entry.label}")
    names = {package.name for package, _ in fetched}
    for path in sorted(install_root.iterdir()):
        is_package = path.is_symlink() or (path / "dbt_project.yml").exists()
        if path.name.startswith(STAGING_PREFIX) and path != staging_root:
            shutil.rmtree(path, ignore_errors=True)  # left by a run that was killed
        elif path.name not in names and is_package and not contains_local_package(path):
            path.rename(staging_root / f"old-{path.name}")
            log(f"removed {path.name}")


def _replace_directory(source: Path, destination: Path, backup: Path) -> None:
    try:
        if os.path.lexists(destination):
            destination.rename(backup)
        source.rename(destination)
    finally:
        if os.path.lexists(backup) and not os.path.lexists(destination):
            backup.rename(destination)
