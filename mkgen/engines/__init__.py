"""The only code that imports a database driver. Each engine is a subpackage."""

import importlib

from mkgen.errors import MkgenError
lazy from mkgen.engines.base import EngineType

# For each profile `type`, the package that defines its `ENGINE_TYPE`.
ENGINE_PACKAGES = {
    name: f"{__name__}.{name}"
    for name in ("bigquery", "duckdb", "postgres", "snowflake", "spark", "trino")
}


def get_engine_type(adapter_type: str) -> EngineType:
    if adapter_type not in ENGINE_PACKAGES:
        hint = f"choose a target whose type is one of: {', '.join(ENGINE_PACKAGES)}"
        raise MkgenError(f"targets of type '{adapter_type}' are not supported", hint=hint)
    engine_type: EngineType = importlib.import_module(ENGINE_PACKAGES[adapter_type]).ENGINE_TYPE
    return engine_type
