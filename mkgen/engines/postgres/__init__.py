"""PostgreSQL, through psycopg: a connection pool, and an advisory lock on the server."""

from mkgen.engines.base import BASIC_MATERIALIZATIONS, Capabilities, EngineType
from mkgen.engines.postgres.dialect import DIALECT
from mkgen.engines.postgres.profile import complete_profile, list_candidate_keys

ENGINE_TYPE = EngineType(
    class_prefix="Postgres",
    dialect=DIALECT,
    capabilities=Capabilities(
        materializations=BASIC_MATERIALIZATIONS | {"materialized_view"},
        option_configs=("unlogged",),
    ),
    complete_profile=complete_profile,
    list_candidate_keys=lambda parts, target, view: list_candidate_keys(
        parts, target, target.get("search_path")
    ),
    engine_module=f"{__name__}.engine",
    driver_requirement="psycopg[binary]",
)
