"""Chooses the source files that a node may read from a copy in the engine's memory."""

import os
import re

from mkgen.context.node_context import NodeContext
from mkgen.model.plan import Plan
from mkgen.staleness.file_guard import read_file_signatures
from mkgen.staleness.input_collector import InputCollector
from mkgen.util.digests import compute_digest

_TEXT_FILE = re.compile(r"'([^']*\.(?:csv|tsv|json|jsonl|ndjson))'")
_VIRTUAL_COLUMN = re.compile(r"filename|file_index|rowid", re.IGNORECASE)  # a copy has none


def cache_source_files(context: NodeContext, collector: InputCollector) -> None:
    """Call this before the node's transaction begins."""
    database = context.database
    record = database.records.get(context.relation.key)
    if record and record.refresh and record.refresh.file_sets:
        return  # a refresh reads only some of the files
    if context.has_hooks or context.node.language != "sql":
        return
    patterns = database.get_or_compute(__name__, lambda: _list_cacheable_patterns(database.plan))
    for pattern in patterns:
        key = f"glob:{pattern}"
        if key in collector.observations and not _requires_file(context.compiled.sql, pattern):
            signatures = read_file_signatures(database.input_snapshot.list_files(key))
            size = sum(signature[0] for signature in signatures.values())
            digest = compute_digest(signatures)
            context.engine.loader.cache_file(context.connection, pattern, digest, size)


def _list_cacheable_patterns(plan: Plan) -> set[str]:
    """Return the sources that are text files, and that all SQL treats as plain rows."""
    sources = (node.properties.get("external_sql") or "" for node in plan.nodes.values())
    patterns = {match[1] for sql in sources if (match := _TEXT_FILE.fullmatch(sql))}
    for compiled in plan.compiled.values() if patterns else ():
        if compiled.analysis.volatile_reason:  # a query of the catalog would show the copies
            return set()
        patterns -= {path for path in compiled.analysis.files if _requires_file(compiled.sql, path)}
    return patterns


def _requires_file(sql: str, pattern: str) -> bool:
    """Whether `sql` may use a virtual column, or the file's name as a table alias."""
    if pattern not in sql:
        return False
    stem = re.escape(os.path.basename(pattern).partition(".")[0])
    rest = sql.replace(pattern, "")
    return bool(_VIRTUAL_COLUMN.search(rest) or re.search(rf'(?i)(?<![\w.]){stem}"?\s*\.', rest))
