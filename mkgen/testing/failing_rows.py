"""The CSV file with all rows of a test's last failure. No record contains row values."""

import hashlib
import itertools
import os

from mkgen.cache.files import read_cache, save_cache
from mkgen.context.node_context import NodeContext
from mkgen.model.command_hints import format_mkgen_command
from mkgen.util.files import escape_file_name, remove_file
from mkgen.util.text_tables import format_csv_line, format_table, parse_csv_rows

SAMPLE_ROW_COUNT = 5


def get_failing_rows_path(cache_directory: str, unique_id: str) -> str:
    return f"{cache_directory}/failures/{escape_file_name(unique_id)}.csv"


def get_node_rows_path(context: NodeContext) -> str:
    return get_failing_rows_path(context.run.project.cache_directory, context.node.unique_id)


def has_failing_rows(path: str) -> bool:
    """Whether the file at `path` exists, and is the one that this user's run wrote."""
    return os.path.isfile(path) and read_cache(f"{path}.sha256") == _compute_file_digest(path)


def save_failing_rows(context: NodeContext, sql: str) -> None:
    schema = context.connection.describe_query(sql)
    path = get_node_rows_path(context)
    rows = context.connection.stream_rows(context.dialect.format_text_query(sql, schema))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    remove_file(path)
    with open(path, "x", newline="", encoding="utf-8") as file:
        file.writelines(map(format_csv_line, itertools.chain([[name for name, _ in schema]], rows)))
    save_cache(f"{path}.sha256", _compute_file_digest(path))
    context.database.input_snapshot.invalidate_digests()


def remove_failing_rows(context: NodeContext) -> None:
    remove_file(path := get_node_rows_path(context))
    remove_file(f"{path}.sha256")


def format_sample(context: NodeContext) -> str:
    """Return the first failing rows as a table, with the command that shows all of them."""
    if not has_failing_rows(path := get_node_rows_path(context)):
        return ""
    with open(path, newline="\n", encoding="utf-8") as file:
        names, *rows = itertools.islice(parse_csv_rows(file), SAMPLE_ROW_COUNT + 1)
    table = format_table([name or "" for name in names], rows)
    command = format_mkgen_command(context.run.request, "show", context.node.name)
    return f"{table}\nall failing rows: {command}" if rows else ""


def _compute_file_digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
