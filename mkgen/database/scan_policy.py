"""Decides which tables are identified by their versions instead of by their rows.

On an engine that bills scans, a fingerprint pays off only by sparing a table's readers when its
content has not changed. That is too rare for a large table, and impossible without readers.
"""

import os

from mkgen.database.database import Database
from mkgen.engines.connection import Connection
from mkgen.model.relation_name import RelationName
from mkgen.state.fingerprint import Fingerprint

MAX_SCANNED_BYTES = 100 * 2**20
_REPEATABLE_MATERIALIZATIONS = ("table", "seed", "snapshot", "materialized_view")


def identify_without_scan(
    database: Database, connection: Connection, name: RelationName, is_being_built: bool
) -> Fingerprint | None:
    """Return None if the table must be scanned, as it must if it has no version."""
    node = database.usage.managed_nodes.get(name.key)
    if not _is_repeatable(database, name):
        return None
    size = database.engine.change_detector.get_table_size(connection, name)
    has_readers = node is None or node.unique_id in database.usage.ids_with_readers
    if size is None or (has_readers and size.byte_count <= MAX_SCANNED_BYTES):
        return None
    return identify_by_version(database, connection, name, is_being_built, size.row_count)


def identify_by_version(
    database: Database,
    connection: Connection,
    name: RelationName,
    is_being_built: bool,
    row_count: int,
) -> Fingerprint | None:
    """A new table gets its version at the commit, and `StoredFingerprints` links the two."""
    if not _is_repeatable(database, name):
        return None
    if is_being_built:
        identity: str | None = os.urandom(16).hex()
    else:
        identity = database.engine.change_detector.get_versions(connection, [name]).get(name.key)
    if not identity:
        return None
    schema = database.engine.catalog.get_columns(connection, name)
    return Fingerprint(schema, row_count, {}, None, identity=identity)


def _is_repeatable(database: Database, name: RelationName) -> bool:
    """After a kill, only its content shows whether an append was applied."""
    if (node := database.usage.managed_nodes.get(name.key)) is None:
        return True
    materialization = node.config.get("materialized")
    if materialization != "incremental":
        return materialization in _REPEATABLE_MATERIALIZATIONS
    strategy = (
        node.config.get("incremental_strategy")
        or database.capabilities.default_incremental_strategy
    )
    is_keyed = strategy in ("merge", "delete+insert") and node.config.get("unique_key")
    return bool(is_keyed) or strategy in ("microbatch", "insert_overwrite")
