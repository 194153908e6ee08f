"""Where dbt-spark's classes differ from the defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Self

from mkgen.errors import MkgenError
from mkgen.model.relation_name import RelationName
from mkgen.render.dbt_api.adapter import Adapter
from mkgen.render.dbt_api.column import Column, split_types
from mkgen.render.dbt_api.relation import NAME_PARTS, Name, Relation

_QUOTE_POLICY = dict.fromkeys(NAME_PARTS, False)
_INCLUDE_POLICY = {"database": False, "schema": True, "identifier": True}


class SparkColumn(Column):
    TYPE_LABELS: ClassVar[dict[str, str]] = {}
    float_types = split_types("real, float, double")
    integer_types = split_types("tinyint, smallint, int, integer, bigint")
    data_type = expanded_data_type = property(lambda self: self.dtype)

    @classmethod
    def numeric_type(cls, dtype: str, precision: Any, scale: Any) -> str:
        return super().numeric_type("decimal", precision, scale)

    def literal(self, value: Any) -> str:
        return f"cast({value} as {self.dtype})"


@dataclass(frozen=True, repr=False)
class SparkRelation(Relation):
    quote_policy: Mapping[str, Any] = field(default_factory=lambda: _QUOTE_POLICY)
    include_policy: Mapping[str, Any] = field(default_factory=lambda: _INCLUDE_POLICY)
    # Set by `adapter.get_relation`. Only a template that tests the format causes the statement.
    _fetch_provider: Callable[[], str] = field(default=str, compare=False)

    is_delta = property(lambda self: self._fetch_provider() == "delta")
    is_hudi = property(lambda self: self._fetch_provider() == "hudi")
    is_iceberg = property(lambda self: self._fetch_provider() == "iceberg")

    @classmethod
    def create(
        cls,
        database: Name = None,
        schema: Name = None,
        identifier: Name = None,
        type: Name = None,
        **options: Any,
    ) -> Self:
        if database and database != schema:
            message = f"a relation on Spark has no database, got '{database}'"
            raise MkgenError(message, hint="to name a catalog, write `schema: catalog.schema`")
        return super().create(None, schema, identifier, type, **options)

    @property
    def qualified_name(self) -> RelationName:
        return RelationName("", self.schema or "", self.identifier or "")

    def __hash__(self) -> int:
        return super().__hash__()

    def relation_max_name_length(self) -> int:
        return 128  # the limit of the Hive metastore


class SparkAdapter(Adapter):
    def valid_incremental_strategies(self) -> list[str]:
        return ["append", "merge", "insert_overwrite", "microbatch"]

    def get_binding_char(self) -> str:
        return "%s"

    def get_relation(self, database: Name, schema: Name, identifier: Name) -> Relation | None:
        if (relation := super().get_relation(None, schema, identifier)) is None:
            return None
        sql = f"describe extended {relation.render()}"

        @cache
        def fetch_provider() -> str:
            fields = {row[0]: row[1] for row in self.run_statement(sql).data}
            return str(fields.get("Provider", "")).lower()

        return relation.replace(_fetch_provider=fetch_provider)

    def standardize_grants_dict(self, grants_table: Any) -> dict[str, list[str]]:
        """The rows also have the owner, and the privileges on the schema and the catalog."""
        grants: dict[str, list[str]] = {}
        for row in grants_table:
            if row["ObjectType"] == "TABLE" and row["ActionType"] != "OWN":
                grants.setdefault(row["ActionType"], []).append(row["Principal"])
        return grants

    def _get_database(self, database: str | None) -> str:
        return ""
