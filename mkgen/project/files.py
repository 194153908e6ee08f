"""Reads the project's text and YAML files, and records their digests for change detection."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

lazy import yaml

from mkgen.cache.input_snapshot import MISSING, InputSnapshot, Observations
from mkgen.cache.parse_cache import ParseCache
from mkgen.errors import MkgenError, find_line
from mkgen.model.node import JsonDict
from mkgen.model.warnings import DbtEvent, EventWarning

MAX_TEXT_BYTES = 64 * 2**20
MAX_YAML_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
TYPE_NAMES: dict[type, str] = {dict: "a mapping", list: "a list", str: "a string"}
type KeyPath = tuple[str | int, ...]  # mapping keys and list indexes from the document's root
type DuplicateKey = tuple[str, int, int]  # key, line of its previous occurrence, line


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1 if os.path.getsize(path) > 2**20 else -1)
    except OSError as error:
        raise MkgenError(f"cannot be read: {error.strerror}", path=path) from None
    if len(content) > MAX_TEXT_BYTES:
        raise MkgenError("is larger than the limit of 64 MiB", path=path, hint="split the file")
    message, hint = "is not in the UTF-8 encoding", "save the file again as UTF-8"
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise MkgenError(message, path=path, line=line, hint=hint) from None
    if "\0" in text:
        raise MkgenError(message, path=path, hint=hint)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_yaml(path: str) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: str) -> Any:
    return _parse_document(text, path)[0]


def _parse_document(text: str, path: str) -> tuple[Any, list[DuplicateKey]]:
    loader = _get_loader()
    try:
        events = list(_check_limits(yaml.parse(text, loader), path))
        return yaml.load(text, loader), list(_find_duplicate_keys(events))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        has_tab = line is not None and "\t" in "".join(text.split("\n")[line - 1 : line])
        hint = "indent with spaces, not tabs" if has_tab else "check the indentation and the quotes"
        message = f"invalid YAML: {error.problem}"
        raise MkgenError(message, path=path, line=line, hint=hint) from None
    except (yaml.YAMLError, ValueError) as error:
        raise MkgenError(f"invalid YAML: {error}", path=path, hint="quote the value") from None


def find_key_line(path: str, key_path: KeyPath) -> int:
    """Return the line of `key_path` in a YAML file, or of its longest prefix that exists."""
    node = _compose_document(read_text(path))
    line = 0
    for key in key_path:
        is_mapping = node and node.id == "mapping"
        if is_mapping and (pairs := [pair for pair in node.value if pair[0].value == key]):
            line, node = pairs[-1][0].start_mark.line, pairs[-1][1]
        elif node and node.id == "sequence" and key in range(len(node.value)):
            line, node = node.value[key].start_mark.line, node.value[key]
        else:
            break
    return line + 1


def format_location(path: str, key_path: KeyPath) -> str:
    return f"{path}:{find_key_line(path, key_path)}"


def create_key_error(message: str, path: str, *keys: str | int, hint: str = "") -> MkgenError:
    return MkgenError(message, path=path, line=find_key_line(path, keys), hint=hint or None)


def create_key_warning(path: str, key_path: KeyPath, hint: str) -> str:
    message = f"{format_location(path, key_path)}: unknown key `{key_path[-1]}` is ignored; {hint}"
    return EventWarning(message, DbtEvent.UNKNOWN_KEY)


@lru_cache(maxsize=1)
def _compose_document(text: str) -> Any:
    return yaml.compose(text, _get_loader())


def _get_loader() -> Any:
    return getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _find_duplicate_keys(events: Iterable[Any]) -> Iterator[DuplicateKey]:
    # For each open collection: the line of each key (None in a sequence), and its child count.
    key_lines: list[dict[str, int] | None] = [None]
    child_counts = [0]
    for event in events:
        event_type = type(event).__name__
        if event_type in ("MappingEndEvent", "SequenceEndEvent"):
            del key_lines[-1], child_counts[-1]
            continue
        lines = key_lines[-1]
        is_key = event_type == "ScalarEvent" and child_counts[-1] % 2 == 0
        if lines is not None and is_key and event.value != "<<":
            line = event.start_mark.line + 1
            if event.value in lines:
                yield event.value, lines[event.value], line
            lines[event.value] = line
        child_counts[-1] += 1
        if event_type in ("MappingStartEvent", "SequenceStartEvent"):
            key_lines.append({} if event_type == "MappingStartEvent" else None)
            child_counts.append(0)


def _check_limits(events: Iterable[Any], path: str) -> Iterator[Any]:
    """Yield `events`, and reject excessive nesting or alias expansion before values are built."""
    anchor_sizes: dict[str, int] = {}
    stack: list[tuple[str | None, int]] = []  # each open collection's anchor and first value index
    value_count = aliased_count = 0
    for event in events:
        event_type = type(event).__name__
        message = None
        if event_type == "ScalarEvent":
            value_count += 1
        elif event_type in ("MappingStartEvent", "SequenceStartEvent"):
            stack.append((event.anchor, value_count))
            value_count += 1
            if len(stack) > MAX_YAML_DEPTH:
                message = f"is nested deeper than the limit of {MAX_YAML_DEPTH} levels"
        elif event_type in ("MappingEndEvent", "SequenceEndEvent"):
            anchor, start_index = stack.pop()
            if anchor:
                anchor_sizes[anchor] = value_count - start_index
        elif event_type == "AliasEvent":
            value_count += anchor_sizes.get(event.anchor, 1)
            aliased_count += anchor_sizes.get(event.anchor, 1)
            if any(anchor == event.anchor for anchor, _ in stack):
                message = f"the alias *{event.anchor} contains itself"
            elif aliased_count > MAX_ALIASED_VALUES:
                message = f"alias expansion exceeds the limit of {MAX_ALIASED_VALUES:,} values"
        if message:
            line = event.start_mark.line + 1
            raise MkgenError(message, path=path, line=line, hint="flatten this part of the file")
        yield event


def require_type[T](value: object, expected_type: type[T], label: str, path: str, *keys: str) -> T:
    """Return `value`, or an empty `expected_type` for None. `keys` locate an error in `path`."""
    if value is None:
        return expected_type()
    if not isinstance(value, expected_type):
        line = find_line(read_text(path), *keys) if keys else 1
        # Only the type is shown: in a profile, the value could be a password.
        actual = TYPE_NAMES.get(type(value), "a scalar")
        message = f"{label} must be {TYPE_NAMES[expected_type]}, got {actual}"
        raise MkgenError(message, path=path, line=line)
    return value


class ProjectFiles:
    """Reads files and environment variables, and records each input in `observations`."""

    def __init__(self, input_snapshot: InputSnapshot, parse_cache: ParseCache) -> None:
        self.input_snapshot, self.parse_cache = input_snapshot, parse_cache
        self.observations: Observations = {}
        self.warnings: list[str] = []  # may have duplicates, since a file may be read twice

    def track_input(self, key: str) -> str:
        digest = self.observations[key] = self.input_snapshot.get_digest(key)
        return digest

    def has_file(self, path: str) -> bool:
        return self.track_input(f"file:{path}") != MISSING

    def get_env(self, name: str) -> str | None:
        self.track_input(f"env:{name}")
        return os.environ.get(name) or None

    def list_files(self, key: str) -> list[str]:
        self.track_input(key)
        return self.input_snapshot.list_files(key)

    def read_text(self, path: str) -> str:
        self.track_input(f"file:{path}")
        return read_text(path)

    def read_yaml(self, path: str) -> JsonDict:
        text, parse_text = self.read_text(path), partial(_parse_document, path=path)
        content, duplicate_keys = self.parse_cache.get_or_compute("yaml", text, parse_text)
        for key, previous_line, line in duplicate_keys:
            problem = f"duplicate key `{key}` discards the value at line {previous_line}"
            message = f"{path}:{line}: {problem}; merge the two"
            self.warnings.append(EventWarning(message, DbtEvent.DUPLICATE_KEY))
        return require_type(content, dict, "the top level", path)
