"""The pure functions that decide whether a node runs. A build and `why` both call them."""

from enum import Enum, auto, unique
from typing import NamedTuple

from mkgen.model.node_config import RerunPolicy
from mkgen.state import inputs
from mkgen.state.build_record import BuildRecord, RecordState
from mkgen.state.inputs import COLUMNS_READ_KEY, InputChange, Inputs, InputScope, diff_inputs

_DATA_KINDS = {inputs.InputKind.RELATION, inputs.InputKind.FILE}


class Action(Enum):
    SKIP = auto()
    RUN = auto()
    RUN_HOOKS = auto()  # the rows are loaded; only hooks, comments and grants are due
    RUN_IF_ABSENT = auto()  # append the batch unless the table already contains its rows
    FAIL = auto()


@unique
class Cause(Enum):
    """A value is the display text of a decision that has no `changes` and no `detail`."""

    UP_TO_DATE = "its inputs are unchanged"
    FULL_REFRESH = "a full refresh was requested"
    FORCED = "a rerun was requested"
    FIRST_RUN = "first run"
    NO_RECORD = "its relation has no build record"
    RELATION_MISSING = "its relation is missing"
    VIEW_MISSING = "its view is missing"
    OUTPUT_MODIFIED = "its relation was modified outside its build"
    INPUTS_CHANGED = "its inputs changed"
    ORIGIN_CHANGED = "an origin of its batch changed"
    MATERIALIZATION_CHANGED = "its config changed"
    VOLATILE = "is volatile"
    ALWAYS_RERUN = "is set to rerun always"
    INVALIDATED = "its record was invalidated"
    INTERRUPTED = "its last run did not finish"
    INTERRUPTED_AFTER_WRITE = "a run was interrupted after it had modified the table"
    NOT_CONVERGED = "another run may load more rows"
    ORDER_REQUIRED = "a reader depends on the order of its rows, which a refresh has changed"
    TEST_FAILED = "its last run failed"
    FAILING_ROWS_MISSING = "the file of its failing rows is missing"


class OutputState(Enum):
    INTACT = auto()
    MODIFIED = auto()  # it differs from the record's `output_digest`
    MISSING = auto()  # the relation does not exist, or has another type
    VIEW_MISSING = auto()  # the rows are in files, and only the view over them was dropped


class Decision(NamedTuple):
    action: Action
    cause: Cause
    changes: tuple[InputChange, ...] = ()
    detail: str = ""  # for display: what is volatile, or which origin changed

    @property
    def has_only_data_changes(self) -> bool:
        """A change of a view's definition counts as one of its data."""
        kinds = {change.key.kind for change in self.changes}
        return self.cause is Cause.INPUTS_CHANGED and kinds <= _DATA_KINDS


class NodeState(NamedTuple):
    """A node as it is now."""

    inputs: Inputs
    output: OutputState = OutputState.INTACT
    forced_cause: Cause | None = None
    rerun_policy: RerunPolicy | None = None
    volatility: str | None = None  # why its query may give other rows on equal inputs
    hook_volatility: str | None = None  # why its hooks must run every time
    is_non_idempotent_append: bool = False  # a second run on equal inputs would duplicate rows
    changed_origin: str | None = None  # see `mkgen.build.batch_origins`
    has_unrecorded_writers: bool = False  # see `RecordStorage.has_sibling_tables`


def decide_rebuild(state: NodeState, record: BuildRecord | None) -> Decision:
    if state.forced_cause:
        return Decision(Action.RUN, state.forced_cause)
    if state.output is OutputState.MISSING:
        return Decision(Action.RUN, Cause.RELATION_MISSING if record else Cause.FIRST_RUN)
    if record and record.state is RecordState.WRITE_PENDING:
        if state.output is OutputState.MODIFIED:
            return Decision(Action.FAIL, Cause.INTERRUPTED_AFTER_WRITE)
        return Decision(Action.RUN, Cause.INTERRUPTED)
    if state.rerun_policy is RerunPolicy.ALWAYS:
        return Decision(Action.RUN, Cause.ALWAYS_RERUN)
    ignores_volatility = state.rerun_policy is RerunPolicy.ON_CHANGE
    if state.volatility and not ignores_volatility:
        return Decision(Action.RUN, Cause.VOLATILE, detail=state.volatility)
    if record is None:
        action = Action.RUN_IF_ABSENT if state.is_non_idempotent_append else Action.RUN
        return Decision(action, Cause.NO_RECORD)
    if record.invalidation_reason:
        return Decision(Action.RUN, Cause.INVALIDATED, detail=record.invalidation_reason)
    decision = _compare_record(state, record, ignores_volatility)
    if not state.is_non_idempotent_append:
        return decision
    if not state.changed_origin:
        decision = _restrict_append(decision, state, record)
    may_be_loaded = state.has_unrecorded_writers and state.output is OutputState.MODIFIED
    if may_be_loaded and decision.action is Action.RUN:
        return decision._replace(action=Action.RUN_IF_ABSENT)
    return decision


def _compare_record(state: NodeState, record: BuildRecord, ignores_volatility: bool) -> Decision:
    """Decide for a node that is safe to run twice."""
    changes = diff_inputs(record.inputs, state.inputs)
    if changes := tuple(change for change in changes if change.key != COLUMNS_READ_KEY):
        return Decision(Action.RUN, Cause.INPUTS_CHANGED, changes)
    if state.changed_origin:
        return Decision(Action.RUN, Cause.ORIGIN_CHANGED, detail=f"{state.changed_origin} changed")
    if not ignores_volatility and (volatility := record.hook_volatility or state.hook_volatility):
        return Decision(Action.RUN, Cause.VOLATILE, detail=volatility)
    if state.output is OutputState.MODIFIED and not state.is_non_idempotent_append:
        return Decision(Action.RUN, Cause.OUTPUT_MODIFIED)
    if record.state is RecordState.HOOKS_PENDING:
        return Decision(Action.RUN, Cause.INTERRUPTED)
    if not record.has_converged:
        return Decision(Action.RUN, Cause.NOT_CONVERGED)
    if state.output is OutputState.VIEW_MISSING:
        return Decision(Action.RUN, Cause.VIEW_MISSING)
    return Decision(Action.SKIP, Cause.UP_TO_DATE)


def _restrict_append(decision: Decision, state: NodeState, record: BuildRecord) -> Decision:
    """Weaken `decision` so that a batch which may be in the table is not appended again."""
    if inputs.CONFIG_KEY in record.inputs:  # only other kinds of build record this input
        return Decision(Action.RUN_IF_ABSENT, Cause.MATERIALIZATION_CHANGED)
    if not record.has_converged:
        return decision._replace(action=Action.RUN_IF_ABSENT)
    changed_keys = {change.key for change in decision.changes}
    if all(key.is_post_load for key in changed_keys):
        is_due = decision.action is Action.RUN
        return decision._replace(action=Action.RUN_HOOKS) if is_due else decision
    has_same_columns = record.inputs.get(COLUMNS_READ_KEY) == state.inputs.get(COLUMNS_READ_KEY)
    is_comparable = has_same_columns or inputs.SQL_KEY in changed_keys
    return decision if is_comparable else decision._replace(action=Action.RUN_IF_ABSENT)


def decide_load(
    action: Action, state: NodeState, record: BuildRecord | None, post_hooks_modify_input: bool
) -> Action:
    """Revise an append's `action` now that its pre-hooks, which may stage a batch, have run.

    `state.output` is MODIFIED if the pre-hooks modified the table.
    """
    if action is Action.RUN_HOOKS and record:
        has_new_batch = any(
            not (key.is_post_load or key.scope is InputScope.CONSUMED or key == COLUMNS_READ_KEY)
            for key, _, _ in diff_inputs(record.inputs, state.inputs)
        )
        if has_new_batch or state.volatility or state.changed_origin:
            return Action.RUN
        return Action.RUN_IF_ABSENT if state.output is OutputState.MODIFIED else action
    # Whichever tool loaded the last batch also ran the hooks that consume it, so this one is new.
    is_consumed = any(key.scope is InputScope.CONSUMED for key in state.inputs)
    return Action.RUN if is_consumed or post_hooks_modify_input else action
