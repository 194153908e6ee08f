"""The only cache of committed tables' fingerprints. `BuildCache` persists it between runs."""

from collections.abc import Collection, Iterable

from mkgen.database.write_log import ANY_KEY
from mkgen.state.fingerprint import Fingerprint


class FingerprintCache:
    """Writers must hold the catalog's lock."""

    def __init__(self) -> None:
        self._valid: dict[str, Fingerprint] = {}
        # From an earlier run, for tables whose versions on a server have not been checked.
        self._unverified: dict[str, Fingerprint] = {}

    def get(self, key: str) -> Fingerprint | None:
        return self._valid.get(key)

    def store_fingerprint(self, key: str, fingerprint: Fingerprint) -> None:
        self._valid[key] = fingerprint

    def invalidate_keys(self, keys: Collection[str]) -> None:
        for fingerprints in (self._valid, self._unverified):
            for key in list(fingerprints) if ANY_KEY in keys else keys:
                fingerprints.pop(key, None)

    def restore_entries(self, entries: dict[str, Fingerprint], verified: Iterable[str]) -> None:
        self._unverified = dict(entries)
        self._valid = {key: self._unverified.pop(key) for key in entries.keys() & verified}

    def list_valid_entries(self) -> dict[str, Fingerprint]:
        return dict(self._valid)

    def export_entries(self) -> dict[str, Fingerprint]:
        return self._unverified | self._valid
