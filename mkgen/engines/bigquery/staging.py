"""Publishes a staged table by copying it, which is atomic and reads no rows.

BigQuery cannot rename a view, or a table that has keys. A rename is therefore a copy and a delete.
"""

from mkgen.engines.bigquery import table_config
from mkgen.engines.bigquery.api import suppress_invalid
from mkgen.engines.bigquery.connection import JOB_CONFIGS, JobConnection
from mkgen.engines.bigquery.dialect import format_relation
from mkgen.engines.bigquery.views import fetch_view_queries
from mkgen.engines.catalog import ANY_NAME, RelationEntry
from mkgen.engines.connection import Connection, QueryResult
from mkgen.engines.staging import Stage, StagingArea, StagingConnection
from mkgen.model.node import JsonDict, Node
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.sql.dialect import Schema

MAX_PARTITION_VARIABLE = "_dbt_max_partition"
# A copy job can overwrite a table only if these are equal, and may leave its options as they are.
_STRUCTURE_KEYS = ("schema", "timePartitioning", "rangePartitioning", "clustering")
_OPTION_KEYS = ("description", "expirationTime", "requirePartitionFilter", "labels")


class BigQueryConnection(StagingConnection):
    inner: JobConnection

    def __init__(self, inner: JobConnection, area: StagingArea) -> None:
        super().__init__(inner, area)
        self.api = inner.api
        self.node_config: JsonDict = {}
        self.node_relation = ANY_NAME
        self._publish_sql: str | None = None  # of the stage that is being published

    def bind_node(self, node: Node) -> None:
        self.node_config, self.node_relation = node.config, node.relation
        overrides = {key: node.config.get(key) for key in JOB_CONFIGS}
        self.inner.settings |= {key: value for key, value in overrides.items() if value is not None}

    def execute(self, sql: str) -> QueryResult:
        self._declare_max_partition(sql)
        return super().execute(sql)

    def describe_query(self, sql: str) -> Schema:
        self._declare_max_partition(sql)
        return super().describe_query(sql)

    def _declare_max_partition(self, sql: str) -> None:
        """dbt declares this variable for a model that names it. It costs nothing until used."""
        if MAX_PARTITION_VARIABLE not in sql or not (partitioning := self.get_partitioning()):
            return
        column = (
            "_PARTITIONTIME" if partitioning.time_ingestion_partitioning else partitioning.field
        )
        data_type = partitioning.data_type_for_partition()
        table = format_relation(self.resolve_name(self.node_relation))
        query = f"select cast(max({column}) as {data_type}) from {table} where {column} is not null"
        self.inner.execute(f"declare {MAX_PARTITION_VARIABLE} {data_type} default ({query})")

    def get_partitioning(self) -> table_config.Partitioning | None:
        return table_config.parse_partitioning(self.node_config.get("partition_by"))

    def resolve_name(self, name: RelationName) -> RelationName:
        """Return the name that the REST API knows the relation by, which may be its stage's."""
        stage = self.stages.get(name.key)
        return stage.staging_name if stage else name

    def copy_partition(self, source: RelationName, target: RelationName, partition_id: str) -> None:
        self.area.lease.check_held()
        source, target = (
            name._replace(identifier=f"{name.identifier}${partition_id}")
            for name in map(self.resolve_name, (source, target))
        )
        self.inner.copy_table(source, target, replaces=True)

    def patch_table(self, name: RelationName, changes: JsonDict, etag: str | None = None) -> None:
        self.area.lease.check_held()
        self.api.patch_table(self.resolve_name(name), changes, etag)

    def add_access_entry(self, dataset: tuple[str, str], entry: JsonDict) -> None:
        """It waits for the commit, since a view must exist to be authorized."""
        self.run_on_commit(lambda: self.api.add_access_entry(*dataset, entry))

    def drop_relation(self, name: RelationName, relation_type: RelationType) -> None:
        """The stage or the backup of a materialized view is a plain view."""
        if relation_type is RelationType.TABLE:
            self.api.delete_table(name)
        else:
            super().drop_relation(name, RelationType.VIEW)

    def rename_relation(self, entry: RelationEntry, new_name: RelationName) -> None:
        name, relation_type = entry
        if (table := self.api.find_table(name)) is None:
            return  # the existing relation's name differs in case
        if relation_type is RelationType.TABLE:
            self._copy_with_job(name, table, new_name, replaces=False)
            self.api.delete_table(name)
            return
        if query := fetch_view_queries(self.inner, [name]).get(name):
            with suppress_invalid():  # a view that is already broken needs no backup
                self.inner.execute(f"create view {format_relation(new_name)} as\n{query}\n")
        super().drop_relation(name, RelationType(table["type"].lower()))

    def publish_stage(self, stage: Stage) -> None:
        """A new type or partitioning takes a backup and two steps, and anything else one."""
        is_table = stage.existing_type is stage.new_type is RelationType.TABLE
        if not (is_table and self._try_replace(stage)):
            # A statement would replace a relation of its own type without a backup.
            self._publish_sql = stage.publish_sql
            super().publish_stage(stage._replace(publish_sql=None))

    def rename_stage(self, stage: Stage) -> None:
        if self._publish_sql:
            self.inner.execute(self._publish_sql)
        elif stage.new_type is RelationType.VIEW:
            query = fetch_view_queries(self.inner, [stage.staging_name]).get(stage.staging_name)
            self.inner.execute(f"create view {format_relation(stage.name)} as\n{query}\n")
        elif not self._try_copy_statement("create table", stage):
            table = self.api.get_table(stage.staging_name)
            self._copy_with_job(stage.staging_name, table, stage.name, replaces=False)

    def _try_replace(self, stage: Stage) -> bool:
        if self._try_copy_statement("create or replace table", stage):
            return True
        new, old = self.api.get_table(stage.staging_name), self.api.get_table(stage.name)
        if is_compatible := all(new.get(key) == old.get(key) for key in _STRUCTURE_KEYS):
            self._copy_with_job(stage.staging_name, new, stage.name, replaces=True)
        return is_compatible

    def _try_copy_statement(self, command: str, stage: Stage) -> bool:
        """The statement also copies the options. Return False if BigQuery rejects it as invalid."""
        name, staging_name = map(format_relation, (stage.name, stage.staging_name))
        with suppress_invalid():
            self.inner.execute(f"{command} {name} copy {staging_name}")
            return True
        return False

    def _copy_with_job(
        self, source: RelationName, table: JsonDict, target: RelationName, replaces: bool
    ) -> None:
        """`table` is the resource of `source`."""
        self.inner.copy_table(source, target, replaces)
        copy = self.api.get_table(target)
        changes = {key: table.get(key) for key in _OPTION_KEYS if table.get(key) != copy.get(key)}
        if "labels" in changes:  # a patch removes only the labels that it sets to null
            changes["labels"] = dict.fromkeys(copy.get("labels", ())) | table.get("labels", {})
        if changes:
            self.api.patch_table(target, changes)


def require_bigquery(connection: Connection) -> BigQueryConnection:
    """Narrow the type of a connection that a shared interface passes."""
    assert isinstance(connection, BigQueryConnection)
    return connection
