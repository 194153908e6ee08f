"""What this run has written to the database, ordered by sequence numbers that last for the run."""

import itertools
from collections.abc import Iterable

from mkgen.model.relation_name import FUNCTION_SUFFIX

# These keys are used like relation keys, in what a node reads and what a statement writes.
CATALOG_KEY = "*"  # the list of relations; every write changes it
ANY_KEY = "**"  # a write whose target is unknown
TYPES_KEY = "types ()"


def get_function_key(name: str) -> str:
    return name + FUNCTION_SUFFIX


class WriteLog:
    def __init__(self) -> None:
        self._counter = itertools.count(1)
        self._writes: dict[str, list[tuple[int, str]]] = {}  # sequence numbers and writer ids

    def next_sequence_number(self) -> int:
        return next(self._counter)

    def has_writes_since(self, since: int, keys: Iterable[str], excluded_id: str = "") -> bool:
        return bool(self._writes) and any(
            number > since and writer_id != excluded_id
            for key in (*keys, ANY_KEY)
            for number, writer_id in self._writes.get(key, ())[-2:]
        )

    def add_write(self, writer_id: str, keys: Iterable[str]) -> None:
        """Not thread-safe: the caller holds the catalog's lock."""
        write = (self.next_sequence_number(), writer_id)
        for key in (*keys, CATALOG_KEY):
            writes = self._writes.setdefault(key, [])
            # `has_writes_since` needs only the last write, and the last one by another writer.
            if writes and writes[-1][1] == writer_id:
                writes[-1] = write
            else:
                writes.append(write)
