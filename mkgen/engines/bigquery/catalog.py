"""BigQuery's metadata, from the REST API. INFORMATION_SCHEMA is billed, and omits `_mkgen`."""

import os
import threading
from collections.abc import Iterable

from mkgen.engines.bigquery.api import (
    UNREADABLE_STATUSES,
    Api,
    ApiError,
    map_concurrently,
    suppress_statuses,
)
from mkgen.engines.bigquery.data_types import convert_fields, quote_identifier
from mkgen.engines.bigquery.dialect import format_relation
from mkgen.engines.bigquery.driver import bigquery
from mkgen.engines.bigquery.functions import PURE_FUNCTIONS
from mkgen.engines.bigquery.profile import list_candidate_keys
from mkgen.engines.bigquery.staging import BigQueryConnection
from mkgen.engines.bigquery.views import fetch_view_queries
from mkgen.engines.catalog import ANY_NAME, Catalog, Function, Relations
from mkgen.engines.connection import QueryResult
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.engines.search_path import SearchPath
from mkgen.engines.staging import RelationTypes
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import Schema

type DatasetName = tuple[str, str]  # a project and a dataset

_VIEW_TYPES = {"VIEW": RelationType.VIEW, "MATERIALIZED_VIEW": RelationType.MATERIALIZED_VIEW}


class BigQueryCatalog(Catalog[BigQueryConnection]):
    version_sql = "select 'as ' || session_user()"  # BigQuery has no versions
    current_date_sql = (
        "select cast(current_date() as string),"
        " unix_seconds(cast(date_add(current_date(), interval 1 day) as timestamp))"
    )

    def __init__(self, api: Api) -> None:
        self._api = api
        self._schemas = frozenset({(api.output["database"].lower(), RECORDS_SCHEMA)})
        # Dataset names are case-sensitive. These are the real names for each lower-case one.
        self._spellings: dict[DatasetName, set[str]] = {}
        self._lock = threading.Lock()
        self.add_dataset(api.output["database"], RECORDS_SCHEMA)

    def list_candidate_keys(
        self, parts: NameParts, search_path: SearchPath | None, view: RelationName | None
    ) -> list[str]:
        return list_candidate_keys(parts, self._api.output, view)

    def include_schema(self, key: str) -> bool:
        project, dataset, _ = ["", "", *key.rsplit(".", 2)][-3:]
        is_valid = project and dataset.replace("_", "a").isalnum()
        if not is_valid or dataset == "information_schema" or (project, dataset) in self._schemas:
            return False
        self._schemas |= {(project, dataset)}
        return True

    def add_dataset(self, project: str, dataset: str) -> None:
        """A new dataset may be missing from the project's list for a while."""
        with self._lock:
            self._spellings.setdefault((project.lower(), dataset.lower()), set()).add(dataset)

    def list_relations(
        self, connection: BigQueryConnection, pattern: RelationName = ANY_NAME
    ) -> Relations:
        project, dataset, _ = map(str.lower, connection.qualify_name(pattern))
        types = self.fetch_relations([(project, dataset)] if pattern.schema else ())
        types |= {stage.name: stage.new_type for stage in connection.stages.values()}
        return [
            (name, relation_type)
            for name, relation_type in types.items()
            if all(not a or a.lower() == b.lower() for a, b in zip(pattern, name, strict=True))
            and not name.identifier.startswith(connection.area.name_prefix)
        ]

    def fetch_relations(self, schemas: Iterable[DatasetName] = ()) -> RelationTypes:
        """Return the committed relations, including temporary ones."""
        datasets = self._resolve_datasets(set(schemas or self._schemas))
        tables = {k: v for part in map_concurrently(self._list_tables, datasets) for k, v in part}
        return {name: _VIEW_TYPES.get(t["type"], RelationType.TABLE) for name, t in tables.items()}

    def _resolve_datasets(self, schemas: set[DatasetName]) -> list[DatasetName]:
        """A dataset that is not listed may be readable all the same, so its key is tried too."""
        unknown = schemas - self._spellings.keys()
        for project in sorted({project for project, _ in unknown}):
            is_hidden = any(dataset.startswith("_") for _, dataset in unknown)
            for dataset in self.list_datasets(project, is_hidden):
                self.add_dataset(project, dataset)
        with self._lock:
            return sorted(
                (project, spelling)
                for project, dataset in schemas
                for spelling in self._spellings.get((project, dataset), [dataset])
            )

    def list_datasets(self, project: str, includes_hidden: bool = False) -> list[str]:
        with suppress_statuses(*UNREADABLE_STATUSES):
            list_datasets = self._api.client.list_datasets
            items = self._api.list_items(list_datasets, project, include_all=includes_hidden)
            return [item.dataset_id for item in items]
        return []

    def _list_tables(self, dataset: DatasetName) -> list[tuple[RelationName, JsonDict]]:
        with suppress_statuses(*UNREADABLE_STATUSES):
            reference = bigquery.DatasetReference(*dataset)
            items = self._api.list_items(self._api.client.list_tables, reference)
            return [(RelationName(*dataset, item.table_id), item.to_api_repr()) for item in items]
        return []

    def list_view_definitions(self, connection: BigQueryConnection) -> dict[str, str]:
        types = self.fetch_relations()
        views = [name for name in types if types[name] is RelationType.VIEW]
        queries: dict[RelationName, str] = {}
        for names in group_by_dataset(views).values():
            queries |= fetch_view_queries(connection.inner, names)
        # This is not valid SQL and never repeats, so the view and its readers count as changed.
        unreadable = f"unreadable {os.urandom(8).hex()}"
        return {name.key: queries.get(name, unreadable) for name in views}

    def list_functions(self, connection: BigQueryConnection) -> dict[str, Function]:
        """Stored functions are not inspected, so SQL that calls one always runs."""
        return dict.fromkeys(PURE_FUNCTIONS, Function(is_volatile=False))

    def get_settings(self, connection: BigQueryConnection) -> dict[str, str]:
        """A project may set a default time zone. This covers its offsets in winter and summer."""
        offsets = (f"unix_seconds(cast(date '2025-{m}-01' as timestamp))" for m in ("01", "07"))
        zone = connection.execute(f"select {', '.join(offsets)}").rows[0]
        return {"timezone": " ".join(map(str, zone)), "version": "bigquery"}

    def get_columns(self, connection: BigQueryConnection, name: RelationName) -> Schema:
        """The stored schema of a view is that of its creation, so a dry run is preferred."""
        if name.key not in connection.column_cache:
            try:
                schema = super().get_columns(connection, name)
            except ApiError:  # it requires a partition filter, or has protected columns
                if not (table := self._api.read_table(connection.resolve_name(name))):
                    raise
                schema = convert_fields(table.get("schema", {}).get("fields", ()))
            connection.column_cache[name.key] = schema
        return connection.column_cache[name.key]

    def query_information_schema(
        self, connection: BigQueryConnection, names: list[RelationName], view: str
    ) -> QueryResult:
        keys = ["table_catalog", "table_schema", "table_name"]
        tables = zip(names, map_concurrently(self._api.read_table, names), strict=True)
        if view == "tables":
            comments = [(*name, table.get("description")) for name, table in tables]
            return QueryResult([*keys, "table_comment"], comments)
        keys += ["ordinal_position", "column_name", "data_type", "column_comment"]
        rows = [
            (*name, index, *convert_fields([field])[0], field.get("description"))
            for name, table in tables
            for index, field in enumerate(table.get("schema", {}).get("fields", ()))
        ]
        return QueryResult(keys, rows)

    def format_scan_source(self, connection: BigQueryConnection, name: RelationName) -> str:
        """Without an alias, a column that is named like its table would denote the whole row."""
        table = self._api.read_table(connection.resolve_name(name))
        return f"{format_unrestricted_source(name, table)} as mkgen_scanned"


def format_unrestricted_source(name: RelationName, table: JsonDict) -> str:
    """BigQuery accepts any filter on the partitioning column, even one that every row passes."""
    partitioning = table.get("timePartitioning") or table.get("rangePartitioning") or {}
    if not (table.get("requirePartitionFilter") or partitioning.get("requirePartitionFilter")):
        return format_relation(name)
    column = quote_identifier(field) if (field := partitioning.get("field")) else "_PARTITIONTIME"
    condition = f"{column} is null or {column} is not null"
    return f"(select * from {format_relation(name)} where {condition})"


def group_by_dataset(names: Iterable[RelationName]) -> dict[DatasetName, list[RelationName]]:
    groups: dict[DatasetName, list[RelationName]] = {}
    for name in names:
        groups.setdefault((name.database, name.schema), []).append(name)
    return groups
