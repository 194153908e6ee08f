"""dbt-duckdb's `external` models: files that are staged and then renamed, and a view over them."""

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.materializations import base
from mkgen.materializations.output_files import remove_pending_files, write_local_files
from mkgen.model.external_files import ExternalFiles, WriteMode, parse_external_config
from mkgen.model.relation_name import RelationType
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.planning.edges import get_external_location
from mkgen.staleness.decision import OutputState
from mkgen.staleness.input_collector import InputCollector
from mkgen.state.build_record import BuildRecord
from mkgen.state.inputs import InputScope


class External(base.Materialization):
    properties = base.MaterializationProperties(RelationType.VIEW, is_portable=False)

    def plan_write(self, context: NodeContext, request: base.WriteRequest) -> base.WritePlan:
        config = context.node.config
        if plugin := config.get("plugin") or (config.get("glue_register") and "glue"):
            raise MkgenError(f"the dbt-duckdb plugin '{plugin}' is not supported")
        return WriteFiles(request.sql)

    def collect_inputs(
        self, context: NodeContext, collector: InputCollector, analysis: SqlAnalysis
    ) -> None:
        super().collect_inputs(context, collector, analysis)
        pattern, is_append = _inspect_output(context)
        volatility = collector.volatility
        if is_append:  # a modified file must not cause an append
            collector.output_patterns.add(pattern)
            collector.observe_key(f"glob:{pattern}")
        else:
            collector.add_files(pattern, InputScope.OUTPUT, is_output=True)
        collector.volatility = volatility  # the output files need not exist yet
        if "://" in pattern:
            collector.mark_volatile("writes a remote file")

    def get_output_state(self, context: NodeContext, record: BuildRecord | None) -> OutputState:
        pattern, is_append = _inspect_output(context)
        if is_append and not context.database.input_snapshot.list_files(f"glob:{pattern}"):
            return OutputState.MISSING
        if is_append and context.existing_type is None and record and record.view_sql:
            return OutputState.VIEW_MISSING
        return super().get_output_state(context, record)

    def appends_rows(self, context: NodeContext) -> bool:
        return _get_external_files(context).write_mode is WriteMode.APPEND

    def clean_up_failed_write(self, context: NodeContext) -> None:
        record = context.database.records.get(context.relation.key)
        if record and record.pending_files:
            remove_pending_files(context, _get_external_files(context), record)


class WriteFiles(base.ReplaceWithQuery):
    def execute_write(self, context: NodeContext) -> base.WriteResult:
        connection = context.connection
        name = context.relation
        files = _get_external_files(context)
        connection.begin()
        temp_table = context.create_temp_table(name.identifier, self.sql)
        source = context.dialect.format_relation(temp_table)
        columns = [column for column, _ in context.session.get_schema(temp_table)]
        # Other output without rows would lose its columns, so it gets a row of NULLs.
        stores_schema = files.file_format == "parquet" and not files.is_directory
        probe_sql = f"select 1 from {source} limit 1"
        if is_empty := not stores_schema and not connection.execute(probe_sql).rows:
            nulls = ", ".join("null" for _ in columns)
            connection.execute(f"insert into {source} values ({nulls})")
        quote = context.dialect.quote_identifier
        conditions = (f"{quote(column)} is not null" for column in columns)
        view_sql = f"select * from {files.format_read_sql(columns)}"
        null_row_filter = f" where {' or '.join(conditions)}"
        record = context.database.records.get_with_former_key(name)
        keeps_files = files.write_mode in (WriteMode.APPEND, WriteMode.OVERWRITE_OR_IGNORE)
        if is_empty or (keeps_files and record and record.view_sql.endswith(null_row_filter)):
            view_sql += null_row_filter
        output_files = {}
        if "://" in files.path:
            connection.execute(files.format_copy_sql(source, files.path))
        else:
            output_files = write_local_files(context, files, source, record)
        context.database.input_snapshot.invalidate_digests()
        context.engine.commit_strategy.replace_view(connection, context.get_destination(), view_sql)
        context.session.mark_view_built(name, view_sql)
        return base.WriteResult(output_files=output_files)


def _get_external_files(context: NodeContext) -> ExternalFiles:
    def render_value(value: object) -> object:
        is_template = isinstance(value, str) and "{" in value
        return context.macro_context.render_string(value) if is_template else value

    path = str(render_value(get_external_location(context.node, context.plan.target)))
    return parse_external_config(context.node.config, path, render_value)


def _inspect_output(context: NodeContext) -> tuple[str, bool]:
    """Return the glob pattern of the files, and whether a write is a non-idempotent append."""
    files = _get_external_files(context)
    pattern = context.session.search_path.expand_file_pattern(files.glob_pattern)[0]
    return pattern, files.write_mode is WriteMode.APPEND and base.ignores_loaded_rows(context)
