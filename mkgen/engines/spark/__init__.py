"""Apache Spark, over Thrift or Spark Connect. Each statement commits, so new tables are staged."""

from mkgen.engines.base import Capabilities, EngineType
from mkgen.engines.spark.dialect import DIALECT, resolve_key
from mkgen.engines.spark.profile import complete_profile

ENGINE_TYPE = EngineType(
    class_prefix="Spark",
    dialect=DIALECT,
    capabilities=Capabilities(
        default_incremental_strategy="append",
        has_partition_microbatch=True,
        # Every node has this config: a project's own `location_clause` may depend on no other.
        option_configs=("materialized",),
        is_transactional=False,
        resolves_names_in_views=False,
        has_stored_functions=False,
    ),
    complete_profile=complete_profile,
    list_candidate_keys=lambda parts, target, view: [resolve_key(parts)],
    engine_module=f"{__name__}.engine",
    driver_requirement="pyhive[hive_pure_sasl]",
)
