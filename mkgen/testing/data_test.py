"""Data tests: a query whose rows are failures."""

from typing import NamedTuple

from mkgen.context.compilation import TEST_HEADER_FLAG, get_sql_header
from mkgen.context.node_context import NodeContext
from mkgen.engines.connection import Row
from mkgen.engines.loader import insert_text_rows
from mkgen.model.relation_name import RelationType
from mkgen.model.results import NodeStatus
from mkgen.sql.dialect import Schema
from mkgen.testing.batched_scan import BatchedTestScan, has_default_thresholds
from mkgen.testing.custom_tests import has_custom_test_macros, run_custom_test
from mkgen.testing.outcome import TestOutcome
from mkgen.testing.staleness import TestState
from mkgen.util.text_tables import format_count
lazy from mkgen.render.compile import compile_sql
lazy from mkgen.testing.delta_tests import passes_on_deltas


class BufferedRows(NamedTuple):
    """Failing rows as text, in memory, where the rollback of the tested table cannot reach them."""

    schema: Schema
    rows: list[Row]


def run_data_test(scan: BatchedTestScan, state: TestState) -> TestOutcome:
    context = state.context
    config = context.node.config
    rows_sql = _apply_limit(context, context.compiled.sql)
    _run_header(context)
    if has_custom_test_macros(context.run):
        rows = run_custom_test(context)
    elif context.database.applied_deltas and passes_on_deltas(state):
        rows = []
    else:
        is_proven = scan.proves_pass(context, state.collector.read_keys)
        rows = [] if is_proven else _count_failures(context, rows_sql)
    value, should_warn, should_fail = rows[0] if rows else (0, False, False)
    is_error = should_fail and config["severity"].strip().lower() == "error"
    if not (is_error or should_warn):
        return TestOutcome()
    failure_count = int(value or 0)
    message = format_count(failure_count, "failing row")
    if config["fail_calc"] != "count(*)" or not failure_count:
        message = f"{config['fail_calc']} is {failure_count:,}"
    if context.node.properties.get("test_metadata", {}).get("name") == "not_null":
        # A column of NULLs does not identify the rows. Stored failures have every column.
        render_context = context.create_render_context()
        render_context.update({"should_store_failures": lambda: True})
        rows_sql = _apply_limit(context, compile_sql(render_context))
    status = NodeStatus.FAIL if is_error else NodeStatus.WARN
    return TestOutcome(status, message, failure_count, rows_sql)


def buffer_failures(context: NodeContext) -> BufferedRows:
    sql = _apply_limit(context, context.compiled.sql)
    schema = context.connection.describe_query(sql)
    rows = context.connection.stream_rows(context.dialect.format_text_query(sql, schema))
    return BufferedRows(schema, list(rows))


def store_failures(context: NodeContext, buffered: BufferedRows | None = None) -> None:
    """Commit the relation of the config `store_failures`, from `buffered` or else the query."""
    connection = context.connection
    strategy = context.engine.commit_strategy
    sql = _apply_limit(context, context.compiled.sql)
    relation_type = RelationType.TABLE
    connection.begin()
    if buffered:
        quote = context.dialect.quote_identifier
        definition = ", ".join(f"{quote(name)} {data_type}" for name, data_type in buffered.schema)
        strategy.replace_empty_table(connection, context.get_destination(), definition)
        insert_text_rows(connection, context.relation_sql, *buffered)
    elif context.node.config["store_failures_as"] == "view":
        strategy.replace_view(connection, context.get_destination(), sql)
        relation_type = RelationType.VIEW
    else:
        strategy.replace_table(connection, context.get_destination(), sql)
    context.session.mark_built(context.relation, relation_type)
    context.session.commit()


def _apply_limit(context: NodeContext, sql: str) -> str:
    limit = context.node.config["limit"]
    return sql if limit is None else f"select * from (\n{sql}\n) as failing limit {limit}"


def _run_header(context: NodeContext) -> None:
    """Run it once for each connection: the tests of a new table share one."""
    session = context.session
    header = get_sql_header(context)
    if context.config.sql_header and not header:
        message = f"the sql_header of {context.node.label} is ignored"
        context.run.log(f"warning: {message} without `flags: {TEST_HEADER_FLAG}`")
    if header and header not in session.executed_headers:
        session.executed_headers.add(header)
        with session.suspend_tracking():
            session.execute_sql(header)


def _count_failures(context: NodeContext, rows_sql: str) -> list[Row]:
    """Each row has the value of `fail_calc`, whether to warn, and whether to fail."""
    config = context.node.config
    source = f"from (\n{rows_sql}\n) as dbt_internal_test"
    value = config["fail_calc"]
    if has_default_thresholds(context.node):  # each further expression costs planning time
        rows = context.connection.execute(f"select {value} {source}").rows
        return [(count, bool(count), bool(count)) for (count,) in rows]
    conditions = f"{value} {config['warn_if']}, {value} {config['error_if']}"
    return context.connection.execute(f"select {value}, {conditions} {source}").rows
