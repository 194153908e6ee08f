"""Finds every route by which a refresh may restrict the scans of a query."""

import contextlib
from collections.abc import Iterable, Iterator

from mkgen.refresh.analysis.binder import Binder
from mkgen.refresh.analysis.join_links import iterate_links, link_sources
from mkgen.refresh.analysis.key_paths import trace_branch, trace_select
from mkgen.refresh.analysis.operators import Select, Union
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.plan import KeyRoute
from mkgen.refresh.query_template import Operator
from mkgen.refresh.terms import Terms


def map_key_routes(
    binder: Binder, start_keys: Iterable[tuple[Operator, Terms]]
) -> dict[tuple[Operator, Terms], list[KeyRoute]]:
    routes: dict[tuple[Operator, Terms], list[KeyRoute]] = {}
    queue = list(start_keys)
    for operator, key in queue:
        if (operator, key) not in routes:
            routes[operator, key] = list(_iterate_routes(binder, operator, key))
            for route in routes[operator, key]:
                queue += [(route.operator, k) for k in (route.key, route.partition) if k]
                queue += [(link.operator, link.key) for link in iterate_links(route.links)]
    return routes


def _iterate_routes(binder: Binder, operator: Operator, key: Terms) -> Iterator[KeyRoute]:
    """A child without a route is read unrestricted."""
    if isinstance(operator, Union):
        for branch in operator.children:
            with contextlib.suppress(UnprovenError):
                yield KeyRoute(branch, trace_branch(binder, operator, branch, key))
    elif isinstance(operator, Select) and operator.scans:
        with contextlib.suppress(UnprovenError):
            index, anchor, key, partition, is_nullable = trace_select(binder, operator, key)
            links = link_sources(binder, operator, index, partition or key)
            yield KeyRoute(anchor, key, partition, is_nullable, links)
