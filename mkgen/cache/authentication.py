"""Authenticated encryption of caches, with a per-user key that is stored outside the project.

`target/` is restored from CI caches and published as an artifact. Authentication keeps foreign
pickles and bytecode from being loaded. Encryption hides the credentials that caches contain (in
`.env`, profiles.yml, vars and rendered SQL), and the unkeyed digests of those.

The no-op path may import the standard library only, which has no cipher. This is the SIV
construction: an HMAC-SHA256 of the plaintext is both the tag and the nonce of a SHAKE keystream.
"""

import contextlib
import functools
import hashlib
import hmac
import os
import zlib
lazy import fcntl

from mkgen.util.files import remove_file

KEY_BYTES = 32
TAG_BYTES = 32
# Increment it when the encoding of any cache changes: older messages then fail authentication.
FORMAT_VERSION = 1


def encrypt_bytes(plaintext: bytes, context: str) -> bytes:
    """Return a message that `decrypt_bytes` accepts only with the same key and `context`."""
    # Compression is faster than the keystream, and shrinks a plan to a fifth.
    compressed = zlib.compress(plaintext, 1)
    tag = _compute_tag(compressed, context)
    return tag + _apply_keystream(compressed, tag)


def decrypt_bytes(message: bytes, context: str) -> bytes | None:
    """Return the plaintext, or None if `message` fails authentication."""
    tag, body = message[:TAG_BYTES], message[TAG_BYTES:]
    compressed = _apply_keystream(body, tag)
    is_authentic = hmac.compare_digest(tag, _compute_tag(compressed, context))
    return zlib.decompress(compressed) if is_authentic else None


def compute_keyed_digest(*parts: object) -> str:
    """Like `compute_digest`, but guessed `parts` cannot be verified without the user's key."""
    return _compute_tag(repr(parts).encode(errors="backslashreplace"), "digest").hex()[:32]


def _compute_tag(content: bytes, context: str) -> bytes:
    header = os.fsencode(f"{FORMAT_VERSION} {context}\0")
    return hmac.digest(_load_key(), header + content, "sha256")


def _apply_keystream(content: bytes, nonce: bytes) -> bytes:
    keystream = hashlib.shake_128(_load_key() + nonce).digest(len(content))
    combined = int.from_bytes(content, "little") ^ int.from_bytes(keystream, "little")
    return combined.to_bytes(len(content), "little")


@functools.cache
def _load_key() -> bytes:
    """Create the key on first use. If it cannot be stored, it is valid for this process only."""
    state_directory = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state_directory):
        state_directory = os.path.expanduser("~/.local/state")
    path = f"{state_directory}/mkgen/cache-key"
    # A relative path (no home directory) would put the key into the project.
    if os.path.isabs(path):
        with contextlib.suppress(OSError):
            return _read_key(path) or _create_key(path)
    return os.urandom(KEY_BYTES)


def _read_key(path: str) -> bytes | None:
    """Return None if the file is missing, truncated, or accessible to other users."""
    try:
        with open(path, "rb") as file:
            key, status = file.read(KEY_BYTES + 1), os.fstat(file.fileno())
    except FileNotFoundError:
        return None
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
    return key if is_private and len(key) == KEY_BYTES and any(key) else None


def _create_key(path: str) -> bytes:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    directory_descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        # Concurrent first runs must agree on one key.
        with contextlib.suppress(OSError):
            fcntl.flock(directory_descriptor, fcntl.LOCK_EX)
        if key := _read_key(path):
            return key
        remove_file(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(key := os.urandom(KEY_BYTES))
        return key
    finally:
        os.close(directory_descriptor)
