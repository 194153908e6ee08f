"""Unit tests: the model's SQL, with fixtures for its inputs, compared with the expected rows."""

from dataclasses import replace

from mkgen.context.node_context import CompiledNode, NodeContext
from mkgen.errors import MkgenError
from mkgen.model.macro_overrides import reject_uncalled_overrides
from mkgen.model.results import NodeStatus
from mkgen.state.stable_digest import compute_stable_digest
from mkgen.testing import fixtures
from mkgen.testing.outcome import TestOutcome


def compile_unit_test(context: NodeContext) -> NodeContext:
    model = context.plan.nodes[context.node.depends_on[0]]
    reject_uncalled_overrides(context.plan, context.node, "unit_test")
    inputs = fixtures.Fixtures(context, model)
    render_context = inputs.render_context
    if has_this := model.unique_id in inputs.given:
        render_context.update({"this": inputs.get_relation(model)})
    sql = context.dialect.strip_terminator(render_context.render_code())
    needs_this = not has_this and render_context.call_macro("is_incremental")
    if needs_this and str(render_context["this"]) in sql:
        message = "the unit test overrides `is_incremental`, and gives no rows for `this`"
        raise MkgenError(message, hint="add `- input: this` under `given`; `rows: []` is enough")
    sql = context.dialect.prepend_ctes(sql, list(inputs.ctes.items()))
    analysis = context.database.analyze_sql(sql)
    queries = tuple(context.session.take_analyses())
    digest = compute_stable_digest(analysis.digest, context.node.properties["expect"])
    analysis = analysis._replace(digest=digest)
    return replace(context, compiled=CompiledNode(sql, analysis, render_context.usage, queries))


def run_unit_test(context: NodeContext) -> TestOutcome:
    connection, dialect = context.connection, context.dialect
    expect = context.node.properties["expect"]
    schema = fixtures.assign_null_types(connection.describe_query(context.compiled.sql))
    if expect["format"] == "sql":
        expected_sql = dialect.strip_terminator(expect["rows"])
        names = [name for name, _ in connection.describe_query(expected_sql)]
        schema = fixtures.select_named_columns(schema, names, "the expected rows") or schema
    else:
        names = [str(name) for row in expect["rows"] or () for name in row]
        schema = fixtures.select_named_columns(schema, names, "the expected rows") or schema
        expected_sql = fixtures.format_rows_query(context, expect["rows"] or [], schema)
    actual_columns, expected_columns = [], []
    for name, data_type in schema:
        # The length of a text type would truncate an expected value, and so hide a difference.
        column = dialect.quote_identifier(name)
        data_type = fixtures.remove_length_limit(data_type)
        cast = dialect.format_comparable_cast(column, data_type)
        actual_columns.append(f"{cast} as {column}")
        # A cast could round an expected value, so only a type without equality is converted.
        is_plain_cast = cast == f"cast({column} as {data_type})"
        expected_columns.append(column if is_plain_cast else f"{cast} as {column}")
    actual, expected = "select * from mkgen_actual", "select * from mkgen_expected"
    names = [dialect.quote_identifier(name) for name, _ in schema]
    missing = dialect.format_except_all(expected, actual, names)
    unexpected = dialect.format_except_all(actual, expected, names)
    differences = (
        f"with mkgen_actual as (select {', '.join(actual_columns)}"
        f" from (\n{context.compiled.sql}\n) as actual),\n"
        f"mkgen_expected as (select {', '.join(expected_columns)}"
        f" from (\n{expected_sql}\n) as expected)\n"
        f"select 'missing' as difference, * from ({missing}) as missing\n"
        f"union all select 'unexpected', * from ({unexpected}) as unexpected"
    )
    if not connection.execute(f"select count(*) from ({differences}) as differences").rows[0][0]:
        return TestOutcome()
    message = "the model's rows are not the expected ones"
    return TestOutcome(NodeStatus.FAIL, message, 1, differences)
