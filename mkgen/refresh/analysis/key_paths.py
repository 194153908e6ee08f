"""Follows a key from the output of one operator to its inputs.

A key is a tuple of terms. It passes through an operator if the output rows with one value of the
key depend only on input rows that can be identified from that value.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from mkgen.refresh.analysis.binder import Binder
from mkgen.refresh.analysis.operators import JoinKind, Opaque, Select, Union
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.query_template import Operator
from mkgen.refresh.terms import SourceTerm, Term, Terms


class KeyPath(NamedTuple):
    """How a key passes through a select: all of its terms come from one source, the anchor."""

    anchor_index: int
    anchor: Operator
    key: Terms  # over `anchor`
    # Over `anchor`. If set, a window relates rows that have different keys but agree on this.
    partition: Terms
    is_nullable: bool  # the key is also NULL where an outer join finds no row of `anchor`


def trace_select(binder: Binder, select: Select, key: Terms) -> KeyPath:
    """Raises `UnprovenError` if `key` does not pass through `select`."""
    outputs = {i: binder.resolve_output(select, i) for term in key for i in term.column_indexes}
    resolved = {index: output for index, output in outputs.items() if output}
    anchor_index, *others = {o.source_index for o in resolved.values()} - {None} or {0}
    anchor = select.sources[anchor_index or 0].operator if select.sources else None
    if len(resolved) < len(outputs) or others or anchor_index is None or anchor is None:
        raise _create_key_error(select)
    if select.is_grouped and not any(
        output.source_index is not None for output in resolved.values()
    ):
        raise _create_key_error(select)  # without a group key, even no input yields a row
    anchor_key = tuple(term.substitute_columns(lambda i: resolved[i].term) for term in key)
    # In one select list, two calls of `unnest` would be zipped.
    if sum(term.is_multivalued for term in (*key, *(o.term for o in resolved.values()))) > 1:
        raise _create_key_error(select)
    for term, anchor_term in zip(key, anchor_key, strict=True):
        is_exact = binder.has_exact_columns(select, term)
        is_group_key = is_exact and all(
            _is_group_key(binder, select, i) for i in term.column_indexes
        )
        if (select.is_distinct and not is_exact) or (
            select.is_grouped
            and not (is_group_key or binder.has_exact_columns(anchor, anchor_term))
        ):
            raise UnprovenError(
                "a function of a floating-point group key", select.text, select.node
            )
    partition = _find_partition(binder, select, anchor_index, anchor, anchor_key)
    is_nullable = select.sources[anchor_index].kind is not JoinKind.INNER
    if is_nullable and (partition or not all(term.is_column for term in anchor_key)):
        raise _create_key_error(select)
    return KeyPath(anchor_index, anchor, anchor_key, partition, is_nullable)


def trace_branch(binder: Binder, union: Union, branch: Operator, key: Terms) -> Terms:
    """Return `key` over `branch`, or raise `UnprovenError`."""
    schema = binder.get_schema(union)
    branch_schema = binder.get_schema(branch)
    names = [name.lower() for name, _ in branch_schema]
    get_hash_type = binder.support.get_hash_type

    def get_term(index: int) -> Term:
        name, data_type = schema[index]
        if union.is_by_name and name.lower() not in names:
            return Term((f"cast(null as {data_type})",), data_type)
        term = binder.get_column_term(
            branch, names.index(name.lower()) if union.is_by_name else index
        )
        if term.data_type == data_type:
            return term
        # Among more branches, a value may be cast to an intermediate type first.
        if len(union.children) > 2 and get_hash_type(term.data_type) != get_hash_type(data_type):
            raise UnprovenError(f"a UNION of different types in {name}", union.text, union.node)
        return term.cast_to(data_type)

    is_exact = all(binder.has_exact_columns(union, term) for term in key)
    if not branch_schema or (union.is_distinct and not is_exact):
        raise UnprovenError("UNION", union.text, union.node)
    return tuple(term.substitute_columns(get_term) for term in key)


def is_traceable(binder: Binder, operator: Operator, key: Terms) -> bool:
    """Whether `key` passes from `operator` down to its scans, if it has any."""
    if not operator.scans:
        return True
    try:
        if isinstance(operator, Select):
            path = trace_select(binder, operator, key)
            return is_traceable(binder, path.anchor, path.key)
        if isinstance(operator, Union):
            return all(
                is_traceable(binder, branch, trace_branch(binder, operator, branch, key))
                for branch in operator.children
                if branch.scans
            )
    except UnprovenError:
        return False
    return not isinstance(operator, Opaque)


def _find_partition(
    binder: Binder, select: Select, anchor_index: int, anchor: Operator, key: Terms
) -> Terms:
    """Return the terms that all windows partition by, or none if those determine `key`."""
    if not select.partitions:
        return ()
    first, *others = (
        [term for index, term in _resolve_all(binder, select, nodes) if index == anchor_index]
        for nodes in select.partitions
    )
    common = [term for term in first if all(term in terms for terms in others)]
    columns = {term.parts[0] for term in common if term.is_column}
    if all(
        term in common
        or (columns.issuperset(term.column_indexes) and binder.has_exact_columns(anchor, term))
        for term in key
    ):
        return ()
    partition = tuple(
        term
        for term in common
        if not select.is_grouped or binder.has_exact_columns(anchor, term)
        if not term.is_multivalued and is_traceable(binder, anchor, (term,))
    )
    if not partition:
        construct = "windows without a partition column in common with the key"
        raise UnprovenError(construct, select.text, select.partitions[0][0])
    return partition


def _resolve_all(binder: Binder, select: Select, nodes: list[exp.Expr]) -> Iterator[SourceTerm]:
    return filter(None, (binder.resolve_expression(select, node) for node in nodes))


def _is_group_key(binder: Binder, select: Select, index: int) -> bool:
    """Whether the select groups by its output column `index` itself, if it groups at all."""
    group = select.node.args.get("group")
    if not group or group.args.get("all"):
        return True
    ordinals = [key.name for key in group.expressions if key.is_int]
    output = binder.resolve_output(select, index)
    return str(index + 1) in ordinals or output in [
        *_resolve_all(binder, select, group.expressions)
    ]


def _create_key_error(select: Select) -> UnprovenError:
    if group := select.node.args.get("group"):
        return UnprovenError(
            "a GROUP BY whose key does not lead from an input to a column", select.text, group
        )
    return UnprovenError("a select that passes on no key column", select.text, select.node)
