"""Combines staged tables with Snowflake's transactions, which cover DML only."""

import contextlib
from collections.abc import Callable

from mkgen.engines.catalog import RelationEntry
from mkgen.engines.commit_strategy import Destination
from mkgen.engines.connection import QueryResult
from mkgen.engines.snowflake.connection import SnowflakeConnection, get_leading_words
from mkgen.engines.snowflake.dialect import format_relation
from mkgen.engines.staging import (
    DML_KEYWORDS,
    READ_KEYWORDS,
    StagingArea,
    StagingConnection,
)
from mkgen.errors import DatabaseError
from mkgen.model.node import JsonDict, Node
from mkgen.model.relation_name import RelationName, RelationType

TRANSACTIONAL_KEYWORDS = DML_KEYWORDS | {"truncate"}
# These write nothing, so a read-only command may send them.
_SESSION_STATEMENTS = ("alter session ", "desc ", "explain ", "list ", "ls ", "unset ", "use ")


class SnowflakeStagingConnection(StagingConnection):
    """The server's transaction begins at the first DML statement, and ends before any DDL.

    `on_write` is called after each statement that may have changed metadata.
    """

    inner: SnowflakeConnection

    def __init__(
        self, inner: SnowflakeConnection, area: StagingArea, on_write: Callable[[], None]
    ) -> None:
        super().__init__(inner, area)
        self.has_uncommitted_rows = False
        self.collations: dict[str, str] = {}  # of the relations in `column_cache`
        self._on_write = on_write
        self._node: Node | None = None

    def bind_node(self, node: Node) -> None:
        self._node = node
        self.inner.bind_node(node)

    def get_config(self, destination: Destination) -> JsonDict:
        """A node's connection also stores the failing rows of its tests, without its config."""
        node = self._node
        return node.config if node and node.relation_name == destination.name else {}

    def execute(self, sql: str) -> QueryResult:
        keyword = self.dialect.get_first_keyword(sql)
        if keyword in READ_KEYWORDS:
            return super().execute(sql)
        if get_leading_words(sql).startswith(_SESSION_STATEMENTS):
            return self.inner.execute(self._redirect_names(sql))
        self.area.lease.check_held()
        if keyword not in TRANSACTIONAL_KEYWORDS:
            self._end_transaction("commit")
        elif self.in_transaction and not (self.has_uncommitted_rows or self._fills_stage(sql)):
            self.inner.execute(f"begin transaction name {self.area.name_prefix}")
            self.has_uncommitted_rows = True
        try:
            return super().execute(sql)
        finally:
            self._report_write()

    def create_temporary_table(self, name: RelationName, body: str) -> None:
        """`name` is from `reserve_temp_name`. The table is dropped when its session ends."""
        self.area.lease.check_held()
        self._end_transaction("commit")
        del self._temp_relations[name]
        statement = f"create temporary table {format_relation(name)} {body}"
        self.inner.create_temporary_table(self._redirect_names(statement))

    def commit(self) -> None:
        has_writes = self.has_uncommitted_rows or bool(self.stages)
        if self.has_uncommitted_rows:
            self.area.lease.check_held()
        try:
            self._end_transaction("commit")
            super().commit()
        finally:
            if has_writes:
                self._report_write()

    def rollback(self) -> None:
        super().rollback()
        with contextlib.suppress(DatabaseError):  # the session is then discarded
            self._end_transaction("rollback")

    def close(self) -> None:
        self.inner.cancel()
        self.rollback()
        super().close()

    def drop_relation(self, name: RelationName, relation_type: RelationType) -> None:
        self.inner.execute(f"drop {_get_keyword(relation_type)} if exists {format_relation(name)}")

    def rename_relation(self, entry: RelationEntry, new_name: RelationName) -> None:
        old_sql, new_sql = map(format_relation, (entry[0], new_name))
        self.inner.execute(f"alter {_get_keyword(entry[1])} {old_sql} rename to {new_sql}")

    def _report_write(self) -> None:
        self.inner.record_write()
        self._on_write()

    def _fills_stage(self, sql: str) -> bool:
        """A rollback discards a staged table, so an INSERT into one needs no transaction."""
        names = (format_relation(stage.staging_name) for stage in self.stages.values())
        prefixes = tuple(f"insert into {name} " for name in names)
        return self._redirect_names(sql[:1000]).startswith(prefixes)

    def _end_transaction(self, command: str) -> None:
        if self.has_uncommitted_rows:
            self.has_uncommitted_rows = False
            try:
                self.inner.execute(command)
            except DatabaseError:
                self.area.lease.queries.has_orphans = True
                self.inner.discard_session()
                raise
            finally:
                self.inner.record_write()


def _get_keyword(relation_type: RelationType) -> str:
    """As in dbt, a dynamic table has the type of a materialized view."""
    is_dynamic = relation_type is RelationType.MATERIALIZED_VIEW
    return "dynamic table" if is_dynamic else relation_type.keyword
