"""The fast hash for cache keys."""

import hashlib


def compute_digest(*parts: object) -> str:
    """Return 32 hex digits. The `repr` of each of `parts` must be the same in every process."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]
