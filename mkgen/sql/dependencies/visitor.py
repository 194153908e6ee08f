"""A non-recursive traversal of a statement's tree that records its reads and writes."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from sqlglot import exp

from mkgen.model.sql_analysis import NameParts, RowOrder
from mkgen.sql.dependencies import columns, effects
from mkgen.sql.dependencies.analysis_builder import AnalysisBuilder, UnsupportedSqlError
from mkgen.sql.dependencies.columns import Scope, StatementPart
from mkgen.sql.dependencies.input_order import get_function_name
from mkgen.sql.dependencies.token_analysis import find_operands

MTIME_RELATION: NameParts = ("",)  # a pseudo-relation for read_text() and read_blob()
KEYWORDS = frozenset(
    {"array", "case", "distinct", "false", "from", "interval", "not", "null", "order", "partition"}
    | {"select", "true", "values", "with"}
)
RESHAPING_TYPES = (exp.Pivot, exp.Describe, exp.Summarize, exp.MatchRecognize)
WINDOW_WRAPPERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)


class Context(NamedTuple):
    ctes: dict[str, exp.Expr]  # the visible ones
    scope: Scope
    part: StatementPart


class DependencyVisitor:
    """The constructor traverses `root`. Nodes are keyed by `id`, because equal nodes may recur."""

    def __init__(self, root: exp.Expr, tokens: list[str], builder: AnalysisBuilder) -> None:
        self.root, self.builder = root, builder
        self.remainder, self.ctes = StatementPart(), StatementPart()
        self.outputs: list[StatementPart] = []
        self.scopes: dict[int, Scope] = {}
        self.order_sources: dict[int, exp.Expr | RowOrder] = {}  # by table: its CTE or its order
        self.reads_all_columns = False
        self._targets: set[int] = set()
        self._references: list[columns.QueryReference] = []
        self._writers: list[exp.Expr] = []
        self._pending = [(root, Context({}, Scope(), self.remainder))]
        while self._pending:
            node, context = self._pending.pop()
            if node.args.get("with_"):
                context = self._visit_with(node, context)
            node_type: type = type(node)
            _get_visit_method(node_type)(self, node, context)
        self._parts = [self.remainder, self.ctes, *self.outputs]
        self._add_dropped_operands(tokens)
        columns.propagate_stars(self._references, self.scopes, self._parts)
        self._record_results()

    def _add_dropped_operands(self, tokens: list[str]) -> None:
        """sqlglot silently drops the arguments that it does not expect a function to have."""
        dropped_names = find_operands(tokens, self.builder.dialect) - KEYWORDS
        for part in self._parts:
            dropped_names.difference_update(*part.references, *(table[0] for table in part.tables))
        self.remainder.references.update((name,) for name in dropped_names)

    def _record_results(self) -> None:
        for relation, names in columns.compute_columns_read(self._parts).items():
            names = None if self.reads_all_columns else names
            if relation != MTIME_RELATION:
                self.builder.add_read(relation, names)
            elif names is None or "last_modified" in names:
                self.builder.mark_volatile("reads the time at which a file was last modified")
        # Last, since a temporary table does not shadow a name in the query that fills it.
        for writer in self._writers:
            effects.record_write(writer, self.builder)

    def visit_children(
        self, node: exp.Expr, context: Context, skipped_keys: tuple[str, ...] = ("alias",)
    ) -> None:
        pending = self._pending
        for key, value in node.args.items():
            if value is None or key in skipped_keys or key == "with_":
                continue
            if type(value) is list:
                pending.extend([(item, context) for item in value if isinstance(item, exp.Expr)])
            elif isinstance(value, exp.Expr):
                pending.append((value, context))

    def _get_cte_key(self, name: exp.Expr) -> str:
        is_exact = name.args.get("quoted") and self.builder.dialect.has_case_sensitive_quotes
        return name.name if is_exact else name.name.lower()

    def _visit_with(self, node: exp.Expr, context: Context) -> Context:
        """A CTE can reference earlier ones, and itself only after its recursive UNION."""
        clause = node.args["with_"]
        part = self.ctes if node is self.root else context.part
        visible = context.ctes
        for cte in clause.expressions:
            cte_context = Context(visible, Scope(), part)
            definition = {self._get_cte_key(cte.args["alias"].this): cte.this}
            visible = visible | definition
            body = cte.this.unnest()
            if clause.args.get("recursive") and isinstance(body, exp.Union):
                if body.args.get("with_"):
                    cte_context = self._visit_with(body, cte_context)
                self.visit_children(body, cte_context, skipped_keys=("expression",))
                recursive_context = cte_context._replace(ctes=cte_context.ctes | definition)
                self._pending.append((body.expression, recursive_context))
            else:
                self._pending.append((cte.this, cte_context))
        return context._replace(ctes=visible)

    def visit_select(self, node: exp.Select, context: Context) -> None:
        scope = self.scopes[id(node)] = Scope()
        context = Context(context.ctes, scope, context.part)
        if node is not self.root:
            self.visit_children(node, context)
            return
        self.visit_children(node, context, skipped_keys=("expressions",))
        for output in node.expressions:
            self.outputs.append(StatementPart())
            self._pending.append((output, Context(context.ctes, scope, self.outputs[-1])))

    def visit_table(self, node: exp.Table | exp.Lateral, context: Context) -> None:
        if isinstance(call := node.this, exp.Func):
            name = get_function_name(call)
            effects.record_table_function(name, call, self.builder)
            self.order_sources[id(node)] = RowOrder.EXPLICIT
            if name in effects.MTIME_READERS:
                self._add_table(MTIME_RELATION, node, name, context)
            self.visit_children(call, context)
        elif isinstance(node, exp.Lateral):
            self.visit_children(node, context)
            return
        elif id(node) not in self._targets and not node.args.get("rows_from"):
            self._visit_name(effects.get_identifiers(node), node, context)
        self.visit_children(node, context, skipped_keys=("this", "db", "catalog", "alias"))

    def _visit_name(self, parts: list[exp.Identifier], node: exp.Expr, context: Context) -> None:
        builder = self.builder
        relation = tuple(part.name.lower() for part in parts)
        if len(parts) == 1 and (cte := context.ctes.get(self._get_cte_key(parts[0]))):
            self.order_sources[id(node)] = cte
            self._references.append(columns.QueryReference(cte, node, context.scope))
        elif builder.is_temporary(relation) or (
            builder.dialect.has_file_table_names and effects.record_named_file(parts, builder)
        ):
            self.order_sources[id(node)] = RowOrder.EXPLICIT
        else:
            is_catalog = effects.is_catalog(relation)
            if is_catalog or effects.may_be_catalog(relation, builder.dialect):
                builder.mark_volatile(f"reads the catalog ({'.'.join(relation)})")
            if not is_catalog:
                self.order_sources[id(node)] = RowOrder.INHERITED
                self._add_table(relation, node, relation[-1], context)

    def _add_table(self, relation: NameParts, node: exp.Expr, name: str, context: Context) -> None:
        context.part.tables.append((relation, node.alias.lower() or name, context.scope))
        is_from_item = isinstance(node.parent, exp.From | exp.Join | exp.Subquery)
        if node.alias_column_names or not is_from_item:
            context.part.whole_relations.add(relation)

    def visit_subquery(self, node: exp.Subquery, context: Context) -> None:
        # In `(a join b) as c`, the columns of both are qualified by `c`.
        if node.alias and not columns.contains_query(node):
            context.scope.reads_all_columns = True
        self._references.append(columns.QueryReference(node.this, node, context.scope))
        self.visit_children(node, context)

    def visit_join(self, node: exp.Join, context: Context) -> None:
        context.scope.reads_all_columns |= node.method == "NATURAL"
        self.visit_children(node, context)

    def visit_column(self, node: exp.Column, context: Context) -> None:
        args = node.args
        parts = [args[key] for key in ("catalog", "db", "table", "this") if args.get(key)]
        if type(parts[-1]) is not exp.Identifier:
            # `t.*` reads what `t` alone does, and may have a REPLACE list.
            context.scope.has_qualified_star = True
            last = parts.pop()
            if parts and isinstance(last, exp.Star):
                self.visit_children(last, context)
            else:
                self._pending.append((last, context))
        if parts:
            context.part.references.add(tuple([part.name.lower() for part in parts]))

    def visit_dot(self, node: exp.Dot, context: Context) -> None:
        """sqlglot leaves a column as bare names in `t.a.lower()` and in the body of a lambda."""
        names: list[str] = []
        current: exp.Expr = node
        while isinstance(current, exp.Dot):
            if isinstance(current.expression, exp.Identifier):
                names.append(current.expression.name.lower())
            else:
                names.clear()
                self._pending.append((current.expression, context))
            current = current.this
        if isinstance(current, exp.Identifier):
            context.part.references.add((current.name.lower(), *reversed(names)))
        else:
            self._pending.append((current, context))

    def visit_identifier(self, node: exp.Identifier | exp.Var, context: Context) -> None:
        """A name in USING, or one that sqlglot parsed as a unit or a lambda's parameter."""
        context.part.references.add((node.name.lower(),))

    def visit_star(self, node: exp.Expr, context: Context) -> None:
        if columns.is_forwarding_star(node):
            context.scope.has_forwarding_star = True
        elif not (isinstance(node, exp.Star) and isinstance(node.parent, exp.Count)):
            context.scope.reads_all_columns = True
        self.visit_children(node, context)

    def visit_reshaping(self, node: exp.Expr, context: Context) -> None:
        self.reads_all_columns = True
        if (path := effects.get_string_value(node.this)) is not None:
            self._visit_name([exp.to_identifier(path, quoted=True)], node, context)
        self.visit_children(node, context)

    def visit_maybe_volatile(self, node: exp.Expr, context: Context) -> None:
        if reason := effects.get_volatile_reason(node, self.builder.dialect):
            self.builder.mark_volatile(reason)
        if not isinstance(node, exp.Literal | exp.ObjectIdentifier | exp.Show):
            self.visit_children(node, context)

    def visit_unknown_call(self, node: exp.Func, context: Context) -> None:
        self.builder.unknown_calls.add(node.name.lower())
        self.visit_row_generator(node, context)

    def visit_row_generator(self, node: exp.Expr, context: Context) -> None:
        context.part.reshapes_rows = True
        self.visit_children(node, context)

    def visit_aggregate(self, node: exp.Expr, context: Context) -> None:
        outer = node
        while isinstance(outer.parent, WINDOW_WRAPPERS) and outer.arg_key == "this":
            outer = outer.parent
        if not (isinstance(outer.parent, exp.Window) and outer.arg_key == "this"):
            context.part.has_aggregate = True
        self.visit_children(node, context)

    def visit_window(self, node: exp.Window, context: Context) -> None:
        if node.args.get("partition_by"):
            context.scope.window_order = context.scope.window_order or RowOrder.NONE
        elif node.args.get("order"):
            context.scope.window_order = RowOrder.EXPLICIT
            context.part.reshapes_rows = True
        self.visit_children(node, context)

    def visit_command(self, node: exp.Expr, context: Context) -> None:
        raise UnsupportedSqlError

    def visit_write(self, node: exp.Expr, context: Context) -> None:
        reads_target = isinstance(node, exp.Delete | exp.Update) and node.args.get("returning")
        if (target := effects.get_write_target(node)) and not reads_target:
            self._targets.add(id(target))
        self._writers.append(node)
        self.visit_children(node, context)


VisitMethod = Callable[[DependencyVisitor, Any, Context], None]
VISIT_METHODS: list[tuple[type | tuple[type, ...], VisitMethod]] = [
    (exp.Column, DependencyVisitor.visit_column),
    ((exp.Identifier, exp.Var), DependencyVisitor.visit_identifier),
    (exp.Dot, DependencyVisitor.visit_dot),
    (effects.MAYBE_VOLATILE_TYPES, DependencyVisitor.visit_maybe_volatile),
    (exp.Select, DependencyVisitor.visit_select),
    ((exp.Table, exp.Lateral), DependencyVisitor.visit_table),
    (exp.Subquery, DependencyVisitor.visit_subquery),
    (exp.Join, DependencyVisitor.visit_join),
    ((exp.Star, exp.Columns, exp.PositionalColumn), DependencyVisitor.visit_star),
    (RESHAPING_TYPES, DependencyVisitor.visit_reshaping),
    ((exp.Anonymous, exp.AnonymousAggFunc), DependencyVisitor.visit_unknown_call),
    ((exp.UDTF, exp.GenerateSeries), DependencyVisitor.visit_row_generator),
    ((exp.AggFunc, exp.List), DependencyVisitor.visit_aggregate),
    (exp.Window, DependencyVisitor.visit_window),
    (exp.Command, DependencyVisitor.visit_command),
    (effects.WRITE_TYPES, DependencyVisitor.visit_write),
]


@cache
def _get_visit_method(node_type: type) -> VisitMethod:
    methods = (visit for node_types, visit in VISIT_METHODS if issubclass(node_type, node_types))
    return next(methods, DependencyVisitor.visit_children)
