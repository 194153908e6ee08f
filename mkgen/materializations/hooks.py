"""The statements around a built-in write, in dbt's order: hooks, header, comments and grants."""

from collections.abc import Callable, Iterable
from enum import StrEnum

from mkgen.context.node_context import NodeContext
from mkgen.model.macro_overrides import find_override
from mkgen.model.node_config import HookConfig
lazy from mkgen.render.jinja import convert_template_error

type StatementGuard = Callable[[str], object]


class HookPhase(StrEnum):
    PRE = "pre-hook"
    POST = "post-hook"


def list_hooks(
    context: NodeContext, phase: HookPhase, hooks: Iterable[HookConfig] | None = None
) -> list[HookConfig]:
    """Return `hooks`, by default the node's, with those in the transaction nearest to the write."""
    is_pre = phase is HookPhase.PRE
    if hooks is None:
        hooks = context.config.pre_hooks if is_pre else context.config.post_hooks
    hooks = sorted(hooks, key=lambda hook: hook.in_transaction == is_pre)
    if context.database.is_autocommit:
        return [hook._replace(in_transaction=False) for hook in hooks]
    return hooks


def run_before_write(context: NodeContext, pre_hooks: list[HookConfig]) -> None:
    # Only some adapters have this macro. Its effect ends with the node's connection.
    has_query_tags = "macro.dbt.default__set_query_tag" in context.plan.macros
    if has_query_tags and find_override(context.plan, "set_query_tag"):
        context.call_macro("set_query_tag")
    if pre_hooks and not pre_hooks[0].in_transaction:
        context.session.commit()
    for hook in pre_hooks:
        _run_hook(context, HookPhase.PRE, hook)
    if header := context.config.sql_header:
        with context.session.suspend_tracking():
            context.session.execute_sql(header)


def run_after_write(
    context: NodeContext,
    post_hooks: list[HookConfig],
    commit: Callable[[], object],
    should_revoke: bool,
    get_guard: Callable[[int], StatementGuard | None] = lambda index: None,
) -> None:
    """`get_guard` returns a function to call before each statement of the hook at an index."""
    session, config = context.session, context.config
    if any(config.persist_docs.values()) and context.existing_type:
        session.commit_if_required("comment")
        context.call_macro("persist_docs", context.this, context.macro_context["model"])
    if config.grants:
        session.commit_if_required("grant")
        context.call_macro("apply_grants", context.this, config.grants, should_revoke=should_revoke)
    for index, hook in enumerate(post_hooks):
        if not hook.in_transaction:
            commit()
        with session.override_options(before_statement=get_guard(index)):
            _run_hook(context, HookPhase.POST, hook)


def _run_hook(context: NodeContext, phase: HookPhase, hook: HookConfig) -> None:
    try:
        sql = context.macro_context.render_string(hook.sql)
        context.session.execute_sql(sql, begin=hook.in_transaction)
    except Exception as cause:
        error = convert_template_error(cause)
        error.message = f"in a {phase}: {error.message}"
        raise error from None
    context.session.take_analyses()
