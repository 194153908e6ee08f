"""Caches refresh plans. Importing sqlglot and parsing take longer than a small refresh does."""

from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.file_input import FileInput
from mkgen.refresh.name_resolution import resolve_name
from mkgen.refresh.plan import RefreshPlan
from mkgen.refresh.query_inputs import QueryInputs, compare_inputs, list_query_texts
from mkgen.refresh.query_template import FileScan
from mkgen.refresh.workspace import Workspace
from mkgen.state.refresh_record import RefreshRecord
from mkgen.state.stable_digest import compute_stable_digest
lazy from mkgen.refresh.model_analysis import analyze_model, create_plan

_CACHE_KIND = "refresh plan"


def load_plan(workspace: Workspace, old: RefreshRecord) -> tuple[RefreshPlan, QueryInputs]:
    """Raises `UnprovenError` unless only the rows of the inputs have changed since `old`."""
    context = workspace.context
    key = _compute_cache_key(workspace, old)
    plan: RefreshPlan | None = context.database.parse_cache.get_value(_CACHE_KIND, key)
    if plan and all(resolve_name(context.session, *n) == r for n, r in plan.resolutions.items()):
        files = _list_file_inputs(workspace, plan, old)
        inputs = compare_inputs(workspace, plan.root, plan.resolutions, files, old)
        _check_definition(inputs, old)
        return plan, inputs
    analysis = analyze_model(workspace, old)
    _check_definition(analysis.inputs, old)
    plan = create_plan(workspace, analysis, old.key)
    store_plan(workspace, old, plan)
    return plan, analysis.inputs


def store_plan(workspace: Workspace, record: RefreshRecord, plan: RefreshPlan) -> None:
    context = workspace.context
    texts = list_query_texts(context.compiled.sql, plan.resolutions).values()
    key = _compute_cache_key(workspace, record)
    context.database.parse_cache.store_value(_CACHE_KIND, key, plan, "\n".join(texts))


def _compute_cache_key(workspace: Workspace, record: RefreshRecord) -> str:
    """The definition covers the inputs' schemas, and the functions and types that are used."""
    node, database = workspace.context.node, workspace.context.database
    query = node.unique_id, node.path, node.code, workspace.context.compiled.sql
    settings = database.settings, database.session_settings
    return compute_stable_digest(query, settings, record.definition, record.key)


def _list_file_inputs(
    workspace: Workspace, plan: RefreshPlan, old: RefreshRecord
) -> dict[str, FileInput]:
    readers = {scan.input_id: scan.reader for scan in plan.root.scans if isinstance(scan, FileScan)}
    return {i: FileInput(workspace, reader, old.file_sets.get(i)) for i, reader in readers.items()}


def _check_definition(inputs: QueryInputs, old: RefreshRecord) -> None:
    if inputs.record.definition != old.definition:
        raise UnprovenError("a change of a view, a function, the date or an input's types")
