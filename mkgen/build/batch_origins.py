"""Distinguishes a new batch from the last one when the columns that an append selects are equal.

An origin is a table or file pattern that the append reads, directly or through views. Its rows are
compared only under an equal layout, so that a new column or engine version is not a new batch.
"""

import contextlib
from functools import partial

from mkgen.context.node_context import NodeContext
from mkgen.errors import DatabaseError
from mkgen.graph.order import find_reachable
from mkgen.materializations.registry import get_built_in_properties
from mkgen.model.node import Node
from mkgen.staleness.input_collector import InputCollector, InputDepth
from mkgen.state.build_record import BatchOrigin, BatchOrigins, BuildRecord
from mkgen.state.fingerprint import compute_fingerprint
from mkgen.state.inputs import InputKey, InputKind
from mkgen.state.stable_digest import compute_stable_digest


def collect_origins(context: NodeContext, collector: InputCollector) -> BatchOrigins | None:
    """If an origin cannot be fingerprinted, mark `collector` as volatile and return None."""
    try:
        with context.connection.isolate_errors(), context.connection.suspend_timeouts():
            return _fingerprint_origins(context, collector)
    except DatabaseError:
        context.database.connections.raise_if_cancelled()
        collector.mark_volatile("has an input that mkgen cannot inspect")
        return None


def _fingerprint_origins(context: NodeContext, collector: InputCollector) -> BatchOrigins:
    database = context.database
    origins = {}
    for key, name in collector.opaque_views.items():
        schema, source = context.session.get_schema(name), context.session.format_scan_source(name)
        rows = compute_fingerprint(context.connection, source, schema).compute_digest()
        layout = compute_stable_digest(database.settings["version"], schema)
        origins[key] = BatchOrigin(layout, rows, "", upstream=rows)
    for key, name in collector.tables.items():
        owner = database.usage.managed_nodes.get(key)
        if owner and owner.resource_type == "seed":  # it is corrected in place, and has no batches
            continue
        compiled = owner and database.plan.compiled.get(owner.unique_id)
        sql_digest = compiled and compiled.analysis.digest
        fingerprint = context.session.get_content_fingerprint(name)
        layout = compute_stable_digest(database.settings["version"], fingerprint.schema, sql_digest)
        rows = fingerprint.compute_digest(includes_order=False)
        origins[key] = BatchOrigin(layout, rows, "", _compute_upstream_digest(context, key))
    for pattern in collector.file_patterns:
        paths = database.input_snapshot.list_files(f"glob:{pattern}")
        content = _compute_content_digest(context, collector, pattern)
        scan_files = partial(_scan_files, context, pattern, content)
        layout, rows = database.get_or_compute((pattern, tuple(paths), content), scan_files)
        origins[pattern] = BatchOrigin(layout, rows, compute_stable_digest(paths), upstream=rows)
    return origins


def find_changed_origin(record: BuildRecord, origins: BatchOrigins | None) -> str | None:
    """Return an origin whose rows differ from those that `record` was built from."""
    for key, new in (origins or {}).items():
        old = (record.origins or {}).get(key, new)
        if old.layout == new.layout and old.rows != new.rows and old.upstream != new.upstream:
            return key
    return None


def find_redelivered_input(
    context: NodeContext, record: BuildRecord, origins: BatchOrigins
) -> str | None:
    """Return an input that was delivered or built again, and may be a batch equal to the last."""
    if record.origins is None:
        return None
    plan, database = context.plan, context.database
    for key, new in origins.items():
        if old := record.origins.get(key):
            is_reloaded = (old.layout, old.rows) != (new.layout, new.rows)
            is_external = key not in database.usage.managed_nodes
            if old.file_names != new.file_names or (is_external and is_reloaded):
                return key
    for unique_id in sorted(find_reachable(plan.parents, plan.parents[context.node.unique_id])):
        ancestor = plan.nodes[unique_id]
        built = database.records.get(ancestor.relation.key)
        is_rebuilt = built and built.node_id == unique_id and built.written_at > record.written_at
        if is_rebuilt and get_built_in_properties(ancestor).stores_rows:
            return ancestor.label
    return None


def _compute_content_digest(context: NodeContext, collector: InputCollector, pattern: str) -> str:
    paths = context.database.input_snapshot.list_files(f"glob:{pattern}")
    return compute_stable_digest(sorted(collector.observe_key(f"file:{path}") for path in paths))


def _scan_files(context: NodeContext, pattern: str, content_digest: str) -> tuple[str, str]:
    """Return the digests of the files' layout and rows."""
    source = context.dialect.quote_string(pattern)
    # On a separate connection, since this fails for a file that needs reader options.
    with contextlib.suppress(DatabaseError), context.database.connections.connect() as connection:
        schema = connection.describe_query(f"select * from {source}")
        layout = compute_stable_digest(context.database.settings["version"], schema)
        return layout, compute_fingerprint(connection, source, schema).compute_digest()
    return "", content_digest


def _compute_upstream_digest(context: NodeContext, table_key: str) -> str:
    """Covers the data that a table model is derived from. Ignores SQL, seeds and `now()`."""
    keys = [table_key]
    digests = {}
    for key in keys:
        owner = context.database.usage.managed_nodes.get(key)
        entry = context.session.find_relation(key)
        if owner and (collector := _collect_model_inputs(context, owner)):
            keys += [parent_key for parent_key in collector.tables if parent_key not in keys]
            for pattern in collector.file_patterns:
                digests[pattern] = _compute_content_digest(context, collector, pattern)
            if date := collector.inputs.get(InputKey(InputKind.DATE)):
                digests[InputKind.DATE] = str(date)
        elif entry and not (owner and owner.resource_type == "seed"):
            fingerprint = context.session.get_content_fingerprint(entry[0])
            digests[key] = fingerprint.compute_digest(includes_order=False)
    return compute_stable_digest(sorted(digests.values()))


def _collect_model_inputs(context: NodeContext, node: Node) -> InputCollector | None:
    """Return None if the rows of `node` may come from more than the tables and files in its SQL."""
    compiled = context.plan.compiled.get(node.unique_id)
    has_other_sql = node.config.get("pre-hook") or node.config.get("sql_header")
    if not compiled or has_other_sql or not get_built_in_properties(node).tests_before_commit:
        return None
    collector = InputCollector(context.session, InputDepth.ROWS, node.relation.key)
    collector.add_query(compiled.analysis)
    volatility = collector.volatility
    volatile_functions = context.dialect.volatile_functions
    return collector if not volatility or volatility.function_name in volatile_functions else None
