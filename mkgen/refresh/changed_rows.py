"""Turns the changes of a node's inputs into queries for the rows that it loses and gains."""

from typing import NamedTuple

from mkgen.refresh.cost_model import CostLimit
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.key_sets import format_key_condition
from mkgen.refresh.plan import ChangedKeys, RefreshPlan, find_nested_sources
from mkgen.refresh.plan_cache import load_plan
from mkgen.refresh.query_inputs import QueryInputs
from mkgen.refresh.query_template import Operator
from mkgen.refresh.restriction import QueryRestrictor
from mkgen.refresh.workspace import Workspace
from mkgen.state.refresh_record import RefreshRecord


class ChangeQueries(NamedTuple):
    """A row may be in both queries. For a test, only `added_sql` is valid."""

    record: RefreshRecord  # describes the current inputs
    removed_sql: str
    added_sql: str
    has_row_ids: bool = False  # `removed_sql` reads the table, and includes its row id column


def query_changes(workspace: Workspace, old: RefreshRecord, checks_cost: bool) -> ChangeQueries:
    """Also updates the indexes, in the open transaction. Raises `UnprovenError`."""
    plan, query_inputs = load_plan(workspace, old)
    inputs = query_inputs.tracked
    limit = CostLimit(checks_cost, sum(tracked.size for tracked in inputs.values()))
    limit.check_input_rows(sum(tracked.changed_size for tracked in inputs.values()))
    changed_ids = [input_id for input_id, tracked in inputs.items() if tracked.is_changed]
    if not changed_ids:
        raise UnprovenError("a change of only the order or the listing of an input")
    linear_queries = _format_linear_changes(plan, query_inputs, changed_ids)
    sources = [] if linear_queries else plan.list_key_sources(changed_ids)
    query_inputs.declare_indexes(plan)
    for tracked in inputs.values():
        tracked.update_indexes(old.indexes, limit)
    changed_keys = {
        source: inputs[source.scan.input_id].get_changed_keys(*source)
        for source in find_nested_sources(sources, ChangedKeys)
    }
    for tracked in inputs.values():
        tracked.create_indexes(old.indexes)
    record = old._replace(
        table_digests=query_inputs.record.table_digests,
        file_sets=query_inputs.record.file_sets,
        indexes=query_inputs.index_names,
        large_change_count=0,
        fallback_reason="",
    )
    if linear_queries:
        return ChangeQueries(record, *linear_queries)
    context, is_test = workspace.context, query_inputs.is_test
    row_count = 0 if is_test else context.session.get_fingerprint(context.relation).row_count
    limit = limit._replace(output_size=row_count)
    restrictor = QueryRestrictor(workspace, plan, inputs, changed_keys, limit)
    keys = restrictor.collect_keys(plan.key, sources)
    condition = format_key_condition(workspace, plan.key, plan.schemas[plan.root], keys)
    old_rows = f"from {context.relation_sql} where {condition}"
    if checks_cost and not is_test:
        limit.check_share(context.connection.fetch_value(f"select count(*) {old_rows}"), row_count)
    removed_sql = f"select *, {workspace.support.row_id_column} {old_rows}"
    added_sql = restrictor.format_rows(plan.root, plan.key, keys)
    return ChangeQueries(record, removed_sql, added_sql, has_row_ids=True)


def _format_linear_changes(
    plan: RefreshPlan, query_inputs: QueryInputs, changed_ids: list[str]
) -> tuple[str, str] | None:
    """Return queries for the removed and the added output rows, if they need no key."""
    root, inputs = plan.root, query_inputs.tracked
    branches = plan.find_constant_branches(changed_ids)
    signs = (1,) if query_inputs.is_test else (1, -1)
    if branches is None or not all(
        inputs[i].has_changed_rows(s) for i in changed_ids for s in signs
    ):
        return None

    def format_changes(sign: int) -> str:
        replacements: dict[Operator, str] = {
            scan: inputs[scan.input_id].format_changed_rows(scan, sign)
            for scan in root.scans
            if scan.input_id in changed_ids
        }
        # Unlike a subquery with a filter, LIMIT leaves the types of NULLs and literals open.
        empty = {branch: f"({branch.format_query({})} limit 0)" for branch in branches}
        return root.format_query(replacements | empty)

    return format_changes(-1), format_changes(1)
