"""Tests a node's uncommitted rows, and adds the record that describes them to the transaction."""

import time
from collections.abc import Callable

from mkgen.build.input_tracker import InputTracker
from mkgen.context.node_context import NodeContext
from mkgen.materializations.base import WriteResult
from mkgen.model.relation_name import RelationType
from mkgen.model.results import NodeStatus
from mkgen.staleness.outputs import compute_output_digest
from mkgen.state.build_record import BuildRecord, RecordState, get_owner
from mkgen.state.inputs import FOREIGN_KEYS_KEY, SQL_KEY, InputKind, diff_inputs
lazy from mkgen.refresh.row_order import inherits_changed_order
lazy from mkgen.staleness.definitions import add_definitions

MAX_REBUILD_SECONDS = 0.2
# These inputs affect a relation in ways that no fingerprint shows, such as its indexes.
_HIDDEN_EFFECT_KINDS = frozenset(
    {InputKind.CODE, InputKind.CONFIG, InputKind.CONTRACT, InputKind.HOOKS, InputKind.DESCRIPTIONS}
    | {InputKind.GRANTS, InputKind.FOREIGN_KEYS, InputKind.ROW_LIMIT, InputKind.BATCH_ROWS}
)

# Tests the uncommitted table. Returns the tests' records, or raises if the table is rejected.
type RunTests = Callable[[], list[BuildRecord]]


class RecordWriter:
    """Create it before the write. `run_tests` is None if the tests follow the commit."""

    def __init__(self, tracker: InputTracker, run_tests: RunTests | None) -> None:
        self._context = context = tracker.context
        self._properties = properties = tracker.materialization.properties
        # Whether the record can share a transaction with the rows.
        self.is_atomic = context.database.records.has_table_in(context.relation.database)
        self.is_safe_to_repeat = is_safe_to_repeat(tracker)
        self.is_initial_load = properties.is_stateful and context.is_initial_load
        self._tracker = tracker
        self._pending_tests = run_tests
        self._test_records: list[BuildRecord] = []

    def run_tests(self) -> None:
        """Only the first call runs them."""
        context = self._context
        if context.existing_type is RelationType.TABLE:
            context.session.get_fingerprint(context.relation, is_ordered=self._is_ordered)
        if run_tests := self._pending_tests:
            self._pending_tests = None
            log_length = len(context.session.statement_log)
            self._test_records = run_tests()
            del context.session.statement_log[log_length:]  # the tests' queries are not the hooks'

    def write_record(
        self, result: WriteResult, has_converged: bool, state: RecordState
    ) -> BuildRecord:
        """Unless `is_atomic`, an open transaction gets no record: the caller writes it later."""
        context = self._context
        self.run_tests()
        self._tracker.add_hook_effects()
        record = self._create_record(result)._replace(state=state, has_converged=has_converged)
        records = [*self._test_records, record]
        self._test_records = []
        if self.is_atomic or not context.connection.in_transaction:
            is_repeatable = self.is_safe_to_repeat and not result.refresh
            can_defer = is_repeatable and can_defer_record_write(context, records)
            context.session.write_records(context.relation.database, records, can_defer)
        return record

    def _create_record(self, result: WriteResult) -> BuildRecord:
        context, tracker, properties = self._context, self._tracker, self._properties
        session, name = context.session, context.relation
        old = tracker.staleness.record
        history = old or context.database.records.get_with_former_key(name)
        is_view = properties.relation_type is RelationType.VIEW
        is_table = context.existing_type is RelationType.TABLE
        fingerprint = (
            session.get_fingerprint(name, is_ordered=self._is_ordered) if is_table else None
        )
        record = BuildRecord(
            name.key,
            context.node.unique_id,
            tracker.collector.inputs,
            written_at=time.time(),
            output_digest="" if is_view else compute_output_digest(context, self._is_ordered),
            row_count=fingerprint.row_count if fingerprint else None,
            is_ordered=fingerprint.ordered_sums is not None if fingerprint else self._is_ordered,
            view_sql=(session.find_managed_view_sql(name.key) or "") if is_view else "",
            owner=get_owner(context.plan),
            is_stateful=properties.is_stateful or properties.runs_own_hooks,
            invalidation_reason=tracker.invalidation_reason,
            hook_dependencies=tracker.hook_dependencies,
            hook_volatility=tracker.hook_volatility,
            origins=tracker.collected.origins,
            # The files of earlier builds stay listed, whatever the materialization is now.
            output_files=result.output_files or (history.output_files if history else {}),
            message="\n".join(result.warnings),
            is_reordered=bool(result.row_changes) or self._inherits_changed_order(),
            refresh=result.refresh,
            overloads=result.overloads,
        )
        is_empty_append = tracker.collected.is_non_idempotent_append and context.run.request.empty
        if is_empty_append and old and not self.is_initial_load:
            # With --empty an append loads nothing, so the recorded batch is still the last.
            record = record._replace(inputs=old.inputs, origins=old.origins)
        if not properties.is_incremental:
            return record
        history = history if properties.is_stateful and not self.is_initial_load else None
        return add_definitions(context.database, context.node, record, history)

    def _inherits_changed_order(self) -> bool:
        database = self._context.database
        records = filter(None, map(database.records.get, self._tracker.collector.tables))
        return (
            self._properties.is_reproducible
            and self._properties.stores_rows
            and any(record.is_reordered for record in records)
            and inherits_changed_order(database, self._context.node)
        )

    @property
    def _is_ordered(self) -> bool:
        context = self._context
        if self._properties.is_stateful or not context.database.capabilities.preserves_row_order:
            return False
        is_query = context.node.resource_type != "seed" and context.node.language == "sql"
        return not is_query or self._tracker.collector.has_row_order(context.compiled.analysis)


def is_safe_to_repeat(tracker: InputTracker) -> bool:
    """Whether building twice is harmless, and the rows distinguish this build from the last."""
    context, record = tracker.context, tracker.staleness.record
    is_plain = tracker.materialization.properties.is_reproducible and context.node.language == "sql"
    if not is_plain or context.rerun_policy or context.has_hooks:
        return False
    if record is None:
        return True
    if record.view_sql and record.inputs.get(SQL_KEY) == context.compiled.analysis.digest:
        return False  # a view's definition does not show the types that it was created for
    if record.state is not RecordState.COMPLETE or any(record.hook_dependencies):
        return False
    changes = diff_inputs(record.inputs, tracker.staleness.collected.collector.inputs)
    return _HIDDEN_EFFECT_KINDS.isdisjoint(change.key.kind for change in changes)


def can_defer_record_write(context: NodeContext, records: list[BuildRecord]) -> bool:
    """Whether `records` may follow the commit, where a kill could lose them: the next run must
    notice the loss, and be quick. Requires `is_safe_to_repeat`."""
    fingerprint = context.session.find_fingerprint(context.relation.key)
    return (
        not (fingerprint and fingerprint.unhashable_column)
        and all(record.status in (None, NodeStatus.PASS) for record in records)
        and not any(any(r.hook_dependencies) or FOREIGN_KEYS_KEY in r.inputs for r in records)
        and time.time() - context.started_at < MAX_REBUILD_SECONDS
    )
