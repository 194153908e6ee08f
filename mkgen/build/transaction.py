"""The order of a build's statements: pre-hooks, write, post-hooks, tests, record and commit."""

import contextlib
from collections.abc import Iterator
from functools import partial

from mkgen.build import write_intent
from mkgen.build.input_tracker import InputTracker
from mkgen.build.load_skipping import is_batch_loaded, is_resuming_post_hooks, restore_dropped_view
from mkgen.build.post_hooks import PostHookSchedule
from mkgen.build.record_writer import RecordWriter, RunTests
from mkgen.materializations.base import WritePlan, WriteRequest, WriteResult
from mkgen.materializations.hooks import HookPhase, list_hooks, run_after_write, run_before_write
from mkgen.staleness.decision import Action
from mkgen.staleness.outputs import compute_output_digest
from mkgen.state.build_record import BuildRecord, RecordState
from mkgen.state.inputs import InputKey, InputKind
lazy from mkgen.build.convergence import needs_convergence_check
lazy from mkgen.materializations.python_models import run_python_model


class BuildTransaction:
    """Within `lock_hooks`, call `begin_write`, `execute_write` and `commit`.

    If any of them raises, the caller rolls back the session.
    """

    def __init__(self, tracker: InputTracker, run_tests: RunTests) -> None:
        self.inputs = tracker
        self._context = context = tracker.context
        self._properties = properties = tracker.materialization.properties
        tests_first = properties.tests_before_commit
        self._post_hooks = PostHookSchedule(context, tracker.staleness.preview, tests_first)
        is_tested = tests_first and not self._post_hooks.defers_tests
        self._writer = RecordWriter(tracker, run_tests if is_tested else None)
        self._had_relation = context.existing_type is not None or context.node.is_function
        self._has_converged = True
        self.write_result = WriteResult()

    @contextlib.contextmanager
    def lock_hooks(self) -> Iterator[None]:
        """On an error, also restores the files that post-hooks have exported."""
        is_exclusive = self._context.has_hooks or self._properties.runs_own_hooks
        with self._context.run.hook_lock if is_exclusive else contextlib.nullcontext():
            try:
                yield
            except BaseException:
                self._post_hooks.restore_exports()
                raise

    def begin_write(self) -> WriteRequest | None:
        """Run the pre-hooks. Return None if the table already has the rows to append."""
        context, staleness = self._context, self.inputs.staleness
        request = WriteRequest(context.compiled.sql, staleness.decision)
        if not self._writer.is_safe_to_repeat:
            # If a parent's record were lost, it could be rebuilt with other rows than this reads.
            context.database.records.flush()
        if self._properties.runs_own_hooks:
            write_intent.write_intent_record(context, staleness.record)
            return request
        if may_skip := staleness.decision.action is not Action.RUN:
            restore_dropped_view(context, staleness)
        if is_resuming_post_hooks(context, staleness):
            return None
        is_transactional = context.database.capabilities.is_transactional
        if self._properties.is_stateful and is_transactional and not self._writer.is_atomic:
            write_intent.write_intent_record(context, staleness.record)
        pre_hooks = list_hooks(context, HookPhase.PRE)
        old_digest = compute_output_digest(context) if may_skip and pre_hooks else None
        self.inputs.materialization.prepare_write(context)
        run_before_write(context, pre_hooks)
        if pre_hooks:
            self.inputs.collected = self.inputs.collect_again(context)
        if may_skip and is_batch_loaded(self.inputs, old_digest):
            return None
        if context.node.language == "python":
            return request._replace(sql=run_python_model(context))
        if self._needs_append_intent:
            inputs = self.inputs.collector.inputs
            write = partial(write_intent.write_append_intent, context, staleness.record, inputs)
            return request._replace(before_append=write)
        return request

    def execute_write(self, plan: WritePlan) -> None:
        context, collector = self._context, self.inputs.collector
        is_initial_load = self._writer.is_initial_load
        old_fingerprint = context.session.find_fingerprint(context.relation.key)
        needs_intent = is_initial_load and self._needs_append_intent
        old_digest = compute_output_digest(context) if needs_intent else ""
        self.write_result = plan.execute_write(context)
        if needs_intent:
            record = self.inputs.staleness.record
            write_intent.write_replacement_intent(context, record, collector.inputs, old_digest)
        self.inputs.check_files()
        if self._properties.is_incremental and self._properties.is_stateful:
            is_due = needs_convergence_check(context, collector, is_initial_load, old_fingerprint)
            self._has_converged = not is_due

    def commit(self) -> BuildRecord:
        """Run the post-hooks and the tests, and commit the rows together with their record."""
        context = self._context
        write_record = partial(self._writer.write_record, self.write_result, self._has_converged)
        if self._properties.runs_own_hooks:
            record = write_record(RecordState.COMPLETE)
        else:
            # If a hook commits, the rows must not go in untested, nor without a record.
            before_commit = partial(write_record, RecordState.HOOKS_PENDING)
            with context.session.override_options(before_commit=before_commit):
                self._run_after_write()
            record = write_record(RecordState.COMPLETE)
            self._commit_rows()
            if not self._writer.is_atomic:
                context.write_record(record)
        if context.has_hooks and (updated := self.inputs.preview_next_run(record)) != record:
            context.write_record(updated)
            return updated
        return record

    @property
    def _needs_append_intent(self) -> bool:
        is_append = self.inputs.collected.is_non_idempotent_append
        return is_append and not self._context.database.capabilities.is_transactional

    def _run_after_write(self) -> None:
        context = self._context
        record = self.inputs.staleness.record
        had_grants = record and InputKey(InputKind.GRANTS) in record.inputs
        if had_grants and not (context.config.grants or self._properties.is_stateful):
            context.call_macro("withdraw_grants", context.this)
        schedule = self._post_hooks
        get_guard = partial(schedule.get_guard, self._writer.run_tests)
        # A replaced relation may keep its grants, for the sake of the views that depend on it.
        run_after_write(context, schedule.hooks, self._commit_rows, self._had_relation, get_guard)

    def _commit_rows(self) -> None:
        self._context.session.commit()
        self._post_hooks.discard_backups()
