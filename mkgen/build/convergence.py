"""Determines whether a second run of an incremental model would change its table.

Its next SQL may differ from that of its first load, or may read the rows that it has just loaded.
"""

from dataclasses import replace

from mkgen.build.input_tracker import InputTracker
from mkgen.context.node_context import NodeContext
from mkgen.database.read_only import WriteAttempt
from mkgen.errors import MkgenError
from mkgen.staleness.input_collector import InputCollector
from mkgen.staleness.outputs import compute_output_digest
from mkgen.state.build_record import BuildRecord
from mkgen.state.fingerprint import Fingerprint
lazy from mkgen.materializations.batch_comparison import is_batch_redundant


def needs_convergence_check(
    context: NodeContext, collector: InputCollector, is_initial_load: bool, old: Fingerprint | None
) -> bool:
    """Call this right after the write. `old` is the table's fingerprint from before it."""
    if collector.volatility or context.config.full_refresh:
        return False
    if is_initial_load:
        return collector.reads_own_relation or context.compiled.usage is not None
    return collector.reads_own_relation and (
        old is None or old.compute_digest() != compute_output_digest(context)
    )


def check_convergence(tracker: InputTracker, record: BuildRecord) -> BuildRecord:
    """Try the next run's batch now. If it changes nothing, commit a record that skips that run.

    Return the record that is valid afterwards. `tracker` gets the context that it describes.
    """
    context, materialization = tracker.context, tracker.materialization
    try:
        with context.session.override_options(is_read_only=True):
            next_context = materialization.compile_node(replace(context, is_full_refresh=False))
        collected = tracker.collect_again(next_context)
        is_append = collected.is_non_idempotent_append
        if collected.collector.volatility or not (is_append or is_batch_redundant(next_context)):
            return record
    except MkgenError, WriteAttempt:
        context.session.rollback()
        return record  # the next run gets the same error, and reports it
    tracker.context, tracker.collected = next_context, collected
    record = record._replace(inputs=collected.collector.inputs, has_converged=True)
    context.write_record(record)
    return record
