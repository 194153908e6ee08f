"""Snowflake. DDL commits by itself, so new tables are staged. DML runs in transactions."""

from mkgen.engines.base import Capabilities, EngineType
from mkgen.engines.snowflake.dialect import DIALECT
from mkgen.engines.snowflake.name_resolution import list_candidate_keys
from mkgen.engines.snowflake.profile import complete_profile

ENGINE_TYPE = EngineType(
    class_prefix="Snowflake",
    dialect=DIALECT,
    capabilities=Capabilities(
        default_incremental_strategy="merge",
        option_configs=(
            *("change_tracking", "copy_grants", "persist_docs"),
            *("row_access_policy", "table_tag"),
        ),
        is_transactional=False,
        bills_scans=True,
    ),
    complete_profile=complete_profile,
    list_candidate_keys=list_candidate_keys,
    engine_module=f"{__name__}.engine",
    driver_requirement="snowflake-connector-python>=5.4",
)
