"""Remove mkgen's caches, artifacts and HTML pages, but no database or model output."""

import contextlib
import glob
import os
import re

from mkgen.artifacts.compiled_files import find_compiled_files, is_regular_file_in
from mkgen.cache.files import CACHE_DIRECTORY
from mkgen.cli.options.flags import create_dbt_parser, enter_project
from mkgen.cli.options.parser import add_switch
from mkgen.cli.options.project_settings import resolve_target_path
from mkgen.database.locks import lock_project
from mkgen.errors import MkgenError
from mkgen.model.request import ProjectOptions
from mkgen.planning.edges import get_external_location
from mkgen.planning.loaded_project import load_project
from mkgen.site.outputs import PAGE_SIGNATURE, REPORT_PATH, SITE_PATH, find_report_rows
from mkgen.util.files import remove_file

EXAMPLES = "mkgen clean\nmake clean"
ARTIFACT_NAMES = ("run_results.json", "manifest.json", "catalog.json", "sources.json")
SIGNATURES = dict.fromkeys(ARTIFACT_NAMES, b'"mkgen_version"')
SIGNATURES |= dict.fromkeys((SITE_PATH, REPORT_PATH), PAGE_SIGNATURE)
# mkgen's entries in `CACHE_DIRECTORY`. Any other entry belongs to the user.
CACHE_SUBDIRECTORIES = ("plans", "noop", "stamps", "targets")
CACHE_FILE_NAMES = r"\.gitignore|dotenv|hashes|manifest|memo|parse-cache|written\.json"
TEMP_SUFFIX = r"\.[0-9a-f]{12}\.tmp"  # remains if `write_atomically` is killed
CACHE_FILE_PATTERN = re.compile(rf"({CACHE_FILE_NAMES})(\.\d+\.tmp|{TEMP_SUFFIX})?")


def main(command: str, argv: list[str]) -> None:
    parser = create_dbt_parser(command, __doc__, EXAMPLES)
    add_switch(parser, "--clean-project-files-only")
    options = enter_project(parser.parse_arguments(argv)).options
    with lock_project():
        target_path = "target"
        with contextlib.suppress(MkgenError):
            target_path = resolve_target_path(options)
        output_prefixes = _list_output_prefixes(options)
        entries = (entry for path in _find_cache_directories() for entry in os.scandir(path))
        paths = _find_artifacts(target_path) | set(map(os.fspath, filter(_is_cache_file, entries)))
        for path in paths:
            is_database = _read_head(path.removesuffix(".wal"))[8:12] == b"DUCK"  # of any target
            if not (is_database or f"{os.path.realpath(path)}/".startswith(output_prefixes)):
                remove_file(path)
        roots = tuple(f"{os.path.abspath(path)}/" for path in (target_path, CACHE_DIRECTORY))
        directories = set(map(os.path.dirname, paths)) | _find_cache_directories()
        for directory in map(os.path.abspath, sorted(directories, reverse=True)):
            with contextlib.suppress(OSError):  # stops at the first non-empty ancestor
                while f"{directory}/".startswith(roots):
                    os.rmdir(directory)
                    directory = os.path.dirname(directory)


def _list_output_prefixes(options: ProjectOptions) -> tuple[str, ...]:
    """Return each external model's location with a trailing slash, if the project is valid."""
    try:
        plan = load_project(options).plan
    except MkgenError:
        return ()
    nodes = [node for node in plan.nodes.values() if node.materialized == "external"]
    locations = filter(None, (get_external_location(node, plan.target) for node in nodes))
    return tuple(f"{os.path.realpath(os.path.expanduser(path))}/" for path in locations)


def _find_artifacts(target_path: str) -> set[str]:
    """Return the files in `target_path` whose content or temporary name identifies mkgen."""
    paths = find_compiled_files(target_path) | find_report_rows(target_path)
    for name, marker in SIGNATURES.items():
        for path in glob.glob(f"{glob.escape(os.path.join(target_path, name))}*"):
            suffix = os.path.basename(path).removeprefix(os.path.basename(name))
            is_match = re.fullmatch(TEMP_SUFFIX, suffix) if suffix else marker in _read_head(path)
            if is_match and is_regular_file_in(path, target_path):
                paths.add(path)
    return paths


def _find_cache_directories() -> set[str]:
    """Return `CACHE_DIRECTORY` and its cache directories at any depth, following no symlink."""
    if os.path.islink(CACHE_DIRECTORY):
        return set()
    roots = [f"{CACHE_DIRECTORY}/{name}" for name in CACHE_SUBDIRECTORIES]
    walks = (os.walk(root) for root in roots if not os.path.islink(root))
    return {CACHE_DIRECTORY} | {directory for walk in walks for directory, _, _ in walk}


def _is_cache_file(entry: os.DirEntry[str]) -> bool:
    is_nested = os.path.dirname(entry.path) != CACHE_DIRECTORY
    is_file = not (entry.is_dir() or entry.is_symlink())
    return is_file and (is_nested or bool(CACHE_FILE_PATTERN.fullmatch(entry.name)))


def _read_head(path: str) -> bytes:
    if os.path.isfile(path):  # opening a FIFO would block
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(1024)
    return b""
