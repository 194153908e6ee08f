"""Determines the columns of every node, with their types and their source columns."""

import contextlib
from typing import NamedTuple

from mkgen.errors import MkgenError
from mkgen.model.node import BUILDABLE_TYPES, EPHEMERAL_PREFIX, JsonDict, Node
from mkgen.query.compiled_sql import CompiledModel
from mkgen.query.read_only_context import ReadOnlyContext
from mkgen.sql.lineage.column_origins import FILE_OWNER, ColumnOrigin, InputRelation, QueryLineage
from mkgen.util.process_pool import map_in_chunks
lazy from mkgen.sql.lineage.tracing import trace_lineage

TYPES_WITH_COLUMNS = BUILDABLE_TYPES - {"function"} | {"source"}
_METADATA = ColumnOrigin(is_computed=True)  # the origin of a column that a snapshot adds
type _TraceArguments = tuple[str, str, dict[tuple[str, ...], InputRelation]]


class Column(NamedTuple):
    name: str
    data_type: str = ""  # empty until the node is built
    origin: ColumnOrigin = ColumnOrigin()


class NodeColumns(NamedTuple):
    by_name: dict[str, Column]  # keyed by lowercase name
    is_complete: bool
    lineage_error: str = ""  # why the lineage of some or all columns is unknown


def trace_columns(
    reader: ReadOnlyContext, catalog: JsonDict, models: dict[str, CompiledModel]
) -> dict[str, NodeColumns]:
    """The owner of a source column is a node ID, `FILE_OWNER` or an unmanaged relation's name."""
    nodes = {i: n for i, n in reader.nodes.items() if n.resource_type in TYPES_WITH_COLUMNS}
    built = {node_id: _get_built_columns(reader, catalog, node) for node_id, node in nodes.items()}
    columns = {node_id: NodeColumns(by_name, bool(by_name)) for node_id, by_name in built.items()}
    # Fill the cache in parallel: most parents still have the columns that they were built with.
    sql_ids = [i for i in models if models[i].sql and i in nodes]
    ready_ids = [i for i in sql_ids if all(map(built.get, reader.plan.parents[i]))]
    calls = [_build_arguments(reader, nodes[i], models[i], columns) for i in ready_ids]
    _trace_cached(reader, calls)
    for node_id, node in nodes.items():
        lineage = None
        if model := models.get(node_id):
            lineage = QueryLineage(incomplete_reason=model.missing_reason)
            if model.sql:
                [lineage] = _trace_cached(reader, [_build_arguments(reader, node, model, columns)])
            is_stale = node_id in reader.pending_nodes
            columns[node_id] = _merge_columns(node, lineage, built[node_id], is_stale)
        if not columns[node_id].is_complete:
            for name in node.properties.get("columns") or {}:
                origin = lineage.get_origin(name.lower()) if lineage else ColumnOrigin()
                columns[node_id].by_name.setdefault(name.lower(), Column(name, "", origin))
    # A node that is not built has at least the columns that its children reference.
    for column in (c for child in reversed(columns.values()) for c in child.by_name.values()):
        for owner, name in sorted(column.origin.inputs):
            if (parent := columns.get(owner)) and name not in parent.by_name:
                origin = ColumnOrigin(incomplete_reason=parent.lineage_error)
                parent.by_name[name] = Column(name, "", origin)
    return columns


def format_external_owner(owner: str) -> str:
    return "a file or function" if owner == FILE_OWNER else owner


def _get_built_columns(reader: ReadOnlyContext, catalog: JsonDict, node: Node) -> dict[str, Column]:
    database, types = reader.database, {}
    if entry := catalog["sources" if node.is_source else "nodes"].get(node.unique_id):
        types = {name: column["type"] for name, column in entry["columns"].items()}
    elif external_sql := node.properties.get("external_sql"):
        query = f"select * from {external_sql}"
        # Describing a local file is fast. Remote files are volatile, and are never accessed.
        if not database.analyze_sql(query).volatile_reason:
            with contextlib.suppress(MkgenError), database.connections.connect() as connection:
                types = dict(connection.describe_query(query))
    return {name.lower(): Column(name, data_type) for name, data_type in types.items()}


def _build_arguments(
    reader: ReadOnlyContext, node: Node, model: CompiledModel, columns: dict[str, NodeColumns]
) -> _TraceArguments:
    def describe_relation(owner: str) -> InputRelation:
        is_complete = owner in columns and columns[owner].is_complete
        return InputRelation(owner, tuple(columns[owner].by_name) if is_complete else None)

    parents = [reader.plan.nodes[parent_id] for parent_id in reader.plan.parents[node.unique_id]]
    # If a source and a model share a relation, the SQL refers to the source.
    candidates = sorted((node, *parents), key=lambda other: other.is_source)
    owners = {candidate.relation.key: candidate.unique_id for candidate in candidates}
    sql, dialect, relations = model.sql, reader.database.engine.dialect, {}
    for parts in model.analysis.relations:
        matches = filter(None, map(owners.get, reader.database.list_candidate_keys(parts)))
        relations[parts] = describe_relation(next(matches, ".".join(parts)))
    for parent in parents:
        if parent.is_ephemeral:
            cte_name = (EPHEMERAL_PREFIX + parent.relation.identifier).lower()
            relations[cte_name,] = describe_relation(parent.unique_id)
        elif external_sql := parent.properties.get("external_sql"):
            sql = sql.replace(external_sql, dialect.quote_identifier(parent.unique_id))
            relations[parent.unique_id.lower(),] = describe_relation(parent.unique_id)
    return sql, dialect.sqlglot_name, relations


def _trace_cached(reader: ReadOnlyContext, calls: list[_TraceArguments]) -> list[QueryLineage]:
    """A result stays cached while the SQL and the columns of its inputs are unchanged."""
    cache = reader.project.parse_cache
    keys = [f"{dialect} {relations!r}\n{sql}" for sql, dialect, relations in calls]
    by_key = dict(zip(keys, calls, strict=True))
    misses = [key for key in by_key if cache.get_value("lineage", key) is None]
    for chunk in map_in_chunks(lambda part: {k: trace_lineage(*by_key[k]) for k in part}, misses):
        for key, lineage in chunk.items():
            cache.store_value("lineage", key, lineage, source_text=key)
    return [cache.get_value("lineage", key) for key in keys]


def _merge_columns(
    node: Node, lineage: QueryLineage, built: dict[str, Column], is_stale: bool
) -> NodeColumns:
    """Take the column names from the database if `node` is up to date, else from its SQL."""
    is_traced = not lineage.incomplete_reason
    is_snapshot = node.resource_type == "snapshot"
    built_names = list(built) if is_traced and len(built) == len(lineage.columns) else None
    origins: dict[str, ColumnOrigin] = {}
    for index, (name, origin) in enumerate(lineage.columns):
        if built_names and not (name and is_stale):
            name = built_names[index]
        inputs = frozenset(source for source in origin.inputs if source[0] != node.unique_id)
        origins.setdefault(name or f"column {index + 1}", origin._replace(inputs=inputs))
    documented_names = {name.lower(): name for name in node.properties.get("columns", ())}
    sql_has_all_columns = is_traced and not is_snapshot
    by_name = {}
    for name in origins if not built or (is_stale and sql_has_all_columns) else built:
        is_metadata = is_snapshot and is_traced and name not in dict(lineage.columns)
        origin = origins.get(name) or (_METADATA if is_metadata else lineage.get_origin(name))
        column = built.get(name) or Column(documented_names.get(name, name))
        by_name[name] = Column(column.name, column.data_type, origin)
    error = lineage.incomplete_reason if lineage.default_owner is None or not built else ""
    return NodeColumns(by_name, bool(built) or sql_has_all_columns, error)
