"""Graph traversals. All are iterative, because a dependency chain may have thousands of nodes."""

import graphlib
import math
from collections.abc import Iterable, Mapping

type Edges = Mapping[str, Iterable[str]]


def reverse_edges(edges: Edges) -> dict[str, list[str]]:
    reversed_edges: dict[str, list[str]] = {node: [] for node in edges}
    for node, neighbors in edges.items():
        for neighbor in neighbors:
            reversed_edges.setdefault(neighbor, []).append(node)
    return reversed_edges


def find_reachable(edges: Edges, starts: Iterable[str], depth: float = math.inf) -> set[str]:
    """Return `starts` and every node within `depth` edges of them."""
    frontier = set(starts)
    visited = set(frontier)
    while frontier and depth > 0:
        frontier = {neighbor for node in frontier for neighbor in edges.get(node, ())} - visited
        visited |= frontier
        depth -= 1
    return visited


def sort_topologically(parents: Edges) -> list[str]:
    """The result depends only on the order of `parents`. Raises `graphlib.CycleError`."""
    return list(graphlib.TopologicalSorter(parents).static_order())


def sort_by_critical_path(parents: Edges, costs: Mapping[str, float]) -> list[str]:
    """Sort the keys of `costs` by the most expensive path that starts at each, descending.

    `parents` must be in topological order.
    """
    path_costs = dict.fromkeys(parents, 0.0)
    for node in reversed(path_costs):
        path_costs[node] += costs.get(node, 0.0)
        for parent in parents[node]:
            path_costs[parent] = max(path_costs[parent], path_costs[node])
    return sorted(costs, key=lambda node: -path_costs[node])
