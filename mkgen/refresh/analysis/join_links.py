"""Connects the sources of a select to its anchor through their equality conditions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlglot import exp

from mkgen.refresh.analysis.binder import Binder, list_using_names
from mkgen.refresh.analysis.key_paths import is_traceable
from mkgen.refresh.analysis.operators import JoinKind, Select
from mkgen.refresh.plan import Link
from mkgen.refresh.query_template import Operator
from mkgen.refresh.terms import SourceTerm, Term, Terms


class _Equality(NamedTuple):
    joined_index: int | None  # of the source in whose condition it is; None for WHERE
    left: SourceTerm | None
    right: SourceTerm | None
    is_null_safe: bool = False


type _Pairs = dict[tuple[int, int], list[tuple[Term, Term]]]  # by source index and parent index


def iterate_links(links: Iterable[Link]) -> Iterator[Link]:
    for link in links:
        yield link
        yield from iterate_links(link.children)


def link_sources(binder: Binder, select: Select, anchor_index: int, key: Terms) -> list[Link]:
    """Return the links to the anchor, whose key is `key`. An unconnected source is in none."""
    pairs = _find_equal_pairs(binder, select, anchor_index)
    anchor_links: list[Link] = []
    linked_indexes = {anchor_index}
    queue = [(anchor_index, key, anchor_links)]
    for parent_index, parent_key, links in queue:
        for index, source in enumerate(select.sources):
            candidates = pairs.get((index, parent_index))
            if index in linked_indexes or not candidates or source.operator is None:
                continue
            link = _create_link(binder, source.operator, candidates, parent_key)
            linked_indexes.add(index)
            links.append(link)
            queue.append((index, link.key, link.children))
    return anchor_links


def _create_link(
    binder: Binder, operator: Operator, pairs: list[tuple[Term, Term]], parent_key: Terms
) -> Link:
    """Prefer the key of the parent itself, whose values then need no mapping."""
    usable: list[tuple[Term, Term]] = []
    for pair in sorted(pairs, key=lambda pair: pair[1] not in parent_key):
        if is_traceable(binder, operator, tuple(term for term, _ in (*usable, pair))):
            usable.append(pair)
    terms = {parent_term: term for term, parent_term in usable or pairs}
    if not terms.keys() >= set(parent_key):
        parent_key = tuple(terms)
    return Link(operator, tuple(terms[term] for term in parent_key), parent_key, [])


def _find_equal_pairs(binder: Binder, select: Select, anchor_index: int) -> _Pairs:
    pairs: _Pairs = defaultdict(list)
    for joined_index, left, right, is_null_safe in _iterate_equalities(binder, select):
        if left is None or right is None or left.term.is_multivalued or right.term.is_multivalued:
            continue
        data_type = binder.support.find_comparison_type(left.term.data_type, right.term.data_type)
        # Where an outer join has found no row, its operand must make the condition fail.
        is_strict = all(
            (term.is_column and not is_null_safe)
            or index == joined_index
            or not _is_outer(select, index)
            for index, term in (left, right)
        )
        # The rows that have the anchor's key are those that its outer join has matched.
        is_outer = joined_index != anchor_index and _is_outer(select, joined_index)
        if data_type is None or not is_strict:
            continue
        left, right = (
            operand
            if binder.support.get_hash_type(operand.term.data_type) == data_type
            else operand._replace(term=operand.term.cast_to(data_type))
            for operand in (left, right)
        )
        for (index, term), (parent_index, parent_term) in ((left, right), (right, left)):
            is_implied = index == joined_index or not is_outer
            if is_implied and index is not None and parent_index is not None:
                pairs[index, parent_index].append((term, parent_term))
    return pairs


def _is_outer(select: Select, index: int | None) -> bool:
    return index is not None and select.sources[index].kind is not JoinKind.INNER


def _iterate_equalities(binder: Binder, select: Select) -> Iterator[_Equality]:
    where = select.node.args.get("where") if len(select.sources) > 1 else None
    conditions: list[tuple[int | None, exp.Expr | None]] = [(None, where and where.this)]
    visible_indexes = [0]  # for USING, which does not see the sources before a comma
    for index, source in enumerate(select.sources):
        if (join := source.join) is None:
            continue
        conditions.append((index, join.args.get("on")))
        if not any(join.args.get(key) for key in ("on", "using", "kind", "side")):
            visible_indexes = []
        names = {i: binder.list_source_names(select, i) for i in visible_indexes}
        for name in list_using_names(join) if all(names.values()) else ():
            for left_index in [i for i in visible_indexes if name in names[i]][:1]:
                left = binder.resolve_source_column(select, left_index, name)
                yield _Equality(index, left, binder.resolve_source_column(select, index, name))
        if source.kind is not JoinKind.FILTER:
            visible_indexes.append(index)
    for joined_index, condition in conditions:
        for conjunct in _split_conjunction(condition) if condition else ():
            if isinstance(conjunct, exp.EQ | exp.NullSafeEQ):
                left = binder.resolve_expression(select, conjunct.this, joined_index)
                right = binder.resolve_expression(select, conjunct.expression, joined_index)
                yield _Equality(joined_index, left, right, isinstance(conjunct, exp.NullSafeEQ))


def _split_conjunction(condition: exp.Expr) -> list[exp.Expr]:
    nodes = condition.dfs(prune=lambda node: not isinstance(node, exp.And | exp.Paren))
    return [node for node in nodes if not isinstance(node, exp.And | exp.Paren)]
