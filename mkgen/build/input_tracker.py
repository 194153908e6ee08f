"""Keeps a node's collected inputs current while its hooks and its write change the database."""

from dataclasses import replace

from mkgen.build.hook_preview import get_hook_sql_key, preview_hooks
from mkgen.build.input_collection import CollectedInputs, collect_inputs
from mkgen.build.staleness_check import StalenessResult
from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations.base import Materialization
from mkgen.materializations.hooks import HookPhase
from mkgen.staleness.file_guard import FileGuard
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.build_record import BuildRecord, HookDependencies
from mkgen.state.inputs import FOREIGN_KEYS_KEY, Inputs, InputScope
lazy from mkgen.staleness.hook_inputs import analyze_hook_effects


class InputTracker:
    """Create it before the node's first statement runs."""

    def __init__(
        self, context: NodeContext, materialization: Materialization, staleness: StalenessResult
    ) -> None:
        self.context = context
        self.materialization = materialization
        self.staleness = staleness
        self.collected = staleness.collected
        self.preview = staleness.preview
        self.hook_dependencies = HookDependencies()
        self.hook_volatility: str | None = None
        self.invalidation_reason = ""
        self._had_dependencies = bool(staleness.record and any(staleness.record.hook_dependencies))
        self._log_index = len(context.session.statement_log)
        self._file_guard = FileGuard(context.database.input_snapshot, self.collector)
        if self._file_guard.is_outdated:
            context.database.input_snapshot.invalidate_digests()
            self.collected = self.collect_again(context)

    @property
    def collector(self) -> InputCollector:
        return self.collected.collector

    def collect_again(self, context: NodeContext) -> CollectedInputs:
        return collect_inputs(context, self.materialization, self.preview, self.hook_dependencies)

    def check_files(self) -> None:
        """Call this after the node has read its files."""
        if path := self._file_guard.find_changed_file():
            self.invalidation_reason = f"{path} changed during its last run"
            if self.collected.is_non_idempotent_append:
                raise MkgenError(
                    f"{path} changed while it was being loaded, so no rows were appended",
                    hint="run again once the file is complete",
                )

    def add_hook_effects(self) -> None:
        """Add what the hooks and macros have used so far to the inputs."""
        context = self.context
        dependencies = HookDependencies()
        usage = context.macro_usage
        if statements := context.session.statement_log[self._log_index :]:
            volatile_reason = usage.volatile_reason if usage else None
            effects = analyze_hook_effects(context, statements, volatile_reason)
            dependencies = effects.dependencies
            self.hook_volatility = effects.volatility
        if usage:
            dependencies = dependencies._replace(
                variables=frozenset(usage.variables),
                env_variables=frozenset(usage.env_variables),
                macros=frozenset(usage.macro_ids),
            )
        self.hook_dependencies = dependencies
        tracks_output = self.collector.output_patterns or FOREIGN_KEYS_KEY in self.collector.inputs
        if any(dependencies) or self._had_dependencies or tracks_output:
            self._refresh_hook_inputs(context)

    def preview_next_run(self, record: BuildRecord) -> BuildRecord:
        """Render the hooks as the next run will, and return the committed `record` updated."""
        context = replace(self.context, is_full_refresh=False)
        key = get_hook_sql_key(HookPhase.PRE)
        executed_digest = self.preview.inputs.get(key)
        self.preview = preview_hooks(context, self.materialization)
        if executed_digest and executed_digest != self.preview.inputs.get(key):
            inputs = {**self.preview.inputs, key: executed_digest}
            self.preview = self.preview._replace(inputs=inputs, is_cacheable=False)
        self._refresh_hook_inputs(context)
        inputs = self.collector.inputs
        return record._replace(inputs=inputs, invalidation_reason=self.invalidation_reason)

    def _refresh_hook_inputs(self, context: NodeContext) -> None:
        """The query's inputs keep the digests that they had when the rows were built."""
        old = self.collected
        new = self.collect_again(context)
        if old.is_non_idempotent_append and _get_batch_state(old) != _get_batch_state(new):
            # The next batch may equal this one, so only the record can tell that it is new.
            self.invalidation_reason = "a hook changed its input after the last load"
        new.collector.inputs |= _select_query_inputs(old)
        self.collected = new._replace(origins=old.origins)


def _select_query_inputs(collected: CollectedInputs) -> Inputs:
    return {k: v for k, v in collected.collector.inputs.items() if k.scope is InputScope.QUERY}


def _get_batch_state(collected: CollectedInputs) -> object:
    """A change upstream of an origin counts only once it reaches the origin's rows."""
    origins = (collected.origins or {}).items()
    return _select_query_inputs(collected), {k: v._replace(upstream="") for k, v in origins}
