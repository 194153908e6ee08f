"""The columns and types of operators, as the engine describes them."""

from mkgen.engines.connection import Connection
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.errors import DatabaseError
from mkgen.refresh.analysis.operators import Select
from mkgen.refresh.query_template import Operator, Replacements, Scan
from mkgen.refresh.terms import Term
from mkgen.sql.dialect import Schema


class SchemaCache:
    """`stubs` replace the file scans, which are slow to describe."""

    def __init__(
        self, connection: Connection, support: RefreshSupport, stubs: Replacements
    ) -> None:
        self.support = support
        self.dialect = connection.dialect
        self.stubs = stubs
        self._connection = connection
        self._schemas: dict[str, Schema] = {}
        self._operator_schemas: dict[Operator, Schema] = {}

    def get_schema(self, operator: Operator) -> Schema:
        """Return the columns as a reader sees them, or none for a correlated subquery."""
        if operator not in self._operator_schemas:
            sql = f"select * from ({operator.format_query(self.stubs)}) as t"
            schema = operator.schema if isinstance(operator, Scan) else self.describe_query(sql)
            self._operator_schemas[operator] = schema
        return self._operator_schemas[operator]

    def get_column_term(self, operator: Operator, index: int) -> Term:
        return Term((index,), self.get_schema(operator)[index][1])

    def has_exact_columns(self, operator: Operator, term: Term) -> bool:
        """Whether rows that SQL equates on the columns of `term` also agree on `term`."""
        schema = self.get_schema(operator)
        types = (schema[index][1] for index in term.column_indexes)
        return term.is_column or all(map(self.support.has_exact_equality, types))

    def list_source_names(self, select: Select, index: int) -> list[str]:
        """Return the lower-case column names of a source. An empty list means unknown."""
        source = select.sources[index]
        if source.unnested:
            return [source.node.alias_column_names[0].lower()]
        names = [name for name, _ in self.get_schema(source.operator)] if source.operator else []
        aliases = source.node.alias_column_names[: len(names)]
        return [name.lower() for name in (*aliases, *names[len(aliases) :])]

    def describe_query(self, sql: str) -> Schema:
        if sql not in self._schemas:
            try:
                self._schemas[sql] = self._connection.describe_query(sql)
            except DatabaseError:
                self._schemas[sql] = ()
        return self._schemas[sql]
