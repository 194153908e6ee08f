"""Drops the indexes that no record uses, and the deltas that every reader has applied."""

import contextlib
from collections import defaultdict

from mkgen.database.database import Database
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.model.relation_name import RelationName
from mkgen.state.refresh_record import TABLE_PREFIX
lazy from mkgen.refresh.deltas import find_delta_chain


def drop_unused_tables(database: Database) -> None:
    """Call this when no node is running."""
    marker = f".{RECORDS_SCHEMA}.{TABLE_PREFIX}"
    has_tables = database.applied_deltas or any(marker in key for key in database.catalog.relations)
    if not has_tables or database.connections.is_cancelled:
        return
    database.records.flush()
    owners = _map_table_owners(database)
    with contextlib.closing(database.engine.connect()) as connection:
        pattern = RelationName("", RECORDS_SCHEMA, "")
        for name, _ in database.engine.catalog.list_relations(connection, pattern):
            is_ours = name.identifier.startswith(TABLE_PREFIX)
            # A record from before the database was renamed or copied is never used again.
            key, database_name = owners.get(name.identifier, ""), name.database.lower()
            is_used = key.startswith(f"{database_name}.") or key.lower().endswith(
                f" {database_name}"
            )
            if is_ours and not is_used and database.records.is_writable(name.database):
                connection.begin()
                connection.execute(f"drop table {connection.dialect.format_relation(name)}")
        connection.commit()


def _map_table_owners(database: Database) -> dict[str, str]:
    """Return, by the name of each table that is still needed, the key of its record."""
    plan, managed_nodes = database.plan, database.usage.managed_nodes
    records = [(r, r.refresh) for r in database.records.list_records() if r.refresh]
    reader_digests = defaultdict[str, set[str]](set)
    for record, refresh in records:
        for key, digest in refresh.table_digests.items() if record.key in managed_nodes else ():
            reader_digests[key].add(digest)
    owners: dict[str, str] = {}
    for record, refresh in records:
        deltas = refresh.deltas
        if deltas and record.key in managed_nodes:
            last_digest = deltas[-1].new_digest
            chains = (find_delta_chain(deltas, d, last_digest) for d in reader_digests[record.key])
            deltas = deltas[len(deltas) - max(map(len, chains), default=0) :]
        # The table of a deleted model remains until `prune` drops it, but a test leaves nothing.
        is_deleted = (
            record.node_id not in plan.nodes and record.node_id.split(".")[1] in plan.packages
        )
        if not (record.status and is_deleted):
            owners |= dict.fromkeys([*refresh.indexes, *(d.table for d in deltas)], record.key)
    return owners
