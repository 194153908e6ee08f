"""The interface of a refreshed table's inputs, and the indexes that locate their changes."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from mkgen.refresh.cost_model import CostLimit
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.key_sets import (
    KeyQuery,
    KeySet,
    format_key_query,
    format_key_values,
    format_membership,
)
from mkgen.refresh.query_template import Scan
from mkgen.refresh.terms import Terms
from mkgen.refresh.workspace import Workspace
from mkgen.sql.dialect import Schema

SAMPLE_ROW_COUNT = 50_000


class KeyIndex(NamedTuple):
    """A stored table with the column `key`, and one more that depends on the kind of input."""

    name: str
    values: Schema  # the SQL and type of each term of the key, over the input's columns
    # A key that the model outputs is stored as it is, if it is a number or a date: that compresses
    # well, and gives ranges. Any other key may be private, and is stored as a hash.
    has_values: bool

    @property
    def types(self) -> list[str]:
        return [data_type for _, data_type in self.values]

    def format_key(self, workspace: Workspace) -> str:
        return (
            self.values[0][0] if self.has_values else workspace.support.format_key_hash(self.values)
        )

    def format_membership(self, workspace: Workspace, keys: KeySet) -> str:
        if self.has_values:
            return format_membership(workspace, (("key", self.types[0]),), keys)
        return f"key in (select key_hash from {keys.table})"


class RestrictedScan(NamedTuple):
    sql: str
    cost: float  # on the scale of `TrackedInput.size`


class TrackedInput(ABC):
    """A table or a set of files, compared with its state at the model's last build."""

    is_changed: bool
    size: float  # the approximate number of rows
    changed_size: float  # the part of `size` that is known to have changed
    definition: object  # if this changes, unchanged rows may be read differently
    needs_indexes: bool

    def __init__(self, workspace: Workspace) -> None:
        self.indexes: dict[Schema, KeyIndex] = {}  # by `KeyIndex.values`
        self._workspace = workspace
        self._changed_keys: dict[Schema, KeyQuery] = {}

    def format_values(self, scan: Scan, key: Terms) -> Schema:
        return format_key_values(self._workspace, key, self._workspace.quote_columns(scan.schema))

    def add_index(self, scan: Scan, key: Terms, is_output: bool) -> None:
        """Declare that changes are needed by `key`. With `is_output`, the model has its values."""
        values = self.format_values(scan, key)
        is_discrete = len(key) == 1 and self._workspace.support.is_discrete_type(key[0].data_type)
        has_values = is_output and is_discrete
        if self.needs_indexes and (has_values or values not in self.indexes):
            name = self._workspace.create_table_name("index", scan.input_id, values, has_values)
            self.indexes[values] = KeyIndex(name, values, has_values)

    def create_indexes(self, stored_names: Collection[str] = ()) -> None:
        """Create those that are not in `stored_names`, which are from the last build."""
        for index in self.indexes.values():
            if index.name not in stored_names:
                self._create_index(index)

    def update_indexes(self, stored_names: Collection[str], limit: CostLimit) -> None:
        for index in self.indexes.values():
            if self.is_changed and index.name in stored_names:
                self._changed_keys[index.values] = self._update_index(index, limit)

    def get_changed_keys(self, scan: Scan, key: Terms) -> KeyQuery:
        """Call this after `update_indexes`. Raises `UnprovenError` if the changes are unknown."""
        indexed_keys = self._changed_keys.get(self.format_values(scan, key))
        if query := indexed_keys or self._query_changed_rows(scan, key):
            return query
        raise UnprovenError(f"the missing delta of {scan.label}")

    @abstractmethod
    def has_changed_rows(self, sign: int) -> bool:
        """Whether `format_changed_rows` is available for `sign`."""

    @abstractmethod
    def format_changed_rows(self, scan: Scan, sign: int) -> str:
        """Return a query for the rows that were added (`sign` 1), removed (-1), or either (0)."""

    @abstractmethod
    def restrict_scan(self, scan: Scan, key: Terms, keys: KeySet) -> RestrictedScan:
        """Return a query for the current rows whose `key` is in `keys`."""

    @abstractmethod
    def _create_index(self, index: KeyIndex) -> None: ...

    @abstractmethod
    def _update_index(self, index: KeyIndex, limit: CostLimit) -> KeyQuery:
        """Return the keys of the rows that were added or removed."""

    def _query_changed_rows(self, scan: Scan, key: Terms) -> KeyQuery | None:
        if not self.has_changed_rows(0):
            return None
        rows = self.format_changed_rows(scan, 0)
        return format_key_query(self.format_values(scan, key), f"({rows}) as t")

    def _has_repeated_keys(self, rows_sql: str) -> bool:
        """Whether grouping by the column `key` would halve the rows. It costs more than a scan."""
        sample = f"select key from ({rows_sql}) as t limit {SAMPLE_ROW_COUNT}"
        sql = f"select count(distinct key) * 2 <= count(*) from ({sample}) as t"
        return bool(self._workspace.connection.fetch_value(sql))
