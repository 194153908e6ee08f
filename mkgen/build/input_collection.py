"""Collects all inputs of a seed, snapshot or model: those of its code, configs and hooks."""

from functools import partial
from typing import NamedTuple

from mkgen.build.hook_preview import HookPreview
from mkgen.context.compilation import get_sql_header
from mkgen.context.node_context import NodeContext
from mkgen.database.write_log import ANY_KEY
from mkgen.materializations.base import Materialization, MaterializationProperties
from mkgen.model.configs import HOOK_KEYS
from mkgen.model.node import JsonDict
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.staleness.input_collector import InputCollector, InputDepth
from mkgen.staleness.node_inputs import add_config_sql_inputs, add_settings_inputs
from mkgen.state.build_record import BatchOrigins, HookDependencies
from mkgen.state.fingerprint import compute_stable_row_digest
from mkgen.state.inputs import CONFIG_KEY, InputKey, InputKind
from mkgen.state.stable_digest import compute_stable_digest
lazy from mkgen.build.batch_origins import collect_origins
lazy from mkgen.staleness.hook_inputs import add_hook_inputs, merge_dependencies

# These configs do not affect what a built-in materialization stores, or are separate inputs.
_IGNORED_CONFIGS = frozenset(
    {"tags", "meta", "docs", "group", "access", "enabled", "packages", "full_refresh", "alias"}
    | {"schema", "database", "event_time", "persist_docs", "grants", "freshness", "on_error"}
    | {*HOOK_KEYS}
)


class CollectedInputs(NamedTuple):
    collector: InputCollector
    is_non_idempotent_append: bool
    origins: BatchOrigins | None


def collect_inputs(
    context: NodeContext,
    materialization: Materialization,
    preview: HookPreview,
    dependencies: HookDependencies,
    ignores_append: bool = False,
) -> CollectedInputs:
    """`dependencies` are those of the hooks' last run. `ignores_append` is for migrations."""
    properties = materialization.properties
    origins = None
    with context.session.override_options(search_path=preview.search_path):
        is_append = not ignores_append and materialization.is_non_idempotent_append(context)
        depth = InputDepth.STABLE_ROWS if is_append else _choose_depth(context, properties)
        collector = InputCollector(context.session, depth, context.relation.key)
        staged = _analyze_staged_query(context, preview) if is_append else None
        materialization.collect_inputs(context, collector, staged or context.compiled.analysis)
        if is_append and not collector.volatility:
            origins = collect_origins(context, collector)
        if not is_append:
            add_config_sql_inputs(context, collector)
        if depth is InputDepth.SCHEMA:  # a view calls its functions only when it is read
            collector.remove_inputs(InputKind.DATE)
            if collector.volatility and collector.volatility.is_call:
                collector.volatility = None
        elif collector.reads_own_relation and not properties.is_stateful:
            collector.mark_volatile("reads its own table")
        if is_append:
            _reduce_to_batch_inputs(context, collector, staged)
        else:
            _add_config_inputs(context, collector, properties)
        _add_post_load_inputs(context, collector)
        if context.has_hooks or any(dependencies):
            collector.inputs |= preview.inputs
            if not preview.is_cacheable:
                collector.disable_caching()
            writes_input = not preview.pre_hook_writes.isdisjoint({ANY_KEY, *collector.tables})
            may_stage = not is_append or writes_input or staged is not None
            dependencies = merge_dependencies(dependencies, preview.dependencies)
            add_hook_inputs(context, collector, dependencies, may_stage)
            collector.hook_volatility = preview.volatility or collector.hook_volatility
    return CollectedInputs(collector, is_append, origins)


def _choose_depth(context: NodeContext, properties: MaterializationProperties) -> InputDepth:
    if not (properties.stores_rows or context.has_hooks):
        return InputDepth.SCHEMA
    return InputDepth.ROWS if properties.is_stateful else InputDepth.ORDERED_ROWS


def _analyze_staged_query(context: NodeContext, preview: HookPreview) -> SqlAnalysis | None:
    """If an append reads temporary tables that its pre-hooks fill, analyze both together."""
    if not preview.staging_sql:
        return None
    sql = f"{preview.staging_sql}{get_sql_header(context) or ''}\n;\n{context.compiled.sql}"
    staged = context.database.analyze_sql(sql)
    reads_itself = context.relation.key in map(context.session.resolve_key, staged.relations)
    reads_temp_table = not context.compiled.analysis.relations.keys() <= staged.relations.keys()
    return staged if reads_temp_table and not reads_itself else None


def _reduce_to_batch_inputs(
    context: NodeContext, collector: InputCollector, staged: SqlAnalysis | None
) -> None:
    """Keep only the inputs whose change means that an append has a new batch."""
    sql = context.compiled.sql
    analysis = staged or context.compiled.analysis

    def compute_digest() -> str:
        schema = context.connection.describe_query(sql)
        return compute_stable_row_digest(context.connection, f"(\n{sql}\n) as batch", schema)

    is_runnable = not (staged or collector.volatility)
    if (
        collector.opaque_call
        and is_runnable
        and not (context.config.pre_hooks or get_sql_header(context))
    ):
        with context.connection.suspend_timeouts():
            collector.inputs[InputKey(InputKind.BATCH_ROWS)] = compute_digest()
    elif collector.opaque_call:
        collector.mark_volatile(collector.opaque_call)
    elif analysis.files and is_runnable and _can_run_before_hooks(context):
        # A file that is sorted, saved or named differently is not a new batch.
        digest = context.database.get_or_compute((sql, repr(collector.inputs)), compute_digest)
        collector.remove_inputs(InputKind.FILE)
        collector.inputs[InputKey(InputKind.BATCH_ROWS)] = digest
    collector.remove_inputs(InputKind.TYPE)
    columns = [None if names is None else sorted(names) for names in analysis.relations.values()]
    collector.add_input(InputKind.COLUMNS_READ, columns)


def _can_run_before_hooks(context: NodeContext) -> bool:
    """Whether the SQL finds its tables and files without its pre-hooks and `sql_header`."""
    session = context.session
    default_search_path = context.engine.catalog.default_search_path
    if session.search_path == default_search_path:
        return True
    collector = InputCollector(session, InputDepth.SCHEMA)
    with session.override_options(search_path=default_search_path):
        collector.add_query(context.compiled.analysis)
    return not collector.volatility


def _add_config_inputs(
    context: NodeContext, collector: InputCollector, properties: MaterializationProperties
) -> None:
    node = context.node
    may_read_meta = properties.runs_own_hooks or node.language == "python"
    ignored_keys = _IGNORED_CONFIGS - {"meta"} if may_read_meta else _IGNORED_CONFIGS
    configs = sorted(item for item in node.config.items() if item[0] not in ignored_keys)
    compute_digest = partial(compute_stable_digest, configs)  # most nodes have equal configs
    digest = context.database.get_or_compute((CONFIG_KEY, repr(configs)), compute_digest)
    collector.inputs[CONFIG_KEY] = digest
    add_settings_inputs(context, collector, with_version=not properties.is_stateful)
    if context.config.is_contract_enforced:
        columns = _list_column_properties(context, excluded_key="description")
        collector.add_input(InputKind.CONTRACT, columns, node.properties.get("constraints"))


def _add_post_load_inputs(context: NodeContext, collector: InputCollector) -> None:
    node, config = context.node, context.config
    if context.has_hooks:
        hooks = [node.config[key] for key in HOOK_KEYS]
        collector.add_input(InputKind.HOOKS, hooks, context.plan.target["name"])
    if any(config.persist_docs.values()):
        columns = _list_column_properties(context, excluded_key="constraints")
        descriptions = (node.properties.get("description"), columns)
        collector.add_input(InputKind.DESCRIPTIONS, config.persist_docs, descriptions)
    if config.grants:
        collector.add_input(InputKind.GRANTS, config.grants)


def _list_column_properties(context: NodeContext, excluded_key: str) -> list[JsonDict]:
    excluded_keys = (excluded_key, "meta", "tags", "config")
    columns = context.node.properties.get("columns", {}).values()
    return [{k: v for k, v in column.items() if k not in excluded_keys} for column in columns]
