"""Trino's SQL."""

import re
from collections.abc import Sequence

from mkgen.sql.dialect import NULL_HASH, VOLATILE_FUNCTIONS, SqlDialect

MAX_ARGUMENT_COUNT = 100  # Trino's limit is 127
_NESTED_TYPE = re.compile(r"(array|map|row)\(")
_NON_JSON_TYPE = re.compile(r"[(, ](varbinary|time|uuid|interval|char|ipaddress)\b|with time zone")
# As JSON, a VARIANT loses the types of its values.
_OPAQUE_TYPE = re.compile(
    r"(?i)hyperloglog|digest|geometry|geography|bingtile|^json|(^|[(, ])variant([,)]|$)"
)
_ICEBERG_TYPES = {
    r"\b(var)?char\(\d+\)": "varchar",
    r"\b(time|timestamp)\(\d+\)": r"\1(6)",
    r"\b(tiny|small)int(?=[,)]|$)": "integer",
}


class TrinoDialect(SqlDialect):
    def format_value_hash(self, column: str, data_type: str) -> str | None:
        is_nested = _NESTED_TYPE.match(data_type)
        if _OPAQUE_TYPE.search(data_type) or (is_nested and _NON_JSON_TYPE.search(data_type)):
            return None
        if data_type in ("double", "real"):
            column = f"to_ieee754_64({column})"
        elif data_type != "varbinary":
            column = f"to_utf8({self.format_cast_to_text(column, data_type)})"
        return f"coalesce(from_big_endian_64(xxhash64({column})), {NULL_HASH})"

    def format_combined_hash(self, hashes: Sequence[str]) -> str:
        if len(hashes) > MAX_ARGUMENT_COUNT:
            head = self.format_combined_hash(hashes[:MAX_ARGUMENT_COUNT])
            return self.format_combined_hash([head, *hashes[MAX_ARGUMENT_COUNT:]])
        arguments = ", ".join(f"to_big_endian_64({value})" for value in hashes)
        return f"from_big_endian_64(xxhash64(concat({arguments}, X'')))"

    def format_stable_hash(self, columns: Sequence[str]) -> str:
        hashes = [
            f"coalesce(from_big_endian_64(xxhash64(to_utf8(format('%s', {column})))), 0)"
            f" / if({column} is null, 2, 1)"
            for column in columns
        ]
        return self.format_combined_hash(hashes)

    def format_stable_value(self, column: str, data_type: str) -> str:
        return self.format_cast_to_text(column, data_type) if data_type == "variant" else column

    def get_stored_type(self, data_type: str) -> str:
        for pattern, iceberg_type in _ICEBERG_TYPES.items():
            data_type = re.sub(pattern, iceberg_type, data_type)
        return data_type

    def format_hash_sum(self, row_hash: str) -> str:
        return f"sum(cast({row_hash} as decimal(38, 0)))"

    def format_cast_to_text(self, column: str, data_type: str) -> str:
        if data_type == "varbinary":
            return f"to_hex({column})"
        is_nested = _NESTED_TYPE.match(data_type)
        if data_type in ("json", "variant") or (is_nested and not _NON_JSON_TYPE.search(data_type)):
            return f"json_format(cast({column} as json))"
        return f"cast({column} as varchar)"

    def format_cast_from_text(self, column: str, data_type: str) -> str:
        if _NESTED_TYPE.match(data_type):
            return f"cast(json_parse({column}) as {data_type})"
        is_binary = data_type == "varbinary"
        return f"from_hex({column})" if is_binary else f"cast({column} as {data_type})"


DIALECT = TrinoDialect(
    sqlglot_name="trino",
    timestamp_prefix="timestamp ",
    volatile_functions=VOLATILE_FUNCTIONS | {"current_groups", "rand", "shuffle"},
    metadata_table_separator="$",
)
quote_identifier, quote_string = DIALECT.quote_identifier, DIALECT.quote_string
format_relation = DIALECT.format_relation
