"""`mkgen verify`: decides whether a table can be compared with its SQL, and words the result."""

import enum
import re
from itertools import chain
from typing import NamedTuple

from mkgen.build.staleness_check import StalenessResult, check_staleness, create_node_state
from mkgen.context.node_context import NodeContext
from mkgen.database.read_only import WriteAttempt
from mkgen.database.write_log import ANY_KEY
from mkgen.errors import DatabaseError, MkgenError
from mkgen.maintenance.row_multisets import compare_multisets
from mkgen.materializations.registry import get_materialization
from mkgen.materializations.table import Table
from mkgen.model.command_hints import format_mkgen_command, get_selector
from mkgen.model.configs import list_hook_sql
from mkgen.model.node import Node
from mkgen.model.node_config import RerunPolicy
from mkgen.model.relation_name import RelationType
from mkgen.query.read_only_context import ReadOnlyContext, prepare_query
from mkgen.sql.dialect import Schema
from mkgen.staleness.decision import Action, OutputState, decide_rebuild
from mkgen.staleness.outputs import is_output_modified
from mkgen.staleness.reasons import format_reason
from mkgen.state.build_record import RecordState
from mkgen.state.inputs import InputKind, diff_inputs
from mkgen.util.text_tables import format_count, format_name_list
lazy from mkgen.maintenance import nondeterminism, sort_order

_MODIFIED = "it was modified outside its build"
_WRITE_PREFIX = r"\b(?:update|(?:insert|merge)\s+into|delete\s+from|truncate|alter\s+table)\s+"


class Status(enum.Enum):
    """A value follows the node's name in the output."""

    EQUAL = "matches"
    DIFFERENT = "differs"
    FAILED = "failed"
    STALE = "is out of date"
    SKIPPED = "is not compared"


class Verification(NamedTuple):
    status: Status
    detail: str  # never contains a row's values


def verify_node(reader: ReadOnlyContext, node: Node) -> Verification:
    if reason := _describe_unsupported_node(node):
        return Verification(Status.SKIPPED, reason)
    if not reader.is_built(node):
        return Verification(Status.SKIPPED, f"it is not built; {reader.format_build_hint(node)}")
    with reader.open_node(node) as context:
        try:
            return _verify_table(reader, context)
        except WriteAttempt:
            return Verification(Status.SKIPPED, "its Jinja writes to the database")
        except MkgenError:
            reader.database.connections.raise_if_cancelled()
            if reader.find_pending_ancestors(reader.plan.parents[node.unique_id]):
                return Verification(Status.SKIPPED, "it cannot be checked until its parents run")
            return _describe_failure(reader, node)


def _describe_unsupported_node(node: Node) -> str | None:
    if node.resource_type == "snapshot":
        return "a snapshot's rows depend on its earlier runs"
    if node.resource_type != "model":
        return f"it is a {node.resource_type.replace('_', ' ')}, not a table model"
    if node.language != "sql":
        return "it is a Python model, which may have side effects"
    if node.materialized == "incremental":
        return "an incremental model's rows depend on its earlier runs"
    if node.materialized != "table":
        return f"it is materialized as '{node.materialized}', not as 'table'"
    return None


def _verify_table(reader: ReadOnlyContext, context: NodeContext) -> Verification:
    materialization = get_materialization(context.run, context.node)
    if not isinstance(materialization, Table):
        return Verification(Status.SKIPPED, "the project overrides the materialization 'table'")
    if context.existing_type is not RelationType.TABLE:
        return Verification(Status.STALE, "its relation is not a table")
    context = materialization.compile_node(context)
    staleness = check_staleness(context, materialization)
    is_modified = _is_modified(context, staleness)
    if is_modified and (writer := _find_hook_writer(context)):
        return Verification(Status.SKIPPED, f"a hook of {writer.label} modifies it")
    result = _find_obstacle(staleness)
    if result is None:
        result = _run_comparison(reader, context, is_modified)
        # Only a mismatch is excused: most hooks that write, such as CREATE INDEX, change no row.
        if result.status is not Status.EQUAL and (reason := _describe_hooks(context, staleness)):
            result = Verification(Status.SKIPPED, reason)
    if is_modified:
        detail = f"{result.detail}; {_MODIFIED}" if result.status is Status.DIFFERENT else _MODIFIED
        return Verification(Status.DIFFERENT, detail)
    return result


def _is_modified(context: NodeContext, staleness: StalenessResult) -> bool:
    if (record := staleness.record) is None or record.state is not RecordState.COMPLETE:
        return False
    changes = diff_inputs(record.inputs, staleness.collected.collector.inputs)
    # Another version of the engine may compute other hashes.
    is_comparable = all(change.key.kind is not InputKind.ENGINE_VERSION for change in changes)
    return is_comparable and is_output_modified(context.session, context.relation, record)


def _find_obstacle(staleness: StalenessResult) -> Verification | None:
    """Return a result if the table's SQL need not yield the rows that it did in the last build."""
    if volatility := staleness.collected.collector.volatility:
        return Verification(Status.SKIPPED, f"it is volatile: it {volatility.description}")
    if staleness.record:
        state = create_node_state(staleness.collected, staleness.record, OutputState.INTACT)
        state = state._replace(rerun_policy=RerunPolicy.ON_CHANGE)
        if (decision := decide_rebuild(state, staleness.record)).action is not Action.SKIP:
            return Verification(Status.STALE, format_reason(decision))
    return None


def _find_hook_writer(context: NodeContext) -> Node | None:
    """Return another node with a hook that names the table as the target of a write."""
    names = "|".join(map(re.escape, (context.node.name, context.relation.identifier)))
    target = rf"""(?:\{{\{{[^}}]*?['"]|(?:\{{\{{[^}}]*\}}\}}|[\w."])*?)(?<!\w)(?:{names})(?!\w)"""
    pattern = re.compile(_WRITE_PREFIX + target, re.IGNORECASE)
    for node in context.plan.nodes.values():
        texts = [node.code] if node.resource_type == "operation" else list_hook_sql(node)
        if node.unique_id != context.node.unique_id and any(map(pattern.search, texts)):
            return node
    return None


def _describe_hooks(context: NodeContext, staleness: StalenessResult) -> str | None:
    """Return how the node's own hooks, which are not run, may explain a mismatch."""
    preview = staleness.preview
    if not context.has_hooks:
        return None
    if preview.post_statements is None:
        return "it has a hook whose SQL is known only by running it"
    post_writes = {key for s in chain(*preview.post_statements) for key in s.written_keys}
    if not post_writes.isdisjoint({ANY_KEY, context.relation.key}):
        return "its post-hooks modify it"
    input_keys = {ANY_KEY, *staleness.collected.collector.tables}
    has_own_path = preview.search_path != context.engine.catalog.default_search_path
    if preview.staging_sql or has_own_path or input_keys & (post_writes | preview.pre_hook_writes):
        return "its hooks change what its SQL reads"
    return None


def _run_comparison(
    reader: ReadOnlyContext, context: NodeContext, is_modified: bool
) -> Verification:
    try:
        sql = prepare_query(context)
    except DatabaseError:
        raise
    except MkgenError as error:
        return Verification(Status.SKIPPED, error.message)
    try:
        return _compare_table(context, sql, is_modified)
    except DatabaseError:
        reader.database.connections.raise_if_cancelled()
        return _describe_failure(reader, context.node)


def _describe_failure(reader: ReadOnlyContext, node: Node) -> Verification:
    """The error's message is omitted, because it may quote a row's values."""
    selector = get_selector(reader.plan, node)
    command = format_mkgen_command(reader.request, "show", "--select", selector, "--limit=-1")
    return Verification(Status.FAILED, f"its SQL raised an error; `{command}` prints it")


def _compare_table(context: NodeContext, sql: str, is_modified: bool) -> Verification:
    connection = context.connection
    stored_schema = context.session.get_schema(context.relation)
    query_schema = connection.describe_query(sql)
    output_names = [name for name, _ in query_schema]
    if context.config.is_contract_enforced:
        # A build inserts the columns in their declared order, and casts them to the declared types.
        sql = context.call_macro("get_select_subquery", sql)
        sql = _cast_columns(context, sql, dict(stored_schema))
    elif (types := {n: context.dialect.get_stored_type(t) for n, t in query_schema}) != dict(
        query_schema
    ):
        sql = _cast_columns(context, sql, types)
    if mismatch := _describe_schema_mismatch(stored_schema, connection.describe_query(sql)):
        return Verification(Status.DIFFERENT, mismatch)
    ties, has_float_noise = nondeterminism.find_nondeterminism(context)
    table_sql = f"select * from {context.relation_sql}"
    rows = compare_multisets(connection, table_sql, sql, stored_schema, has_float_noise)
    if rows.missing_count or rows.extra_count:
        missing = format_count(rows.missing_count, "missing row")
        detail = f"{missing} and {format_count(rows.extra_count, 'extra row')}"
        detail += f" (in {format_name_list(rows.columns)})" if rows.columns else ""
        causes = [] if is_modified else _list_possible_causes(context, ties)
        return Verification(Status.DIFFERENT, "; ".join([detail, *causes]))
    if not _is_sorted(context, output_names):
        return Verification(Status.DIFFERENT, "its rows are not in the order of its ORDER BY")
    suffix = "" if rows.is_identical else ", within the float tolerance"
    return Verification(Status.EQUAL, format_count(rows.row_count, "row") + suffix)


def _cast_columns(context: NodeContext, sql: str, stored_types: dict[str, str]) -> str:
    quote = context.dialect.quote_identifier
    outputs = [
        f"cast({quote(name)} as {stored_types.get(name, data_type)}) as {quote(name)}"
        for name, data_type in context.connection.describe_query(sql)
    ]
    return f"select {', '.join(outputs)} from (\n{sql}\n) as declared"


def _describe_schema_mismatch(stored: Schema, fresh: Schema) -> str | None:
    if stored == fresh:
        return None
    stored_types, fresh_types = dict(stored), dict(fresh)
    problems = [f"the column {name} is missing" for name in fresh_types if name not in stored_types]
    problems += [f"the column {name} is extra" for name in stored_types if name not in fresh_types]
    problems += [
        f"the column {name} is {data_type}, not {fresh_types[name]}"
        for name, data_type in stored
        if fresh_types.get(name, data_type) != data_type
    ]
    return format_name_list(problems, separator="; ") or "its columns are in another order"


def _list_possible_causes(context: NodeContext, ties: list[str]) -> list[str]:
    causes = [f"ties may be the cause: it uses {format_name_list(ties)}"] if ties else []
    if context.database.records.get(context.relation.key) is None:
        causes.append("it has no build record, so it may only be out of date")
    if context.database.session_settings or context.config.pre_hooks:
        causes.append("any settings that its hooks or on-run-start change were not applied")
    return causes


def _is_sorted(context: NodeContext, names: list[str]) -> bool:
    """Return True also if the order cannot be checked."""
    if not context.database.capabilities.preserves_row_order or context.is_in_lake(
        context.relation
    ):
        return True
    root = nondeterminism.parse_query(context, context.compiled.sql)
    keys = sort_order.list_sort_keys(root, names, context.dialect) if root else []
    return not keys or sort_order.is_sorted(context.connection, context.relation_sql, names, keys)
