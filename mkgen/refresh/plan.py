"""All that a refresh needs from the analysis of a query. It has no syntax trees, and is cached."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.name_resolution import Resolutions
from mkgen.refresh.query_template import Operator, Scan
from mkgen.refresh.terms import Terms
from mkgen.sql.dialect import Schema


class ChangedKeys(NamedTuple):
    """The values of `key` in the rows that were added to or removed from an input."""

    scan: Scan
    key: Terms


class MappedKeys(NamedTuple):
    """The values of `key` in the current rows of `operator` whose `filter_key` is in `sources`."""

    operator: Operator
    key: Terms
    filter_key: Terms
    sources: list[KeySource]


class NullKey(NamedTuple):
    """The value of `key` in which every term is NULL."""

    key: Terms


type KeySource = ChangedKeys | MappedKeys | NullKey


class Link(NamedTuple):
    """A row of `operator` affects the result only together with a parent row of equal key."""

    operator: Operator
    key: Terms
    parent_key: Terms
    children: list[Link]


class KeyRoute(NamedTuple):
    """How a key reaches a child, `operator`. See `KeyPath` for the other fields."""

    operator: Operator
    key: Terms
    partition: Terms = ()
    is_nullable: bool = False
    links: Sequence[Link] = ()


class InputPlan(NamedTuple):
    """How a change of one input affects the output."""

    constant_branches: list[Operator] | None  # None unless linear; see `find_constant_branches`
    key_sources: list[KeySource]
    key_obstacle: str = ""  # why `key_sources` are unknown


class RefreshPlan(NamedTuple):
    root: Operator
    resolutions: Resolutions  # the plan is valid only while names resolve to these
    key: Terms
    inputs: Mapping[str, InputPlan]  # by input id
    routes: Mapping[tuple[Operator, Terms], list[KeyRoute]]
    schemas: Mapping[Operator, Schema]  # of the operators in `routes`

    def find_constant_branches(self, changed_ids: Collection[str]) -> list[Operator] | None:
        """Return the UNION ALL branches to empty, or None unless the changes are jointly linear."""
        changed_scans = {scan for scan in self.root.scans if scan.input_id in changed_ids}
        constant_branches = []
        for input_id in changed_ids:
            if (branches := self.inputs[input_id].constant_branches) is None:
                return None
            other_scans = {scan for scan in changed_scans if scan.input_id != input_id}
            if other_scans.difference(*(branch.scans for branch in branches)):
                return None  # a join of two changed inputs
            constant_branches += [b for b in branches if changed_scans.isdisjoint(b.scans)]
        return constant_branches

    def list_key_sources(self, changed_ids: Collection[str]) -> list[KeySource]:
        """Raises `UnprovenError`."""
        sources: list[KeySource] = []
        for input_plan in map(self.inputs.__getitem__, changed_ids):
            if input_plan.key_obstacle:
                raise UnprovenError(input_plan.key_obstacle)
            sources += input_plan.key_sources
        return _merge_sources(sources)


def _merge_sources(sources: list[KeySource]) -> list[KeySource]:
    """Each mapping takes a query, so the keys of several inputs share it."""
    merged: dict[object, KeySource] = {}
    for source in sources:
        identity = source[:-1] if isinstance(source, MappedKeys) else source
        if isinstance(source, MappedKeys) and isinstance(other := merged.get(identity), MappedKeys):
            source = source._replace(sources=_merge_sources(other.sources + source.sources))
        merged[identity] = source
    return list(merged.values())


def find_nested_sources[T](sources: list[KeySource], kind: type[T]) -> Iterator[T]:
    for source in sources:
        if isinstance(source, kind):
            yield source
        if isinstance(source, MappedKeys):
            yield from find_nested_sources(source.sources, kind)
