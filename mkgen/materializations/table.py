"""Tables, with their contracts, indexes and foreign keys."""

from mkgen.context.node_context import NodeContext
from mkgen.engines.commit_strategy import Destination, drop_relation
from mkgen.errors import MkgenError
from mkgen.materializations import base
from mkgen.materializations.table_refresh import CREATE_TABLE_MACROS, RefreshTable
from mkgen.model.macro_overrides import find_override
from mkgen.model.node_config import RefreshMode, parse_refresh_mode
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.inputs import FOREIGN_KEYS_KEY


class Table(base.Materialization):
    properties = base.MaterializationProperties(
        RelationType.TABLE, is_reproducible=True, reads_cached_files=True
    )

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        rebuild = ReplaceTable(request.sql)
        mode, support = parse_refresh_mode(context.node), context.engine.refresh_support
        if support is None or mode is RefreshMode.FULL:
            return rebuild
        return RefreshTable(rebuild, support, mode, request.decision)

    def collect_inputs(
        self, context: NodeContext, collector: InputCollector, analysis: SqlAnalysis
    ) -> None:
        super().collect_inputs(context, collector, analysis)
        add_foreign_keys_input(context, collector)


class ReplaceTable(base.ReplaceWithQuery):
    def execute_write(self, context: NodeContext) -> base.WriteResult:
        connection = context.connection
        strategy = context.engine.commit_strategy
        sql = self.sql
        connection.begin()
        if context.existing_type is RelationType.TABLE:
            _drop_referencing_keys(context, context.relation)
        if has_override(context, *CREATE_TABLE_MACROS):
            sql = _stage_rows(context, sql)
            this = context.this.incorporate(type="table")
            destination = context.get_destination()
            with strategy.replace_relation(connection, destination, RelationType.TABLE):
                context.execute_macro_sql("get_create_table_as_sql", False, this, sql)
        elif context.config.is_contract_enforced:
            check_contract(context, sql)
            definition = context.call_macro("get_table_columns_and_constraints").strip()[1:-1]
            # The old table is dropped first, so its readers would wait while the query runs.
            sql = _stage_rows(context, sql) if context.existing_type else sql
            sql = context.call_macro("get_select_subquery", sql)
            strategy.replace_empty_table(connection, get_destination(context), definition)
            columns = context.call_macro("get_column_names")
            connection.execute(f"insert into {context.relation_sql} ({columns})\n{sql}")
        else:
            strategy.replace_table(connection, get_destination(context), sql)
        finish_relation(context, RelationType.TABLE)
        return base.WriteResult()


def get_destination(context: NodeContext, kind: RelationType = RelationType.TABLE) -> Destination:
    """Includes the SQL for the engine's own configs, such as partitioning."""
    has_options = any(map(context.node.config.get, context.database.capabilities.option_configs))
    options = context.call_macro("relation_options", str(kind)) if has_options else ""
    return context.get_destination(str(options).strip())


def finish_relation(context: NodeContext, relation_type: RelationType) -> None:
    context.session.mark_built(context.relation, relation_type)
    if context.node.config.get("indexes"):
        context.call_macro("create_indexes", context.this)


def check_contract(context: NodeContext, sql: str) -> None:
    if context.config.is_contract_enforced:
        context.call_macro("check_contract", sql)


def has_override(context: NodeContext, *macro_names: str) -> bool:
    return any(find_override(context.plan, name) for name in macro_names)


def add_foreign_keys_input(context: NodeContext, collector: InputCollector) -> None:
    """Replacing a parent table drops the keys that reference it, which makes this table stale."""
    if context.config.is_contract_enforced:
        pairs = context.engine.catalog.list_foreign_keys(context.connection)
        parent_keys = [parent.key for child, parent in pairs if child.key == context.relation.key]
        collector.inputs[FOREIGN_KEYS_KEY] = [*sorted(parent_keys)]


def _stage_rows(context: NodeContext, sql: str) -> str:
    return f"select * from {context.stage_query('mkgen_new_rows', sql)}"


def _drop_referencing_keys(context: NodeContext, parent: RelationName) -> None:
    """A referenced table cannot be replaced, and some engines cannot drop a foreign key.

    The referencing tables keep their rows and lose their constraints. Each gets them back when it
    is built, later in this run.
    """
    connection = context.connection
    engine = context.engine
    for child, referenced in context.database.catalog.initial_foreign_keys:
        is_child = referenced.key == parent.key != child.key
        if not is_child or (child, referenced) not in engine.catalog.list_foreign_keys(connection):
            continue
        child_sql, parent_sql = map(context.dialect.format_relation, (child, parent))
        owner = context.database.usage.managed_nodes.get(child.key)
        refreshed_ids = context.run.full_refresh_ids
        if not owner or not (owner.materialized == "table" or owner.unique_id in refreshed_ids):
            message = f"{parent_sql} cannot be replaced while {child_sql} has a foreign key to it"
            raise MkgenError(message, hint="refresh both in one run, or remove the foreign key")
        if not engine.commit_strategy.drop_foreign_keys(connection, child, referenced):
            _drop_referencing_keys(context, child)
            copy = engine.loader.create_temp_table(connection, child, f"select * from {child_sql}")
            drop_relation(connection, child_sql, RelationType.TABLE)
            sql = f"select * from {context.dialect.format_relation(copy)}"
            engine.commit_strategy.replace_table(connection, Destination(child_sql), sql)
        context.session.mark_modified({child.key})
