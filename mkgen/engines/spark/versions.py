"""Table versions: a table format's last commit, or the list of a plain table's files."""

import itertools
import re
from collections.abc import Sequence

from mkgen.engines.catalog import ChangeDetector
from mkgen.engines.connection import Connection
from mkgen.engines.spark.catalog import SparkCatalog
from mkgen.engines.spark.dialect import format_relation, quote_string
from mkgen.engines.spark.metadata import RelationInfo, describe_relation
from mkgen.errors import DatabaseError
from mkgen.model.relation_name import RelationName
from mkgen.util.digests import compute_digest

FILE_BATCH_SIZE = 30  # tables in one query
_FILE_FORMATS = ("parquet", "orc")  # their row counts are in the footers
# Every Iceberg commit writes a new metadata file. The Hive metastore also has a copy of the
# snapshot id, which not every writer updates. Spark may redact either value.
_METADATA_FILE = re.compile(r"[\[ ]metadata_location=[^,]*metadata\.json")
_SNAPSHOT_ID = re.compile(r"[\[ ,]current-snapshot-id=(-?\d+|none)")
_UNSTABLE_FIELD = re.compile(r"(?m)^(Last Access|Statistics): .*")


class SparkChangeDetector(ChangeDetector):
    """Each version also covers the table's definition, which can change without a write."""

    def __init__(self, catalog: SparkCatalog) -> None:
        self._catalog = catalog

    def get_versions(self, connection: Connection, tables: list[RelationName]) -> dict[str, str]:
        try:
            infos = self._catalog.describe_relations(connection, tables)
        except DatabaseError:
            return {}
        tokens = {info.name.key: _fetch_commit_token(connection, info) for info in infos}
        # A column named `_metadata` hides the one that describes a row's file.
        names = [
            info.name
            for info in infos
            if info.provider in _FILE_FORMATS and "|-- _metadata:" not in info.details.lower()
        ]
        for batch in itertools.batched(names, FILE_BATCH_SIZE, strict=False):
            tokens |= _fetch_file_digests(connection, batch)
        return {
            info.name.key: compute_digest(token, _UNSTABLE_FIELD.sub("", info.details))
            for info in infos
            if (token := tokens[info.name.key])
        }


def _fetch_commit_token(connection: Connection, info: RelationInfo) -> str | None:
    try:
        if info.provider == "delta":
            sql = f"describe history {format_relation(info.name)} limit 1"
            return str([row[:2] for row in connection.execute(sql).rows])  # version, timestamp
        if info.provider != "iceberg":
            return None
        properties = info.get_field("Table Properties")
        if match := _METADATA_FILE.search(properties):
            return match[0]
        if "metadata_location=" in properties:
            properties = describe_relation(connection, info.name).get_field("Table Properties")
    except DatabaseError:
        return None
    return match[0] if (match := _SNAPSHOT_ID.search(properties)) else None


def _fetch_file_digests(connection: Connection, tables: Sequence[RelationName]) -> dict[str, str]:
    """Digest the path, size and modification time of each file. No column is read.

    The metastore cannot tell: files may be added to a directory without it.
    """
    file_hash = (
        "xxhash64(_metadata.file_path, _metadata.file_size, _metadata.file_modification_time)"
    )
    files = " union all ".join(
        f"select {quote_string(table.key)} as name, {file_hash} as file_hash"
        f" from {format_relation(table)}"
        for table in tables
    )
    totals = "count(*), bit_xor(file_hash)"
    sql = f"select name, {totals} from (select distinct * from ({files})) group by name"
    try:
        digests = {name: str(values) for name, *values in connection.execute(sql).rows}
    except DatabaseError:  # this user cannot read one of the tables
        results = [_fetch_file_digests(connection, [table]) for table in tables if len(tables) > 1]
        return {key: digest for result in results for key, digest in result.items()}
    return {table.key: digests.get(table.key, "no rows") for table in tables}
