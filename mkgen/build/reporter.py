"""Reports each node's result, and marks the node as up to date in the build cache."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from mkgen.context.node_context import NodeContext
from mkgen.database.build_cache import BuildCache, CacheEntry
from mkgen.errors import MkgenError, redact_secrets
from mkgen.model.node import TEST_TYPES
from mkgen.model.node_config import RerunPolicy
from mkgen.model.results import FAILED_STATUSES, NodeResult, NodeStatus
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.build_record import BuildRecord
from mkgen.testing.failing_rows import format_sample, remove_failing_rows
lazy from mkgen.staleness.definitions import compute_definition, has_outdated_rows


class Reporter(NamedTuple):
    cache: BuildCache
    report_result: Callable[[NodeResult], None]  # a node that is up to date has the status NO_OP

    def report_up_to_date(
        self, context: NodeContext, collector: InputCollector, record: BuildRecord, notice: str = ""
    ) -> None:
        warning = mark_up_to_date(self.cache, context, collector, record)
        unique_id = context.node.unique_id
        last_results = self.cache.last_results
        if unique_id in last_results and last_results[unique_id].status in FAILED_STATUSES:
            del last_results[unique_id]  # its inputs are back to what they were before the failure
            if record.status is not NodeStatus.WARN:
                remove_failing_rows(context)
        result = warning or NodeResult(unique_id, NodeStatus.NO_OP)
        self.report_result(result._replace(message=join_messages(warning, notice)))

    def report_error(self, context: NodeContext, error: Exception, reason: str = "") -> None:
        """Also rolls back the node's transaction."""
        with contextlib.suppress(MkgenError):
            context.session.rollback()
        if not context.database.connections.is_cancelled:
            error = error if isinstance(error, MkgenError) else MkgenError(str(error))
            message = str(context.locate_error(error))
            self.report_result(create_result(context, NodeStatus.ERROR, message, reason))


def create_result(
    context: NodeContext, status: NodeStatus, message: str, reason: str
) -> NodeResult:
    unique_id, started_at = context.node.unique_id, context.started_at
    message = redact_secrets(message)
    duration = time.time() - started_at
    thread = threading.current_thread().name
    return NodeResult(unique_id, status, reason, message, started_at, duration, thread=thread)


def join_messages(warning: NodeResult | None, notice: str) -> str:
    return "\n".join(filter(None, [warning and warning.message, notice]))


def mark_up_to_date(
    cache: BuildCache, context: NodeContext, collector: InputCollector, record: BuildRecord
) -> NodeResult | None:
    """Add a cache entry, unless the node must run again. Return the warning that it carries."""
    node = context.node
    policy = context.rerun_policy
    warning = _get_persistent_warning(context, record)
    is_volatile = collector.volatility or collector.hook_volatility or record.hook_volatility
    is_cacheable = policy is RerunPolicy.ON_CHANGE if policy else not is_volatile
    if is_cacheable and record.has_converged and not record.invalidation_reason:
        project = context.run.project
        reads_graph = context.compiled.usage and context.compiled.usage.reads_graph
        # A new reader may require the row order of a full rebuild.
        is_global = reads_graph or record.is_reordered
        digest = project.plan_digest if is_global else project.plan.digests[node.unique_id]
        read_keys = frozenset(collector.read_keys | {node.relation.key})
        cache.entries[node.unique_id] = CacheEntry(
            digest, collector.observations, read_keys, warning, context.sequence_number
        )
    return warning


def _get_persistent_warning(context: NodeContext, record: BuildRecord) -> NodeResult | None:
    node, message = context.node, record.message
    result = NodeResult(node.unique_id, NodeStatus.NO_OP, failure_count=record.failure_count)
    if node.resource_type in TEST_TYPES:
        if record.status is not NodeStatus.WARN:
            return None
        return result._replace(message=message, sample=redact_secrets(format_sample(context)))
    if record.definition and has_outdated_rows(record, compute_definition(context.database, node)):
        command = context.run.format_command(node, full_refresh=True)
        message += (
            f"\n{node.label} has rows that were loaded by an earlier version of its SQL, or of a"
            f" model that it reads; `{command}` loads them all again"
        )
    message = message and f"warning: {redact_secrets(message).strip()}"
    return result._replace(message=message) if message else None
