"""Distinguishes the views that mkgen created from those that something else has replaced."""

from mkgen.database.catalog_cache import CatalogCache, Listing
from mkgen.engines.base import Engine
from mkgen.model.relation_name import RelationName
from mkgen.state.build_record import BuildRecord
from mkgen.state.record_store import RecordStore
from mkgen.state.stable_digest import compute_stable_digest


class ManagedViews:
    def __init__(self, engine: Engine, records: RecordStore, catalog: CatalogCache) -> None:
        # Views that are known to be mkgen's, whose records lack the stored definition's digest.
        self.unrecorded: dict[str, RelationName] = {}
        self._engine = engine
        self._records = records
        self._catalog = catalog
        self._has_compared_definitions = False

    def compute_definition_digest(self, key: str) -> str:
        return compute_stable_digest(self._catalog.get_view_definition(key))

    def find_record(self, key: str) -> BuildRecord | None:
        """Return the record of the view `key`, or None if the view is not as mkgen created it."""
        record = self._records.get(key)
        if record is None or not record.view_sql:
            return None
        if key in self.unrecorded or record.output_digest == self.compute_definition_digest(key):
            return record
        with self._catalog.lock:
            if not self._has_compared_definitions:
                self._compare_definitions()
        return record if key in self.unrecorded else None

    def complete_records(self) -> None:
        """Add the definitions to the new views' records, with one catalog query for all."""
        self._catalog.invalidate_listings(Listing.VIEW_DEFINITIONS)
        for key, name in self.unrecorded.items():
            record = self._records.get(key)
            if record and record.view_sql and self._records.is_writable(name.database):
                record = record._replace(output_digest=self.compute_definition_digest(key))
                self._records.buffer_records(name.database, [record])

    def _compare_definitions(self) -> None:
        """An engine may reformat a definition, and a killed run leaves its records incomplete."""
        self._has_compared_definitions = True
        mismatches = {
            record.key: (record.view_sql, definition)
            for record in self._records.list_records()
            if record.view_sql and (definition := self._catalog.get_view_definition(record.key))
            if record.output_digest != compute_stable_digest(definition)
        }
        for key in self._engine.catalog.find_equivalent_views(mismatches) if mismatches else ():
            self.unrecorded[key] = self._catalog.relations[key][0]
