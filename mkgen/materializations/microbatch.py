"""Microbatch models: rendered and applied once for each period, all in one transaction."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TypedDict

from mkgen.context.compilation import compile_node
from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations import base
from mkgen.materializations.incremental import ApplyBatch, Incremental
from mkgen.materializations.incremental_strategy import get_strategy
from mkgen.materializations.table import ReplaceTable
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.model.timestamps import parse_timestamp
from mkgen.staleness.empty_runs import add_row_limit_input
from mkgen.staleness.input_collector import InputCollector
from mkgen.staleness.node_inputs import add_program_inputs

_ID_FORMATS = {"year": "%Y", "month": "%Y%m", "day": "%Y%m%d", "hour": "%Y%m%dT%H"}


class Batch(TypedDict):
    """Jinja's `model.batch`."""

    event_time_start: datetime
    event_time_end: datetime
    id: str


class Microbatch(base.Materialization):
    # Its hooks are rendered for a batch, so only the record of its last run describes them.
    properties = Incremental.properties._replace(can_preview_hooks=False)

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        return ApplyMicrobatches()

    def compile_node(self, context: NodeContext) -> NodeContext:
        return context

    def collect_inputs(
        self, context: NodeContext, collector: InputCollector, analysis: SqlAnalysis
    ) -> None:
        add_program_inputs(context, collector, "is a microbatch model")
        add_row_limit_input(context, collector)

    def prepare_write(self, context: NodeContext) -> None:
        if context.node.language != "sql":
            message = "the incremental_strategy 'microbatch' is not supported for Python models"
            hint = "use delete+insert or merge, and filter the rows under `dbt.is_incremental`"
            raise MkgenError(message, hint=hint)
        super().prepare_write(context)
        # As in dbt, pre-hooks see the first batch, and post-hooks the last.
        context.macro_context["model"]["batch"] = next(_iter_batches(context))


class ApplyMicrobatches(base.WritePlan):
    def execute_write(self, context: NodeContext) -> base.WriteResult:
        is_initial_load = context.is_initial_load
        strategy = get_strategy(context)
        batch_context = context
        for batch in _iter_batches(context):
            window = (str(batch["event_time_start"]), str(batch["event_time_end"]))
            render_context = batch_context.create_render_context(batch_window=window)
            render_context["model"]["batch"] = context.macro_context["model"]["batch"] = batch
            batch_context = replace(compile_node(context, render_context), is_full_refresh=False)
            sql = batch_context.compiled.sql
            plan = ReplaceTable(sql) if is_initial_load else ApplyBatch(sql, strategy)
            with batch_context.locate_errors():
                plan.execute_write(context)
            is_initial_load = False
        return base.WriteResult()

    def preview_write(self, context: NodeContext, bind_query: base.BindQuery) -> str:
        raise base.PreviewUnavailableError("the materialization 'microbatch' cannot be previewed")


def _iter_batches(context: NodeContext) -> Iterator[Batch]:
    config, request = context.node.config, context.run.request
    unit = config.get("batch_size")
    if unit not in _ID_FORMATS or not config.get("event_time") or not config.get("begin"):
        message = "microbatch requires the configs `event_time`, `begin` and `batch_size`"
        raise MkgenError(message, hint="`batch_size` must be hour, day, month or year")
    now = parse_timestamp(request.event_time_end or context.run.get_render_environment().started_at)
    end = now if _truncate_time(now, unit) == now else _add_periods(now, unit, 1)
    if request.event_time_start or context.is_initial_load:
        start = _truncate_time(parse_timestamp(request.event_time_start or config["begin"]), unit)
    else:
        start = _add_periods(end, unit, -int(config["lookback"]) - 1)
    while True:
        next_start = _add_periods(start, unit, 1)
        batch_id = start.strftime(_ID_FORMATS[unit])
        yield Batch(event_time_start=start, event_time_end=min(next_start, end), id=batch_id)
        if (start := next_start) >= end:
            return


def _truncate_time(timestamp: datetime, unit: str) -> datetime:
    """As in dbt, the UTC offset of `timestamp` is dropped, not applied."""
    fields = timestamp.timetuple()[: list(_ID_FORMATS).index(unit) + 1]
    year, month, day, hour = (*fields, *(1, 1, 1, 0)[len(fields) :])
    return datetime(year, month, day, hour, tzinfo=UTC)


def _add_periods(timestamp: datetime, unit: str, count: int) -> datetime:
    timestamp = _truncate_time(timestamp, unit)
    if unit in ("hour", "day"):
        return timestamp + timedelta(**{f"{unit}s": count})
    month_count = timestamp.year * 12 + timestamp.month - 1 + count * (12 if unit == "year" else 1)
    return timestamp.replace(year=month_count // 12, month=month_count % 12 + 1)
