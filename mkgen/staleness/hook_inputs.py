"""The inputs of a node's hooks, or of its custom materialization.

The statements come from two places: a preview, which renders the hooks as they would be rendered
now, and the last build, whose dependencies are stored in the record.
"""

import re
from typing import NamedTuple

from mkgen.context.node_context import NodeContext
from mkgen.database.session import LoggedStatement, Session
from mkgen.database.write_log import ANY_KEY
from mkgen.model.configs import list_hook_sql
from mkgen.model.relation_name import RelationType
from mkgen.model.sql_analysis import NameParts, SqlAnalysis
from mkgen.staleness.input_collector import InputCollector, InputDepth
from mkgen.staleness.volatility import Volatility
from mkgen.state.build_record import HookDependencies
from mkgen.state.inputs import InputDigest, InputKey, InputKind, InputScope
from mkgen.state.stable_digest import compute_stable_digest
lazy from mkgen.render.values import get_visible_vars
lazy from mkgen.staleness.templates import compute_graph_digest

_METADATA_VARIABLE = re.compile(r"\b(?:model|config|graph|tags)\b")


class HookEffects(NamedTuple):
    dependencies: HookDependencies
    volatility: str | None  # why the hooks must run every time
    log_digests: frozenset[str]  # of the statements that only insert into a log table


def analyze_hook_effects(
    context: NodeContext, statements: list[LoggedStatement], template_volatility: str | None = None
) -> HookEffects:
    """`template_volatility` is why Jinja may render other `statements` next time."""
    session, usage = context.session, context.database.usage
    own_key = context.relation.key
    query_keys = set().union(*map(session.list_candidate_keys, context.compiled.analysis.relations))
    created_keys = set().union(*(statement.created_keys for statement in statements))
    written_keys = set().union(*(statement.written_keys for statement in statements))
    replaced_keys = set().union(*(s.written_keys for s in statements if s.replaces_rows))
    data_keys = {own_key, *query_keys, *replaced_keys}
    relations = set[NameParts]()
    consumed_keys, calls, log_digests = set[str](), set[str](), set[str]()
    produced_keys: set[str] = set()  # by the statements so far, so their rows are not an input
    volatility = None
    for statement in statements:
        analysis, targets = statement.analysis, statement.written_keys
        writes_data = targets & data_keys or targets & usage.managed_nodes.keys()
        is_log = statement.keyword == "insert" and not writes_data
        has_other_inputs = bool(analysis.files)
        for parts, keys in statement.read_keys.items():
            key = next(filter(session.find_relation, keys), None)
            is_only_target = targets == {key} and not statement.is_temporary
            if key == own_key or is_only_target or (key is None and (is_log or own_key in keys)):
                continue
            has_other_inputs = True
            if key is not None and key in written_keys - produced_keys:
                consumed_keys.add(key)
            elif written_keys.isdisjoint(keys):
                relations.add(tuple(key.split(".")) if key and key.count(".") == 2 else parts)
        produced_keys |= statement.created_keys | (targets if statement.replaces_rows else set())
        # The targets that other nodes read.
        shared_keys = sorted(key for key in targets - {own_key} if key in usage.column_groups)
        if is_log:
            log_digests.add(analysis.digest)
            shared_keys = shared_keys if has_other_inputs else []
        if modified_key := next((key for key in shared_keys if key not in created_keys), None):
            volatility = volatility or f"has a hook that modifies {modified_key}, which is read"
        calls.update(name for name in analysis.calls if not is_log or _is_stored(session, name))
        collector = InputCollector(session, InputDepth.SCHEMA, own_key)
        collector.add_query(analysis._replace(relations={}))
        if template_volatility and own_key in targets:
            collector.mark_volatile(template_volatility)
        if ANY_KEY in targets and not analysis.is_opaque:
            collector.mark_volatile("calls a function that writes")
        has_output = statement.created_keys or statement.is_temporary or analysis.written_files
        if has_output or targets & {own_key, ANY_KEY, *shared_keys, *replaced_keys}:
            volatility = volatility or _format_hook_volatility(collector.volatility)
    replaced_types = {key: session.find_relation_type(key) for key in replaced_keys - {own_key}}
    dependencies = HookDependencies(
        relations=frozenset(relations),
        files=frozenset().union(*(statement.file_patterns for statement in statements)),
        calls=frozenset(calls),
        written_files=frozenset().union(*(s.analysis.written_files for s in statements)),
        consumed_keys=frozenset(consumed_keys),
        created_keys=frozenset(filter(session.find_relation, created_keys - {own_key})),
        replaced_keys=frozenset(k for k, v in replaced_types.items() if v is RelationType.TABLE),
    )
    return HookEffects(dependencies, volatility, frozenset(log_digests))


def _is_stored(session: Session, function_name: str) -> bool:
    has_functions = session.database.capabilities.has_stored_functions
    function = session.find_function(function_name) if has_functions else None
    return function is not None and function.body is not None


def _format_hook_volatility(volatility: Volatility | None) -> str | None:
    return f"has a hook that {volatility.description}" if volatility else None


def merge_dependencies(first: HookDependencies, second: HookDependencies) -> HookDependencies:
    return HookDependencies._make(map(frozenset.union, first, second, strict=True))


def add_hook_inputs(
    context: NodeContext, collector: InputCollector, dependencies: HookDependencies, may_stage: bool
) -> None:
    """Add the current digests of `dependencies`, and set `collector.hook_volatility`.

    `may_stage` is whether a table that the hooks consume may be the source of the node's rows.
    """
    session = context.session
    scope = InputScope.HOOK
    query_volatility = collector.volatility
    collector.add_query(SqlAnalysis("", {}, calls=dependencies.calls), scope)
    for pattern in dependencies.files | dependencies.written_files:
        collector.add_files(pattern, scope, is_output=pattern in dependencies.written_files)
    collector.volatility = None  # `analyze_hook_effects` has assessed the calls and the files
    resolved = {session.resolve_key(parts): parts for parts in sorted(dependencies.relations)}
    for parts in resolved.values():
        collector.add_relation(session.list_candidate_keys(parts), None, scope, ".".join(parts))
    for key in sorted(dependencies.replaced_keys - resolved.keys()):
        collector.add_relation([key], None, scope)
    for key in sorted(dependencies.consumed_keys):
        collector.add_relation([key], None, InputScope.CONSUMED if may_stage else scope)
    collector.hook_volatility = _format_hook_volatility(collector.volatility)
    collector.volatility = query_volatility
    collector.read_keys |= dependencies.inspected_keys | dependencies.created_keys
    for key in dependencies.created_keys:
        exists = session.find_relation(key) is not None
        collector.inputs[InputKey(InputKind.EXISTENCE, key, scope)] = exists
    _add_template_inputs(context, collector, dependencies)


def _add_template_inputs(
    context: NodeContext, collector: InputCollector, dependencies: HookDependencies
) -> None:
    def add_input(kind: InputKind, name: str, digest: InputDigest) -> None:
        collector.inputs[InputKey(kind, name, InputScope.HOOK)] = digest

    node, project = context.node, context.run.project
    templates = list_hook_sql(node)
    for unique_id in dependencies.macros:
        name = unique_id.rpartition(".")[2].rpartition("__")[2]
        # Every macro that the name could reach, so that a new override counts as an edit.
        code = [macro.code for macro in context.database.usage.project_macros.get(name, ())]
        add_input(InputKind.MACRO, name, compute_stable_digest(code))
        templates += code
    # Jinja that mentions `model`, `config` or `graph` may read any part of it.
    names = set(_METADATA_VARIABLE.findall(" ".join(templates)))
    if names & {"model", "config"}:
        config = {k: v for k, v in node.config.items() if k != "tags" or "tags" in names}
        digest = compute_stable_digest(config, "model" in names and node.properties)
        add_input(InputKind.PROPERTIES, "", digest)
    if "graph" in names:
        add_input(InputKind.GRAPH, "", compute_graph_digest(context.run))
    for name in dependencies.variables:
        variables = get_visible_vars(project.plan.packages, node.package, project.cli_vars)
        digest = compute_stable_digest(name in variables, variables.get(name))
        add_input(InputKind.VARIABLE, name, digest)
    for name in dependencies.env_variables:
        add_input(InputKind.ENV_VARIABLE, name, collector.observe_key(f"env:{name}"))
