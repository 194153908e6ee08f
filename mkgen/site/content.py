"""Builds the site's JSON data. The page contains only the values that are listed here.

Nodes reference each other by their index in `nodes`. Keys that end in `html` hold sanitized HTML;
the page inserts every other value as text.
"""

import contextlib
import re
import time

from mkgen.errors import MkgenError
from mkgen.model.configs import to_list
from mkgen.model.node import JsonDict, Node
from mkgen.query import column_lineage
from mkgen.query.compiled_sql import compile_models
from mkgen.query.read_only_context import ReadOnlyContext
from mkgen.query.redactor import Redactor, redact_source_code
from mkgen.site.last_run import find_critical_path, read_spans
from mkgen.site.layout import compute_layout
from mkgen.site.markdown import MarkdownRenderer
from mkgen.site.status import (
    format_public_refresh,
    format_test_title,
    get_node_state,
    get_test_results,
    list_tested_ids,
)


def build_site_content(reader: ReadOnlyContext, catalog: JsonDict) -> JsonDict:
    return _ContentBuilder(reader, catalog).build_site()


def _omit_empty(values: JsonDict) -> JsonDict:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}


class _ContentBuilder:
    def __init__(self, reader: ReadOnlyContext, catalog: JsonDict) -> None:
        plan, redactor = reader.plan, Redactor(reader.project)
        self._reader, self._plan, self._redact = reader, plan, redactor.redact
        self._render_markdown = MarkdownRenderer(reader.project, redactor).render_description
        page_types = column_lineage.TYPES_WITH_COLUMNS | {"exposure"}
        self._nodes = [node for node in plan.nodes.values() if node.resource_type in page_types]
        self._indexes = indexes = {node.unique_id: index for index, node in enumerate(self._nodes)}
        parents = {i: [p for p in dict.fromkeys(plan.parents[i]) if p in indexes] for i in indexes}
        self._parents, get_cached = parents, reader.project.parse_cache.get_or_compute
        self._layout = get_cached("layout", repr(parents), lambda _: compute_layout(parents))
        self._results = get_test_results(reader)
        self._tests: dict[str, list[Node]] = {}
        for test in (plan.nodes[test_id] for test_id in self._results):
            for node_id in list_tested_ids(plan, test):
                self._tests.setdefault(node_id, []).append(test)
        self._models = compile_models(reader, redactor)
        self._columns = column_lineage.trace_columns(reader, catalog, self._models)

    def build_site(self) -> JsonDict:
        overview = self._plan.docs.get(f"doc.{self._plan.project.name}.__overview__")
        return {
            "project": self._plan.project.name,
            "target": self._plan.target["name"],
            "generated_at": time.time(),
            "overview_html": self._render_markdown(overview and overview.code),
            "nodes": [_omit_empty(self._build_node(node)) for node in self._nodes],
            "run": self._build_last_run(),
        }

    def _build_node(self, node: Node) -> JsonDict:
        node_id, reader = node.unique_id, self._reader
        model = self._models.get(node_id)
        tests = self._tests.get(node_id, [])
        results = [self._results[test.unique_id] for test in tests]
        has_private_sql = bool(model and model.privacy_reason)
        state, reason = get_node_state(reader, node, results, has_private_sql)
        record = reader.database.records.get(node.relation.key)
        result = reader.build_cache.last_results.get(node_id)
        row_changes = result.row_changes if result and result.status == "success" else None
        bend_points = self._layout.bend_points
        parents = {self._indexes[i]: bend_points.get((i, node_id)) for i in self._parents[node_id]}
        entry: JsonDict = {
            "id": node_id,
            "name": node.label,
            "resource_type": node.resource_type,
            "materialization": node.materialized if node.is_model else node.resource_type,
            "package": node.package,
            "path": node.path,
            "fqn": node.fqn,
            "tags": [self._redact(str(tag)) for tag in node.tags],
            "state": state,
            "reason": self._redact(reason),
            "position": self._layout.positions[node_id],
            "parents": list(parents),
            "bend_points": {index: points for index, points in parents.items() if points},
            "html": self._render_markdown(node.properties.get("description")),
            "source_html": self._render_markdown(node.properties.get("source_description")),
            "properties": self._build_properties(node),
            "row_count": record.row_count if record else self._count_source_rows(node),
            "row_changes": row_changes and row_changes._asdict(),
            "refresh": self._redact(format_public_refresh(reader, node, has_private_sql)),
            "built_at": record and record.written_at,
            "seconds": round(result.duration, 4) if result and result.status == "success" else None,
            "tests": [_omit_empty(self._build_test(test)) for test in tests],
        }
        if node_id in self._columns:
            columns, _, entry["lineage_error"] = self._columns[node_id]
            docs = {k.lower(): v for k, v in (node.properties.get("columns") or {}).items()}
            entries = (self._build_column(columns[name], docs.get(name, {})) for name in columns)
            entry["columns"] = list(map(_omit_empty, entries))
            entry["missing_columns"] = [name for name in docs if name not in columns]
        if model:
            entry["language"] = node.language
            entry["code"] = redact_source_code(node.code).strip("\n")
            entry["redaction_reason"] = model.privacy_reason or model.missing_reason
            entry["sql"] = "" if model.privacy_reason else self._redact(model.sql).strip()
        return entry

    def _build_properties(self, node: Node) -> dict[str, str]:
        properties, config = node.properties, node.config
        owner = properties["owner"] if isinstance(properties.get("owner"), dict) else {}
        is_in_database = node.relation_name and "external_sql" not in properties
        values = {
            "Relation": ".".join(filter(None, node.relation)) if is_in_database else None,
            "Label": properties.get("label"),
            "Type": properties.get("type") if node.resource_type == "exposure" else None,
            "Maturity": properties.get("maturity"),
            "Owner": [owner[key] for key in ("name", "email") if owner.get(key)],
            "URL": properties.get("url"),
            "Loader": properties.get("loader"),
            "Group": config.get("group"),
            "Unique key": config.get("unique_key"),
            "Strategy": config.get("incremental_strategy") or config.get("strategy"),
        }
        texts = {key: ", ".join(map(str, to_list(v))) for key, v in _omit_empty(values).items()}
        return {label: self._redact(text) for label, text in texts.items()}

    def _count_source_rows(self, node: Node) -> int | None:
        """Count only a table in a local file, where it costs nothing."""
        database, is_local = self._reader.database, self._reader.project.data_files
        name, relation_type = database.catalog.relations.get(node.relation.key, (None, None))
        if name and is_local and node.is_source and relation_type == "table":
            with contextlib.suppress(MkgenError), database.connections.connect() as connection:
                sql = f"select count(*) from {database.engine.dialect.format_relation(name)}"
                return int(connection.fetch_value(sql))
        return None

    def _build_column(self, column: column_lineage.Column, docs: JsonDict) -> JsonDict:
        # An ENUM type lists its values, which may come from row data.
        data_type = re.sub(r"(?s)ENUM\(.*", "ENUM(…)", column.data_type)
        return {
            "name": self._redact(column.name),
            "type": data_type or str(docs.get("data_type") or ""),
            "html": self._render_markdown(docs.get("description")),
            "sources": [self._build_source(*source) for source in sorted(column.origin.inputs)],
            "is_computed": column.origin.is_computed or None,
            "lineage_error": column.origin.incomplete_reason,
        }

    def _build_source(self, owner: str, name: str) -> tuple[int | str, str]:
        if owner in self._columns:
            return self._indexes[owner], self._redact(self._columns[owner].by_name[name].name)
        return self._redact(column_lineage.format_external_owner(owner)), self._redact(name)

    def _build_test(self, test: Node) -> JsonDict:
        result = self._results[test.unique_id]
        # Any other `fail_calc`, such as a sum, would expose a value derived from row data.
        is_row_count = test.config.get("fail_calc", "count(*)") == "count(*)"
        return {
            "name": test.name,
            "title": self._redact(format_test_title(test)),
            "column": str(test.properties.get("column_name") or "").strip('"').lower(),
            "html": self._render_markdown(test.properties.get("description")),
            "status": result.status,
            "failure_count": (result.failure_count or None) if is_row_count else None,
            "is_outdated": result.is_outdated or None,
        }

    def _build_last_run(self) -> JsonDict | None:
        if not (spans := read_spans(self._plan)):
            return None
        started_at = min(span.start for span in spans.values())
        critical_ids = find_critical_path(self._plan, spans)
        steps = []
        for node_id, span in spans.items():
            node = self._plan.nodes[node_id]
            linked_ids = (node_id, *list_tested_ids(self._plan, node))
            step = {
                "name": node.label,
                "resource_type": node.resource_type,
                "node": next((self._indexes[i] for i in linked_ids if i in self._indexes), None),
                "status": span.status,
                "start": round(span.start - started_at, 4),
                "seconds": round(span.end - span.start, 4),
                "critical": node_id in critical_ids or None,
            }
            steps.append(_omit_empty(step))
        return {"started_at": started_at, "steps": steps}
