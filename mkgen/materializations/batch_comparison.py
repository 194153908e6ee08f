"""Compares a node's batch with the rows that its table already has."""

import contextlib

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations.incremental import ApplyBatch
from mkgen.materializations.incremental_strategy import get_strategy, list_key_expressions


def contains_batch(context: NodeContext) -> bool:
    """Whether the table has every row of the batch. Another tool may have appended it."""
    connection, dialect = context.connection, context.dialect
    sql = context.compiled.sql
    batch_names = {name.lower() for name, _ in connection.describe_query(sql)}
    casts = [
        dialect.format_comparable_cast(dialect.quote_identifier(name), data_type)
        for name, data_type in context.session.get_schema(context.relation)
        if name.lower() in batch_names
    ]
    if len(casts) < len(batch_names):
        return False
    names = [f"c{index}" for index in range(len(casts))]
    select = f"select {', '.join(map('{} as {}'.format, casts, names, strict=True))} from"
    table = context.session.format_scan_source(context.relation)
    new_rows, old_rows = f"{select} (\n{sql}\n) as batch", f"{select} {table}"
    missing_rows = dialect.format_except_all(new_rows, old_rows, names)
    return not connection.execute(f"select 1 from ({missing_rows}) as missing limit 1").rows


def is_batch_redundant(context: NodeContext) -> bool:
    """Whether applying the batch would leave the table unchanged. Commits nothing."""
    session, name = context.session, context.relation
    strategy = get_strategy(context)
    batch = f"(\n{context.compiled.sql}\n) as batch"
    if not context.connection.execute(f"select 1 from {batch} limit 1").rows:
        return True
    if not strategy.replaces_by_key:
        return False
    capabilities = context.database.capabilities
    if capabilities.bills_scans or not capabilities.is_transactional:
        is_plain = strategy.is_predictable and not strategy.predicates
        return is_plain and _equals_rows_with_its_keys(context, batch)
    old_digest = session.get_fingerprint(name).compute_digest()
    try:
        ApplyBatch(context.compiled.sql, strategy).execute_write(context)
        return session.get_fingerprint(name, is_ordered=False).compute_digest() == old_digest
    finally:
        with contextlib.suppress(MkgenError):
            session.rollback()


def _equals_rows_with_its_keys(context: NodeContext, batch: str) -> bool:
    connection = context.connection
    keys = ", ".join(list_key_expressions(context))
    table = context.session.format_scan_source(context.relation)
    key, columns = context.dialect.format_composite_key(keys)
    matched_count = f"(select count(*) from {table} where {key} in (select {columns} from {batch}))"
    sql = f"select {matched_count}, count(*), count(distinct {key}) from {batch}"
    if len(set(connection.execute(sql).rows[0])) > 1:
        return False
    table_names = dict(context.session.get_schema(context.relation)).keys()
    batch_names = dict(connection.describe_query(context.compiled.sql)).keys()
    return table_names == batch_names and contains_batch(context)
