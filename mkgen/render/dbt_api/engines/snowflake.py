"""Where dbt-snowflake's classes differ from the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from mkgen.engines.snowflake.dialect import resolve_name
from mkgen.model.relation_name import RelationName
from mkgen.render.dbt_api.adapter import Adapter
from mkgen.render.dbt_api.column import Column, split_types
from mkgen.render.dbt_api.relation import NAME_PARTS, Name, Relation

MAX_STRING_SIZE = 16_777_216
_UNQUOTED_POLICY = dict.fromkeys(NAME_PARTS, False)
_CATALOG_TYPE_NAMES = {"decimal": "NUMBER", "double precision": "FLOAT"}
_RESULT_TYPE_NAMES = {"NUMBER": "FIXED", "FLOAT": "REAL", "VARCHAR": "TEXT"}


class SnowflakeColumn(Column):
    float_types = split_types("float, float4, float8, double, double precision, real")
    decimal_types = split_types(
        "number, numeric, decimal, int, integer, bigint, smallint, tinyint, byteint"
    )
    integer_types = frozenset[str]()  # every integer type is NUMBER(38,0)

    @classmethod
    def from_catalog(cls, name: str, type_text: str) -> Self:
        type_name, parenthesis, arguments = type_text.partition("(")
        type_name = _CATALOG_TYPE_NAMES.get(type_name, type_name.upper())
        return cls.from_description(name, type_name + parenthesis + arguments)

    def string_size(self) -> int:
        is_unbounded = self.is_string() and (self.dtype == "text" or self.char_size is None)
        return MAX_STRING_SIZE if is_unbounded else super().string_size()

    def is_array(self) -> bool:
        return self.dtype.lower().startswith("array")

    def is_object(self) -> bool:
        return self.dtype.lower().startswith("object")

    def is_map(self) -> bool:
        return self.dtype.lower().startswith("map")


@dataclass(frozen=True, eq=False, repr=False)
class SnowflakeRelation(Relation):
    quote_policy: Mapping[str, Any] = field(default_factory=lambda: _UNQUOTED_POLICY)

    DynamicTable = "dynamic_table"
    table_format = "DEFAULT"
    is_iceberg_format = is_interactive_table = False
    is_dynamic_table = is_materialized_view = property(
        lambda self: self.type in (self.DynamicTable, self.MaterializedView)
    )

    def relation_max_name_length(self) -> int:
        return 255

    @property
    def qualified_name(self) -> RelationName:
        parts = zip(NAME_PARTS, super().qualified_name, strict=True)
        return RelationName(
            *(name if self.quote_policy[part] else resolve_name(name) for part, name in parts)
        )


class SnowflakeAdapter(Adapter):
    def get_relation(self, database: Name, schema: Name, identifier: Name) -> Relation | None:
        """As in dbt, the result has the stored names, and quotes them."""
        if not identifier:
            return None
        parts = (self._get_database(database), schema or "", identifier)
        quoting = self._settings.get("quoting") or {}
        name = self.Relation.create(*parts, quote_policy=quoting).qualified_name
        relation = super().get_relation(*name)
        return relation.quote(True, True, True) if relation else None

    def list_relations(self, database: str | None, schema: str | None) -> list[Relation]:
        names = resolve_name(self._get_database(database)), resolve_name(schema or "")
        return [relation.quote(True, True, True) for relation in super().list_relations(*names)]

    def list_schemas(self, database: str | None) -> list[str]:
        if not self._can_execute:
            return []
        rows = self._context.call_macro("list_schemas", self._get_database(database))
        return [row["name"] for row in rows]

    def get_column_schema_from_query(self, sql: str) -> list[Column]:
        """As in dbt, the types are those of a result set, so a contract ignores their sizes."""
        columns = super().get_column_schema_from_query(sql)
        for column in columns:
            column.dtype = _RESULT_TYPE_NAMES.get(column.dtype, column.dtype)
        return columns

    def quote_as_configured(self, identifier: str, quote_key: str) -> str:
        is_quoted = quote_key in NAME_PARTS and (self._settings.get("quoting") or {}).get(quote_key)
        return self.quote(identifier) if is_quoted else identifier

    def quote_seed_column(self, column: str, quote_config: bool | None = None) -> str:
        return super().quote_seed_column(column, False if quote_config is None else quote_config)

    def standardize_grants_dict(self, grants_table: Any) -> dict[str, list[str]]:
        """The `grants` config manages neither ownership nor shares nor database roles."""
        return super().standardize_grants_dict(
            {"privilege_type": row["privilege"], "grantee": row["grantee_name"]}
            for row in grants_table
            if row["privilege"] != "OWNERSHIP"
            and row["granted_to"] not in ("SHARE", "DATABASE_ROLE")
        )

    def valid_incremental_strategies(self) -> list[str]:
        return ["append", "merge", "delete+insert", "microbatch", "insert_overwrite"]

    def get_binding_char(self) -> str:
        return "%s"
