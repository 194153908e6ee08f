"""Converts a stateful node's inputs from format 1, so that an upgrade alone does not load rows."""

from mkgen.build.hook_preview import HookPreview
from mkgen.build.input_collection import CollectedInputs, collect_inputs
from mkgen.context.node_context import NodeContext
from mkgen.materializations.base import Materialization
from mkgen.staleness.definitions import compute_definition
from mkgen.staleness.node_inputs import is_compared_by_template
from mkgen.state import inputs
from mkgen.state.build_record import BuildRecord
from mkgen.state.inputs import COLUMNS_READ_KEY, SQL_KEY, InputKey, InputKind, InputScope

_DATA_KINDS = (InputKind.RELATION, InputKind.FILE, InputKind.BATCH_ROWS)


def migrate_inputs(
    context: NodeContext,
    materialization: Materialization,
    preview: HookPreview,
    collected: CollectedInputs,
    record: BuildRecord,
) -> BuildRecord:
    old = dict(record.inputs)
    new = collected.collector.inputs
    record = record._replace(has_format_1_inputs=False)
    if collected.is_non_idempotent_append and record.view_sql and inputs.CONFIG_KEY in old:
        # Format 1 gave an append to a directory the inputs of a table, and its output as well.
        as_table = collect_inputs(
            context, materialization, preview, record.hook_dependencies, ignores_append=True
        )
        keys = (change.key for change in inputs.diff_inputs(old, as_table.collector.inputs))
        keys = (k for k in keys if not (_is_new_in_format_2(k) or k.scope is InputScope.OUTPUT))
        is_current = all(key.kind is InputKind.ENGINE_VERSION for key in keys)
        migrated = dict(new) if is_current else {COLUMNS_READ_KEY: new[COLUMNS_READ_KEY]}
        return record._replace(inputs=migrated)
    if COLUMNS_READ_KEY in old:
        query_type = (InputKind.TYPE, InputScope.QUERY)
        old = {key: digest for key, digest in old.items() if (key.kind, key.scope) != query_type}
    old |= {key: new[key] for key in new.keys() - old.keys() if _is_new_in_format_2(key)}
    # Format 1 hashed templates in a way that cannot be reproduced.
    template_key = SQL_KEY if is_compared_by_template(context) else InputKey(InputKind.CODE)
    may_append = materialization.properties.runs_own_hooks or materialization.appends_rows(context)
    stored = record.definition
    is_edited = stored and stored.code != compute_definition(context.database, context.node).code
    if may_append and not is_edited and template_key in old.keys() & new.keys():
        old[template_key] = new[template_key]
    if COLUMNS_READ_KEY in old and any(key.kind in _DATA_KINDS for key in new.keys() - old.keys()):
        old[COLUMNS_READ_KEY] = ""  # a name resolves to other data than format 1 tracked
        if old.get(SQL_KEY) == context.compiled.analysis.digest:
            old[SQL_KEY] = new[SQL_KEY]
    return record._replace(inputs=old)


def _is_new_in_format_2(key: InputKey) -> bool:
    is_hook_input = key.scope in (InputScope.HOOK, InputScope.CONSUMED)
    return is_hook_input or key.kind in (InputKind.PARAMETER_DEFAULTS, InputKind.TYPE)
