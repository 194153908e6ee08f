"""Builds the operator tree of a model's query."""

from collections.abc import Callable, Iterator

from sqlglot import exp
from sqlglot.errors import SqlglotError

from mkgen.database.session import Session
from mkgen.engines.refresh_support import FileReader, RefreshSupport
from mkgen.model.relation_name import RelationName
from mkgen.refresh.analysis import operators, select_shape
from mkgen.refresh.analysis.operators import JoinKind
from mkgen.refresh.analysis.sql_text import SqlText
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.name_resolution import Resolutions, resolve_name
from mkgen.refresh.query_template import FileScan, Operator, TableScan, Template
from mkgen.sql.dependencies.effects import GENERATOR
from mkgen.sql.dependencies.input_order import find_order_dependence, get_function_name
from mkgen.sql.dialect import Schema
from mkgen.sql.rewriting import find_cte

MAX_OPERATOR_COUNT = 1000  # inlining can grow a query exponentially
MAX_DEPTH = 60
_TABLE_KEYS = frozenset({"this", "db", "catalog", "alias"})
_UNION_KEYS = frozenset({"with_", "this", "expression", "distinct", "by_name", "order"})

type DescribeFiles = Callable[[str, FileReader], Schema]  # takes the input id
type Edit = tuple[range, Template]  # replaces a span


class QueryTreeBuilder:
    """Its methods raise `UnprovenError` if no change of any input could be refreshed."""

    def __init__(
        self, session: Session, support: RefreshSupport, describe_files: DescribeFiles
    ) -> None:
        self._texts: dict[RelationName | None, SqlText] = {}  # by view; None is the model's own
        self.resolutions: Resolutions = {}
        self._session = session
        self._support = support
        self._describe_files = describe_files
        self._dialect = session.connection.dialect
        self._operator_count = 0
        self._depth = 0
        self._aggregates = _list_aggregates(session, support)

    def build_tree(self, sql: str, view: RelationName | None = None) -> Operator:
        if view not in self._texts:
            analysis = self._session.database.analyze_sql(sql)
            try:
                self._texts[view] = SqlText(sql, analysis, self._dialect, view)
            except SqlglotError, RecursionError:
                raise UnprovenError("SQL that mkgen cannot parse") from None
            _check_text(self._texts[view])
        text = self._texts[view]
        root = text.root
        # Another program's view is stored as its CREATE statement.
        if isinstance(root, exp.Create) and isinstance(root.this, exp.Table):
            root = root.expression
        return self._build_query(text, root)

    def _build_query(self, text: SqlText, node: exp.Expr) -> Operator:
        node = _unwrap_query(node)
        self._operator_count += 1
        self._depth += 1
        if self._operator_count > MAX_OPERATOR_COUNT or self._depth > MAX_DEPTH:
            raise UnprovenError("the number of its subqueries, CTEs and views")
        try:
            if isinstance(node, exp.Select):
                return self._build_select(text, node)
            return self._build_union(text, node)
        finally:
            self._depth -= 1

    def _build_select(self, text: SqlText, node: exp.Select) -> Operator:
        joins = node.args.get("joins") or []
        items = [clause.this for clause in (node.args.get("from_"), *joins) if clause]
        try:
            select_shape.check_select(text, node, self._aggregates)
            kinds = [JoinKind.INNER, *(select_shape.get_join_kind(text, join) for join in joins)]
            partitions = select_shape.list_partitions(text, node)
            for item in items:
                if isinstance(item, exp.Table | exp.Subquery):
                    select_shape.check_clauses(text, item, _TABLE_KEYS)
                if isinstance(item, exp.Subquery) and not isinstance(item.unnest(), exp.Query):
                    raise UnprovenError("a join in parentheses", text, item)
        except UnprovenError as error:
            return operators.Opaque(self._build_template(text, node, [])[0], error)
        subqueries = [item for item in items if isinstance(item, exp.Subquery)]
        template, children = self._build_template(text, node, [item.this for item in subqueries])
        sources = []
        for item, kind, join in zip(items, kinds, [None, *joins], strict=False):
            operator = children.get(id(item.this if isinstance(item, exp.Subquery) else item))
            alias = item.alias or (
                _get_default_alias(text, item) if isinstance(item, exp.Table) else ""
            )
            sources.append(operators.Source(item, operator, alias.lower(), kind, join))
        distinct = node.args.get("distinct")
        is_distinct = bool(distinct and not distinct.args.get("on"))
        is_grouped = bool(node.args.get("group"))
        return operators.Select(
            template, text, node, tuple(sources), is_grouped, is_distinct, tuple(partitions)
        )

    def _build_union(self, text: SqlText, node: exp.Expr) -> Operator:
        try:
            if not isinstance(node, exp.Union):
                raise UnprovenError(node.key.upper(), text, node.args.get("expression") or node)
            select_shape.check_clauses(text, node, _UNION_KEYS)
        except UnprovenError as error:
            return operators.Opaque(self._build_template(text, node, [])[0], error)
        kind = _get_union_kind(node)
        branches = [node.expression]
        left = node.this
        while isinstance(left, exp.Union) and _get_union_kind(left) == kind:
            branches.append(left.expression)
            left = left.this
        return operators.Union(
            self._build_template(text, node, [left, *branches])[0], text, node, *kind
        )

    def _build_template(
        self, text: SqlText, node: exp.Expr, subqueries: list[exp.Expr]
    ) -> tuple[Template, dict[int, Operator]]:
        """Also return the operator for each of `subqueries` and each other table, by its id."""
        span = _get_span(text, node)
        children: dict[int, Operator] = {}
        edits: list[Edit] = []
        for subquery in subqueries:
            child = children[id(subquery)] = self._build_query(text, subquery)
            inner = _unwrap_query(subquery)
            inner_span = _get_span(text, inner)
            if inner.args.get("with_"):
                inner_span = range(text.find_opening_bracket(inner_span.start) + 1, inner_span.stop)
            edits.append((inner_span, (child,)))
        skipped_ids = {id(node.args.get("with_")), *children}
        for part in node.walk(prune=lambda child: id(child) in skipped_ids):
            if id(part) in skipped_ids:
                continue
            if isinstance(part, exp.Table) and (edit := self._replace_table(text, part, node)):
                children[id(part)] = next(p for p in edit[1] if isinstance(p, Operator))
                edits.append(edit)
            elif isinstance(part, exp.Column) and self._has_schema_qualifier(text, part):
                qualifiers = text.find_name_span(*part.parts[:-2])
                edits.append((range(qualifiers.start, qualifiers.stop + 1), ()))
        edits += self._hide_implicit_paths(text, node, children)
        template: list[str | Operator] = []
        start = span.start
        for edit_span, parts in sorted(edits, key=lambda edit: edit[0].start):
            template += [text.get_text(range(start, edit_span.start)), " ", *parts, " "]
            start = edit_span.stop
        return (*template, text.get_text(range(start, span.stop))), children

    def _has_schema_qualifier(self, text: SqlText, column: exp.Column) -> bool:
        qualifiers = tuple(part.name.lower() for part in column.parts[:-1])
        return len(qualifiers) > 1 and qualifiers in text.analysis.relations

    def _hide_implicit_paths(
        self, text: SqlText, node: exp.Expr, children: dict[int, Operator]
    ) -> Iterator[Edit]:
        """A replaced file scan has its implicit column as a real one, which `*` must omit."""
        for table in node.find_all(exp.Table):
            scan = children.get(id(table))
            if not (isinstance(scan, FileScan) and scan.implicit_column):
                continue
            select = table.parent_select
            for star in select_shape.iterate_scope(select) if select else ():
                if not isinstance(star, exp.Star | exp.Columns) or type(star.parent) is exp.Count:
                    continue
                stop = text.find_name_span(star).stop
                if not stop or any(star.args.values()) or (select and select.args.get("joins")):
                    raise UnprovenError("`*` beside the implicit filename column", text, star)
                yield range(stop, stop), (f"exclude ({scan.implicit_column})",)

    def _replace_table(self, text: SqlText, table: exp.Table, owner: exp.Expr) -> Edit | None:
        """Return None if `table` generates rows from others, or is a CTE within `owner`."""
        span = text.find_name_span(*table.parts)
        if isinstance(table.this, exp.Func):
            is_generator = GENERATOR.fullmatch(get_function_name(table.this))
            if is_generator and (
                table.this.find(exp.Column, exp.Query) or table.args.get("ordinality")
            ):
                return None
            span = range(span.start, text.find_closing_bracket(span.start + 1) + 1)
            arguments = text.split_arguments(span.start + 1)
            operator = (
                Operator((f"select * from {text.get_text(span)}",))
                if is_generator
                else self._build_file_scan(text, table, text.words[span.start], arguments)
            )
        elif cte := find_cte(table):
            if _is_within(cte, owner):
                return None
            operator = self._build_cte(text, cte)
        else:
            operator = self._build_relation(text, table)
        alias = self._dialect.quote_identifier(_get_default_alias(text, table))
        return span, ("(", operator, ")" if table.alias else f") as {alias}")

    def _build_cte(self, text: SqlText, cte: exp.CTE) -> Operator:
        query = self._build_query(text, cte.this)
        if names := ", ".join(map(self._dialect.quote_identifier, cte.alias_column_names)):
            return operators.Union(("select * from (", query, f") as renamed({names})"), text, cte)
        return query

    def _build_relation(self, text: SqlText, table: exp.Table) -> Operator:
        parts = tuple(part.name.lower() for part in table.parts)
        resolved = None
        if parts in text.analysis.relations:
            resolved = resolve_name(self._session, parts, text.view)
            self.resolutions[parts, text.view] = resolved
        if resolved is None:
            path = ".".join(part.name for part in table.parts)
            return self._build_file_scan(text, table, "", [self._dialect.quote_string(path)])
        name, view_sql = resolved
        if view_sql is not None:
            return self.build_tree(view_sql, name)
        template = (f"select * from {self._dialect.format_relation(name)}",)
        columns = text.analysis.relations[parts]
        return TableScan(
            template, name.key, name.identifier, self._session.get_schema(name), name, columns
        )

    def _build_file_scan(
        self, text: SqlText, table: exp.Table, function: str, arguments: list[str]
    ) -> Operator:
        reader = self._support.create_file_reader(function, arguments)
        if reader is None or table.args.get("ordinality"):
            construct = f"{function}()" if function else f"the file type of {arguments[0]}"
            raise UnprovenError(construct, text, table)
        select = table.parent_select
        input_id = self._dialect.compute_token_digest(reader.sql)
        schema = self._describe_files(input_id, reader)
        implicit = reader.implicit_path_column
        nodes = select_shape.iterate_scope(select) if select else ()
        names = {node.name.lower() for node in nodes if isinstance(node, exp.Column)}
        if implicit not in names.difference(name.lower() for name, _ in schema):
            template = (f"select * from {reader.sql}",)
            return FileScan(template, input_id, arguments[0], schema, None, reader)
        template = (f"select *, {implicit} from {reader.sql}",)
        schema = (*schema, (implicit, "VARCHAR"))
        return FileScan(template, input_id, arguments[0], schema, implicit, reader)


def _list_aggregates(session: Session, support: RefreshSupport) -> frozenset[str]:
    """The listing is slow, so it is repeated only after a hook has changed the functions."""
    functions = session.database.catalog.functions
    key = RefreshSupport.list_aggregates, frozenset((n, f.body) for n, f in functions.items())
    return session.database.get_or_compute(key, lambda: support.list_aggregates(session.connection))


def _check_text(text: SqlText) -> None:
    if dependence := find_order_dependence(text.sql, text.root):
        raise UnprovenError(dependence[0], text, dependence[1])
    if reason := text.analysis.volatile_reason:
        raise UnprovenError(f"SQL that {reason}", text)
    if "collate" in text.words:
        raise UnprovenError("COLLATE", text, text.root.find(exp.Collate))
    for node in text.root.find_all(exp.With, exp.Pivot, exp.Describe, exp.Summarize):
        if not isinstance(node, exp.With):
            raise UnprovenError(node.key.upper(), text, node)
        if node.recursive:
            raise UnprovenError("WITH RECURSIVE", text, node)


def _unwrap_query(node: exp.Expr) -> exp.Expr:
    """Remove parentheses, unless a clause such as LIMIT applies to them."""
    while isinstance(node, exp.Subquery) and not any(
        value for key, value in node.args.items() if key not in ("this", "with_")
    ):
        node = node.this
    return node


def _get_span(text: SqlText, node: exp.Expr) -> range:
    if span := text.find_span(node):
        return span
    raise UnprovenError("SQL that mkgen cannot parse", text, node)


def _get_union_kind(node: exp.Union) -> tuple[bool, bool]:
    return bool(node.args.get("distinct")), bool(node.args.get("by_name"))


def _get_default_alias(text: SqlText, table: exp.Table) -> str:
    if isinstance(table.this, exp.Func):
        return text.words[text.find_name_span(table.this).start]
    return table.name.rpartition("/")[2].partition(".")[0] or table.name


def _is_within(node: exp.Expr, ancestor: exp.Expr) -> bool:
    """Whether `node` is in the text of `ancestor`, which excludes its WITH clause."""
    while node.parent and node.parent is not ancestor:
        node = node.parent
    return node.parent is ancestor and node.arg_key != "with_"
