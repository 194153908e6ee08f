"""Trino with Iceberg tables. Each statement commits by itself, so new tables are staged."""

from mkgen.engines.base import BASIC_MATERIALIZATIONS, Capabilities, EngineType
from mkgen.engines.search_path import qualify_key
from mkgen.engines.trino.dialect import DIALECT
from mkgen.engines.trino.profile import complete_profile

ENGINE_TYPE = EngineType(
    class_prefix="Trino",
    dialect=DIALECT,
    capabilities=Capabilities(
        materializations=BASIC_MATERIALIZATIONS | {"materialized_view"},
        default_incremental_strategy="append",
        option_configs=(
            *("properties", "file_format", "table_format"),
            *("view_security", "grace_period", "on_table_exists"),
        ),
        is_transactional=False,
        resolves_names_in_views=False,
        has_stored_functions=False,
    ),
    complete_profile=complete_profile,
    list_candidate_keys=lambda parts, target, view: [qualify_key(parts, target)],
    engine_module=f"{__name__}.engine",
    driver_requirement="trino",
)
