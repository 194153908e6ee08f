"""Finds why a query that is not volatile may still return other rows when it runs again."""

from typing import NamedTuple

import sqlglot
from sqlglot import exp

from mkgen.context.node_context import NodeContext
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.sql.dependencies.input_order import list_tie_constructs


class Nondeterminism(NamedTuple):
    tie_constructs: list[str]
    has_float_noise: bool  # it may aggregate floats, in an order that varies between runs


def parse_query(context: NodeContext, sql: str) -> exp.Expr | None:
    dialect = context.dialect
    try:
        return sqlglot.parse_one(dialect.strip_terminator(sql), read=dialect.sqlglot_name)
    except sqlglot.errors.SqlglotError:
        return None


def find_nondeterminism(context: NodeContext) -> Nondeterminism:
    """Search the compiled node, and the views and stored functions that it uses."""
    session, constructs, has_float_noise = context.session, list[str](), False
    queries: list[tuple[str, str, RelationName | None]] = [(context.compiled.sql, "", None)]
    visited = set[str]()
    for sql, location, view in queries:
        root, analysis = parse_query(context, sql), context.database.analyze_sql(sql)
        constructs += [name + location for name in list_tie_constructs(root)] if root else []
        # An unknown function may be an aggregate.
        has_float_noise |= root is None or bool(root.find(exp.AggFunc, exp.Anonymous))
        for parts in analysis.relations:
            entries = map(session.find_relation, session.list_candidate_keys(parts, view))
            entry = next(filter(None, entries), None)
            if entry and entry[1] is RelationType.VIEW and (name := entry[0]).key not in visited:
                visited.add(name.key)
                body = session.find_managed_view_sql(name.key) or session.get_stored_view_sql(name)
                queries.append((body, f" in the view {name.identifier}", name))
        for call in sorted(analysis.unknown_calls - visited):
            visited.add(call)
            if (function := session.find_function(call)) and function.body:
                queries.append((function.body, f" in the function {call}", None))
    return Nondeterminism(constructs, has_float_noise)
