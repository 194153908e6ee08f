"""Pairs rows whose floating-point values are equal within a tolerance."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_TOLERATED_MAGNITUDE = 1e300  # excludes infinity and NaN, and keeps `a - b` from overflowing


class Tolerance(NamedTuple):
    relative: float = 0.0
    absolute: float = 0.0

    def is_close(self, first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=self.relative, abs_tol=self.absolute)

    def format_condition(self, first: str, second: str) -> str:
        """Return `is_close` as SQL. It is never NULL, and it equates two NULLs."""
        magnitudes = f"abs({first}), abs({second})"
        floor = self.absolute / self.relative if self.relative else 0.0
        return (
            f"case when {first} is not distinct from {second} then true"
            f" when abs({first}) < {MAX_TOLERATED_MAGNITUDE}"
            f" and abs({second}) < {MAX_TOLERATED_MAGNITUDE} then abs({first} - {second})"
            f" <= {self.relative:e} * greatest({magnitudes}, {floor:e}) else false end"
        )


@dataclass(slots=True)
class _Point:
    coordinates: list[float]
    surplus: int


def list_unmatched_counts(
    rows: Iterable[tuple[int, Sequence[object]]], tolerances: Sequence[Tolerance]
) -> Iterator[int]:
    """Cancel close rows whose counts have opposite signs, and yield the counts that remain.

    Each of `rows` is a signed count and one value, possibly nested, for each of `tolerances`.
    """
    groups = defaultdict[tuple[Hashable, tuple[int, ...]], list[_Point]](list)
    for surplus, values in rows:
        floats: list[list[float]] = [[] for _ in values]
        structure = tuple(map(_extract_floats, values, floats, strict=True))
        point = _Point([number for column in floats for number in column], surplus)
        groups[structure, tuple(map(len, floats))].append(point)
    for (_, lengths), points in groups.items():
        expanded = [t for t, length in zip(tolerances, lengths, strict=True) for _ in range(length)]
        for cluster in _split_clusters(points, expanded):
            _cancel_close_points(cluster, expanded)
        yield from (point.surplus for point in points)


def _extract_floats(value: object, floats: list[float]) -> Hashable:
    """Append the finite floats in `value` to `floats`, and return everything else."""
    if isinstance(value, float) and math.isfinite(value):
        floats.append(value)
        return float
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return tuple(_extract_floats(item, floats) for item in items)
    return repr(value)


def _split_clusters(points: list[_Point], tolerances: list[Tolerance]) -> list[list[_Point]]:
    """Split at gaps in each coordinate. Unlike rounding, this never separates two close points."""
    clusters = [points]
    for index, tolerance in enumerate(tolerances):
        parents, clusters = clusters, []
        for parent in parents:
            parent.sort(key=lambda point: point.coordinates[index])
            clusters.append(parent[:1])
            for previous, point in itertools.pairwise(parent):
                if not tolerance.is_close(previous.coordinates[index], point.coordinates[index]):
                    clusters.append([])
                clusters[-1].append(point)
    return clusters


def _cancel_close_points(cluster: list[_Point], tolerances: list[Tolerance]) -> None:
    """`cluster` is sorted by its last coordinate, so the candidates form a sliding window."""
    window: list[_Point] = []
    for point in cluster:
        window = [
            other
            for other in window
            if other.surplus
            and (
                not tolerances
                or tolerances[-1].is_close(other.coordinates[-1], point.coordinates[-1])
            )
        ]
        for other in window:
            closeness = map(
                Tolerance.is_close, tolerances, point.coordinates, other.coordinates, strict=True
            )
            if point.surplus * other.surplus < 0 and all(closeness):
                count = min(point.surplus, -other.surplus, key=abs)
                point.surplus -= count
                other.surplus += count
        window.append(point)
