"""Google BigQuery. DDL cannot be rolled back, so new tables are staged, and then copied."""

from mkgen.engines.base import BASIC_MATERIALIZATIONS, Capabilities, EngineType
from mkgen.engines.bigquery.dialect import DIALECT
from mkgen.engines.bigquery.profile import complete_profile, list_candidate_keys

ENGINE_TYPE = EngineType(
    class_prefix="BigQuery",
    dialect=DIALECT,
    capabilities=Capabilities(
        materializations=BASIC_MATERIALIZATIONS | {"materialized_view"},
        default_incremental_strategy="merge",
        option_configs=("materialized",),  # always set, since `enable_refresh: false` counts too
        expiry_configs=("hours_to_expiration",),
        has_partition_microbatch=True,
        is_transactional=False,
        has_stored_functions=False,
        bills_scans=True,
    ),
    complete_profile=complete_profile,
    list_candidate_keys=list_candidate_keys,
    engine_module=f"{__name__}.engine",
    driver_requirement="google-cloud-bigquery",
)
