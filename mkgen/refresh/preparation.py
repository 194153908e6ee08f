"""Prepares a rebuilt table, or a test that has passed, for its first refresh."""

from typing import NamedTuple

from mkgen.context.node_context import NodeContext
from mkgen.engines.refresh_support import RefreshSupport
from mkgen.refresh.cost_model import MAX_SMALL_INPUT_ROWS
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.key_choice import choose_key
from mkgen.refresh.model_analysis import analyze_model, create_plan
from mkgen.refresh.plan import RefreshPlan
from mkgen.refresh.plan_cache import store_plan
from mkgen.refresh.query_inputs import QueryInputs
from mkgen.refresh.workspace import Workspace
from mkgen.state.refresh_record import RefreshRecord


class Preparation(NamedTuple):
    plan: RefreshPlan
    inputs: QueryInputs
    record: RefreshRecord


def prepare_refresh(
    context: NodeContext, support: RefreshSupport, defers_indexing: bool = False
) -> RefreshRecord:
    """Create the indexes. Raises `UnprovenError`.

    With `defers_indexing`, only small inputs are indexed.
    """
    workspace = Workspace(context, support)
    plan, inputs, record = plan_refresh(workspace, is_built=context.node.resource_type != "test")
    store_plan(workspace, record, plan)
    inputs.declare_indexes(plan)
    for tracked in inputs.tracked.values():
        if defers_indexing and tracked.size > MAX_SMALL_INPUT_ROWS:
            tracked.indexes.clear()
        tracked.create_indexes()
    return record._replace(indexes=inputs.index_names)


def plan_refresh(workspace: Workspace, is_built: bool) -> Preparation:
    """Choose the key, and write nothing. Raises `UnprovenError`.

    Without `is_built`, the table is not read, and a build may choose a more selective key.
    """
    context = workspace.context
    old = context.database.records.get(context.relation.key)
    # The old record only spares the inference of file types.
    analysis = analyze_model(workspace, old.refresh if old and old.refresh else RefreshRecord())
    query_schema = analysis.binder.get_schema(analysis.root)
    schema = context.session.get_schema(context.relation) if is_built else query_schema
    for name, data_type in schema:
        is_hashable = context.dialect.format_value_hash("", data_type)
        if name.lower() == workspace.support.row_id_column or not is_hashable:
            raise UnprovenError(f"the column {name}")
    inputs = analysis.inputs
    is_linear_test = (
        inputs.is_test
        and len(inputs.tracked) == 1
        and analysis.find_constant_branches(*inputs.tracked) is not None
    )
    key = () if is_linear_test else choose_key(workspace, analysis, schema, is_built)
    plan = create_plan(workspace, analysis, key)
    obstacles = {
        input_id: input_plan.key_obstacle
        for input_id, input_plan in plan.inputs.items()
        if input_plan.key_obstacle and input_plan.constant_branches is None
    }
    if len(obstacles) == len(plan.inputs):
        raise UnprovenError(next(iter(obstacles.values()), "SQL that reads no table or file"))
    labels = {scan.input_id: scan.label for scan in plan.root.scans}
    obstacles = {labels[input_id]: obstacle for input_id, obstacle in obstacles.items()}
    return Preparation(plan, inputs, inputs.record._replace(key=key, obstacles=obstacles))
