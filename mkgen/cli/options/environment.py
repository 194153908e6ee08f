"""Sets up `os.environ` as dbt does before it parses its arguments: `.env`, then `DBT_ENGINE_*`."""

import contextlib
import marshal
import os
lazy import io

lazy from dotenv.main import resolve_variables
lazy from dotenv.parser import parse_stream

from mkgen.cache.files import CACHE_DIRECTORY, read_cache, save_cache
from mkgen.cache.input_snapshot import DOTENV_PATH_VARIABLE
from mkgen.errors import MkgenError, register_environment_secrets
from mkgen.util.digests import compute_digest
lazy from mkgen.cli.output import print_warning

type Assignments = list[tuple[str, str | None]]

DOTENV_CACHE_PATH = f"{CACHE_DIRECTORY}/dotenv"
# The names that mkgen has added, so that a child mkgen (as in `watch`) reads `.env` again.
ADDED_NAMES_VARIABLE = "MKGEN_ADDED_VARIABLES"
OPTION_NAMES = """
    ARTIFACT_STATE_PATH CACHE_SELECTED_ONLY CLEAN_PROJECT_FILES_ONLY DEBUG DEFER DEFER_STATE
    DEFER_TO_STATE DOWNLOAD_DIR EMPTY EVENT_TIME_END EVENT_TIME_START EXCLUDE_RESOURCE_TYPES
    EXPORT_SAVED_QUERIES FAIL_FAST FAVOR_STATE FAVOR_STATE_MODE FULL_REFRESH HOST
    INCLUDE_SAVED_QUERY INDIRECT_SELECTION INTROSPECT INVOCATION_ENV LOG_CACHE_EVENTS
    LOG_FILE_MAX_BYTES LOG_FORMAT LOG_FORMAT_FILE LOG_LEVEL LOG_LEVEL_FILE LOG_PATH MACRO_DEBUGGING
    NO_PRINT PACKAGE_HUB_URL PARTIAL_PARSE PARTIAL_PARSE_FILE_DIFF PARTIAL_PARSE_FILE_PATH
    POPULATE_CACHE PRINT PRINTER_WIDTH PROFILE PROFILES_DIR PROJECT_DIR QUIET RESOURCE_TYPES SAMPLE
    SEND_ANONYMOUS_USAGE_STATS SHOW_RESOURCE_REPORT SINGLE_THREADED STATE STATIC_PARSER
    STORE_FAILURES TARGET TARGET_PATH USE_COLORS USE_COLORS_FILE USE_EXPERIMENTAL_PARSER
    USE_FAST_TEST_EDGES VERSION_CHECK WARN_ERROR WARN_ERROR_OPTIONS WRITE_JSON
"""


def load_environment() -> None:
    """Load `.env`, and copy each `DBT_ENGINE_*` option to its `DBT_*` name and the reverse."""
    for name in filter(None, os.environ.pop(ADDED_NAMES_VARIABLE, "").split("=")):
        os.environ.pop(name, None)
    inherited_names = set(os.environ)
    if path := _find_dotenv():
        _load_dotenv(path)
        register_environment_secrets()
    for name in OPTION_NAMES.split():
        if value := os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}"):
            os.environ[f"DBT_ENGINE_{name}"] = os.environ[f"DBT_{name}"] = value
    if added_names := os.environ.keys() - inherited_names:
        os.environ[ADDED_NAMES_VARIABLE] = "=".join(sorted(added_names))


def _find_dotenv() -> str | None:
    """Return the nearest `.env` at or above the working directory, ignoring `--project-dir`."""
    if os.environ.get("PYTHON_DOTENV_DISABLED", "").lower() in ("1", "true", "t", "yes", "y"):
        return None
    directory = os.getcwd()
    while True:
        # A directory with this name is a virtual environment. Password managers provide a FIFO.
        if os.path.exists(path := os.path.join(directory, ".env")) and not os.path.isdir(path):
            return path
        if directory == (directory := os.path.dirname(directory)):
            return None


def _load_dotenv(path: str) -> None:
    """A variable that is already set, even to an empty value, takes precedence."""
    assignments = _read_assignments(path)
    has_references = any("${" in value for _, value in assignments if value)
    values = resolve_variables(assignments, override=False) if has_references else dict(assignments)
    for name, value in values.items():
        if value is not None:
            os.environ.setdefault(name, value)
    if os.path.isfile(path):
        os.environ[DOTENV_PATH_VARIABLE] = path


def _read_assignments(path: str) -> Assignments:
    """Cached by content, since importing python-dotenv takes a third of a no-op run's time."""
    text = None
    with contextlib.suppress(UnicodeDecodeError), open(path, "rb") as file:
        text = file.read().decode("utf-8-sig")
    if text is None or "\0" in text:
        hint = "save the file again as UTF-8"
        raise MkgenError("is not in the UTF-8 encoding", path=os.path.relpath(path), hint=hint)
    digest = compute_digest(text).encode()
    if (content := read_cache(DOTENV_CACHE_PATH)) and content.startswith(digest):
        return list(marshal.loads(content.removeprefix(digest)))
    bindings = list(parse_stream(io.StringIO(text, newline=None)))
    errors = [item.original for item in bindings if item.error or "=" in (item.key or "")]
    for statement, line in errors:
        # python-dotenv counts the blank lines before a statement as part of it.
        line += statement.removesuffix(statement.lstrip()).count("\n")
        print_warning(f"{os.path.relpath(path)}:{line}: ignored, expected NAME=value")
    assignments = [(key, value) for key, value, *_ in bindings if key and "=" not in key]
    if os.path.isdir(CACHE_DIRECTORY) and not errors:
        save_cache(DOTENV_CACHE_PATH, digest + marshal.dumps(assignments))
    return assignments
