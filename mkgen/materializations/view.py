"""Views, materialized views, and dbt-duckdb's table functions."""

from mkgen.context.node_context import NodeContext
from mkgen.database.write_log import get_function_key
from mkgen.materializations import base, table
from mkgen.model.configs import to_list
from mkgen.model.relation_name import RelationType
from mkgen.staleness.decision import OutputState
from mkgen.state.build_record import BuildRecord


class View(base.Materialization):
    properties = base.MaterializationProperties(
        RelationType.VIEW, stores_rows=False, is_reproducible=True, reads_cached_files=True
    )

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        return ReplaceView(request.sql)


class MaterializedView(base.Materialization):
    properties = base.MaterializationProperties(RelationType.MATERIALIZED_VIEW, is_portable=False)

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        return ReplaceMaterializedView(request.sql)


class TableFunction(base.Materialization):
    properties = base.MaterializationProperties(None, creates_relation=False, is_portable=False)

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        return ReplaceTableFunction(request.sql)

    def get_output_state(self, context: NodeContext, record: BuildRecord | None) -> OutputState:
        function = context.session.find_function(context.relation.identifier.lower())
        return OutputState.INTACT if function else OutputState.MISSING


class ReplaceView(base.ReplaceWithQuery):
    def execute_write(self, context: NodeContext) -> base.WriteResult:
        connection = context.connection
        strategy = context.engine.commit_strategy
        connection.begin()
        if table.has_override(context, "create_view_as", "get_create_view_as_sql"):
            this = context.this.incorporate(type="view")
            destination = context.get_destination()
            with strategy.replace_relation(connection, destination, RelationType.VIEW):
                context.execute_macro_sql("get_create_view_as_sql", this, self.sql)
        else:
            table.check_contract(context, self.sql)
            destination = table.get_destination(context, RelationType.VIEW)
            strategy.replace_view(connection, destination, self.sql)
        context.session.mark_view_built(context.relation, self.sql)
        return base.WriteResult()


class ReplaceMaterializedView(base.ReplaceWithQuery):
    def execute_write(self, context: NodeContext) -> base.WriteResult:
        strategy = context.engine.commit_strategy
        context.connection.begin()
        table.check_contract(context, self.sql)
        destination = table.get_destination(context, RelationType.MATERIALIZED_VIEW)
        strategy.replace_materialized_view(context.connection, destination, self.sql)
        table.finish_relation(context, RelationType.MATERIALIZED_VIEW)
        return base.WriteResult()


class ReplaceTableFunction(base.QueryPlan):
    def execute_write(self, context: NodeContext) -> base.WriteResult:
        parameters = ", ".join(map(str, to_list(context.node.config.get("parameters"))))
        signature = f"{context.relation_sql}({parameters})"
        context.connection.begin()
        context.connection.execute(f"create or replace macro {signature} as table (\n{self.sql}\n)")
        context.session.mark_modified({get_function_key(context.relation.identifier.lower())})
        return base.WriteResult()
