"""Resolves the names in a select to terms over its sources. The engine supplies all types."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from sqlglot import exp

from mkgen.refresh.analysis.operators import JoinKind, Select
from mkgen.refresh.analysis.schemas import SchemaCache
from mkgen.refresh.analysis.select_shape import count_generators
from mkgen.refresh.query_template import format_empty_query
from mkgen.refresh.terms import SourceTerm, Term

_OPERAND_TYPES = (exp.Column, exp.Explode)
_STAR_KEYS = ("except_", "replace", "rename")
MAX_TERM_LENGTH = 400  # parts; substitution can grow a term exponentially
_NON_TERM_TYPES = (
    *(exp.Query, exp.Window, exp.Star, exp.Columns, exp.PositionalColumn, exp.Lambda),
    *(exp.Comprehension, exp.AggFunc, exp.Unnest),
)


class Binder(SchemaCache):
    """Every `resolve_` method returns None where it has no proof."""

    @cached_property
    def _outputs(self) -> dict[tuple[Select, int], SourceTerm | None]:
        return {}

    def find_item(self, select: Select, index: int) -> exp.Expr | None:
        """Return the item of the select list that yields the output column `index`."""
        schema = self.get_schema(select)
        items: list[exp.Expr] = select.node.expressions
        if len(items) == len(schema) and not any(map(_has_star, items)):
            return items[index]
        name = schema[index][0].lower()
        # A duplicate name gets a suffix, which may in turn displace another name.
        original = self.describe_query(select.format_query(self.stubs))
        counts = Counter(original_name.lower() for original_name, _ in original)
        if counts[name] != 1 or original[index][0].lower() != name:
            return None
        for item in items:
            is_named = isinstance(item, exp.Alias | exp.Column) and not _has_star(item)
            if is_named and item.alias_or_name.lower() == name:
                return item
        stars = [item for item in items if _has_star(item)]
        if not all(map(_is_plain_star, stars)):
            return None
        return next((star for star in stars if self._list_star_sources(select, star, name)), None)

    def resolve_output(self, select: Select, index: int) -> SourceTerm | None:
        if (select, index) not in self._outputs:
            name, data_type = self.get_schema(select)[index]
            item = self.find_item(select, index)
            if item and _has_star(item):
                result = self._resolve_star(select, item, name.lower())
            else:
                result = self.resolve_expression(select, item) if item else None
            is_valid = result and result.term.data_type == data_type
            if result and result.source_index is None:  # a bare literal adapts its type to its use
                result = SourceTerm(None, result.term.cast_to(data_type))
            self._outputs[select, index] = result if is_valid else None
        return self._outputs[select, index]

    def resolve_expression(
        self, select: Select, node: exp.Expr, joined_index: int | None = None
    ) -> SourceTerm | None:
        """`joined_index` is that of the source in whose join condition `node` is."""
        while isinstance(node, exp.Alias | exp.Paren):
            node = node.this
        if node.find(*_NON_TERM_TYPES):
            return None
        if isinstance(node, exp.Column):
            return self._resolve_column(select, node, joined_index)
        if isinstance(node, exp.Explode):
            return None if node.expressions else self._resolve_unnest(select, node.this)
        if isinstance(node, exp.Null):
            return SourceTerm(None, Term(("null",), "NULL"))
        text = select.text
        nodes = node.walk(prune=lambda part: isinstance(part, _OPERAND_TYPES))
        operands = [part for part in nodes if isinstance(part, _OPERAND_TYPES)]
        if not (span := text.find_span(node)):
            return None
        pieces: list[str | SourceTerm] = ["("]
        start = span.start
        for operand in sorted(operands, key=lambda part: text.find_name_span(part).start):
            operand_span = text.find_span(operand)
            resolved = self.resolve_expression(select, operand, joined_index)
            if not (resolved and operand_span and operand_span.start >= start):
                return None
            pieces += [f"{text.get_text(range(start, operand_span.start))} ", resolved, " "]
            start = operand_span.stop
        return self._create_term(select, [*pieces, text.get_text(range(start, span.stop)), ")"])

    def resolve_source_column(self, select: Select, index: int, name: str) -> SourceTerm | None:
        names = self.list_source_names(select, index)
        source = select.sources[index]
        operator = source.operator
        if source.unnested and name in names and source.kind is JoinKind.INNER:
            return self._resolve_unnest(select, source.unnested, index - 1)
        if operator is None or names.count(name) != 1:
            return None
        return SourceTerm(index, self.get_column_term(operator, names.index(name)))

    def _resolve_column(
        self, select: Select, column: exp.Column, joined_index: int | None
    ) -> SourceTerm | None:
        names = [part.name.lower() for part in column.parts]
        if tuple(names[:-1]) in select.text.analysis.relations:
            names = names[-2:]
        indexes = _list_visible_indexes(select, joined_index)
        qualified = [index for index in indexes if select.sources[index].alias == names[0]]
        if is_qualified := len(names) > 1 and bool(qualified):
            indexes, names = qualified, names[1:]
        candidates = [i for i in indexes if names[0] in self.list_source_names(select, i)]
        item = None if len(column.parts) > 1 else _find_aliased_item(select, column)
        if not candidates:
            is_known = all(self.list_source_names(select, index) for index in indexes)
            return self.resolve_expression(select, item) if item and is_known else None
        # After grouping, a name that is not a group key denotes the output of that name.
        resolved = self._resolve_candidates(select, candidates, names[0], is_qualified)
        if item and select.is_grouped and self.resolve_expression(select, item) != resolved:
            return None
        if resolved is None or len(names) == 1:
            return resolved
        fields = [self.dialect.quote_identifier(name) for name in names[1:]]
        return self._create_term(select, ["((", resolved, f").{'.'.join(fields)})"])

    def _resolve_unnest(
        self, select: Select, argument: exp.Expr, joined_index: int | None = None
    ) -> SourceTerm | None:
        """A second generator would pad or multiply the values of the first."""
        resolved = self.resolve_expression(select, argument, joined_index)
        if resolved is None or resolved.term.is_multivalued or count_generators(select.node) != 1:
            return None
        source = format_empty_query(self.dialect, (("items", resolved.term.data_type),))
        result = self.describe_query(f"select unnest(items) as item from ({source}) as t")
        if [name for name, _ in result] != ["item"]:
            return None  # a struct, which expands to columns
        term = Term(("unnest(", *resolved.term.parts, ")"), result[0][1], is_multivalued=True)
        return resolved._replace(term=term)

    def _resolve_star(self, select: Select, item: exp.Expr, name: str) -> SourceTerm | None:
        star = item.this if isinstance(item, exp.Column) else item
        for replacement in star.args.get("replace") or ():
            if replacement.alias.lower() == name:
                return self.resolve_expression(select, replacement)
        indexes = self._list_star_sources(select, item, name)
        return self._resolve_candidates(
            select, indexes, _find_original_name(star, name), item is not star
        )

    def _list_star_sources(self, select: Select, item: exp.Expr, name: str) -> list[int]:
        """Return the indexes of the sources whose column `name` the star `item` includes."""
        star = item.this if isinstance(item, exp.Column) else item
        name = _find_original_name(star, name)
        excluded = [c for c in star.args.get("except_") or () if c.name.lower() == name]
        return [
            index
            for index in _list_visible_indexes(select, None)
            if item.text("table").lower() in ("", select.sources[index].alias)
            if name in self.list_source_names(select, index)
            if all(
                c.text("table").lower() not in ("", select.sources[index].alias) for c in excluded
            )
        ]

    def _resolve_candidates(
        self, select: Select, indexes: Sequence[int], name: str, is_qualified: bool
    ) -> SourceTerm | None:
        """A name in several sources must be merged by USING, and denotes the leftmost."""
        joins = [select.sources[index].join for index in indexes[1:]]
        if not indexes or not all(join and name in list_using_names(join) for join in joins):
            return None
        first_join = select.sources[indexes[0]].join
        if first_join and name in list_using_names(first_join) and not is_qualified:
            return None  # the leftmost is in a source whose columns are unknown
        return self.resolve_source_column(select, indexes[0], name)

    def _create_term(self, select: Select, pieces: Sequence[str | SourceTerm]) -> SourceTerm | None:
        """In a WHERE clause over renamed operands, the engine rejects whatever is not a term."""
        parts: list[str | int] = []
        probe = ""
        operands = [piece for piece in pieces if isinstance(piece, SourceTerm)]
        for piece in pieces:
            parts += [piece] if isinstance(piece, str) else piece.term.parts
            if isinstance(piece, str) or piece.source_index is None:
                probe += piece if isinstance(piece, str) else piece.term.format_sql([])
            else:
                probe += f"mkgen_{operands.index(piece)}"
        schema = tuple((f"mkgen_{i}", term.data_type) for i, (_, term) in enumerate(operands))
        source = format_empty_query(self.dialect, schema)
        condition = f"{self.support.format_try(probe)} is null"
        result = self.describe_query(f"select {probe} from ({source}) as t where {condition}")
        source_index, *others = {index for index, _ in operands} - {None} or {None}
        if len(result) != 1 or others or len(parts) > MAX_TERM_LENGTH:
            return None
        is_multivalued = any(term.is_multivalued for _, term in operands)
        return SourceTerm(source_index, Term(tuple(parts), result[0][1], is_multivalued))


def list_using_names(join: exp.Join) -> list[str]:
    return [name.name.lower() for name in join.args.get("using") or ()]


def _list_visible_indexes(select: Select, joined_index: int | None) -> list[int]:
    sources = select.sources if joined_index is None else select.sources[: joined_index + 1]
    return [i for i, s in enumerate(sources) if s.kind is not JoinKind.FILTER or i == joined_index]


def _find_aliased_item(select: Select, column: exp.Column) -> exp.Expr | None:
    """Return the only item that has the name of `column` as its alias, if it precedes `column`."""
    items = [item for item in select.node.expressions if item.alias.lower() == column.name.lower()]
    if len(items) != 1:
        return None
    precedes_column = (
        select.text.find_name_span(*items).stop <= select.text.find_name_span(column).start
    )
    return items[0] if precedes_column else None


def _has_star(item: exp.Expr) -> bool:
    """Whether `item` may expand to any number of columns."""
    nodes = item.walk(prune=lambda node: isinstance(node, exp.Query | exp.Count))
    return any(isinstance(node, exp.Star | exp.Columns) for node in nodes)


def _is_plain_star(item: exp.Expr) -> bool:
    star = item.this if isinstance(item, exp.Column) and len(item.parts) == 2 else item
    has_modifier = any(v for key, v in star.args.items() if key not in _STAR_KEYS)
    is_qualified = any(rename.this.text("table") for rename in star.args.get("rename") or ())
    return isinstance(star, exp.Star) and not has_modifier and not is_qualified


def _find_original_name(star: exp.Expr, name: str) -> str:
    """Return the column that `star` outputs as `name`, or "" if it renames that column."""
    renames = {r.alias.lower(): r.this.name.lower() for r in star.args.get("rename") or ()}
    return renames.get(name) or ("" if name in renames.values() else name)
