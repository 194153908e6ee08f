"""Compares the inputs of a model's query, as they are now, with those of its last build."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mkgen.database.session import Session
from mkgen.model.relation_name import RelationName
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.file_input import FileInput
from mkgen.refresh.inputs import TrackedInput
from mkgen.refresh.name_resolution import Resolutions
from mkgen.refresh.plan import ChangedKeys, RefreshPlan, find_nested_sources
from mkgen.refresh.query_template import Operator, TableScan
from mkgen.refresh.table_input import TableInput
from mkgen.refresh.workspace import Workspace
from mkgen.staleness.input_collector import InputCollector, InputDepth
from mkgen.state.inputs import Inputs
from mkgen.state.refresh_record import RefreshRecord
from mkgen.state.stable_digest import compute_stable_digest
lazy from mkgen.refresh.analysis.sql_text import SqlText

type QueryTexts = dict[RelationName | None, str]  # by view; None is the model's own


class QueryInputs(NamedTuple):
    tracked: dict[str, TrackedInput]  # by input id
    record: RefreshRecord  # has the definition and the state of the inputs
    is_test: bool  # the query returned no rows, and it only matters whether it still does

    @property
    def index_names(self) -> tuple[str, ...]:
        return tuple(i.name for tracked in self.tracked.values() for i in tracked.indexes.values())

    def declare_indexes(self, plan: RefreshPlan) -> None:
        for input_id, tracked in self.tracked.items():
            sources = plan.inputs[input_id].key_sources
            for changed in find_nested_sources(sources, ChangedKeys):
                tracked.add_index(*changed, is_output=changed in sources and not self.is_test)


def list_query_texts(sql: str, resolutions: Resolutions) -> QueryTexts:
    views = filter(None, resolutions.values())
    return {None: sql, **{name: text for name, text in views if text is not None}}


def compare_inputs(
    workspace: Workspace,
    root: Operator,
    resolutions: Resolutions,
    files: dict[str, FileInput],
    old: RefreshRecord,
) -> QueryInputs:
    """Raises `UnprovenError` if no change could be refreshed."""
    context = workspace.context
    texts = list_query_texts(context.compiled.sql, resolutions)
    other_inputs = _collect_other_inputs(context.session, texts)
    table_scans = defaultdict[str, list[TableScan]](list)
    for scan in root.scans:
        if isinstance(scan, TableScan):
            table_scans[scan.input_id].append(scan)
    tables = {
        key: TableInput(workspace, scans, old.table_digests.get(key))
        for key, scans in table_scans.items()
    }
    inputs: dict[str, TrackedInput] = {**tables, **files}
    definition = compute_stable_digest(
        [(view, context.database.analyze_sql(sql).digest) for view, sql in texts.items()],
        [(scan.input_id, inputs[scan.input_id].definition) for scan in root.scans],
        other_inputs,
    )
    record = RefreshRecord(
        definition,
        table_digests={key: table.digest for key, table in tables.items()},
        file_sets={input_id: file_set.record for input_id, file_set in files.items()},
    )
    return QueryInputs(inputs, record, context.node.resource_type == "test")


def _collect_other_inputs(session: Session, texts: QueryTexts) -> Inputs:
    """Return the digests of the functions, the types and the date that `texts` use."""
    collector = InputCollector(session, InputDepth.ROWS)
    for view, sql in texts.items():
        analysis = session.database.analyze_sql(sql)
        collector.add_query(analysis._replace(relations={}, files=()))
        collector.add_types(sql)
        if call := next(_iterate_unproven_calls(session, collector, analysis.unknown_calls), None):
            name, construct = call
            text = SqlText(sql, analysis, session.connection.dialect, view)
            raise UnprovenError(construct, text, text.find_call(name))
    return collector.inputs


def _iterate_unproven_calls(
    session: Session, collector: InputCollector, function_names: frozenset[str]
) -> Iterator[tuple[str, str]]:
    """Yield the name of each function with the construct to report."""
    if volatility := collector.volatility:
        yield volatility.function_name or "", f"SQL that {volatility.description}"
    for name in sorted(function_names):
        if not _is_row_local_macro(session, name):
            yield name, f"the body of the macro {name}()"


def _is_row_local_macro(session: Session, name: str) -> bool:
    """True for a built-in function too. Aggregates are detected elsewhere."""
    names = [name]
    for function in filter(None, map(session.find_function, names)):
        if function.body:
            analysis = session.database.analyze_sql(function.body)
            tokens = session.connection.dialect.tokenize(function.body)
            reads_rows = analysis.relations or analysis.files or analysis.depends_on_order
            if reads_rows or any(
                token.lower() in ("over", "collate", "unnest") for token, _ in tokens
            ):
                return False
            names += analysis.unknown_calls.difference(names)
    return True
