"""Seeds. The table always has the columns of its file."""

from dataclasses import dataclass

from mkgen.context.node_context import NodeContext
from mkgen.engines.loader import SeedFile
from mkgen.materializations import base
from mkgen.materializations.table import finish_relation, get_destination
from mkgen.model.relation_name import RelationType
lazy from mkgen.seeds import infer_types


class Seed(base.Materialization):
    properties = base.MaterializationProperties(RelationType.TABLE, is_reproducible=True)

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        config = context.node.config
        types = {str(name): str(data_type) for name, data_type in config["column_types"].items()}
        is_quoted = config["quote_columns"] is not False
        return LoadSeed(SeedFile(context.node.path, config.get("delimiter"), types, is_quoted))


@dataclass(frozen=True)
class LoadSeed(base.WritePlan):
    file: SeedFile

    def execute_write(self, context: NodeContext) -> base.WriteResult:
        connection = context.connection
        warnings = context.engine.loader.load_seed(connection, get_destination(context), self.file)
        if context.run.request.empty:
            connection.execute(f"delete from {context.relation_sql} where true")
        finish_relation(context, RelationType.TABLE)
        return base.WriteResult(tuple(warnings))

    def preview_write(self, context: NodeContext, bind_query: base.BindQuery) -> str:
        if not context.database.capabilities.reads_files:
            message = "a seed can be previewed only on an engine that reads files"
            raise base.PreviewUnavailableError(message)
        path, delimiter, column_types, _ = self.file
        execute = context.connection.execute
        return infer_types(lambda sql: execute(sql).rows, path, delimiter, column_types).sql
