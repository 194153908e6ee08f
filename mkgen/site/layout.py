"""Assigns nodes to layers and orders them to reduce edge crossings. The page computes spacing."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

lazy import fast_sugiyama

_MAX_REFINED_NODES = 400  # above this, refinement takes seconds and single edges are unreadable
_MAX_RETRIED_EDGES = 150
_ATTEMPT_COUNT = 12
_ISOLATED_GRID_RATIO = 6  # rows per column in the grid of nodes without edges


class Layout(NamedTuple):
    positions: dict[str, tuple[int, float]]  # a layer and an offset within it
    bend_points: dict[tuple[str, str], list[float]]  # an edge's offset in each layer it crosses


def compute_layout(parents: Mapping[str, Sequence[str]]) -> Layout:
    """The library's result depends on node numbering, so a small graph gets several attempts."""
    if sum(map(len, parents.values())) > _MAX_RETRIED_EDGES or len(parents) > _MAX_REFINED_NODES:
        return _run_sugiyama(parents, 0)
    layouts = (_run_sugiyama(parents, seed) for seed in range(_ATTEMPT_COUNT))
    return min(layouts, key=_count_crossings)


def _count_crossings(layout: Layout) -> int:
    segments: dict[int, list[tuple[float, float]]] = {}
    for (start, end), bend_points in layout.bend_points.items():
        first_layer, offset = layout.positions[start]
        offsets = [offset, *bend_points, layout.positions[end][1]]
        for layer, segment in enumerate(itertools.pairwise(offsets), first_layer):
            segments.setdefault(layer, []).append(segment)
    pairs = (pair for layer in segments.values() for pair in itertools.combinations(layer, 2))
    return sum((first[0] - second[0]) * (first[1] - second[1]) < 0 for first, second in pairs)


def _run_sugiyama(parents: Mapping[str, Sequence[str]], seed: int) -> Layout:
    edges = [(parent, node) for node in parents for parent in parents[node]]
    # The library is deterministic for integer vertices, but varies by process for strings.
    names = sorted({name for edge in edges for name in edge})
    random.Random(seed).shuffle(names)
    indexes = {name: index for index, name in enumerate(names)}
    is_refined = len(parents) <= _MAX_REFINED_NODES
    index_pairs = [(indexes[start], indexes[end]) for start, end in edges]
    ranking: Literal["minimize", "up"] = "minimize" if is_refined else "up"
    components = fast_sugiyama.from_edges(index_pairs, ranking_type=ranking, transpose=is_refined)
    layout, offset = Layout({}, {}), 0.0
    for vertices, _, _, raw_segments in sorted(components, key=lambda item: -len(item[0])):
        heights = sorted({y for _, (_, y) in vertices}, reverse=True)
        layers = {y: layer for layer, y in enumerate(heights)}
        min_x = min(x for _, (x, _) in vertices)
        positions = {int(i): (layers[y], round(x - min_x + offset)) for i, (x, y) in vertices}
        layout.positions.update({names[i]: positions[i] for i in positions if i < len(names)})
        # The library splits a long edge at dummy vertices, which it numbers after the nodes.
        segments = [(int(start), int(end)) for start, end in raw_segments or () if is_refined]
        successors = dict(segments)
        for start, end in segments:
            if start < len(names):
                bend_points: list[float] = []
                while end >= len(names):
                    bend_points.append(positions[end][1])
                    end = successors[end]
                layout.bend_points[names[start], names[end]] = bend_points
        offset = max(x for _, x in positions.values()) + 1
    isolated_nodes = [node for node in parents if node not in layout.positions]
    width = math.ceil(math.sqrt(len(isolated_nodes) / _ISOLATED_GRID_RATIO))
    layout.positions.update({n: (i % width, offset + i) for i, n in enumerate(isolated_nodes)})
    return layout
