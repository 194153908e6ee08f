"""Detects that an incremental model's logic differs from the logic that loaded its rows.

A definition has two digests: of the rendered SQL, and of the code that it is rendered from. It
counts as changed only if both differ. Renaming a Jinja variable changes only the code, and a date
passed on the command line changes only the SQL.
"""

import re
from functools import partial

from mkgen.database.database import Database
from mkgen.model.node import Node, is_built_in_macro
from mkgen.model.plan import Plan
from mkgen.model.sql_analysis import ColumnsByRelation
from mkgen.staleness.input_collector import restrict_analysis
from mkgen.state.build_record import BuildRecord, DefinitionDigests
from mkgen.state.fingerprint import ColumnNames
from mkgen.state.stable_digest import compute_stable_digest

_COMMENT_OR_CONFIG = re.compile(r"\{#.*?#\}|\{\{-?\s*config\(.*?\)\s*-?\}\}", re.DOTALL)


def compute_definition(database: Database, node: Node) -> DefinitionDigests:
    """Covers the SQL of both the first load and later loads, with inlined ephemeral models."""
    plan = database.plan
    compiled = database.plan.compiled.get(node.unique_id)
    nodes = [node]
    for child in nodes:
        parents = (plan.nodes[unique_id] for unique_id in child.depends_on)
        nodes += [parent for parent in parents if parent.is_ephemeral and parent not in nodes]
    macro_ids = {macro_id for inlined in nodes for macro_id in inlined.macros}
    macro_ids.update(compiled.incremental_macros if compiled else ())
    templates = [inlined.code for inlined in nodes]
    templates += [plan.macros[i].code for i in sorted(macro_ids) if not is_built_in_macro(i)]
    compute_token_digest = database.engine.dialect.compute_token_digest
    digests = [compute_token_digest(_COMMENT_OR_CONFIG.sub("", code)) for code in templates]
    variables = [package.settings.get("vars") for package in plan.packages.values()]
    sql_digest = digests[0]
    if compiled:
        sql_digest = compute_stable_digest(compiled.analysis.digest, compiled.incremental_digest)
    return DefinitionDigests(sql_digest, compute_stable_digest(digests, variables))


def compute_upstream_definition(database: Database, node: Node) -> DefinitionDigests | None:
    """Covers the ancestors of `node`, as far as they compute the columns that it reads."""
    compiled = database.plan.compiled.get(node.unique_id)
    return _combine_parents(database, node, compiled.analysis.relations) if compiled else None


def add_definitions(
    database: Database, node: Node, record: BuildRecord, old: BuildRecord | None
) -> BuildRecord:
    """`old` describes the rows that the table had before this build and still has."""
    definition = compute_definition(database, node)
    upstream = compute_upstream_definition(database, node)
    is_mixed = old is not None and (
        has_outdated_rows(old, definition) or _has_changed(old.upstream_definition, upstream)
    )
    return record._replace(
        definition=definition, upstream_definition=upstream, has_mixed_definitions=is_mixed
    )


def _has_changed(old: DefinitionDigests | None, new: DefinitionDigests | None) -> bool:
    return bool(old and new and old.sql != new.sql and old.code != new.code)


def has_outdated_rows(record: BuildRecord, definition: DefinitionDigests) -> bool:
    """Whether the table has rows that a definition other than `definition` loaded."""
    return record.has_mixed_definitions or _has_changed(record.definition, definition)


def _combine_parents(database: Database, node: Node, reads: ColumnsByRelation) -> DefinitionDigests:
    definitions = []
    for parts, columns in reads.items():
        owners = map(database.usage.managed_nodes.get, database.list_candidate_keys(parts))
        parent = next(filter(None, owners), None)
        if parent and parent.resource_type == "model" and parent is not node:
            compute = partial(_compute_for_columns, database, parent, columns)
            definitions.append(database.get_or_compute((parent.unique_id, columns), compute))
    return _combine_definitions(definitions)


def _combine_definitions(definitions: list[DefinitionDigests]) -> DefinitionDigests:
    sql_digest = compute_stable_digest([definition.sql for definition in definitions])
    code_digest = compute_stable_digest([definition.code for definition in definitions])
    return DefinitionDigests(sql_digest, code_digest)


def _compute_for_columns(database: Database, node: Node, columns: ColumnNames) -> DefinitionDigests:
    """Covers the logic of the output `columns` of `node`, including its ancestors'."""
    definition = compute_definition(database, node)
    if (compiled := database.plan.compiled.get(node.unique_id)) is None:
        return definition
    analysis = compiled.analysis
    if columns is not None and not compiled.incremental_digest:
        analysis = restrict_analysis(database.analyze_sql(compiled.sql, by_output=True), columns)
        definition = definition._replace(sql=analysis.digest)
    parent_keys = _get_parent_keys(database.plan, node)
    list_keys = database.list_candidate_keys
    reads = {k: v for k, v in analysis.relations.items() if parent_keys.intersection(list_keys(k))}
    return _combine_definitions([definition, _combine_parents(database, node, reads)])


def _get_parent_keys(plan: Plan, node: Node) -> set[str]:
    """Looks through ephemeral models. Unlike the names in SQL, these edges form no cycle."""
    parent_ids = list(plan.parents[node.unique_id])
    for unique_id in parent_ids:
        if plan.nodes[unique_id].is_ephemeral:
            parent_ids += [i for i in plan.parents[unique_id] if i not in parent_ids]
    return {plan.nodes[unique_id].relation.key for unique_id in parent_ids}
