"""Checks a built-in test on the rows that a refresh changed, if it passed on the old rows.

This can only prove that the test has no failing row. Otherwise the test's own SQL runs.
"""

import re

from mkgen.context.node_context import NodeContext
from mkgen.model.node import Node
from mkgen.model.results import NodeStatus
from mkgen.staleness.decision import Cause
from mkgen.state.inputs import InputChange, InputKind
from mkgen.state.refresh_record import AppliedDelta
from mkgen.testing.batched_scan import find_tested_column
from mkgen.testing.staleness import TestState

_TEST_NAMES = ("not_null", "accepted_values", "unique", "relationships")
_REFERRED_SIDE = "not exists ("  # in the SQL of `relationships`
_QUERY = re.compile(r"\b(?:select|from|qualify|over|limit)\b", re.IGNORECASE)


def passes_on_deltas(state: TestState) -> bool:
    context, decision, _, record = state
    test = context.node
    column = find_tested_column(test, context.dialect, _TEST_NAMES)
    has_passed = record and record.status is NodeStatus.PASS
    if not (column and has_passed and decision.cause is Cause.INPUTS_CHANGED):
        return False
    arguments = test.properties["test_metadata"]["kwargs"]
    if _QUERY.search(f"{test.config['where']} {arguments.get('values')}"):
        return False  # a row's result may depend on other rows
    deltas = {change.key.name: _find_delta(context, change) for change in decision.changes}
    if not all(deltas.values()):
        return False
    tested_sql, separator, referred_sql = context.compiled.sql.partition(_REFERRED_SIDE)
    tested, referred = (_find_table(context, sql) for sql in (tested_sql, referred_sql))
    tables = [tested, referred] if separator else [tested]
    if not tested or not all(tables) or deltas.keys() - {t.relation.key for t in tables if t}:
        return False

    def format_matching_rows(values_sql: str) -> str:
        return f"select * from {tested.relation_name} where {column} in ({values_sql})"

    subsets = []
    if delta := deltas.get(tested.relation.key):
        is_unique = test.properties["test_metadata"]["name"] == "unique"
        added_values = f"select {column} from ({delta.added_sql}) as added"
        subsets.append(format_matching_rows(added_values) if is_unique else delta.added_sql)
    if referred and (delta := deltas.get(referred.relation.key)):
        if not re.fullmatch(context.dialect.identifier_pattern, field := str(arguments["field"])):
            return False
        subsets.append(
            format_matching_rows(f"select {field} from ({delta.removed_sql}) as removed")
        )
    alias = context.dialect.quote_identifier(tested.relation.identifier)
    for subset in subsets:
        sql = tested_sql.replace(str(tested.relation_name), f"({subset}) as {alias}")
        sql = f"select count(*) from (\n{sql}{separator}{referred_sql}\n) as failing"
        if context.connection.fetch_value(sql):
            return False
    return True


def _find_delta(context: NodeContext, change: InputChange) -> AppliedDelta | None:
    """Return the delta that is all of `change`, if there is one."""
    key = change.key.name
    delta = context.database.applied_deltas.get(key)
    current = context.session.find_fingerprint(key)
    if not (delta and current and change.key.kind is InputKind.RELATION):
        return None
    relations = context.compiled.analysis.relations.items()
    column_sets = [names for parts, names in relations if context.session.resolve_key(parts) == key]
    old = delta.old_fingerprint
    old_digests = [old.compute_digest(names) for names in column_sets if old.covers_columns(names)]
    starts_at_record = (
        isinstance(change.old_digest, dict) and [change.old_digest[""]] == old_digests
    )
    is_current = current.compute_digest(includes_order=False) == delta.new_digest
    return delta if starts_at_record and is_current else None


def _find_table(context: NodeContext, sql: str) -> Node | None:
    """Return the parent of the test that `sql` names, if it names one, and only once."""
    parents = (
        context.plan.nodes[unique_id] for unique_id in dict.fromkeys(context.node.depends_on)
    )
    named = [
        node for node in parents if node.relation_name for _ in range(sql.count(node.relation_name))
    ]
    return named[0] if len(named) == 1 else None
