"""How one adapter's `Column`, `Relation` and `Adapter` differ, in a module named after its type."""

import functools
import importlib.util
from types import ModuleType

from mkgen.engines.base import EngineType


def get_engine_class[T](engine: EngineType, base: type[T]) -> type[T]:
    """Return the engine's subclass of `base`, such as `TrinoColumn`, or else `base`."""
    module = _import_if_present(f"{__name__}.{engine.class_prefix.lower()}")
    return getattr(module, engine.class_prefix + base.__name__, base)


@functools.cache
def _import_if_present(name: str) -> ModuleType | None:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None
