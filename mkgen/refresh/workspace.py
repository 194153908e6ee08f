"""What the parts of one table's refresh share: its connection, and tables for intermediate rows."""

import itertools
from collections.abc import Iterable

from mkgen.context.node_context import NodeContext
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.model.relation_name import RelationName
from mkgen.sql.dialect import Schema
from mkgen.state.refresh_record import TABLE_PREFIX
from mkgen.state.stable_digest import compute_stable_digest


class Workspace:
    def __init__(self, context: NodeContext, support: RefreshSupport) -> None:
        self.context = context
        self.support = support
        self.connection = context.connection
        self.dialect = context.dialect
        self._table_numbers = itertools.count()

    def stage_query(self, sql: str) -> str:
        """Store the rows of `sql` in a temporary table, and return its name as SQL."""
        return self.context.stage_query(f"mkgen_refresh_{next(self._table_numbers)}", sql)

    def create_table_name(self, kind: str, *values: object) -> str:
        """Return a name for a stored table, which is unique to the record and to `values`."""
        node = self.context.node
        # Targets with different schemas may give a test one relation, but never one record.
        is_test = node.resource_type == "test"
        owner = (node.unique_id, self.context.plan.target["schema"]) if is_test else None
        return f"{TABLE_PREFIX}{kind}_{compute_stable_digest(node.relation.key, owner, *values)}"

    def format_stored_table(self, name: str, database: str = "") -> str:
        database = database or self.context.relation.database
        return self.dialect.format_relation(RelationName(database, RECORDS_SCHEMA, name))

    def store_query(self, name: str, sql: str) -> None:
        self.connection.execute(
            f"create or replace table {self.format_stored_table(name)} as {sql}"
        )

    def quote_columns(self, schema: Schema) -> list[str]:
        return [self.dialect.quote_identifier(name) for name, _ in schema]

    def format_row_hash(self, columns: Iterable[str], schema: Schema) -> str:
        """Unlike a key hash, this distinguishes all values, 0.0 and -0.0 included."""
        pairs = zip(columns, schema, strict=True)
        hashes = [self.dialect.format_value_hash(sql, data_type) for sql, (_, data_type) in pairs]
        # The constant keeps the hash from being 0, which would not change a sum.
        return self.dialect.format_combined_hash([*filter(None, hashes), "1"])
