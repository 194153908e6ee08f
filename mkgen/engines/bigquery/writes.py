"""BigQuery's statements for replacing tables and views."""

import contextlib
from collections.abc import Iterator

from mkgen.engines.bigquery import table_config
from mkgen.engines.bigquery.api import ApiError, get_reference
from mkgen.engines.bigquery.data_types import quote_identifier
from mkgen.engines.bigquery.dialect import DIALECT, format_relation, quote_string
from mkgen.engines.bigquery.staging import BigQueryConnection, require_bigquery
from mkgen.engines.commit_strategy import Destination
from mkgen.engines.staged_writes import StageAndSwap
from mkgen.engines.staging import StagingConnection
from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationType


class BigQueryCommitStrategy(StageAndSwap):
    def replace_table(self, connection: StagingConnection, table: Destination, sql: str) -> None:
        """A table that is partitioned by ingestion time cannot be created from a query."""
        if not (partitioning := _find_ingestion_partitioning(connection, table)):
            super().replace_table(connection, table, sql)
            return
        field = partitioning.field.strip("`").lower()
        schema = [column for column in connection.describe_query(sql) if column[0].lower() != field]
        names = [quote_identifier(name) for name, _ in schema]
        definition = ", ".join(f"{quote_identifier(name)} {text}" for name, text in schema)
        super().replace_empty_table(connection, table, definition)
        rows = partitioning.format_ingestion_query(f"(\n{sql}\n)")
        connection.execute(f"insert into {table.name} (_PARTITIONTIME, {', '.join(names)}) {rows}")

    def replace_empty_table(
        self, connection: StagingConnection, destination: Destination, definition: str
    ) -> None:
        if _find_ingestion_partitioning(connection, destination):
            message = "a seed, or a model with a contract, cannot be partitioned by ingestion time"
            raise MkgenError(message, hint="remove `time_ingestion_partitioning`")
        super().replace_empty_table(connection, destination, definition)

    def replace_view(self, connection: StagingConnection, view: Destination, sql: str) -> None:
        connection = require_bigquery(connection)
        is_replaceable = view.existing_type in (None, RelationType.VIEW)
        _create_view(connection, view, RelationType.VIEW, sql, is_replaceable)
        _authorize_view(connection, view)

    def replace_materialized_view(
        self, connection: StagingConnection, view: Destination, sql: str
    ) -> None:
        connection, view_type = require_bigquery(connection), RelationType.MATERIALIZED_VIEW
        is_replaceable, is_refreshed = view.existing_type is None, False
        if view.existing_type is view_type:
            table = connection.api.get_table(connection.node_relation)
            layout = (connection.get_partitioning(), connection.node_config.get("cluster_by"))
            is_replaceable = table_config.matches_layout(table, *layout)
            queries = (table.get("materializedView", {}).get("query", ""), sql)
            is_same_query = len(set(map(DIALECT.compute_token_digest, queries))) == 1
            is_refreshed = is_replaceable and is_same_query
            is_refreshed = is_refreshed and _try_refresh(connection, view, table)
        if not is_refreshed:
            _create_view(connection, view, view_type, sql, is_replaceable)
        _authorize_view(connection, view)

    @contextlib.contextmanager
    def replace_relation(
        self, connection: StagingConnection, destination: Destination, new_type: RelationType
    ) -> Iterator[None]:
        """As in dbt, a project's `create_view_as` replaces a view itself."""
        if new_type is RelationType.VIEW and destination.existing_type in (None, new_type):
            yield
            return
        with super().replace_relation(connection, destination, new_type):
            yield


def _create_view(
    connection: StagingConnection,
    view: Destination,
    view_type: RelationType,
    sql: str,
    is_replaceable: bool,
) -> None:
    """A staged view is a plain one, and is published by the statement for the real one."""
    body = f"{view_type.keyword} {view.name} {view.options} as\n{sql}\n"
    if is_replaceable:
        connection.execute(f"create or replace {body}")
        return
    stage = connection.create_stage(view, view_type)
    connection.execute(f"create view {format_relation(stage.staging_name)} as\n{sql}\n")
    connection.add_stage(stage._replace(publish_sql=f"create {body}"))


def _find_ingestion_partitioning(
    connection: StagingConnection, table: Destination
) -> table_config.Partitioning | None:
    """The tables of a node's failing rows have no options."""
    partitioning = require_bigquery(connection).get_partitioning() if table.options else None
    return partitioning if partitioning and partitioning.time_ingestion_partitioning else None


def _try_refresh(connection: BigQueryConnection, view: Destination, table: JsonDict) -> bool:
    """A refresh reads only the changed rows. It fails once a base table has been replaced."""
    options = table_config.build_options(connection.node_config, RelationType.MATERIALIZED_VIEW)
    old_options = {
        "max_staleness": table.get("maxStaleness"),
        "enable_refresh": table.get("materializedView", {}).get("enableRefresh") is False,
        "expiration_timestamp": table.get("expirationTime"),
        "labels": table.get("labels"),
    }
    if any(value and key not in options for key, value in old_options.items()):
        return False  # SET OPTIONS would keep the options that it does not name
    name = quote_string(".".join(connection.node_relation))
    with contextlib.suppress(ApiError):
        if clause := table_config.format_options(options):
            connection.execute(f"alter materialized view {view.name} set {clause}")
        connection.execute(f"call bq.refresh_materialized_view({name})")
        return True
    return False


def _authorize_view(connection: BigQueryConnection, view: Destination) -> None:
    """Apply the config `grant_access_to`."""
    entry = {"view": get_reference(DIALECT.parse_relation_name(view.name)).to_api_repr()}
    for target in connection.node_config.get("grant_access_to") or ():
        connection.add_access_entry(table_config.parse_grant_target(target), entry)
