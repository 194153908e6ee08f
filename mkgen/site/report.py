"""Writes the test report. Unlike the site, it contains row data."""

import base64
import contextlib
import csv
import os
import re
import time
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from mkgen.cache.files import write_atomically
from mkgen.errors import redact_secrets
from mkgen.model.node import JsonDict
from mkgen.query.read_only_context import ReadOnlyContext
from mkgen.query.redactor import Redactor
from mkgen.query.rows import find_failing_rows
from mkgen.site.markdown import MarkdownRenderer
from mkgen.site.outputs import REPORT_PATH, REPORT_ROWS_DIRECTORY, find_report_rows
from mkgen.site.page import render_page
from mkgen.site.status import format_test_title, get_test_results, has_failed_build, list_tested_ids
from mkgen.util.files import escape_file_name, remove_file
from mkgen.util.text_tables import parse_csv_rows

_MAX_SAMPLE_ROWS = 20
_FORMULA_PREFIX = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_MAX_EMBEDDED_BYTES = 10_000_000  # of all CSV files in the page; the rest are linked
_STATUS_LABELS = {  # in descending order of severity
    "fail": "failed",
    "error": "could not run",
    "warn": "warned",
    "skipped": "skipped",
    "not_run": "not run yet",
    "pass": "passed",
}


def write_report(reader: ReadOnlyContext) -> str:
    """Write the report and its CSV files, and return a one-line summary."""
    plan, redactor = reader.plan, Redactor(reader.project)
    for path in find_report_rows(plan.target_path):
        remove_file(path)
    with contextlib.suppress(OSError):
        os.rmdir(f"{plan.target_path}/{REPORT_ROWS_DIRECTORY}")
    tests = _build_test_entries(reader, redactor)
    statuses = list(_STATUS_LABELS)
    tests.sort(key=lambda test: (statuses.index(test["status"]), test["model_name"], test["title"]))
    counts = Counter(test["status"] for test in tests)
    results = reader.build_cache.last_results
    page = render_page(
        "report",
        project=plan.project.name,
        target=plan.target["name"],
        generated_at=time.time(),
        status_labels=_STATUS_LABELS,
        counts=counts,
        tests=tests,
        failed_nodes=[
            {"name": node.label, "message": redactor.redact(results[node_id].message)}
            for node_id, node in plan.nodes.items()
            if node.is_buildable and has_failed_build(reader, node)
        ],
    )
    write_atomically(f"{plan.target_path}/{REPORT_PATH}", page)
    summary = ", ".join(f"{count:,} {_STATUS_LABELS[status]}" for status, count in counts.items())
    return summary or "no tests"


def _build_test_entries(reader: ReadOnlyContext, redactor: Redactor) -> list[JsonDict]:
    plan, markdown = reader.plan, MarkdownRenderer(reader.project, redactor)
    entries, remaining_bytes = [], _MAX_EMBEDDED_BYTES
    for test_id, result in get_test_results(reader).items():
        test = plan.nodes[test_id]
        entry: JsonDict = result._asdict() | {
            "name": test.name,
            "title": redactor.redact(format_test_title(test)),
            "model_name": ", ".join(plan.nodes[i].label for i in list_tested_ids(plan, test)),
            "html": markdown.render_description(test.properties.get("description")),
            "message": redactor.redact(result.message),
            "rows": None,
        }
        has_failures = result.status in ("fail", "warn")
        if has_failures and (source := find_failing_rows(reader.project, test)):
            relative_path = f"{REPORT_ROWS_DIRECTORY}/{escape_file_name(test_id)}.csv"
            path = Path(plan.target_path, relative_path)
            url = quote(relative_path)
            write_atomically(str(path), b"")  # replaces a symbolic link, which `open` would follow
            entry["rows"] = _export_failing_rows(source, str(path))
            if (size := path.stat().st_size) <= remaining_bytes:
                remaining_bytes -= size
                url = f"data:text/csv;base64,{base64.b64encode(path.read_bytes()).decode()}"
            entry |= {"csv_url": url, "file_name": f"{escape_file_name(test.name)}.csv"}
            entry["message"] = entry["message"].partition("\n")[0]
        entries.append(entry)
    return entries


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _FORMULA_PREFIX.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _export_failing_rows(source_path: str, output_path: str) -> JsonDict:
    """Write CSV that is safe to open in a spreadsheet, and return a sample for the page."""
    head, row_count = [], 0
    with (
        open(source_path, newline="\n", encoding="utf-8") as source,
        # Excel detects UTF-8 only by a byte order mark.
        open(output_path, "w", newline="", encoding="utf-8-sig") as output,
    ):
        writer = csv.writer(output, quoting=csv.QUOTE_ALL)
        for row_count, row in enumerate(parse_csv_rows(source)):  # row 0 is the header
            cells = [cell and redact_secrets(cell) for cell in row]
            writer.writerow(escape_formula(cell or "") for cell in cells)
            if row_count <= _MAX_SAMPLE_ROWS:
                head.append(cells)
    return {"names": head[0] if head else [], "sample": head[1:], "total": row_count}
