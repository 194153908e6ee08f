"""What the macros in templates/macros/duckdb/ need besides dbt's adapter methods."""

from mkgen.render.dbt_api.adapter import Adapter
from mkgen.render.dbt_api.relation import Relation


class DuckDBAdapter(Adapter):
    def is_iceberg(self, relation: Relation) -> bool:
        return self._get_catalog_type(relation) == "iceberg"
