"""Fingerprints in the records table, each with the version of the table that it describes.

With them, a checkout that has no cache need not scan the tables on a server.
"""

import json
from collections.abc import Mapping

from mkgen.state.fingerprint import ColumnIndexes, Fingerprint
from mkgen.state.record_store import RecordStore
from mkgen.state.stable_digest import compute_stable_digest


class StoredFingerprints:
    """`settings` include the engine's version, on which the hashes depend."""

    def __init__(self, records: RecordStore, settings: Mapping[str, str]) -> None:
        self._records = records
        self._settings_digest = compute_stable_digest(sorted(settings.items()))

    def find_fingerprint(self, key: str, version: str) -> Fingerprint | None:
        if (content := self._records.fingerprints.get(key)) is None:
            return None
        stored_version, settings_digest, schema, row_count, sums, *others = json.loads(content)
        fingerprint = Fingerprint(
            tuple(map(tuple, schema)), row_count, _decode_sums(sums), None, *others
        )
        is_comparable = fingerprint.identity or settings_digest == self._settings_digest
        return fingerprint if stored_version == version and is_comparable else None

    def buffer_fingerprint(self, key: str, version: str, fingerprint: Fingerprint) -> None:
        """The next flush of the records writes it."""
        schema, row_count, sums, ordered_sums, *others = fingerprint
        if ordered_sums is None and self.find_fingerprint(key, version) != fingerprint:
            fields = [
                version,
                self._settings_digest,
                schema,
                row_count,
                list(sums.items()),
                *others,
            ]
            self._records.buffer_fingerprint(key, json.dumps(fields, separators=(",", ":")))


def _decode_sums(pairs: list[tuple[list[int], int]]) -> dict[ColumnIndexes, int]:
    return {tuple(indexes): total for indexes, total in pairs}
