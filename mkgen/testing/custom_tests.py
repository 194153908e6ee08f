"""Data tests that go through the project's own `test` materialization or `get_test_sql`."""

from mkgen.context.node_context import NodeContext
from mkgen.context.run_context import RunContext
from mkgen.engines.connection import Row
from mkgen.errors import MkgenError
from mkgen.model.macro_overrides import find_custom_materialization, find_override
from mkgen.model.node import Macro


def has_custom_test_macros(run: RunContext) -> bool:
    return run.database.get_or_compute(
        has_custom_test_macros,
        lambda: bool(_find_materialization(run) or find_override(run.plan, "get_test_sql")),
    )


def list_test_macro_inputs(run: RunContext) -> list[object]:
    """Return all macros and vars that such a materialization could use."""
    macros = [macro.code for macro in run.plan.macros.values() if macro.package != "dbt"]
    variables = [package.settings.get("vars") for package in run.plan.packages.values()]
    return [macros, variables, run.project.cli_vars]


def run_custom_test(context: NodeContext) -> list[Row]:
    """Return one row: the failure count, whether to warn, and whether to fail."""
    default_macro = context.plan.macros["macro.dbt.materialization_test_default"]
    context.macro_context.run_macro(_find_materialization(context.run) or default_macro)
    context.session.take_analyses()
    result = context.macro_context.results.load_result("main")
    if result is None or [len(row) for row in result.data] != [3]:
        columns = "failures, should_warn and should_error"
        hint = "check the project's `test` materialization and `get_test_sql`"
        raise MkgenError(f"a test's `main` statement must return one row: {columns}", hint=hint)
    return result.data


def _find_materialization(run: RunContext) -> Macro | None:
    return find_custom_materialization(run.plan, "test", is_built_in=True)
