"""Builds the SQL that writes the files of an `external` model and reads them back."""

import enum
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
lazy from pathlib import PurePosixPath

from mkgen.errors import MkgenError
from mkgen.model.duckdb_quoting import quote_string
from mkgen.model.node import JsonDict

COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
TEXT_OPTIONS = ("delimiter", "delim", "sep", "quote", "escape", "null", "nullstr")
# Maps each CSV option of COPY to the equivalent option of `read_csv`.
CSV_READ_OPTIONS = {"delimiter": "delim", "sep": "delim", "null": "nullstr"} | {
    key: key for key in ("delim", "nullstr", "quote", "escape", "dateformat", "timestampformat")
}
_UUID = "[0-9a-f-]{36}"
_PLACEHOLDERS = {"{i}": r"\d+", "{uuid}": _UUID, "{uuidv4}": _UUID, "{uuidv7}": _UUID}


class WriteMode(enum.Enum):
    """What happens to the files in an output directory. Each value is an option of COPY."""

    REPLACE = ""
    OVERWRITE = "overwrite"
    OVERWRITE_OR_IGNORE = "overwrite_or_ignore"
    APPEND = "append"


def _is_true(value: object) -> bool:
    return _unquote_string(value).lower() in ("true", "1", "")


class ExternalFiles(NamedTuple):
    path: str
    options: JsonDict  # the options of COPY
    read_options: JsonDict
    file_format: str

    @property
    def is_directory(self) -> bool:
        return _is_true(self.options.get("per_thread_output")) or "partition_by" in self.options

    @property
    def write_mode(self) -> WriteMode:
        modes = (mode for mode in WriteMode if _is_true(self.options.get(mode.value)))
        mode = next(modes, WriteMode.REPLACE) if self.is_directory else WriteMode.REPLACE
        has_unique_names = "{uuid" in str(self.options.get("filename_pattern"))
        is_append = mode is WriteMode.OVERWRITE_OR_IGNORE and has_unique_names
        return WriteMode.APPEND if is_append else mode

    def is_read_by_view(self, relative_path: str) -> bool:
        return PurePosixPath(relative_path).full_match(self.glob_pattern[len(self.path) + 1 :])

    def is_output_name(self, relative_path: str) -> bool:
        """Return whether DuckDB could have written `relative_path` with these options."""
        *directories, name = relative_path.split("/")
        stem_regex = rf"data_\d+|{_UUID}"
        if "filename_pattern" in self.options:
            parts = re.split(r"(\{\w+\})", _unquote_string(self.options["filename_pattern"]))
            # DuckDB appends `{i}` to a pattern that has no placeholder.
            parts += ["{i}"] if _PLACEHOLDERS.keys().isdisjoint(parts) else []
            stem_regex = "".join(_PLACEHOLDERS.get(part) or re.escape(part) for part in parts)
        is_generated = re.match(rf"(?:{stem_regex})\.", name)
        is_partition = all("=" in directory for directory in directories)
        return bool(is_generated) and is_partition and self.is_read_by_view(relative_path)

    def format_copy_sql(self, source_sql: str, path: str) -> str:
        options_sql = ", ".join(
            f"{key} {quote_string(_unquote_string(value)) if key in TEXT_OPTIONS else value}"
            for key, value in self.options.items()
        )
        return f"copy {source_sql} to {quote_string(path)} ({options_sql})"

    def format_read_sql(self, columns: Sequence[str] = ()) -> str:
        """Return a FROM item. `columns` names the columns of a CSV file that has no header."""
        options = self._build_csv_dialect(columns) if self.file_format == "csv" else {}
        if self.file_format != "parquet" and "compression" in self.options:
            options["compression"] = self.options["compression"]
        options_sql = "".join(
            f", {key} = {quote_string(value) if isinstance(value, str) else value}"
            for key, value in (options | self.read_options).items()
        )
        return f"read_{self.file_format}({quote_string(self.glob_pattern)}{options_sql})"

    def _build_csv_dialect(self, columns: Sequence[str]) -> JsonDict:
        """Without these options, DuckDB may detect a semicolon in a cell as the delimiter."""
        has_header = str(self.options["header"]).lower() not in ("false", "0")
        dialect: JsonDict = {"delim": ",", "quote": '"', "header": has_header}
        for write_key, read_key in CSV_READ_OPTIONS.items():
            if write_key in self.options:
                dialect[read_key] = _unquote_string(self.options[write_key])
        if columns and not has_header:
            dialect["names"] = list(columns)
        if self.read_options.keys() & {"sep", "delimiter"}:
            del dialect["delim"]
        return dialect

    @property
    def glob_pattern(self) -> str:
        if not self.is_directory:
            return self.path
        partition_by = self.options.get("partition_by")
        depth = len(partition_by.split(",")) if partition_by else 0
        compression = self.options.get("compression") if self.file_format != "parquet" else None
        suffix = "".join(ext for ext, name in COMPRESSION_BY_SUFFIX.items() if name == compression)
        return f"{self.path}{'/*' * depth}/*.{self.file_format}{suffix}"


def parse_external_config(config: JsonDict, path: str, render: Callable[..., Any]) -> ExternalFiles:
    raw_options = dict(config.get("options") or {})
    raw_options |= {key: config[key] for key in ("format", "delimiter") if config.get(key)}
    options = {str(key).lower(): render(value) for key, value in raw_options.items()}
    stem, suffix = os.path.splitext(path.lower())
    if suffix in COMPRESSION_BY_SUFFIX:
        options.setdefault("compression", COMPRESSION_BY_SUFFIX[suffix])
        suffix = os.path.splitext(stem)[1]
    default_format = suffix[1:] or ("csv" if "delimiter" in options else "parquet")
    file_format = options["format"] = str(options.get("format") or default_format).lower()
    if file_format not in ("csv", "json", "parquet"):
        raise MkgenError(f"external `format` must be csv, json or parquet, got '{file_format}'")
    if file_format == "csv":
        options.setdefault("header", 1)
    if (columns := options.get("partition_by")) is not None:
        columns = columns if isinstance(columns, str) else ", ".join(columns)
        options["partition_by"] = f"({columns.strip('()')})"
    read_options = config.get(f"{file_format}_read_options") or {}
    return ExternalFiles(path, options, read_options, file_format)


def _unquote_string(value: object) -> str:
    text = str(value)
    return text[1:-1].replace("''", "'") if len(text) > 1 and text[0] == text[-1] == "'" else text
