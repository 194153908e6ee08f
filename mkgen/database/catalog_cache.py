"""Caches the database's committed metadata for one run. Each listing is fetched on first use."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from typing import Any, cast

from mkgen.database.connections import ConnectionTracker
from mkgen.engines.catalog import Catalog, Function, RelationEntry
from mkgen.engines.connection import Connection
from mkgen.model.node import Node
from mkgen.model.relation_name import RelationName


class Listing(IntEnum):
    RELATIONS = auto()
    VIEW_DEFINITIONS = auto()
    FUNCTIONS = auto()
    TYPES = auto()
    CURRENT_DATE = auto()
    FOREIGN_KEYS = auto()


class CatalogCache:
    """Thread-safe. `nodes` has the project's node for each relation key."""

    def __init__(
        self, catalog: Catalog, tracker: ConnectionTracker, nodes: dict[str, Node]
    ) -> None:
        self.lock = threading.RLock()
        self.listings: dict[Listing, Any] = {}
        self.has_late_attachments = False  # by a hook; the next run cannot detect writes to them
        self._catalog = catalog
        self._connections = tracker
        self._managed_nodes = nodes

    @property
    def relations(self) -> dict[str, RelationEntry]:
        return self._get_listing(Listing.RELATIONS, self._list_relations)

    @property
    def functions(self) -> dict[str, Function]:
        return self._get_listing(Listing.FUNCTIONS, self._catalog.list_functions)

    @property
    def types(self) -> dict[str, str]:
        return self._get_listing(Listing.TYPES, self._catalog.list_types)

    @property
    def current_date(self) -> tuple[str, float]:
        return self._get_listing(Listing.CURRENT_DATE, self._catalog.get_current_date)

    @property
    def initial_foreign_keys(self) -> list[tuple[RelationName, RelationName]]:
        """Never refreshed, which suffices because parents are replaced before their children."""
        return self._get_listing(Listing.FOREIGN_KEYS, self._catalog.list_foreign_keys)

    def get_view_definition(self, key: str) -> str:
        fetch = self._catalog.list_view_definitions
        return self._get_listing(Listing.VIEW_DEFINITIONS, fetch).get(key, "")

    def find_relation(self, key: str) -> RelationEntry | None:
        self.include_schemas([key])
        return self.relations.get(key)

    def include_schemas(self, keys: Iterable[str]) -> None:
        """Make the listings cover the schemas of the relations `keys`."""
        with self.lock:
            if sum(map(self._catalog.include_schema, keys)):
                self.invalidate_relations()

    def add_relation(self, entry: RelationEntry) -> None:
        self.listings.get(Listing.RELATIONS, {})[entry[0].key] = entry

    def invalidate_relations(self) -> None:
        self.invalidate_listings(Listing.RELATIONS, Listing.VIEW_DEFINITIONS)

    def invalidate_databases(self, is_attachment: bool) -> None:
        """Call this after a statement has attached or detached a database, or loaded functions."""
        self.has_late_attachments |= is_attachment
        self.invalidate_relations()
        self.invalidate_listings(Listing.FUNCTIONS, Listing.TYPES)

    def invalidate_listings(self, *listings: Listing) -> None:
        with self.lock:
            for listing in listings:
                self.listings.pop(listing, None)

    def _get_listing[T](self, listing: Listing, fetch: Callable[[Connection], T]) -> T:
        with self.lock:
            if listing not in self.listings:
                with self._connections.connect() as connection:
                    self.listings[listing] = fetch(connection)
            return cast(T, self.listings[listing])

    def _list_relations(self, connection: Connection) -> dict[str, RelationEntry]:
        """Among names that differ only in case, a key denotes the project's relation or none."""
        entries, nodes = self._catalog.list_relations(connection), self._managed_nodes
        key_counts = Counter(name.key for name, _ in entries)
        return {
            key: (name, relation_type)
            for name, relation_type in entries
            if key_counts[key := name.key] == 1 or (key in nodes and nodes[key].relation == name)
        }
