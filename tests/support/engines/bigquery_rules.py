"""What BigQuery documents about a statement: whether it is valid, and the metadata that it sets."""

import re
import time

lazy import sqlglot
lazy from sqlglot import exp

MAX_QUERY_LENGTH = 1024 * 1024
# GoogleSQL has none of these, and the emulator accepts them.
_INVALID_SYNTAX = re.compile(
    r"\(\s*values\b|\) as \w+\(|\bfilter \(|\b(except|intersect) (all\b|select\b)|::|\btry_cast\b"
    r"|\b(varchar|double precision)\b|as text\)|\bas (string|numeric|decimal)\(\d"
    r"|\b(where|on|or|and) [\w.`]+ = null\b|^(update|delete)\b(?!.*\bwhere\b)"
    r"|^alter view .* rename\b|\bbegin transaction\b.*\bcreate (or replace )?table\b",
    re.DOTALL,
)
_LITERAL_OR_COMMENT = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|--.*|/\*(?s:.*?)\*/""")
# BigQuery prunes no partitions by a column in one of these.
_UNPRUNABLE_EXPRESSION = re.compile(r"datetime_trunc\([^)]*\)|\(\S+ - mod\(.*?, \d+\)\)")
LAYOUT_KEYS = ("timePartitioning", "rangePartitioning", "clustering")


def find_syntax_error(sql):
    if len(sql) > MAX_QUERY_LENGTH:
        return "The query is too large."
    match = _INVALID_SYNTAX.search(_LITERAL_OR_COMMENT.sub("''", sql).lower().strip())
    return match and f"Syntax error: Unexpected {match[0][:40]}"


def has_partition_filter(sql, field):
    """A MERGE that deletes unmatched rows needs the filter in that clause."""
    text = _UNPRUNABLE_EXPRESSION.sub("", sql)
    comparison = rf"\b{field}`?(, \w+)?\)*\s*([<=>]|(is|in|between)\b)"
    clause = "by source" if "by source" in text else "where|on"
    return bool(re.search(rf"(?s)\b({clause})\b.*{comparison}", text))


def add_error_position(message, sql):
    """BigQuery reports the line and the column of an unknown name."""
    if not (match := re.search(r'Referenced column "(\w+)" (was )?not found', message)):
        return message
    lines = sql[: sql.find(match[1])].split("\n")
    return f"Unrecognized name: {match[1]} at [{len(lines)}:{len(lines[-1]) + 1}]"


def get_layout(table):
    layout = {key: dict(table[key]) for key in LAYOUT_KEYS if key in table}
    layout.get("timePartitioning", {}).pop("expirationMs", None)
    return layout


def parse_metadata(sql):
    """Return the fields of a table's resource that a CREATE statement sets."""
    properties = sqlglot.parse_one(sql, "bigquery").args.get("properties")
    table = {}
    for item in properties.expressions if properties else ():
        if isinstance(item, exp.PartitionedByProperty):
            table |= _parse_partitioning(item.this.sql("bigquery").replace("`", ""))
        elif item.key in ("cluster", "clusterproperty"):
            table["clustering"] = {
                "fields": [column.name for column in item.find_all(exp.Identifier)]
            }
        elif type(item) is exp.Property:
            _apply_option(table, item.name.lower(), item.args["value"])
    return table


def _parse_partitioning(text):
    if match := re.fullmatch(r"(?i)range_bucket\((\w+), GENERATE_ARRAY\((.*)\)\)", text):
        bounds = dict(zip(("start", "end", "interval"), match[2].split(", "), strict=True))
        return {"rangePartitioning": {"field": match[1], "range": bounds}}
    field, unit = re.fullmatch(r"(?:\w+\()?(\w+)(?:, (\w+))?\)?", text).groups()
    column = {} if field.upper() == "_PARTITIONTIME" else {"field": field}
    return {"timePartitioning": {"type": (unit or "day").upper()} | column}


def _apply_option(table, name, value):
    if name == "labels":
        table["labels"] = {k.name: v.name for k, v in (p.expressions for p in value.expressions)}
    elif name == "kms_key_name":
        table["encryptionConfiguration"] = {"kmsKeyName": value.name}
    elif name == "require_partition_filter":
        table["requirePartitionFilter"] = value.this
    elif name == "partition_expiration_days":
        table["timePartitioning"]["expirationMs"] = str(int(value.name) * 86_400_000)
    elif name == "expiration_timestamp":
        hours = int(value.find(exp.Literal).name)
        table["expirationTime"] = str(int(time.time() + hours * 3600) * 1000)
