"""A materialization macro from the project or a package. It runs its own hooks and commits."""

from collections.abc import Callable
from dataclasses import dataclass

from mkgen.context.node_context import NodeContext
from mkgen.materializations import base
from mkgen.materializations.hooks import HookPhase, list_hooks, run_after_write, run_before_write
from mkgen.materializations.table import Table, add_foreign_keys_input
from mkgen.model.node import Macro
from mkgen.model.node_config import HookConfig
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.staleness.decision import OutputState
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.build_record import BuildRecord
lazy from mkgen.materializations.python_models import run_python_model

type GetBuiltIn = Callable[[str], base.Materialization]


class Custom(base.Materialization):
    """`overridden` is the built-in materialization of the same name, if there is one."""

    def __init__(
        self, macro: Macro, overridden: base.Materialization | None, get_built_in: GetBuiltIn
    ) -> None:
        is_incremental = overridden is not None and overridden.properties.is_incremental
        properties = base.MaterializationProperties(None, runs_own_hooks=True)
        self.properties = properties._replace(is_incremental=is_incremental)
        self._macro = macro
        self._overridden = overridden
        self._get_built_in = get_built_in

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        return RunMacro(self._macro, request, self._get_built_in)

    def collect_inputs(
        self, context: NodeContext, collector: InputCollector, analysis: SqlAnalysis
    ) -> None:
        super().collect_inputs(context, collector, analysis)
        if isinstance(self._overridden, Table):
            add_foreign_keys_input(context, collector)

    def get_output_state(self, context: NodeContext, record: BuildRecord | None) -> OutputState:
        creates_no_relation = record is not None and not record.output_digest
        exists = creates_no_relation or context.existing_type
        return OutputState.INTACT if exists else OutputState.MISSING

    def clean_up_failed_write(self, context: NodeContext) -> None:
        if self._overridden:
            self._overridden.clean_up_failed_write(context)


@dataclass(frozen=True)
class RunMacro(base.WritePlan):
    macro: Macro
    request: base.WriteRequest
    get_built_in: GetBuiltIn

    def execute_write(self, context: NodeContext) -> base.WriteResult:
        results = [base.WriteResult()]

        def run_built_in_materialization(name: str) -> dict[str, object]:
            """Jinja's `materialization_table_default()` and its equivalents call this."""
            results.append(self._run_built_in(context, name))
            context.macro_context.call_macro("store_raw_result", "main", message="OK")
            return {"relations": [context.this]}

        context.macro_context.update({"run_built_in_materialization": run_built_in_materialization})
        context.macro_context.run_macro(self.macro)
        context.session.mark_modified({context.relation.key})
        context.session.commit()
        context.session.take_analyses()
        return results[-1]

    def _run_built_in(self, context: NodeContext, name: str) -> base.WriteResult:
        """The calling macro may have replaced `sql`, `pre_hooks` or `post_hooks`."""

        def read_hooks(phase: HookPhase, variable: str) -> list[HookConfig]:
            entries = context.macro_context[variable]
            hooks = (HookConfig(entry["sql"], entry.get("transaction", True)) for entry in entries)
            return list_hooks(context, phase, hooks)

        built_in = self.get_built_in(name)
        built_in.prepare_write(context)
        run_before_write(context, read_hooks(HookPhase.PRE, "pre_hooks"))
        is_python = context.node.language == "python"
        existed = context.existing_type is not None
        sql = run_python_model(context) if is_python else str(context.macro_context["sql"])
        result = built_in.plan_write(context, self.request._replace(sql=sql)).execute_write(context)
        post_hooks = read_hooks(HookPhase.POST, "post_hooks")
        run_after_write(context, post_hooks, context.session.commit, should_revoke=existed)
        return result
