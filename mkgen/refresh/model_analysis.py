"""Parses a model's query, and derives its refresh plan."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mkgen.engines.refresh_support import FileReader
from mkgen.refresh.analysis.affected_keys import AffectedKeyFinder
from mkgen.refresh.analysis.binder import Binder
from mkgen.refresh.analysis.key_routes import map_key_routes
from mkgen.refresh.analysis.linearity import find_constant_branches
from mkgen.refresh.analysis.operators import Select, Union
from mkgen.refresh.analysis.query_tree import QueryTreeBuilder
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.file_input import FileInput
from mkgen.refresh.name_resolution import Resolutions
from mkgen.refresh.obstacles import format_obstacle
from mkgen.refresh.plan import InputPlan, KeySource, MappedKeys, RefreshPlan, find_nested_sources
from mkgen.refresh.query_inputs import QueryInputs, compare_inputs
from mkgen.refresh.query_template import FileScan, Operator, format_empty_query
from mkgen.refresh.terms import Terms
from mkgen.refresh.workspace import Workspace
from mkgen.sql.dialect import Schema
from mkgen.state.refresh_record import RefreshRecord


class ModelAnalysis(NamedTuple):
    root: Operator
    resolutions: Resolutions
    binder: Binder
    inputs: QueryInputs

    @property
    def column_names(self) -> list[str]:
        return [name for name, _ in self.binder.get_schema(self.root)]

    def find_constant_branches(self, input_id: str) -> list[Operator] | None:
        return find_constant_branches(self.root, input_id, self.inputs.is_test)

    def get_key_terms(self, names: Sequence[str]) -> Terms:
        indexes = map(self.column_names.index, names)
        return tuple(self.binder.get_column_term(self.root, index) for index in indexes)

    def find_key_sources(self, names: Sequence[str], input_id: str) -> list[KeySource]:
        """Raises `UnprovenError`. Without `names`, it is the error that most columns have."""
        finder = AffectedKeyFinder(self.binder, input_id)
        if names:
            return finder.find_sources(self.root, self.get_key_terms(names))
        errors = []
        for name in self.column_names:
            try:
                finder.find_sources(self.root, self.get_key_terms([name]))
            except UnprovenError as error:
                errors.append(error)
        counts = Counter(error.construct for error in errors)
        default = UnprovenError("the types of its contract")
        raise max(errors, key=lambda error: counts[error.construct], default=default)


def analyze_model(workspace: Workspace, old: RefreshRecord) -> ModelAnalysis:
    """Compare the inputs with `old`. Raise `UnprovenError` if no change could be refreshed."""
    context = workspace.context
    files: dict[str, FileInput] = {}

    def describe_files(input_id: str, reader: FileReader) -> Schema:
        if input_id not in files:
            files[input_id] = FileInput(workspace, reader, old.file_sets.get(input_id))
        return files[input_id].record.schema

    builder = QueryTreeBuilder(context.session, workspace.support, describe_files)
    root = builder.build_tree(context.compiled.sql)
    if context.node.resource_type != "test":
        _check_unsorted(root)
    inputs = compare_inputs(workspace, root, builder.resolutions, files, old)
    file_scans = [scan for scan in root.scans if isinstance(scan, FileScan)]
    stubs: dict[Operator, str] = {
        s: format_empty_query(context.dialect, s.schema) for s in file_scans
    }
    binder = Binder(context.connection, workspace.support, stubs)
    if not binder.get_schema(root):
        raise UnprovenError("SQL that mkgen cannot rewrite")
    return ModelAnalysis(root, builder.resolutions, binder, inputs)


def create_plan(
    workspace: Workspace, analysis: ModelAnalysis, key_names: Sequence[str]
) -> RefreshPlan:
    key = analysis.get_key_terms(key_names)
    start_keys = [(analysis.root, key)] if key else []
    inputs = {}
    for input_id in analysis.inputs.tracked:
        sources, obstacle = [], ""
        try:
            sources = analysis.find_key_sources(key_names, input_id)
        except UnprovenError as error:
            obstacle = format_obstacle(workspace.context, error)
        inputs[input_id] = InputPlan(analysis.find_constant_branches(input_id), sources, obstacle)
        start_keys += [(m.operator, m.filter_key) for m in find_nested_sources(sources, MappedKeys)]
    routes = map_key_routes(analysis.binder, start_keys)
    schemas = {operator: analysis.binder.get_schema(operator) for operator, _ in routes}
    return RefreshPlan(analysis.root, analysis.resolutions, key, inputs, routes, schemas)


def _check_unsorted(operator: Operator) -> None:
    """A refresh appends rows, so it cannot preserve an ORDER BY that reaches the output."""
    if isinstance(operator, Select | Union):
        if order := operator.node.args.get("order"):
            raise UnprovenError("the final ORDER BY", operator.text, order)
        if isinstance(operator, Union) or (operator.is_row_local and len(operator.sources) == 1):
            for child in operator.children:
                _check_unsorted(child)
