"""Checks a relation's plain `not_null` and `unique` tests together, in one scan.

The scan can only prove that a test has no failing row. Otherwise the test's own SQL runs.
"""

import re

from mkgen.context.node_context import NodeContext
from mkgen.errors import DatabaseError
from mkgen.model.node import Node, is_built_in_macro
from mkgen.sql.dialect import SqlDialect
from mkgen.state.fingerprint import Fingerprint


def has_default_thresholds(test: Node) -> bool:
    return {test.config["warn_if"], test.config["error_if"]} == {"!= 0"}


class BatchedTestScan:
    """All of `tests` read the same relation."""

    def __init__(self, tests: list[Node]) -> None:
        self._tests = tests
        self._passed_ids: set[str] | None = None
        self._sequence_number = 0

    def proves_pass(self, context: NodeContext, read_keys: set[str]) -> bool:
        """False if another node's hook has written to `read_keys` since the scan."""
        test = context.node
        if not _find_batched_column(test, context.dialect):
            return False
        subject = context.plan.nodes[test.depends_on[0]]
        if f"\nfrom {subject.relation_name}\n" not in context.compiled.sql:
            return False  # the relation is deferred, emptied or ephemeral
        if self._passed_ids is None:
            self._sequence_number = context.sequence_number
            self._passed_ids = self._scan_relation(context, subject)
        is_outdated = context.database.writes.has_writes_since(self._sequence_number, read_keys)
        return test.unique_id in self._passed_ids and not is_outdated

    def _scan_relation(self, context: NodeContext, subject: Node) -> set[str]:
        """Return the unique ids of the tests that pass."""
        is_source = subject.resource_type == "source"
        fingerprint = None if is_source else context.session.find_fingerprint(subject.relation.key)
        if fingerprint and fingerprint.identity:  # its row count is from metadata
            fingerprint = None
        candidates = ((test, _format_counts(context, test, fingerprint)) for test in self._tests)
        pairs = {test.unique_id: pair for test, pair in candidates if pair}
        if context.node.unique_id not in pairs and len(pairs) < 2:
            return set()
        # Each expression costs planning time, so none is repeated, and they are compared here.
        expressions = list(dict.fromkeys(count for pair in pairs.values() for count in pair))
        sql = f"select {', '.join(expressions)} from {subject.relation_name}"
        try:
            counts = dict(zip(expressions, context.connection.execute(sql).rows[0], strict=True))
        except DatabaseError:
            if context.connection.in_transaction:
                raise
            return set()  # the test that caused the error gets it again, and reports it
        return {i for i, (first, second) in pairs.items() if counts[first] == counts[second]}


def _find_batched_column(test: Node, dialect: SqlDialect) -> str | None:
    column = find_tested_column(test, dialect, ("not_null", "unique"))
    return None if test.config["where"] else column


def find_tested_column(test: Node, dialect: SqlDialect, names: tuple[str, ...]) -> str | None:
    """Return None unless `test` is a built-in test among `names` that fails on any row."""
    metadata = test.properties.get("test_metadata")
    if not metadata or metadata["name"] not in names:
        return None
    column = str(metadata["kwargs"].get("column_name", ""))
    is_plain = (
        re.fullmatch(dialect.identifier_pattern, column)
        and all(map(is_built_in_macro, test.macros))
        and has_default_thresholds(test)
        and test.config["fail_calc"] == "count(*)"
    )
    return column if is_plain else None


def _format_counts(
    context: NodeContext, test: Node, fingerprint: Fingerprint | None
) -> tuple[str, str] | None:
    """Return SQL for two counts that are equal only if `test` passes."""
    dialect = context.dialect
    if not (column := _find_batched_column(test, dialect)):
        return None
    data_types = dict(fingerprint.schema if fingerprint else ())
    data_type = data_types.get(dialect.parse_identifier(column))
    if data_type is None and context.connection.in_transaction:
        return None  # a missing column would abort the transaction
    expected_count: str | None = "count(*)"
    if test.properties["test_metadata"]["name"] == "unique":
        if fingerprint is None or data_type is None:
            return None
        row_count = fingerprint.row_count
        expected_count = dialect.format_distinct_lower_bound(column, data_type, row_count)
    return (dialect.format_non_null_count(column), expected_count) if expected_count else None
