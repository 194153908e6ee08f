"""Incremental models: each batch goes into the table by the model's strategy.

The SQL of each strategy is a macro in templates/macros/, which a project may call or override.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations import base
from mkgen.materializations.incremental_strategy import Strategy, get_strategy, list_key_expressions
from mkgen.materializations.table import ReplaceTable, check_contract
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.state.fingerprint import Fingerprint, compute_fingerprint
lazy from mkgen.materializations.batch_preview import format_preview_query


class Incremental(base.Materialization):
    properties = base.MaterializationProperties(
        RelationType.TABLE, is_stateful=True, is_incremental=True, reads_cached_files=True
    )

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        strategy = get_strategy(context)
        if not context.macro_context.get(strategy.macro_name):
            hint = "use append, delete+insert, merge or microbatch"
            raise MkgenError(f"there is no incremental strategy '{strategy.name}'", hint=hint)
        if context.is_initial_load:
            return ReplaceTable(request.sql)
        return ApplyBatch(request.sql, strategy, request.before_append)

    def appends_rows(self, context: NodeContext) -> bool:
        strategy = get_strategy(context)
        replaces_rows = strategy.replaces_by_key or strategy.name == "insert_overwrite"
        return not (replaces_rows or context.config.full_refresh)


@dataclass(frozen=True)
class ApplyBatch(base.QueryPlan):
    strategy: Strategy
    before_append: Callable[[RelationName], object] = lambda batch: None

    def execute_write(self, context: NodeContext) -> base.WriteResult:
        name = context.relation
        context.connection.begin()
        check_contract(context, self.sql)
        old_fingerprint = context.session.find_fingerprint(name.key)
        batch = context.create_temp_table(f"{name.identifier[:50]}__dbt_tmp", self.sql)
        arguments = {
            "target_relation": context.this,
            "temp_relation": context.get_temp_relation(batch),
            "unique_key": context.node.config.get("unique_key"),
            "dest_columns": _apply_schema_changes(context, batch),
            "incremental_predicates": self.strategy.predicates,
        }
        get_new_fingerprint = self._prepare_fingerprint_update(context, batch, old_fingerprint)
        self.before_append(batch)
        context.execute_macro_sql(self.strategy.macro_name, arguments)
        context.session.mark_built(name, RelationType.TABLE, get_new_fingerprint())
        return base.WriteResult()

    def preview_write(self, context: NodeContext, bind_query: base.BindQuery) -> str:
        return format_preview_query(context, self.strategy, self.sql, bind_query(self.sql))

    def _prepare_fingerprint_update(
        self, context: NodeContext, batch: RelationName, old: Fingerprint | None
    ) -> Callable[[], Fingerprint | None]:
        """Call this before the write, and its result afterwards. Only affected rows are scanned."""
        get_schema = context.session.get_schema
        if old is None or old.identity or old.ordered_sums is not None:
            return lambda: None
        if not self.strategy.is_predictable:
            return lambda: None
        if old.schema != get_schema(context.relation) or set(old.schema) != set(get_schema(batch)):
            return lambda: None
        batch_sql = context.dialect.format_relation(batch)
        affected_rows = self._format_affected_rows(context, batch_sql)
        source = affected_rows or batch_sql
        scan_rows = partial(compute_fingerprint, context.connection, source, old.schema, old.sums)
        unaffected = old.add_rows(scan_rows(), sign=-1) if affected_rows else old
        return lambda: unaffected.add_rows(scan_rows())

    def _format_affected_rows(self, context: NodeContext, batch: str) -> str | None:
        """Return a FROM item with every row that the write may affect, or None if it only adds."""
        select = f"select * from {context.session.format_scan_source(context.relation)} where"
        if self.strategy.name == "microbatch":
            period = context.call_macro("within_batch", context.dialect.timestamp_prefix)
            return f"({select} {period}) as affected"
        if not self.strategy.replaces_by_key:
            return None
        keys = [f"({key})" for key in list_key_expressions(context)]
        has_batch_key = " and ".join(f"{key} in (select {key} from {batch})" for key in keys)
        has_null_key = " or ".join(f"{key} is null" for key in keys)
        # Combined with OR, the two conditions would prevent the engine from skipping blocks.
        return f"({select} {has_batch_key} union all {select} {has_null_key}) as affected"


def _apply_schema_changes(context: NodeContext, batch: RelationName) -> object:
    """Alter the table as `on_schema_change` specifies, and return the columns to load."""
    session = context.session
    this = context.this
    adapter = context.macro_context["adapter"]
    batch_relation = context.get_temp_relation(batch)
    policy = context.node.config.get("on_schema_change") or "ignore"
    batch_types = {column.lower(): data_type for column, data_type in session.get_schema(batch)}
    is_sync = policy == "sync_all_columns"
    altered = [
        column
        for column, data_type in session.get_schema(context.relation)
        if batch_types.get(column.lower()) != data_type
        and (is_sync or (column.lower() in batch_types and "char" in data_type))
    ]
    alter_columns = context.engine.commit_strategy.alter_columns
    with session.suspend_tracking(), alter_columns(context.connection, context.relation, altered):
        adapter.expand_target_column_types(batch_relation, this)
        columns = context.call_macro("process_schema_changes", policy, batch_relation, this)
        return columns or adapter.get_columns_in_relation(this)
