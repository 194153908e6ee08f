"""What one node of a syntax tree reads or writes: files, catalogs, the clock, target tables."""

import re

from sqlglot import exp

from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dependencies.analysis_builder import AnalysisBuilder, UnsupportedSqlError
from mkgen.sql.dialect import SqlDialect

# These also return `last_modified`, which no digest of the content covers.
MTIME_READERS = frozenset({"read_blob", "read_text"})
FILE_READER = re.compile(
    r"read_(csv|(nd)?json(_objects)?)(_auto)?|read_(avro|blob|parquet|text|xlsx)|glob|sniff_csv"
    r"|read_single_\w+_file|parquet_\w+|st_read(_meta|osm|shp)?"
)
GENERATOR = re.compile(
    r"(exploding_)?generate_series|generate_subscripts|range|repeat(_row)?|unnest|explode"
    r"|jsonb?_(each|tree|array_elements|object_keys|keys|to_record(set)?|table)(_text)?"
    r"|regexp_(matches|split_to_table)|string_to_table"
)
# The table functions whose input cannot be tracked, with the reason to report.
VOLATILE_READERS = {
    r"(duckdb|pg|pragma)_\w+": "reads the catalog",
    r"query(_table)?|histogram(_values)?|summary"
    r"|json_execute_serialized_sql": "names what it reads",
    r"(arrow|bigquery|delta|ducklake|iceberg|mysql|odbc|postgres|sqlite)_\w+"
    r"|dblink|read_(duckdb|gsheet)": "reads another system",
}
DATA_FILE = re.compile(
    r"\.(avro|csv|db|duckdb|fgb|gpkg|json|jsonl|ndjson|parquet|shp|tsv|xlsx)(\.gz|\.zst)?$",
    re.IGNORECASE,
)
CATALOG_SCHEMAS = frozenset({"information_schema", "pg_catalog"})
# sqlglot may misparse `(table t)` and similar as a table with an alias.
MISPARSED_KEYWORDS = frozenset(
    {"describe", "from", "pivot", "show", "summarize", "table", "unpivot"}
)
TIME_TRAVEL_TYPES = (exp.HistoricalData, exp.Version)
CATALOG_TYPES = (exp.ObjectIdentifier, exp.Show)
MAYBE_VOLATILE_TYPES = (exp.Literal, exp.TableSample, *TIME_TRAVEL_TYPES, *CATALOG_TYPES)
CLOCK_WORD = re.compile(r"[\s\[({]*(now|today|tomorrow|yesterday)\b[\s\d:.,+\-\])}]*", re.I)
# Under these parents a literal is always text; under others it may be coerced to a timestamp.
TEXT_PARENT_TYPES = (exp.Alias, exp.Case, exp.DPipe, exp.If, exp.Like, exp.ILike, exp.Select)
WRITE_TYPES = (exp.Copy, exp.Create, exp.Delete, exp.Insert, exp.Into, exp.Merge, exp.Update)
ROUTINE_TYPES = frozenset({"function", "macro", "procedure"})


def get_identifiers(table: exp.Table) -> list[exp.Identifier]:
    all_parts = table.parts
    parts = [part for part in all_parts if isinstance(part, exp.Identifier)]
    if not parts or len(parts) != len(all_parts):
        raise UnsupportedSqlError
    if len(parts) == 1 and not parts[0].quoted and parts[0].name.lower() in MISPARSED_KEYWORDS:
        raise UnsupportedSqlError
    return parts


def record_table_function(name: str, call: exp.Func, builder: AnalysisBuilder) -> None:
    if FILE_READER.fullmatch(name):
        paths = call.this if isinstance(call.this, exp.Expr) else next(iter(call.expressions), None)
        for path in paths.expressions if type(paths) is exp.Array else [paths]:
            record_file_read(get_string_value(path), builder)
    elif not GENERATOR.fullmatch(name):
        builder.unknown_calls.add(name)
        for pattern, reason in VOLATILE_READERS.items():
            if re.fullmatch(pattern, name):
                builder.mark_volatile(f"{reason} through {name}()")


def record_file_read(path: str | None, builder: AnalysisBuilder) -> None:
    builder.add_file(path)
    if path and path.lower().endswith(".shp"):
        builder.add_file(path[:-3] + "*")  # A shapefile's attributes are in sibling files.


def get_string_value(node: exp.Expr | None) -> str | None:
    return node.name if node and (node.is_string or isinstance(node, exp.RawString)) else None


def record_named_file(parts: list[exp.Identifier], builder: AnalysisBuilder) -> bool:
    """Record the file that a table name may denote. Return True if it cannot be a relation."""
    path = ".".join(part.name for part in parts)
    if len(parts) == 1 and ("." in path or "/" in path):
        record_file_read(path, builder)
        return "/" in path or bool(DATA_FILE.search(path))
    # DuckDB reads `from orders.csv` as a file if the schema `orders` has no such table.
    if not parts[-1].quoted and DATA_FILE.search(path):
        record_file_read(path, builder)
    return False


def is_catalog(relation: NameParts) -> bool:
    is_in_system_database = len(relation) == 3 and relation[0] == "system"
    return is_in_system_database or not CATALOG_SCHEMAS.isdisjoint(relation[:-1])


def may_be_catalog(relation: NameParts, dialect: SqlDialect) -> bool:
    """Return whether `relation` is named like a system view, though it may be a user's table."""
    if (separator := dialect.metadata_table_separator) and separator in relation[-1]:
        return True
    is_on_search_path = relation[:-1] in ((), ("main",), ("system",), ("temp",), ("temp", "main"))
    return is_on_search_path and relation[-1].startswith(dialect.catalog_view_prefixes)


def get_volatile_reason(node: exp.Expr, dialect: SqlDialect) -> str | None:
    """`node` must be an instance of `MAYBE_VOLATILE_TYPES`."""
    if isinstance(node, exp.Literal):
        return _get_clock_reason(node) if dialect.has_clock_literals else None
    if isinstance(node, exp.TableSample):
        return None if node.args.get("seed") else "takes a sample without a seed"
    is_time_travel = isinstance(node, TIME_TRAVEL_TYPES)
    return "reads a past version of a table" if is_time_travel else "reads the catalog"


def _get_clock_reason(literal: exp.Literal) -> str | None:
    if not (match := CLOCK_WORD.fullmatch(literal.name)):
        return None
    parent = literal.parent
    if isinstance(parent, exp.Cast) and parent.to.is_type(*exp.DataType.TEXT_TYPES):
        parent = parent.parent
    is_text = isinstance(parent, TEXT_PARENT_TYPES)
    return None if is_text else f"reads the clock through '{match[1].lower()}'"


def _is_export(node: exp.Expr) -> bool:
    return isinstance(node, exp.Copy) and not node.args.get("kind")


def get_write_target(node: exp.Expr) -> exp.Table | None:
    """Return the table that `node` writes, or None for an export or a branch of a MERGE."""
    if _is_export(node) or isinstance(node.parent, exp.When):
        return None
    target = node.this
    if isinstance(target, exp.Schema | exp.UserDefinedFunction):
        target = target.this
    if not isinstance(target, exp.Table):
        raise UnsupportedSqlError
    return target


def record_write(node: exp.Expr, builder: AnalysisBuilder) -> None:
    if isinstance(node, exp.Copy):
        for file in node.args.get("files") or [None]:
            builder.add_file(get_string_value(file), is_write=_is_export(node))
    if not (target := get_write_target(node)):
        return
    relation = tuple(part.name.lower() for part in get_identifiers(target))
    if not isinstance(node, exp.Create | exp.Into):
        builder.add_write(relation)
    elif node.text("kind").lower() not in ROUTINE_TYPES:
        builder.add_create(relation, is_temporary=_is_temporary(node))
    elif not _is_temporary(node):
        builder.writes.add(relation)


def _is_temporary(node: exp.Expr) -> bool:
    properties = node.args.get("properties")
    item_types = map(type, properties.expressions if properties else ())
    return bool(node.args.get("temporary")) or exp.TemporaryProperty in item_types
