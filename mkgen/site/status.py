"""Describes each test and node for the site and the report: its state, and a test's title."""

import os
import re
import shlex
from typing import Literal, NamedTuple

from mkgen.build.pending_node import PendingNode
from mkgen.build.refresh_explanation import explain_refresh
from mkgen.model.node import TEST_TYPES, Node
from mkgen.model.plan import Plan
from mkgen.query.read_only_context import ReadOnlyContext
from mkgen.query.rows import find_failing_rows
from mkgen.state.inputs import SQL_KEY
from mkgen.state.refresh_record import RefreshRecord
from mkgen.testing.staleness import get_test_record_key
from mkgen.util.text_tables import format_name_list

type NodeState = Literal["current", "stale", "failed", "warned", "never_built", "not_buildable"]

_TITLE_TEMPLATES = {
    "not_null": "{column} is never empty",
    "unique": "{column} has no duplicates",
    "accepted_values": "{column} is one of {values}",
    "relationships": "{column} matches a {field} in {to}",
}
_MAX_ARGUMENT_LENGTH = 120
_URL = re.compile(r"\w+://\S+")
_LOCATION = re.compile(r" at \S+\.sql(:\d+)?$")


class LastTestResult(NamedTuple):
    status: str  # pass, warn, fail, error, skipped or not_run
    finished_at: float = 0.0
    failure_count: int | None = None
    message: str = ""  # may contain row data
    is_outdated: bool = False  # its inputs have or may have changed since it ran


def get_test_results(reader: ReadOnlyContext) -> dict[str, LastTestResult]:
    tests = (node for node in reader.plan.nodes.values() if node.resource_type in TEST_TYPES)
    return {test.unique_id: _get_test_result(reader, test) for test in tests}


def _get_test_result(reader: ReadOnlyContext, test: Node) -> LastTestResult:
    """A failure rolls back the test's record along with the table, so local results come first."""
    record = reader.database.records.get(get_test_record_key(test, reader.plan.target))
    recorded_at = record.written_at if record else 0.0
    if pending := reader.pending_nodes.get(test.unique_id):
        last = reader.build_cache.last_results.get(test.unique_id)
        if last and last.status != "skipped" and last.started_at > recorded_at:
            return LastTestResult(last.status, last.started_at, last.failure_count, last.message)
        path = find_failing_rows(reader.project, test)
        if path and os.path.getmtime(path) > recorded_at:
            is_warning = str(test.config.get("severity")).lower() == "warn"
            return LastTestResult("warn" if is_warning else "fail", os.path.getmtime(path))
        if last and last.status == "skipped":
            return LastTestResult("skipped")
    if record is None or record.status is None:
        return LastTestResult("not_run")
    is_outdated = bool(pending and (pending.parents or record.status != "fail"))
    status, message = record.status, record.message
    return LastTestResult(status, recorded_at, record.failure_count, message, is_outdated)


def list_tested_ids(plan: Plan, test: Node) -> tuple[str, ...]:
    """Return the IDs of the nodes under test, which exclude the `to` of a `relationships` test."""
    if attached_id := test.properties.get("attached_node"):
        return (attached_id,)
    if subject := test.properties.get("subject"):
        return tuple(i for i in test.depends_on if plan.nodes[i].label == ".".join(subject[1]))
    return test.depends_on


def has_failed_build(reader: ReadOnlyContext, node: Node) -> bool:
    result = reader.build_cache.last_results.get(node.unique_id)
    return bool(result and result.status == "error" and node.unique_id in reader.pending_nodes)


def get_node_state(
    reader: ReadOnlyContext, node: Node, test_results: list[LastTestResult], has_private_sql: bool
) -> tuple[NodeState, str]:
    """Return the state of `node` and a reason that is safe to publish."""
    statuses = [result.status for result in test_results]
    if failure_count := statuses.count("fail") + statuses.count("error"):
        return "failed", f"{failure_count} of its tests failed"
    if has_failed_build(reader, node):
        return "failed", "its last build ended in an error"
    if pending := reader.pending_nodes.get(node.unique_id):
        was_built = reader.is_built(node) or reader.database.records.get(node.relation.key)
        if not (was_built and node.is_buildable):
            return "never_built", "the next build creates it"
        return "stale", _format_public_reason(reader.plan, pending, has_private_sql)
    if warning_count := statuses.count("warn"):
        return "warned", f"{warning_count} of its tests warned"
    is_buildable = node.unique_id in reader.run.selected_ids
    return "current" if is_buildable else "not_buildable", ""


def _format_public_reason(plan: Plan, pending: PendingNode, has_private_sql: bool) -> str:
    if pending.reason is None:
        names = [plan.nodes[parent_id].label for parent_id in pending.parents]
        return f"it runs if the data of {format_name_list(names, 'or')} changes"
    if has_private_sql and any(change.key == SQL_KEY for change in pending.changes):
        return "its SQL changed"
    # A database error may quote a row, and other reasons quote names from the SQL.
    if has_private_sql or pending.is_unknown:
        # The page is published, so the command omits the request's vars and directories.
        return f"`{shlex.join(['mkgen', 'why', '--target', plan.target['name']])}` gives the reason"
    return _URL.sub("a remote URL", pending.reason)  # a parent's SQL may be private


def format_public_refresh(reader: ReadOnlyContext, node: Node, has_private_sql: bool) -> str:
    """Return how a table is brought up to date, in a form that is safe to publish."""
    conceal = _conceal_sql if has_private_sql else None
    text = explain_refresh(reader.run, node, reader.pending_nodes, conceal=conceal)
    return _URL.sub("a remote URL", text)


def _conceal_sql(refresh: RefreshRecord) -> RefreshRecord:
    """Keep only the locations: an input's label or a construct may quote a private value."""

    def conceal_construct(reason: str) -> str:
        location = _LOCATION.search(reason)
        return reason and (f"the SQL{location[0]}" if location else "what `mkgen why` reports")

    reasons = enumerate(map(conceal_construct, refresh.obstacles.values()), 1)
    obstacles = {f"input {number}": reason for number, reason in reasons}
    fallback_reason = conceal_construct(refresh.fallback_reason)
    return refresh._replace(obstacles=obstacles, fallback_reason=fallback_reason)


def format_test_title(test: Node) -> str:
    """Describe what `test` checks, for readers who do not know SQL."""
    if not (metadata := test.properties.get("test_metadata")):
        return test.name
    arguments = {k: _format_argument(v) for k, v in metadata["kwargs"].items() if k != "model"}
    name = str(metadata["name"])
    column = arguments.pop("column_name", "")
    if column and not metadata["namespace"] and name in _TITLE_TEMPLATES:
        table = ".".join(arguments.get("to", "").replace('"', "'").split("'")[1::2])
        fields = {"values": "", "field": "row", **arguments, "to": table or "another table"}
        return _TITLE_TEMPLATES[name].format_map(fields | {"column": column})
    details = "; ".join(f"{key}: {value}" for key, value in arguments.items())
    return (column and f"{column}: ") + name + (details and f" ({details})")


def _format_argument(value: object) -> str:
    """Truncate a list only between items, because part of a secret could not be redacted."""
    items = list(map(str, value if isinstance(value, list) else [value]))
    length = 0
    for index, item in enumerate(items):
        if length > _MAX_ARGUMENT_LENGTH:
            return f"{', '.join(items[:index])} and {len(items) - index} more"
        length += len(item) + 2
    return ", ".join(items)
