"""Incremental refresh on DuckDB: key hashes, and reading some of the files of a glob."""

import os
import re
from collections.abc import Sequence

from mkgen.engines.connection import Connection
from mkgen.engines.duckdb.dialect import DIALECT, quote_string
from mkgen.engines.refresh_support import FileReader, RefreshSupport
from mkgen.sql.dialect import Schema

PATH_COLUMN = "mkgen_path"
_INTEGER_TYPE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT")
_WHOLE_NUMBER_TYPE = re.compile(r"U?BIGINT|HUGEINT|DECIMAL\(\d+,0\)")
_RANGE_TYPE = re.compile(rf"{_INTEGER_TYPE.pattern}|UBIGINT|DATE|TIMESTAMP|VARCHAR|DECIMAL\(\S+\)")
_INEXACT_TYPE = re.compile(r"\b(FLOAT|DOUBLE|INTERVAL|TIME WITH|VARIANT|UNION)\b")
_READER = re.compile(r"read_(csv|(nd)?json(_objects)?)(_auto)?|read_parquet|parquet_scan")
_READERS_BY_SUFFIX = {
    r"[ct]sv(\.gz|\.zst)?": "read_csv_auto",
    r"(json|jsonl|ndjson)(\.gz|\.zst)?": "read_json_auto",
    r"parquet": "read_parquet",
}
_OPTION = re.compile(r"\"?(\w+)\"?\s*(?::=|=>|=)\s*(.*)", re.DOTALL)
_CALL = re.compile(r"(\w+)\"?\(")
# DuckDB's default and the deferring value. A profile's own value is kept.
_DEFERRED_SETTINGS = {
    "max_vacuum_tasks": ("100", "0"),
    "checkpoint_threshold": ("16.0 MiB", "256MB"),
}


class DuckDBRefreshSupport(RefreshSupport):
    row_id_column = "rowid"
    _is_compaction_scheduled = False

    def format_key_hash(self, values: Schema) -> str:
        hashed = [
            f"cast({sql} as bigint)" if _INTEGER_TYPE.fullmatch(data_type) else sql
            for sql, data_type in values
        ]
        return f"hash({', '.join(hashed)})"

    def format_try(self, expression: str) -> str:
        return f"try({expression})"

    def get_hash_type(self, data_type: str) -> str:
        return "BIGINT" if _INTEGER_TYPE.fullmatch(data_type) else data_type

    def find_comparison_type(self, left_type: str, right_type: str) -> str | None:
        types = {self.get_hash_type(left_type), self.get_hash_type(right_type)}
        if len(types) == 1:
            return types.pop()
        if all(map(_WHOLE_NUMBER_TYPE.fullmatch, types)):
            return "HUGEINT"
        return "TIMESTAMP" if types == {"DATE", "TIMESTAMP"} else None

    def has_exact_equality(self, data_type: str) -> bool:
        return not _INEXACT_TYPE.search(data_type)

    def is_range_type(self, data_type: str) -> bool:
        return bool(_RANGE_TYPE.fullmatch(data_type))

    def is_discrete_type(self, data_type: str) -> bool:
        return data_type == "DATE" or bool(_INTEGER_TYPE.fullmatch(data_type))

    def has_default_collation(self, connection: Connection) -> bool:
        return bool(connection.fetch_value("select current_setting('default_collation')"))

    def schedule_compaction(self, connection: Connection, is_due: bool) -> None:
        """A checkpoint that merges row groups takes as long as the refresh that added them."""
        is_decided, self._is_compaction_scheduled = self._is_compaction_scheduled, True
        if (
            is_decided
            or is_due
            or connection.fetch_value("select current_setting('lock_configuration')")
        ):
            return
        for name, (default, value) in _DEFERRED_SETTINGS.items():
            if str(connection.fetch_value(f"select current_setting('{name}')")) == default:
                connection.execute(f"set global {name} = '{value}'")

    def list_aggregates(self, connection: Connection) -> frozenset[str]:
        rows = connection.execute(
            "select distinct lower(function_name), lower(macro_definition) from duckdb_functions()"
            " where function_type in ('aggregate', 'macro')"
        ).rows
        aggregates = {name for name, body in rows if body is None}
        macros = [(name, set(_CALL.findall(body))) for name, body in rows if body]
        while callers := {name for name, calls in macros if calls & aggregates} - aggregates:
            aggregates |= callers
        return frozenset(aggregates)

    def create_file_reader(self, function: str, arguments: Sequence[str]) -> FileReader | None:
        for suffix, name in _READERS_BY_SUFFIX.items() if not function else ():
            if re.search(rf"\.{suffix}'$", arguments[0], re.IGNORECASE):
                function = name
        matches = [_OPTION.fullmatch(argument) for argument in arguments[1:]]
        if not _READER.fullmatch(function) or not all(matches):
            return None
        options = {match[1].lower(): match[2] for match in matches if match}
        return DuckDBFileReader(function, arguments[0], options)


class DuckDBFileReader(FileReader):
    def __init__(self, function: str, paths_sql: str, options: dict[str, str]) -> None:
        self._function = function
        self._paths_sql = paths_sql
        self._options = options
        self._is_csv = "csv" in function
        self.sql = _format_call(function, paths_sql, options)
        self.has_sampling_options = not DIALECT.file_sampling_options.isdisjoint(options)
        self.is_schema_union = _is_enabled(options.get("union_by_name", "false"))
        self.implicit_path_column = "filename"
        # DuckDB skips files only for the column of this option, not for the implicit one.
        path_option = options.get("filename", "false")
        if _is_enabled(path_option):
            self.path_column = "filename"
        elif path_option.startswith("'"):
            self.path_column = path_option[1:-1].replace("''", "'")
        else:
            self.path_column = PATH_COLUMN

    def list_files(self, connection: Connection) -> list[str]:
        literals = [token for token, _ in DIALECT.tokenize(self._paths_sql) if token[-1] == "'"]
        if any(
            os.path.isdir(os.path.expanduser(text[1:-1].replace("''", "'"))) for text in literals
        ):
            return []
        return [path for (path,) in connection.execute(f"from glob({self._paths_sql})").rows]

    def detect_options(self, connection: Connection, first_path: str) -> object:
        """The date format of the first CSV file, for example, is applied to all files."""
        if not (self._is_csv and _is_enabled(self._options.get("auto_detect", "true"))):
            return ()
        if "columns" in self._options:  # sniff_csv rejects types that it would not infer itself
            return None
        call = _format_call("sniff_csv", quote_string(first_path), self._options)
        return connection.execute(f"select * exclude (Columns, Prompt) from {call}").rows

    def format_whole(self) -> str:
        return self._format_with_path(self._paths_sql, {})

    def format_subset(self, paths: Sequence[str]) -> str:
        if any(character in path for path in paths for character in "*?["):
            return self.format_whole()  # such a path would be expanded as a pattern
        # Sniffing a CSV file takes longer than reading it.
        options = {"files_to_sniff": "1"} if self._is_csv and not self.has_sampling_options else {}
        return self._format_with_path(f"[{', '.join(map(quote_string, paths))}]", options)

    def _format_with_path(self, paths_sql: str, options: dict[str, str]) -> str:
        options = self._options | options | {"filename": quote_string(self.path_column)}
        return _format_call(self._function, paths_sql, options)


def _is_enabled(value: str) -> bool:
    return next(DIALECT.tokenize(value))[0].lower() in ("true", "1")


def _format_call(function: str, paths_sql: str, options: dict[str, str]) -> str:
    arguments = [paths_sql, *(f'"{name}" := {value}' for name, value in options.items())]
    return f"{function}({', '.join(arguments)})"
