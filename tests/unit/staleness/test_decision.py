"""`decide_rebuild` and `decide_load` as tables of cases, and the display text of a decision."""

import itertools

import pytest

from mkgen.model.node_config import RerunPolicy
from mkgen.staleness.decision import (
    Action,
    Cause,
    Decision,
    NodeState,
    OutputState,
    decide_load,
    decide_rebuild,
)
from mkgen.staleness.reasons import format_reason
from mkgen.state.build_record import BuildRecord, RecordState
from mkgen.state.inputs import (
    COLUMNS_READ_KEY,
    CONFIG_KEY,
    SQL_KEY,
    InputChange,
    InputKey,
    InputKind,
    InputScope,
)

ORDERS = InputKey(InputKind.RELATION, "shop.main.orders")
HOOK_TABLE = InputKey(InputKind.RELATION, "shop.main.rates", InputScope.HOOK)
CONSUMED_TABLE = InputKey(InputKind.RELATION, "shop.main.queue", InputScope.CONSUMED)
GRANTS = InputKey(InputKind.GRANTS)
TABLE_INPUTS = {SQL_KEY: "a", CONFIG_KEY: "a", ORDERS: "a", HOOK_TABLE: "a", GRANTS: "a"}
APPEND_INPUTS = {SQL_KEY: "a", COLUMNS_READ_KEY: "a", ORDERS: "a", HOOK_TABLE: "a", GRANTS: "a"}

MISSING, MODIFIED = {"output": OutputState.MISSING}, {"output": OutputState.MODIFIED}
VOLATILE, VOLATILE_HOOK = {"volatility": "calls now()"}, {"hook_volatility": "has a volatile hook"}
ALWAYS, ON_CHANGE = (
    {"rerun_policy": policy} for policy in (RerunPolicy.ALWAYS, RerunPolicy.ON_CHANGE)
)
HOOKS_PENDING, WRITE_PENDING = (
    {"state": RecordState.HOOKS_PENDING},
    {"state": RecordState.WRITE_PENDING},
)
NOT_CONVERGED = {"has_converged": False}
FORCED = {"forced_cause": Cause.FORCED}
RUN, SKIP, RUN_HOOKS, RUN_IF_ABSENT = (
    Action.RUN,
    Action.SKIP,
    Action.RUN_HOOKS,
    Action.RUN_IF_ABSENT,
)

# Each case has the changed keys, the fields of the state and of the record, and the decision.
SHARED_CASES = {
    "unchanged": ([], {}, {}, SKIP, Cause.UP_TO_DATE),
    "forced": ([], FORCED, {}, RUN, Cause.FORCED),
    "forced after interrupted write": ([], FORCED | MODIFIED, WRITE_PENDING, RUN, Cause.FORCED),
    "first run": ([], MISSING, None, RUN, Cause.FIRST_RUN),
    "dropped": ([], MISSING, {}, RUN, Cause.RELATION_MISSING),
    "SQL changed": ([SQL_KEY], {}, {}, RUN, Cause.INPUTS_CHANGED),
    "data changed": ([ORDERS], {}, {}, RUN, Cause.INPUTS_CHANGED),
    "volatile": ([], VOLATILE, {}, RUN, Cause.VOLATILE),
    "volatile without record": ([], VOLATILE, None, RUN, Cause.VOLATILE),
    "volatile under on_change": ([], VOLATILE | ON_CHANGE, {}, SKIP, Cause.UP_TO_DATE),
    "volatile hook under on_change": ([], ON_CHANGE, VOLATILE_HOOK, SKIP, Cause.UP_TO_DATE),
    "changed under on_change": ([ORDERS], VOLATILE | ON_CHANGE, {}, RUN, Cause.INPUTS_CHANGED),
    "always": ([], ALWAYS, {}, RUN, Cause.ALWAYS_RERUN),
    "invalidated": ([], {}, {"invalidation_reason": "a file changed"}, RUN, Cause.INVALIDATED),
    "write not applied": ([], {}, WRITE_PENDING, RUN, Cause.INTERRUPTED),
    "write partly applied": (
        [],
        MODIFIED | ALWAYS,
        WRITE_PENDING,
        Action.FAIL,
        Cause.INTERRUPTED_AFTER_WRITE,
    ),
}
TABLE_CASES = SHARED_CASES | {
    "no record": ([], {}, None, RUN, Cause.NO_RECORD),
    "modified": ([], MODIFIED, {}, RUN, Cause.OUTPUT_MODIFIED),
    "hook input changed": ([HOOK_TABLE], {}, {}, RUN, Cause.INPUTS_CHANGED),
    "volatile hook": ([], VOLATILE_HOOK, {}, RUN, Cause.VOLATILE),
    "volatile hook in last run": ([], {}, VOLATILE_HOOK, RUN, Cause.VOLATILE),
    "hooks interrupted": ([], {}, HOOKS_PENDING, RUN, Cause.INTERRUPTED),
    "not converged": ([], {}, NOT_CONVERGED, RUN, Cause.NOT_CONVERGED),
}
APPEND_CASES = SHARED_CASES | {
    "no record": ([], {}, None, RUN_IF_ABSENT, Cause.NO_RECORD),
    "modified": ([], MODIFIED, {}, SKIP, Cause.UP_TO_DATE),
    "hook input changed": ([HOOK_TABLE, GRANTS], {}, {}, RUN_HOOKS, Cause.INPUTS_CHANGED),
    "hook input and data changed": ([HOOK_TABLE, ORDERS], {}, {}, RUN, Cause.INPUTS_CHANGED),
    "consumed table changed": ([CONSUMED_TABLE], {}, {}, RUN, Cause.INPUTS_CHANGED),
    "volatile hook": ([], VOLATILE_HOOK, {}, RUN_HOOKS, Cause.VOLATILE),
    "hooks interrupted": ([], {}, HOOKS_PENDING, RUN_HOOKS, Cause.INTERRUPTED),
    "not converged": ([ORDERS], {}, NOT_CONVERGED, RUN_IF_ABSENT, Cause.INPUTS_CHANGED),
    "view dropped": ([], {"output": OutputState.VIEW_MISSING}, {}, RUN_HOOKS, Cause.VIEW_MISSING),
    "origin changed": ([], {"changed_origin": "raw.csv"}, {}, RUN, Cause.ORIGIN_CHANGED),
    "was a table": ([], {}, {"inputs": TABLE_INPUTS}, RUN_IF_ABSENT, Cause.MATERIALIZATION_CHANGED),
    "only analysis changed": ([COLUMNS_READ_KEY], {}, {}, SKIP, Cause.UP_TO_DATE),
    "digests not comparable": (
        [COLUMNS_READ_KEY, ORDERS],
        {},
        {},
        RUN_IF_ABSENT,
        Cause.INPUTS_CHANGED,
    ),
    "SQL reads other columns": (
        [COLUMNS_READ_KEY, ORDERS, SQL_KEY],
        {},
        {},
        RUN,
        Cause.INPUTS_CHANGED,
    ),
}


def create_arguments(inputs, changed_keys, state_fields, record_fields):
    state = NodeState(inputs | dict.fromkeys(changed_keys, "b"), **state_fields)
    state = state._replace(is_non_idempotent_append=inputs is APPEND_INPUTS)
    record = BuildRecord("shop.main.m", "model.shop.m", inputs)
    return state, None if record_fields is None else record._replace(**record_fields)


@pytest.mark.parametrize("name", TABLE_CASES)
def test_decision_for_a_table(name):
    *arguments, action, cause = TABLE_CASES[name]
    assert decide_rebuild(*create_arguments(TABLE_INPUTS, *arguments))[:2] == (action, cause)


@pytest.mark.parametrize("name", APPEND_CASES)
def test_decision_for_a_non_idempotent_append(name):
    *arguments, action, cause = APPEND_CASES[name]
    assert decide_rebuild(*create_arguments(APPEND_INPUTS, *arguments))[:2] == (action, cause)


def test_decision_keeps_the_old_and_new_digest_of_each_change():
    decision = decide_rebuild(*create_arguments(TABLE_INPUTS, [ORDERS, CONSUMED_TABLE], {}, {}))
    assert decision.changes == ((ORDERS, "a", "b"), (CONSUMED_TABLE, None, "b"))


def test_changed_data_is_never_skipped():
    state_options = [{}, MODIFIED, VOLATILE, VOLATILE_HOOK, ON_CHANGE]
    record_options = [{}, HOOKS_PENDING, WRITE_PENDING, NOT_CONVERGED]
    for inputs, first, second, record_fields in itertools.product(
        [TABLE_INPUTS, APPEND_INPUTS], state_options, state_options, record_options
    ):
        decision = decide_rebuild(
            *create_arguments(inputs, [ORDERS], first | second, record_fields)
        )
        assert decision.action not in (SKIP, RUN_HOOKS)


@pytest.mark.parametrize(
    ("action", "changed_keys", "state_fields", "post_hooks_modify_input", "expected"),
    [
        (RUN_HOOKS, [HOOK_TABLE, CONSUMED_TABLE], {}, False, RUN_HOOKS),
        (RUN_HOOKS, [ORDERS], {}, False, RUN),
        (RUN_HOOKS, [], VOLATILE, False, RUN),
        (RUN_HOOKS, [], {"changed_origin": "raw.csv"}, False, RUN),
        (RUN_HOOKS, [], MODIFIED, False, RUN_IF_ABSENT),
        (RUN_IF_ABSENT, [], {}, False, RUN_IF_ABSENT),
        (RUN_IF_ABSENT, [], {}, True, RUN),
        (RUN_IF_ABSENT, [CONSUMED_TABLE], {}, False, RUN),
    ],
)
def test_load_decision_after_pre_hooks(
    action, changed_keys, state_fields, post_hooks_modify_input, expected
):
    state, record = create_arguments(APPEND_INPUTS, changed_keys, state_fields, {})
    assert decide_load(action, state, record, post_hooks_modify_input) is expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([(ORDERS, "a", "b")], "orders changed"),
        (
            [(ORDERS, {"": "a", "id": "1", "tax": "1"}, {"": "b", "id": "1", "tax": "2"})],
            "orders.tax changed",
        ),
        ([(ORDERS, None, "b"), (CONFIG_KEY, "a", None)], "orders is new, its config was removed"),
        ([(SQL_KEY, "a", "b"), (ORDERS, None, "b")], "its SQL changed"),
        ([(HOOK_TABLE, "a", "b")], "for a hook, rates changed"),
        ([(HOOK_TABLE, "a", "b"), (CONFIG_KEY, "a", "b")], "its config changed"),
        (
            [(InputKey(InputKind.FILE, name), "a", "b") for name in "vwxyz"],
            "v changed, w changed, x changed and 2 more",
        ),
        ([(InputKey(InputKind.FILE, "its SQL {0}.csv"), "a", "b")], "its SQL {0}.csv changed"),
    ],
)
def test_reason_names_the_changes(changes, expected):
    changes = tuple(itertools.starmap(InputChange, changes))
    assert format_reason(Decision(RUN, Cause.INPUTS_CHANGED, changes)) == expected


@pytest.mark.parametrize("cause", sorted(set(Cause) - {Cause.INPUTS_CHANGED}, key=str))
def test_every_cause_has_a_reason(cause):
    assert format_reason(Decision(RUN, cause, detail="raw.csv"))
