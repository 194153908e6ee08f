"""Detects writes from a table's metadata, without reading its rows.

A version consists of `creationTime`, `lastModifiedTime` and `numRows`. Some tables change while
those do not. Such a table gets a version that never repeats, so it counts as changed.
"""

import contextlib
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from mkgen.engines.bigquery.api import ApiError, map_concurrently
from mkgen.engines.bigquery.catalog import format_unrestricted_source, group_by_dataset
from mkgen.engines.bigquery.staging import BigQueryConnection, require_bigquery
from mkgen.engines.bigquery.table_config import PARTITION_ID_LENGTHS
from mkgen.engines.catalog import ChangeDetector, TableSize
from mkgen.engines.connection import Connection
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName

UNKNOWN_BYTE_COUNT = 2**63  # too large to be scanned
MAX_TABLES_PER_QUERY = 100  # BigQuery's limit is 1,000
_VERSION_KEYS = ("creationTime", "lastModifiedTime", "numRows")
# Streamed rows are not in `numRows`, a table with `maxStaleness` changes as time passes, and the
# `lastModifiedTime` of an Iceberg table may lag behind its rows.
_UNTRACKED_KEYS = ("streamingBuffer", "maxStaleness", "biglakeConfiguration")


class BigQueryChangeDetector(ChangeDetector):
    def __init__(self, is_managed: Callable[[str], bool]) -> None:
        self._is_managed = is_managed

    def get_versions(self, connection: Connection, tables: list[RelationName]) -> dict[str, str]:
        """Only a table's own resource shows a streaming buffer; `__TABLES__` does not."""
        connection = require_bigquery(connection)
        pairs = zip(tables, map_concurrently(connection.api.read_table, tables), strict=True)
        resources = {name: table for name, table in pairs if _get_size(table)}
        sources = [name for name in resources if not self._is_managed(name.key)]
        untracked = {name for name, table in resources.items() if _changes_silently(table)}
        untracked |= {name for name in sources if _is_untracked_source(resources[name])}
        sources = [name for name in sources if name not in untracked]
        for names in group_by_dataset(sources).values():
            untracked |= _find_filtered_tables(connection, {n: resources[n] for n in names})
        return {
            name.key: os.urandom(16).hex() if name in untracked else _format_version(table)
            for name, table in resources.items()
        }

    def get_table_size(self, connection: Connection, table: RelationName) -> TableSize | None:
        connection = require_bigquery(connection)
        return _get_size(connection.api.read_table(connection.resolve_name(table)))


def _get_size(table: JsonDict) -> TableSize | None:
    """Return None for a table without rows or bytes: scanning it is free, and proves that."""
    row_count, byte_count = (int(table.get(key) or 0) for key in ("numRows", "numBytes"))
    if table and (table.get("type") == "EXTERNAL" or "numBytes" not in table):
        return TableSize(row_count, UNKNOWN_BYTE_COUNT)
    byte_count += int(table.get("streamingBuffer", {}).get("estimatedBytes") or 0)
    row_count += int(table.get("streamingBuffer", {}).get("estimatedRows") or 0)
    return TableSize(row_count, byte_count) if row_count and byte_count else None


def _changes_silently(table: JsonDict) -> bool:
    is_stored = table.get("type") in ("TABLE", "SNAPSHOT")
    has_statistics = "numBytes" in table and int(table.get("lastModifiedTime") or 0)
    return not (is_stored and has_statistics) or not table.keys().isdisjoint(_UNTRACKED_KEYS)


def _is_untracked_source(table: JsonDict) -> bool:
    """Change data capture needs a primary key. Queries see its upserts before they are stored."""
    has_primary_key = "primaryKey" in table.get("tableConstraints", {})
    return has_primary_key or _has_column_policy(table.get("schema", {}))


def _has_column_policy(parent: JsonDict) -> bool:
    """`parent` is a schema or a field. A policy may mask values, depending on the user."""
    return any(
        field.get("policyTags", {}).get("names")
        or field.get("dataPolicies")
        or field.get("dataPolicyList")
        or _has_column_policy(field)
        for field in parent.get("fields", ())
    )


def _format_version(table: JsonDict) -> str:
    """An expired partition disappears from queries before its deletion modifies the table."""
    parts = [str(table.get(key)) for key in _VERSION_KEYS]
    partitioning = table.get("timePartitioning", {})
    if lifetime := int(partitioning.get("expirationMs") or 0):
        oldest_time = datetime.now(UTC) - timedelta(milliseconds=lifetime)
        length = PARTITION_ID_LENGTHS[partitioning.get("type", "DAY").lower()]
        parts.append(oldest_time.strftime("%Y%m%d%H")[:length])
    return " ".join(parts)


def _find_filtered_tables(
    connection: BigQueryConnection, tables: dict[RelationName, JsonDict]
) -> set[RelationName]:
    """Return those with row access policies or masked columns, whose effect depends on the user.

    Listing policies needs more than read access. A dry run does not, and is free. It reports no
    bytes for a table with a row access policy, whereas each of `tables` has some.
    """
    if len(tables) <= MAX_TABLES_PER_QUERY:
        sources = (format_unrestricted_source(*item) for item in tables.items())
        sql = " union all ".join(f"select to_json_string(t) from {s} as t" for s in sources)
        with contextlib.suppress(ApiError):
            job = connection.inner.run_dry(sql)
            statistics = job._properties.get("statistics", {})
            is_filtered = statistics.get("rowLevelSecurityStatistics", {}).get(
                "rowLevelSecurityApplied"
            ) or statistics.get("dataMaskingStatistics", {}).get("dataMaskingApplied")
            total_bytes = sum(int(table["numBytes"]) for table in tables.values())
            min_bytes = total_bytes if len(tables) > 1 else 1
            if not is_filtered and (job.total_bytes_processed or 0) >= min_bytes:
                return set()
    if len(tables) == 1:
        return set(tables)
    items = list(tables.items())
    halves = (items[: len(items) // 2], items[len(items) // 2 :])
    return {name for half in halves for name in _find_filtered_tables(connection, dict(half))}
