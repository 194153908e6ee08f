"""Traces each output column of a query to the input columns that determine its value.

sqlglot resolves names and expands stars once for the whole query. Its scopes are then traced from
the inside out and memoized, so each CTE is traced once regardless of its column count.
"""

import logging
from collections.abc import Mapping, Sequence

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope, walk_in_scope

from mkgen.model.node import EPHEMERAL_PREFIX
from mkgen.sql.lineage.column_origins import FILE_OWNER, ColumnOrigin, InputRelation, QueryLineage

type InputRelations = Mapping[tuple[str, ...], InputRelation]

_PIVOT_LINEAGE = QueryLineage(incomplete_reason="PIVOT and UNPIVOT are not followed")


def trace_lineage(sql: str, dialect: str, relations: InputRelations) -> QueryLineage:
    """`relations` is keyed by lower-case name as written, and includes ephemeral models."""
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    try:
        query = sqlglot.parse_one(sql, dialect=dialect).unnest()
    except sqlglot.errors.SqlglotError, RecursionError:
        return QueryLineage(incomplete_reason="sqlglot cannot parse the SQL")
    if isinstance(query, exp.Pivot):
        return _PIVOT_LINEAGE
    try:
        # Clauses that only filter or sort contribute no values, so their names need no resolving.
        for part in list(query.find_all(exp.Select, exp.SetOperation, exp.Join)):
            for clause in ("on", "where", "group", "having", "qualify", "order", "distinct"):
                part.set(clause, None)
        substitutes = _rename_relations(query, relations)
        columns = [(name, relation.columns) for name, relation in substitutes.items()]
        query = qualify(
            query,
            dialect=f"{dialect}, normalization_strategy = case_insensitive",
            schema={key: dict.fromkeys(names, "unknown") for key, names in columns if names},
            allow_partial_qualification=True,
            validate_qualify_columns=False,
            quote_identifiers=False,
        )
        if root := build_scope(query):
            return _Tracer(substitutes).trace_scope(root)
        return QueryLineage(incomplete_reason="it is not a query")
    except Exception:  # The optimizer raises errors of any type on SQL that it does not expect.
        return QueryLineage(incomplete_reason="sqlglot cannot resolve the names in the SQL")


def _rename_relations(query: exp.Expr, relations: InputRelations) -> dict[str, InputRelation]:
    """Give each relation an unqualified name, so that one flat schema describes them all."""
    for identifier in query.find_all(exp.Identifier):
        identifier.set("this", identifier.name.lower())
    ctes = set()
    for cte in list(query.find_all(exp.CTE)):
        if (cte.alias,) in relations and cte.alias.startswith(EPHEMERAL_PREFIX):
            cte.pop()
        else:
            ctes.add((cte.alias,))
    substitutes: dict[str, InputRelation] = {}
    for table in query.find_all(exp.Table):
        parts = tuple(part.name for part in table.parts)
        if isinstance(table.this, exp.Identifier) and parts in relations and parts not in ctes:
            name = f"__relation_{len(substitutes)}"
            substitutes[name] = relations[parts]
            if not table.alias:
                table.set("alias", exp.TableAlias(this=table.this))
            table.set("this", exp.to_identifier(name))
            table.set("db", None)
            table.set("catalog", None)
    return substitutes


def _merge_origins(*origins: ColumnOrigin, is_computed: bool = False) -> ColumnOrigin:
    return ColumnOrigin(
        frozenset().union(*(origin.inputs for origin in origins)),
        is_computed or any(origin.is_computed for origin in origins),
        next((origin.incomplete_reason for origin in origins if origin.incomplete_reason), ""),
    )


def _merge_columns(lineage: QueryLineage) -> ColumnOrigin:
    """Return the origin of a value that depends on every column of `lineage`."""
    origins = (origin for _, origin in lineage.columns)
    return _merge_origins(ColumnOrigin(incomplete_reason=lineage.incomplete_reason), *origins)


def _rename_columns(lineage: QueryLineage, names: Sequence[str]) -> QueryLineage:
    """As in `t(a, b)`, which names columns by their position."""
    if not names:
        return lineage
    if lineage.incomplete_reason:
        return QueryLineage(incomplete_reason=lineage.incomplete_reason)
    named = tuple(zip(names, (origin for _, origin in lineage.columns), strict=False))
    return lineage._replace(columns=named + lineage.columns[len(names) :])


def _trace_relation(relation: InputRelation) -> QueryLineage:
    owner, names = relation
    if names is None:
        reason = "`*` reads something whose columns are not known until it is built"
        return QueryLineage((), reason, owner)
    return QueryLineage(tuple((name, ColumnOrigin(frozenset({(owner, name)}))) for name in names))


class _Tracer:
    def __init__(self, relations: dict[str, InputRelation]) -> None:
        self._relations = {name: _trace_relation(relation) for name, relation in relations.items()}
        self._results: dict[int, QueryLineage] = {}

    def trace_scope(self, scope: Scope) -> QueryLineage:
        key = id(scope.expression)
        if key not in self._results:
            self._results[key] = QueryLineage(incomplete_reason="the query refers to itself")
            self._results[key] = self._trace_query(scope)
        return self._results[key]

    def _trace_query(self, scope: Scope) -> QueryLineage:
        query = scope.expression
        if isinstance(query, exp.SetOperation):
            lineage = self._trace_set_operation(scope, query)
        elif isinstance(query, exp.Select):
            lineage = self._trace_select(scope, query)
        elif inner := [*scope.derived_table_scopes, *scope.subquery_scopes]:
            lineage = self.trace_scope(inner[0])
        else:
            return QueryLineage(incomplete_reason="this form of query is not followed")
        if query.args.get("pivots"):
            return _PIVOT_LINEAGE
        return _rename_columns(lineage, scope.outer_columns)

    def _trace_set_operation(self, scope: Scope, query: exp.SetOperation) -> QueryLineage:
        left, right = scope.set_operation_scopes
        lineage = self.trace_scope(left)
        if isinstance(query, exp.Except):
            return lineage
        # A recursive CTE reads its own columns: iterate to a fixed point.
        is_recursive = isinstance(query.parent, exp.CTE) and any(
            table.name == query.parent.alias for table in query.expression.find_all(exp.Table)
        )
        while True:
            saved_results = dict(self._results)
            self._results[id(query)] = _rename_columns(lineage, scope.outer_columns)
            merged = _merge_branches(lineage, self.trace_scope(right), query)
            if merged == lineage or not is_recursive:
                return merged
            lineage, self._results = merged, saved_results

    def _trace_select(self, scope: Scope, query: exp.Select) -> QueryLineage:
        columns: list[tuple[str, ColumnOrigin]] = []
        incomplete_reason, default_owner = "", None
        for projection in query.expressions:
            if projection.find(exp.Columns):
                incomplete_reason = "COLUMNS(...) is not followed"
            elif projection.is_star:
                for part in self._trace_star(scope, projection):
                    columns += part.columns
                    if part.incomplete_reason:
                        default_owner = None if incomplete_reason else part.default_owner
                        incomplete_reason = part.incomplete_reason
            else:
                name = projection.alias_or_name
                is_unnamed = name.startswith("_col_") or not name.strip()
                origin = self._trace_value(scope, projection.unalias())
                columns.append(("" if is_unnamed else name, origin))
        return QueryLineage(tuple(columns), incomplete_reason, default_owner)

    def _trace_star(self, scope: Scope, projection: exp.Expr) -> list[QueryLineage]:
        """Expand a star that sqlglot retained because the columns of a source are unknown."""
        star = projection if isinstance(projection, exp.Star) else projection.this
        qualifier = projection.text("table")
        names = [qualifier] if qualifier else list(scope.selected_sources)
        if any(star.args.values()) or not all(name in scope.sources for name in names):
            reason = "a `*` here cannot be expanded until its source is built"
            return [QueryLineage(incomplete_reason=reason)]
        return [self._trace_source(scope, name) for name in names]

    def _trace_source(self, scope: Scope, name: str) -> QueryLineage:
        source = scope.sources[name]
        source_node = scope.selected_sources.get(name, (None,))[0]
        if source_node and (source_node.args.get("pivots") or isinstance(source_node, exp.Pivot)):
            return _PIVOT_LINEAGE
        if isinstance(source, Scope):
            if not isinstance(source_node, exp.Table):
                return self.trace_scope(source)
            # Inside a recursive CTE, sqlglot resolves its name to the first branch only.
            cte = source.expression.find_ancestor(exp.CTE)
            lineage = cte and cte.alias == source_node.name and self._results.get(id(cte.this))
            names = source_node.alias_column_names
            return _rename_columns(lineage or self.trace_scope(source), names)
        if source.name not in self._relations:
            return _trace_relation(InputRelation(FILE_OWNER, None))
        return _rename_columns(self._relations[source.name], source.alias_column_names)

    def _trace_value(self, scope: Scope, value: exp.Expr) -> ColumnOrigin:
        origins = []
        subqueries = {id(inner.expression): inner for inner in scope.subquery_scopes}
        windows = {window.name: window for window in scope.expression.args.get("windows") or ()}
        pending = [value]
        for part in pending:
            for node in walk_in_scope(part):
                if id(node) in subqueries:
                    origins.append(_merge_columns(self.trace_scope(subqueries[id(node)])))
                elif isinstance(node, exp.Column) and not node.is_star:
                    origins.append(self._trace_column(scope, node.table, node.name))
                elif isinstance(node, exp.TableColumn) and node.name in scope.sources:
                    origins.append(_merge_columns(self._trace_source(scope, node.name)))
                elif isinstance(node, exp.Window) and node.alias in windows:
                    pending.append(windows.pop(node.alias))
        return _merge_origins(*origins, is_computed=not isinstance(value.unnest(), exp.Column))

    def _trace_column(self, start: Scope, table: str, name: str) -> ColumnOrigin:
        table = table or self._find_source_alias(start, name)
        scope: Scope | None = start
        while scope and table not in scope.sources:
            scope = scope.parent
        if scope is None:
            reason = "it is not clear which relation a name in it belongs to"
            return ColumnOrigin(incomplete_reason=reason)
        source = scope.sources[table]
        if isinstance(source, Scope) and isinstance(source.expression, exp.UDTF):
            if isinstance(source.expression, exp.Lateral) and source.subquery_scopes:
                lineage = self.trace_scope(source.subquery_scopes[0])
                return _rename_columns(lineage, source.outer_columns).get_origin(name)
            return self._trace_value(source, source.expression)
        return self._trace_source(scope, table).get_origin(name)

    def _find_source_alias(self, scope: Scope, name: str) -> str:
        """Return the alias of the only source that may have the column `name`, or ""."""
        sources = {alias: self._trace_source(scope, alias) for alias in scope.selected_sources}
        matches = [alias for alias, source in sources.items() if name in dict(source.columns)]
        candidates = matches or [alias for alias in sources if sources[alias].incomplete_reason]
        return candidates[0] if len(candidates) == 1 else ""


def _merge_branches(left: QueryLineage, right: QueryLineage, union: exp.Expr) -> QueryLineage:
    incomplete_reason = left.incomplete_reason or right.incomplete_reason
    if union.args.get("by_name"):
        sides = [dict(left.columns), dict(right.columns)]
        unknown = ColumnOrigin(incomplete_reason=incomplete_reason)
        columns = [
            (name, _merge_origins(unknown, *(side[name] for side in sides if name in side)))
            for name in sides[0] | sides[1]
        ]
    elif incomplete_reason or len(left.columns) != len(right.columns):
        reason = incomplete_reason or "the sides of a UNION do not match"
        unknown = ColumnOrigin(incomplete_reason=reason)
        columns = [(name, _merge_origins(origin, unknown)) for name, origin in left.columns]
    else:
        pairs = zip(left.columns, right.columns, strict=True)
        columns = [(name, _merge_origins(first, second)) for (name, first), (_, second) in pairs]
    return QueryLineage(tuple(columns), incomplete_reason)
