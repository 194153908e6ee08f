"""Pickled caches, which are valid only for the cache version that wrote them."""

import io
import pickle
from collections.abc import Iterator
from typing import Any

from mkgen.cache.files import read_cache, save_cache


def save_values(path: str, cache_version: str, *values: object) -> None:
    """Pickle `values` in order. An object that several of them reference is stored once."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    for value in values:
        pickler.dump(value)
    save_cache(path, f"{cache_version}\n".encode() + file.getvalue())


def read_values(path: str, cache_version: str) -> Iterator[Any]:
    """Unpickle the values lazily. A missing, corrupt or outdated cache yields nothing."""
    content = read_cache(path) or b""
    file = io.BytesIO(content)
    if file.readline() == f"{cache_version}\n".encode():
        unpickler = pickle.Unpickler(file)
        while file.tell() < len(content):
            yield unpickler.load()
