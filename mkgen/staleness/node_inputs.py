"""Adds the inputs that come from a node's code and configs, and from the database's settings."""

import re
from collections.abc import Iterator

from mkgen.context.node_context import NodeContext
from mkgen.database.write_log import CATALOG_KEY
from mkgen.model.node_config import RerunPolicy
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.staleness.empty_runs import add_row_limit_input
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.inputs import SQL_KEY, InputKey, InputKind
from mkgen.state.stable_digest import compute_stable_digest
lazy from mkgen.staleness.templates import compute_template_digest

_EXPRESSION_CONFIGS = (
    *("predicates", "incremental_predicates", "unique_key", "check_cols", "dbt_valid_to_current"),
    *("merge_update_condition", "merge_insert_condition", "merge_update_set_expressions"),
    *("merge_clauses", "fail_calc", "limit"),
)
_THRESHOLD_CONFIGS = ("warn_if", "error_if")
# An expression without a match reads only the node's own columns.
_CALL_OR_CLOCK = re.compile(r"\(|\bcurrent_|\blocal(time|timestamp)\b", re.IGNORECASE)


def add_code_inputs(context: NodeContext, collector: InputCollector, analysis: SqlAnalysis) -> None:
    """Add the code of a seed, snapshot or model, and what that code reads."""
    node = context.node
    if node.resource_type == "seed":
        collector.file_patterns.add(node.path)
        digest = collector.observe_key(f"file:{node.path}")
        collector.inputs[InputKey(InputKind.FILE, node.path)] = digest
    elif node.language == "sql":
        add_sql_inputs(context, collector, analysis)
    else:
        add_program_inputs(context, collector, "is a Python model")
    if node.resource_type != "snapshot":
        add_row_limit_input(context, collector)
    elif node.config["strategy"] != "check":  # `updated_at` may read the clock
        updated_at = context.database.analyze_sql(f"select {node.config['updated_at'] or 1}")
        collector.add_query(updated_at._replace(unknown_calls=frozenset()))


def add_sql_inputs(context: NodeContext, collector: InputCollector, analysis: SqlAnalysis) -> None:
    """Add the compiled SQL, what `analysis` says that it reads, and what its render depended on."""
    session = context.session
    sql, _, usage, queries = context.compiled
    collector.inputs[SQL_KEY] = analysis.digest
    collector.add_query(analysis)
    collector.add_types(sql)
    collector.observe_queries(queries)
    collector.read_keys |= session.inspected_keys
    if not all(map(context.database.is_monitored, session.inspected_keys - {CATALOG_KEY})):
        collector.disable_caching()
    if any(session.get_written_keys(query) or query.written_files for query in queries):
        collector.mark_volatile("writes while it is rendered")
    if usage is None:
        return
    env_digests = [collector.observe_key(f"env:{name}") for name in usage.env_variables]
    if is_compared_by_template(context):
        template_digest = compute_template_digest(context.run, context.node)
        collector.add_input(InputKind.SQL, template_digest, env_digests)
        for query in queries:
            collector.add_query(query)
    elif usage.volatile_reason:
        collector.disable_caching()
    if context.run.request.may_change_refs:
        collector.disable_caching()


def is_compared_by_template(context: NodeContext) -> bool:
    """Whether the SQL contains the time or the like, and `rerun: on_change` says to ignore that."""
    usage = context.compiled.usage
    return bool(usage and usage.volatile_reason) and context.rerun_policy is RerunPolicy.ON_CHANGE


def add_program_inputs(context: NodeContext, collector: InputCollector, description: str) -> None:
    """For code that is not one query: it is volatile, and may read all of each parent."""
    collector.inputs[InputKey(InputKind.CODE)] = compute_template_digest(context.run, context.node)
    collector.mark_volatile(description)
    for unique_id in context.node.depends_on:
        sql = context.plan.nodes[unique_id].reading_query or context.plan.compiled[unique_id].sql
        collector.add_query(context.database.analyze_sql(sql))


def add_settings_inputs(
    context: NodeContext, collector: InputCollector, with_version: bool
) -> None:
    settings, session_settings = context.database.settings, context.database.session_settings

    def compute_digest() -> str:
        items = sorted(item for item in settings.items() if item[0] != "version")
        return compute_stable_digest(items, session_settings)

    memo_key = (InputKind.SETTINGS, *session_settings)
    digest = context.database.get_or_compute(memo_key, compute_digest)
    collector.inputs[InputKey(InputKind.SETTINGS)] = digest
    if with_version:
        collector.inputs[InputKey(InputKind.ENGINE_VERSION)] = settings["version"]


def add_config_sql_inputs(context: NodeContext, collector: InputCollector) -> None:
    """Add what the SQL expressions and type names in the node's configs read."""
    config = context.node.config
    expressions = list(_iter_strings([config[key] for key in _EXPRESSION_CONFIGS if key in config]))
    expressions += [f"0 {config[key]}" for key in _THRESHOLD_CONFIGS if key in config]
    for expression in expressions:
        if expression != "count(*)" and _CALL_OR_CLOCK.search(expression):
            collector.add_query(context.database.analyze_sql(f"select {expression}"))
    type_names = list(_iter_strings(config.get("column_types")))
    if context.config.is_contract_enforced:
        columns = context.node.properties.get("columns", {}).values()
        type_names += [str(column.get("data_type")) for column in columns]
    if text := " ".join([*type_names, *(sql for sql in expressions if "::" in sql)]):
        collector.add_types(text)


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
    elif isinstance(value, str):
        yield value
