"""A query for the rows that an incremental model's table would have after a batch.

The strategy's own macros supply the keys on which rows match, and the columns that a merge updates.
"""

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations.base import PreviewUnavailableError
from mkgen.materializations.incremental_strategy import Strategy
from mkgen.model.configs import to_list
from mkgen.sql.dialect import Schema

_CONDITION_CONFIGS = ("merge_update_condition", "merge_insert_condition")
_FULL_REFRESH_HINT = "--full-refresh shows the result of a full refresh"


def format_preview_query(
    context: NodeContext, strategy: Strategy, batch_sql: str, bound_sql: str
) -> str:
    """`bound_sql` is `batch_sql` in a form that can run on its own."""
    config = context.node.config
    quote = context.dialect.quote_identifier
    table = context.relation_sql
    predicates = to_list(strategy.predicates)
    reads_new_row = strategy.replaces_by_key and "dbt_internal_source" in str(predicates).lower()
    if not strategy.is_predictable or reads_new_row or any(map(config.get, _CONDITION_CONFIGS)):
        message = "its incremental strategy cannot be previewed"
        raise PreviewUnavailableError(message, hint=_FULL_REFRESH_HINT)

    def format_casts(source_schema: Schema) -> str:
        names = {name.lower(): quote(name) for name, _ in source_schema}
        return ", ".join(
            f"cast({names.get(name.lower(), 'null')} as {data_type}) as {quote(name)}"
            for name, data_type in schema
        )

    batch_schema = context.connection.describe_query(bound_sql)
    table_schema = context.session.get_schema(context.relation)
    schema = _predict_schema(context, strategy, table_schema, batch_schema)
    old_casts, new_casts = format_casts(table_schema), format_casts(batch_schema)
    batch = f"(\n{batch_sql}\n) as batch"
    if not strategy.replaces_by_key:
        return f"select {old_casts} from {table} union all select {new_casts} from {batch}"
    is_eligible = " and ".join(f"({predicate}\n)" for predicate in predicates) or "true"
    all_rows = (
        f"select {old_casts}, 0 as mkgen_is_new, coalesce({is_eligible}, false)"
        f" as mkgen_is_eligible from {table}{context.call_macro('alias_used_by', predicates)}"
        f" union all select {new_casts}, 1, true from {batch}"
    )
    batch_names = {name.lower() for name, _ in batch_schema}
    column_class = context.macro_context["api"]["Column"]
    columns = [column_class(n, t) for n, t in schema if n.lower() in batch_names]
    bound_batch = f"(\n{bound_sql}\n) as batch"
    unique_key = config["unique_key"]
    keys = context.call_macro("get_delete_keys", table, bound_batch, unique_key, columns, columns)
    window = f"partition by mkgen_is_eligible, {', '.join(keys)}"
    updated_names = {name.lower() for name, _ in schema}
    if strategy.name == "merge":
        options = map(config.get, ("merge_update_columns", "merge_exclude_columns"))
        updated = context.call_macro("get_merge_update_columns", *options, columns)
        updated_names = {context.dialect.parse_identifier(name).lower() for name in updated}
    expressions = [
        quote(name)
        if name.lower() in updated_names
        else f"case when min(mkgen_is_new) over ({window}) = 1 then {quote(name)} else"
        f" first_value({quote(name)}) over ({window} order by mkgen_is_new) end as {quote(name)}"
        for name, _ in schema
    ]
    return (
        f"select {', '.join(quote(name) for name, _ in schema)} from (select"
        f" {', '.join(expressions)}, mkgen_is_new, max(mkgen_is_new) over ({window}) as mkgen_max"
        f" from ({all_rows}) as old_and_new) as ranked where mkgen_is_new = mkgen_max"
    )


def _predict_schema(
    context: NodeContext, strategy: Strategy, table_schema: Schema, batch_schema: Schema
) -> Schema:
    policy = context.node.config.get("on_schema_change") or "ignore"
    old, new = ({name.lower(): t for name, t in schema} for schema in (table_schema, batch_schema))
    added = tuple(column for column in batch_schema if column[0].lower() not in old)
    if policy == "append_new_columns":
        return table_schema + added
    if policy == "sync_all_columns":
        return tuple((n, new[n.lower()]) for n, _ in table_schema if n.lower() in new) + added
    if (old.keys() - new.keys() and strategy.name != "merge") or (policy == "fail" and old != new):
        names = ", ".join(sorted(name for name in old | new if old.get(name) != new.get(name)))
        cause = f"on_schema_change is '{policy}', and these differ: {names}"
        raise MkgenError(f"the next run would fail: {cause}", hint=_FULL_REFRESH_HINT)
    return table_schema
