"""Determines where to find the keys of the output rows that a change of the inputs can affect."""

from collections.abc import Collection

from sqlglot import exp

from mkgen.refresh.analysis.binder import Binder
from mkgen.refresh.analysis.join_links import iterate_links, link_sources
from mkgen.refresh.analysis.key_paths import trace_branch, trace_select
from mkgen.refresh.analysis.operators import Opaque, Select, Union
from mkgen.refresh.analysis.select_shape import find_subquery, iterate_scope
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.plan import ChangedKeys, KeySource, Link, MappedKeys, NullKey
from mkgen.refresh.query_template import Operator, Scan
from mkgen.refresh.terms import Terms


class AffectedKeyFinder:
    """Only the input `changed_id` has changed. Methods raise `UnprovenError`."""

    def __init__(self, binder: Binder, changed_id: str) -> None:
        self._binder = binder
        self._changed_id = changed_id

    def find_sources(self, operator: Operator, key: Terms) -> list[KeySource]:
        """Together the sources have `key` of every row that `operator` gains or loses."""
        if not self._has_changed(operator.scans):
            return []
        match operator:
            case Scan():
                return [ChangedKeys(operator, key)]
            case Opaque():
                raise operator.error
            case Union():
                changed = [
                    branch for branch in operator.children if self._has_changed(branch.scans)
                ]
                keys = {b: trace_branch(self._binder, operator, b, key) for b in changed}
                return [source for item in keys.items() for source in self.find_sources(*item)]
        assert isinstance(operator, Select)
        if self._has_changed(operator.subquery_scans):
            subquery = find_subquery(operator.node)
            raise UnprovenError("a subquery in an expression", operator.text, subquery)
        index, anchor, anchor_key, partition, is_nullable = trace_select(
            self._binder, operator, key
        )
        sources = self._find_joined(operator, index, anchor, anchor_key)
        if partition:
            partitions = self._find_joined(operator, index, anchor, partition)
            sources.append(MappedKeys(anchor, anchor_key, partition, partitions))
        return [*sources, NullKey(key)] if is_nullable else sources

    def _find_joined(
        self, select: Select, anchor_index: int, anchor: Operator, key: Terms
    ) -> list[KeySource]:
        links = link_sources(self._binder, select, anchor_index, key)
        linked = [anchor, *(link.operator for link in iterate_links(links))]
        for source in select.sources:
            operator = source.operator
            if operator and operator not in linked and self._has_changed(operator.scans):
                construct = "a join without an equality of like types that leads to the key"
                raise UnprovenError(construct, select.text, source.node)
        matches_null = any(isinstance(n, exp.NullSafeEQ) for n in iterate_scope(select.node))
        return self._find_linked(anchor, key, links, matches_null)

    def _find_linked(
        self, operator: Operator, key: Terms, links: list[Link], matches_null: bool
    ) -> list[KeySource]:
        """The current rows of `operator` suffice for mapping: its lost rows are affected anyway."""
        sources = self.find_sources(operator, key)
        for link in links:
            linked = self._find_linked(link.operator, link.key, link.children, matches_null)
            linked = [
                source for source in linked if matches_null or not isinstance(source, NullKey)
            ]
            if linked and link.parent_key != key:
                linked = [MappedKeys(operator, key, link.parent_key, linked)]
            sources += linked
        return sources

    def _has_changed(self, scans: Collection[Scan]) -> bool:
        return any(scan.input_id == self._changed_id for scan in scans)
