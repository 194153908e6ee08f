"""Computes the affected keys, and restricts a query's scans to the rows that those keys need."""

from collections.abc import Mapping, Sequence

from mkgen.refresh.cost_model import CostLimit
from mkgen.refresh.inputs import RestrictedScan, TrackedInput
from mkgen.refresh.key_sets import (
    KeyQuery,
    KeySet,
    create_key_set,
    format_key_condition,
    format_key_query,
    format_key_values,
)
from mkgen.refresh.plan import ChangedKeys, KeySource, Link, MappedKeys, RefreshPlan
from mkgen.refresh.query_template import FileScan, Operator, Scan
from mkgen.refresh.terms import Terms
from mkgen.refresh.workspace import Workspace

type RestrictedScans = dict[Operator, RestrictedScan]


class QueryRestrictor:
    """A restricted query is exact on the rows that have the given keys, and arbitrary elsewhere.

    So a scan may always be left unrestricted, and the result is always filtered by key.
    """

    def __init__(
        self,
        workspace: Workspace,
        plan: RefreshPlan,
        inputs: Mapping[str, TrackedInput],
        changed_keys: Mapping[ChangedKeys, KeyQuery],
        limit: CostLimit,
    ) -> None:
        self._workspace = workspace
        self._plan = plan
        self._inputs = inputs
        self._changed_keys = changed_keys
        self._limit = limit

    def collect_keys(self, key: Terms, sources: list[KeySource]) -> KeySet:
        queries = [self._format_source(source) for source in sources]
        return create_key_set(self._workspace, [term.data_type for term in key], queries)

    def format_rows(self, operator: Operator, key: Terms, keys: KeySet) -> str:
        """Return a query for the current rows of `operator` whose `key` is in `keys`."""
        scans = self._restrict_operator(operator, key, keys)
        cost = 0.0
        for scan in operator.scans:
            tracked = self._inputs[scan.input_id]
            is_read_whole = isinstance(scan, FileScan) or tracked.is_changed
            cost += scans[scan].cost if scan in scans else tracked.size * is_read_whole
        self._limit.check_input_rows(cost)
        sql = operator.format_query({scan: restricted.sql for scan, restricted in scans.items()})
        condition = format_key_condition(self._workspace, key, self._plan.schemas[operator], keys)
        return f"select * from ({sql}) as t where {condition}"

    def _format_source(self, source: KeySource) -> KeyQuery:
        if isinstance(source, ChangedKeys):
            return self._changed_keys[source]
        if isinstance(source, MappedKeys):
            keys = self.collect_keys(source.filter_key, source.sources)
            return self._map_keys(source.operator, source.key, source.filter_key, keys)
        return KeyQuery(f"select {', '.join(f'cast(null as {t.data_type})' for t in source.key)}")

    def _map_keys(
        self, operator: Operator, key: Terms, filter_key: Terms, keys: KeySet
    ) -> KeyQuery:
        values = format_key_values(
            self._workspace, key, self._workspace.quote_columns(self._plan.schemas[operator])
        )
        query = format_key_query(values, f"({self.format_rows(operator, filter_key, keys)}) as t")
        if not self._limit.is_enforced:
            return query
        # LIMIT stops the query as soon as the change is known to be too large.
        aliases = ", ".join(f"k{index}" for index in range(len(key)))
        max_rows = self._limit.max_mapped_rows
        table = self._workspace.stage_query(
            f"select * from ({query.sql}) as t({aliases}) limit {max_rows + 1}"
        )
        row_count = self._workspace.connection.fetch_value(f"select count(*) from {table}")
        self._limit.check_share(row_count, max_rows, limit=1)
        return KeyQuery(f"select * from {table}")

    def _collect_mapped(
        self, operator: Operator, key: Terms, filter_key: Terms, keys: KeySet
    ) -> KeySet:
        query = self._map_keys(operator, key, filter_key, keys)
        return create_key_set(self._workspace, [term.data_type for term in key], [query])

    def _restrict_operator(self, operator: Operator, key: Terms, keys: KeySet) -> RestrictedScans:
        if isinstance(operator, Scan):
            return {operator: self._inputs[operator.input_id].restrict_scan(operator, key, keys)}
        scans: RestrictedScans = {}
        for child, child_key, partition, is_nullable, links in self._plan.routes[operator, key]:
            if not (is_nullable and keys.has_null):
                child_keys = (
                    self._collect_mapped(child, partition, child_key, keys) if partition else keys
                )
                scans |= self._restrict_linked(child, partition or child_key, child_keys, links)
        return scans

    def _restrict_linked(
        self, operator: Operator, key: Terms, keys: KeySet, links: Sequence[Link]
    ) -> RestrictedScans:
        scans = self._restrict_operator(operator, key, keys)
        for link in links:
            link_keys = keys
            if link.parent_key != key:
                if not self._is_worth_restricting(link):
                    continue
                link_keys = self._collect_mapped(operator, link.parent_key, key, keys)
            scans |= self._restrict_linked(link.operator, link.key, link_keys, link.children)
        return scans

    def _is_worth_restricting(self, link: Link) -> bool:
        """Mapping costs a query, and the engine's own join is quick with a small table."""
        sizes = (self._inputs[scan.input_id].size for scan in link.operator.scans)
        return self._limit.is_significant(sum(sizes)) or any(
            map(self._is_worth_restricting, link.children)
        )
