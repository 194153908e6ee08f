"""Semantic versions and ranges, in the syntax of the hub and packages.yml."""

import re
from operator import eq, ge, gt, le, lt
from typing import NamedTuple

OPERATORS = {"": eq, "=": eq, "<": lt, "<=": le, ">": gt, ">=": ge}
_BOUND = re.compile(r"([<>]?=?)\s*(\d+)\.(\d+)\.(\d+)-?([0-9A-Za-z.-]*)(?:\+[0-9A-Za-z.-]*)?")


class Version(NamedTuple):
    """Tuple order equals semantic version precedence."""

    numbers: tuple[int, int, int]
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]


class VersionBound(NamedTuple):
    operator: str
    version: Version

    def contains_version(self, version: Version) -> bool:
        return bool(OPERATORS[self.operator](version, self.version))


def parse_bound(text: str) -> VersionBound | None:
    if not (match := _BOUND.fullmatch(text.strip())):
        return None
    labels = filter(None, match[5].split("."))
    parts = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in labels)
    numbers = (int(match[2]), int(match[3]), int(match[4]))
    return VersionBound(match[1], Version(numbers, not parts, parts))


def split_range(value: object) -> list[str]:
    """Return the bounds of a range: one bound, a list of bounds, or comma-separated bounds."""
    items = value if isinstance(value, list) else [value]
    return [part.strip() for item in items for part in str(item).split(",")]
