"""DuckDB's SQL."""

import re
from collections.abc import Sequence

from mkgen.sql.dialect import VOLATILE_FUNCTIONS, SqlDialect

MAX_BITMAP_BITS = 2**28  # each thread has one bitmap per key column
_BITMAP_TYPE = re.compile(r"U?(SMALLINT|INTEGER|BIGINT)")
# `hash` is exact on these types. On others, it treats some unequal values as equal.
_EXACT_HASH_TYPE = re.compile(
    r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DATE|TIME|TIMESTAMP.*|BLOB|DECIMAL\((\d|1[0-8]),\d+\)"
)
_READ_KEYWORDS = frozenset({"select", "from", "describe", "show", "summarize", "explain"})
_DDL_MODIFIERS = frozenset({"or", "replace", "if", "not", "exists"})
_FILE_EXPORT = re.compile(r"\bto\s+'", re.IGNORECASE)


class DuckDBDialect(SqlDialect):
    def format_value_hash(self, column: str, data_type: str) -> str | None:
        if re.search(r"\bUNION\(|\bVARIANT\b", data_type):
            return None
        if data_type in ("FLOAT", "DOUBLE"):
            return f"hash({column}, signbit({column}))"
        if _EXACT_HASH_TYPE.fullmatch(data_type) and not data_type.endswith("]"):
            return f"hash({column})"
        return f"hash(encode({column}{'' if data_type == 'VARCHAR' else '::varchar'}))"

    def format_combined_hash(self, hashes: Sequence[str]) -> str:
        return f"hash(hash({', '.join(hashes)}))"

    def format_stable_hash(self, columns: Sequence[str]) -> str:
        texts = [f"{column}::varchar" for column in columns]
        fields = [f"coalesce(strlen({text}) || ':' || {text}, '-')" for text in texts]
        return f"md5_number_lower(concat({', '.join(fields)}))"

    def format_non_null_count(self, column: str) -> str:
        return f"count({column})"

    def format_distinct_lower_bound(
        self, column: str, data_type: str, row_count: int
    ) -> str | None:
        """Count distinct low bits in a bitmap, which is ten times as fast as a hash table."""
        if row_count > MAX_BITMAP_BITS or not _BITMAP_TYPE.fullmatch(data_type):
            return None
        mask = min(4 << row_count.bit_length(), MAX_BITMAP_BITS) - 1
        return f"bit_count(bitstring_agg({column} & {mask}, 0, {mask}))"


DIALECT = DuckDBDialect(
    sqlglot_name="duckdb",
    requires_subquery_alias=False,
    volatile_functions=VOLATILE_FUNCTIONS
    | {"get_current_time", "get_current_timestamp", "current_localtime", "getvariable", "ago"}
    | {"current_localtimestamp", "current_setting", "txid_current", "getenv", "uuidv4", "uuidv7"},
    date_functions=frozenset({"current_date", "today"}),
    catalog_view_prefixes=("duckdb_", "pg_", "pragma_", "sqlite_"),
    has_file_table_names=True,
    file_sample_size=32,  # for JSON; 10 for CSV, and 1 for Parquet
    file_sampling_options=frozenset({"union_by_name", "files_to_sniff", "maximum_sample_files"}),
)
quote_identifier, quote_string = DIALECT.quote_identifier, DIALECT.quote_string
format_relation = DIALECT.format_relation


def survives_rollback(sql: str, keyword: str) -> bool:
    """Return True for a read or a file export, which must not be replayed."""
    return keyword in _READ_KEYWORDS or (keyword == "copy" and bool(_FILE_EXPORT.search(sql)))


def parse_ddl_target(sql: str) -> tuple[str, list[str]]:
    """Return the object type and name parts of a CREATE or ALTER, unless it is temporary."""
    tokens = (text for text, _ in DIALECT.tokenize(sql) if text.lower() not in _DDL_MODIFIERS)
    if next(tokens, "").lower() not in ("create", "alter"):
        return "", []
    object_type = next(tokens, "").lower()
    if object_type in ("temp", "temporary", "local"):
        return "", []
    name = [next(tokens, "")]
    while next(tokens, "") == ".":
        name.append(next(tokens, ""))
    return object_type, name
