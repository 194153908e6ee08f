"""Renders a node's hooks without writing, to find out what they would do if they ran now."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from mkgen.context.node_context import NodeContext
from mkgen.database.read_only import WriteAttempt
from mkgen.database.session import LoggedStatement
from mkgen.database.write_log import ANY_KEY
from mkgen.engines.search_path import SearchPath
from mkgen.errors import MkgenError
from mkgen.materializations.base import Materialization
from mkgen.materializations.hooks import HookPhase, list_hooks
from mkgen.state.build_record import HookDependencies
from mkgen.state.inputs import InputDigest, InputKey, InputKind, InputScope
from mkgen.state.stable_digest import compute_stable_digest
lazy from mkgen.staleness.hook_inputs import analyze_hook_effects
lazy from mkgen.staleness.preview_session import PreviewSession

type HookLogs = list[list[LoggedStatement]]  # the statements of each hook


class HookPreview(NamedTuple):
    search_path: SearchPath  # the one under which the node's own SQL runs
    inputs: Mapping[InputKey, InputDigest] = {}  # digests of the rendered SQL
    dependencies: HookDependencies = HookDependencies()
    volatility: str | None = None  # why the hooks must run every time
    is_cacheable: bool = True  # the same project files render the same SQL in the next run
    post_statements: HookLogs | None = None  # in the order of `list_hooks`; None if unknown
    staging_sql: str = ""  # the pre-hooks' statements, if they create a temporary object
    pre_hook_writes: frozenset[str] = frozenset({ANY_KEY})


def get_hook_sql_key(phase: HookPhase) -> InputKey:
    return InputKey(InputKind.HOOK_SQL, phase.value, InputScope.HOOK)


def preview_hooks(context: NodeContext, materialization: Materialization) -> HookPreview:
    """No transaction may be open, since a query may fail."""
    has_statements = context.config.sql_header or context.has_hooks
    if not (has_statements and materialization.properties.can_preview_hooks):
        return HookPreview(context.engine.catalog.default_search_path)
    session = PreviewSession(context.database, context.connection, context.node.unique_id)
    context = replace(context, session=session)
    search_path = session.search_path
    try:
        pre_hooks = _render_hooks(context, session, HookPhase.PRE)
        session.log_statements(context.config.sql_header or "")
        search_path = session.search_path
        post_hooks = _render_hooks(context, session, HookPhase.POST)
    except MkgenError, WriteAttempt:
        volatility = "has a hook whose SQL is known only by running it"
        return HookPreview(search_path, volatility=volatility, is_cacheable=False)
    if not (pre_hooks or post_hooks):
        return HookPreview(search_path)
    pre_statements, post_statements = ([*chain(*hooks)] for hooks in (pre_hooks, post_hooks))
    usage = context.macro_context.usage
    statements = pre_statements + post_statements
    effects = analyze_hook_effects(context, statements)
    # A log row usually contains the time, and belongs only to the runs that happen.
    ignored = effects.log_digests if usage.volatile_reason else frozenset()
    digests = {
        phase: [s.analysis.digest for s in chain(*hooks) if s.analysis.digest not in ignored]
        for phase, hooks in ((HookPhase.PRE, pre_hooks), (HookPhase.POST, post_hooks))
        if hooks
    }
    reads_catalog = any(statement.analysis.volatile_reason for statement in statements)
    is_staging = any(statement.is_temporary for statement in pre_statements)
    return HookPreview(
        search_path,
        {get_hook_sql_key(phase): compute_stable_digest(digests[phase]) for phase in digests},
        effects.dependencies._replace(
            inspected_keys=frozenset(session.inspected_keys),
            env_variables=frozenset(usage.env_variables),
        ),
        effects.volatility,
        not (usage.volatile_reason and any(digests.values())) and not reads_catalog,
        post_hooks,
        "".join(f"{statement.sql}\n;\n" for statement in pre_statements) if is_staging else "",
        frozenset().union(*(statement.written_keys for statement in pre_statements)),
    )


def _render_hooks(context: NodeContext, session: PreviewSession, phase: HookPhase) -> HookLogs:
    hook_statements = []
    for hook in list_hooks(context, phase):
        render_context = context.macro_context
        start_index = len(session.statement_log)
        render_context.update(dict.fromkeys(("log", "print"), lambda *args, **kwargs: ""))
        render_context["adapter"].unique_suffix = lambda: "0" * 12  # a real one always differs
        try:
            session.log_statements(render_context.render_string(hook.sql))
        except Exception as error:  # the build reports it, with its location
            raise MkgenError(str(error)) from None
        hook_statements.append(session.statement_log[start_index:])
    return hook_statements
