"""Where dbt-bigquery's classes differ from the defaults."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from mkgen.engines.bigquery import contracts, data_types, table_config
from mkgen.engines.bigquery.table_config import Config, Partitioning
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.render.dbt_api.adapter import Adapter
from mkgen.render.dbt_api.base_adapter import create_placeholder
from mkgen.render.dbt_api.column import Column, split_types
from mkgen.render.dbt_api.relation import Relation
lazy from mkgen.engines.bigquery.api import get_reference
lazy from mkgen.engines.bigquery.staging import BigQueryConnection, require_bigquery

_UNSUPPORTED_METHODS = frozenset(
    {"alter_table_add_remove_columns", "copy_table", "describe_relation", "get_bq_table"}
    | {"get_partitions_metadata", "load_dataframe", "sync_struct_columns", "upload_file"}
)


class BigQueryColumn(Column):
    TYPE_LABELS: ClassVar[dict[str, str]] = {
        "TEXT": "STRING",
        "FLOAT": "FLOAT64",
        "INTEGER": "INT64",
    }
    string_types = split_types("string")
    float_types = split_types("float64")
    decimal_types = split_types("numeric")
    integer_types = split_types("int64")

    def __init__(
        self, column: str, dtype: str, fields: Iterable[Self] | None = None, mode: str = "NULLABLE"
    ) -> None:
        super().__init__(column, dtype)
        self._fields, self.mode = list(fields or ()), mode

    @classmethod
    def from_catalog(cls, name: str, type_text: str) -> Self:
        element_type = data_types.get_element_type(type_text)
        dtype = element_type or type_text
        fields = [cls.from_catalog(*member) for member in data_types.list_members(dtype)]
        dtype = "RECORD" if fields else "BOOLEAN" if dtype == "BOOL" else dtype
        return cls(name, dtype, fields, "REPEATED" if element_type else "NULLABLE")

    @classmethod
    def from_description(cls, name: str, raw_data_type: str) -> Self:
        return cls.from_catalog(name, data_types.remove_parameters(raw_data_type))

    @classmethod
    def string_type(cls, size: int) -> str:
        return "string"

    @classmethod
    def numeric_type(cls, dtype: str, precision: Any, scale: Any) -> str:
        return dtype

    @property
    def fields(self) -> list[Self]:
        return self._fields

    @property
    def data_type(self) -> str:
        members = tuple((field.name, field.data_type) for field in self.fields)
        text = data_types.format_struct_type(members) if members else self.dtype
        return f"ARRAY<{text}>" if self.mode.upper() == "REPEATED" else text

    expanded_data_type = data_type

    def flatten(self) -> list[Self]:
        leaves = [leaf for field in self.fields for leaf in field.flatten()]
        create = type(self)
        return [create(f"{self.name}.{c.name}", c.dtype, None, c.mode) for c in leaves] or [self]

    def can_expand_to(self, other_column: Column) -> bool:
        return self.is_string() and other_column.is_string()

    def literal(self, value: Any) -> str:
        return f"cast({value} as {self.dtype})"

    def __repr__(self) -> str:
        return f"<BigQueryColumn {self.name} ({self.data_type}, {self.mode})>"


class BigQueryRelation(Relation):
    project = property(lambda self: self.database)
    dataset = property(lambda self: self.schema)

    def information_schema(self, view_name: object = None) -> Self:
        """Each dataset has its own, apart from the views that describe datasets."""
        if view_name == "__TABLES__":
            return self.replace(identifier=view_name).quote(identifier=False)
        is_project_wide = str(view_name).upper() in ("NONE", "SCHEMATA", "SCHEMATA_OPTIONS")
        schema = None if is_project_wide else self.schema
        return super().information_schema(view_name).replace(schema=schema)

    def relation_max_name_length(self) -> int:
        return 1024


class BigQueryAdapter(Adapter):
    def __getattr__(self, name: str) -> Any:
        if name not in _UNSUPPORTED_METHODS or not self._can_execute:
            return super().__getattr__(name)
        return create_placeholder(f"adapter.{name}", "use SQL instead, or a built-in config")

    def valid_incremental_strategies(self) -> list[str]:
        return ["merge", "insert_overwrite", "microbatch", "append"]

    # Partitions and options.

    def parse_partition_by(self, raw_partition_by: object) -> Partitioning | None:
        return table_config.parse_partitioning(raw_partition_by)

    def format_clustering(self, cluster_by: object) -> str:
        return table_config.format_clustering(cluster_by)

    def format_options(self, options: Mapping[str, object]) -> str:
        return table_config.format_options(options)

    def get_relation_options(self, config: Config, kind: str) -> dict[str, str]:
        return table_config.build_options(config, RelationType(kind))

    def get_table_options(self, config: Config, node: object, temporary: bool) -> dict[str, str]:
        if temporary:
            return table_config.build_temp_options(config)
        return self.get_relation_options(config, RelationType.TABLE)

    def get_view_options(self, config: Config, node: object) -> dict[str, str]:
        return self.get_relation_options(config, RelationType.VIEW)

    def is_replaceable(
        self, relation: Relation | None, conf_partition: Partitioning | None, conf_cluster: object
    ) -> bool:
        table = self._find_table(relation.qualified_name) if relation else None
        return not table or table_config.matches_layout(table, conf_partition, conf_cluster)

    def copy_partition(self, source: Relation, target: Relation, partition_id: str) -> str:
        if self._can_execute:
            names = (source.qualified_name, target.qualified_name)
            self._get_connection(for_write=True).copy_partition(*names, partition_id)
        return ""

    # Contracts.

    def nest_column_data_types(self, columns: Mapping[str, JsonDict]) -> dict[str, JsonDict]:
        """Return the top-level columns, with types that a cast accepts."""
        return {
            name: {"name": name, "quote": True, "data_type": data_types.remove_parameters(text)}
            for name, column in self._nest_columns(columns, has_constraints=False).items()
            for text in [column.format_type(name, has_constraints=False)]
        }

    def render_raw_columns_constraints(self, raw_columns: Mapping[str, JsonDict]) -> list[str]:
        return [
            f"{self.quote(name)} {column.format_type(name, has_constraints=True)}"
            for name, column in self._nest_columns(raw_columns, has_constraints=True).items()
        ]

    def render_raw_model_constraints(self, raw_constraints: Sequence[JsonDict]) -> list[str]:
        """A primary key cannot have a name."""
        return super().render_raw_model_constraints(
            [c | {"name": None} if c["type"] == "primary_key" else c for c in raw_constraints]
        )

    def format_in_declared_order(self, value: str, data_type: str) -> str:
        return contracts.format_in_declared_order(value, data_type)

    def _nest_columns(
        self, columns: Mapping[str, JsonDict], has_constraints: bool
    ) -> Mapping[str, contracts.DeclaredColumn]:
        def describe_column(column: JsonDict) -> tuple[str, str, str]:
            has_type = column.get("data_type")
            data_type = self._context.call_macro("declared_type", column) if has_type else ""
            constraints = column.get("constraints") or () if has_constraints else ()
            return column["name"], data_type, " ".join(map(self._format_constraint, constraints))

        return contracts.nest_columns(map(describe_column, columns.values()))

    # Metadata.

    def list_schemas(self, database: str | None) -> list[str]:
        if not self._can_execute:
            return []
        api = self._get_connection(for_write=False).api
        project = self._get_database(database).strip("`")
        return [item.dataset_id for item in api.list_items(api.client.list_datasets, project)]

    def get_columns_in_select_sql(self, select_sql: str) -> list[Column]:
        return self._describe_query(select_sql)

    def get_dataset_location(self, relation: Relation) -> str | None:
        if not self._can_execute:
            return None
        api = self._get_connection(for_write=False).api
        return str(api.get_dataset(*relation.qualified_name[:2]).location)

    def alter_table_add_columns(self, relation: Relation, columns: Sequence[Column]) -> None:
        if self._can_execute:
            self._context.call_macro("alter_relation_add_remove_columns", relation, columns, [])

    def update_table_description(
        self, database: str, schema: str, identifier: str, description: str
    ) -> None:
        if self._can_execute:
            name = RelationName(database, schema, identifier)
            self._get_connection(for_write=True).patch_table(name, {"description": description})

    def update_columns(self, relation: Relation, columns: Mapping[str, JsonDict]) -> None:
        """Set descriptions and policy tags. SQL can set neither on the fields of a struct."""
        if not (columns and (table := self._find_table(relation.qualified_name))):
            return
        by_name = {name.lower(): column for name, column in columns.items()}
        fields = _describe_fields(table["schema"]["fields"], by_name, prefix="")
        changes = {"schema": {"fields": fields}}
        connection = self._get_connection(for_write=True)
        connection.patch_table(relation.qualified_name, changes, table.get("etag"))

    def grant_access_to(
        self, entity: Any, entity_type: str, role: str | None, grant_target_dict: object
    ) -> None:
        if self._can_execute:
            connection = self._get_connection(for_write=True)
            if entity_type == "view":
                entity = get_reference(entity.qualified_name).to_api_repr()
            entry = {entity_type: entity} | ({"role": role} if role else {})
            connection.add_access_entry(table_config.parse_grant_target(grant_target_dict), entry)

    def _find_table(self, name: RelationName) -> JsonDict | None:
        if not (self._can_execute and self._context.get_session().get_relation_type(name)):
            return None
        connection = self._get_connection(for_write=False)
        return connection.api.find_table(connection.resolve_name(name))

    def _get_connection(self, for_write: bool) -> BigQueryConnection:
        return require_bigquery(self._context.get_session().get_connection(for_write))


def _describe_fields(
    fields: list[JsonDict], columns: Mapping[str, JsonDict], prefix: str
) -> list[JsonDict]:
    described = []
    for field in fields:
        name, changes = f"{prefix}{field['name'].lower()}", dict[str, object]()
        if "fields" in field:
            changes["fields"] = _describe_fields(field["fields"], columns, f"{name}.")
        if column := columns.get(name):
            changes["description"] = column.get("description") or ""
            if "fields" not in field:
                changes["policyTags"] = {"names": list(column.get("policy_tags") or ())}
        described.append(field | changes)
    return described
