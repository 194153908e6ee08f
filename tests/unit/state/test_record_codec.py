"""The stored form of records, and the digests in them, which users' databases depend on."""

import datetime
import json
import random
from typing import NamedTuple

import pytest

from mkgen.engines.catalog import Function
from mkgen.model.relation_name import RelationType
from mkgen.model.results import NodeStatus
from mkgen.state.build_record import (
    BatchOrigin,
    BuildRecord,
    DefinitionDigests,
    HookDependencies,
    Owner,
    PendingWrite,
    RecordState,
)
from mkgen.state.inputs import FOREIGN_KEYS_KEY, SQL_KEY, InputKey, InputKind, InputScope
from mkgen.state.record_codec import FORMAT_VERSION, decode_record, encode_record
from mkgen.state.refresh_record import DeltaRecord, FileSetRecord, RefreshRecord
from mkgen.state.stable_digest import (
    compute_function_digest,
    compute_stable_digest,
    compute_view_digest,
)

NON_DEFAULT_FIELDS = {
    "state": RecordState.WRITE_PENDING,
    "written_at": 1.5,
    "output_digest": "a",
    "row_count": 0,
    "is_ordered": True,
    "view_sql": "select 'é'",
    "owner": Owner("shop", "dev", "main"),
    "is_stateful": True,
    "has_converged": False,
    "invalidation_reason": "a file changed",
    "hook_dependencies": HookDependencies(
        frozenset({("main", "t")}), *(frozenset({name}) for name in HookDependencies._fields[1:])
    ),
    "hook_volatility": "calls now()",
    "definition": DefinitionDigests("a", "b"),
    "upstream_definition": DefinitionDigests("c", "d"),
    "has_mixed_definitions": True,
    "origins": {"raw/*.csv": BatchOrigin("a", "b", "c", "d")},
    "pending_write": PendingWrite({SQL_KEY: "a"}, "b", is_replacement=True),
    "output_files": {"lake": ["a.parquet"]},
    "pending_files": ("a.parquet",),
    "message": "1 failing row",
    "status": NodeStatus.WARN,
    "failure_count": 0,
    "rejected_key": "shop.main.t",
    "overloads": {"main.scale(integer)": "digest"},
    "is_reordered": True,
    "refresh": RefreshRecord(
        "definition",
        key=("day",),
        table_digests={"shop.main.t": "a"},
        file_sets={"reader": FileSetRecord((1, 2), "a", (("day", "DATE"),), "b")},
        indexes=("refresh_index_a",),
        deltas=(DeltaRecord("refresh_delta_a", "a", "b", 3),),
        rebuild_seconds=2.5,
        refresh_seconds=0.5,
        refresh_count=4,
        retry_row_count=5,
        large_change_count=6,
        obstacles={"t": "LIMIT"},
        fallback_reason="its hooks",
    ),
    "has_format_1_inputs": True,
}
NAMES = ["", "shop.main.t", "the file a.main.t", "for a hook, b", "c:/d:e", "its SQL", "é\n'\""]
DIGESTS = ["a", False, {"": "a", "id": "1f INTEGER"}, ["a", {"": "b"}], []]


@pytest.mark.parametrize("seed", range(5))
def test_random_record_survives_a_round_trip(seed):
    assert {"key", "node_id", "inputs", *NON_DEFAULT_FIELDS} == set(BuildRecord._fields)
    choose = (generator := random.Random(seed)).choice
    for _ in range(50):
        keys = [
            InputKey(choose(list(InputKind)), choose(NAMES), choose(list(InputScope)))
            for _ in range(generator.randrange(5))
        ]
        fields = {
            name: value for name, value in NON_DEFAULT_FIELDS.items() if choose([True, False])
        }
        record = BuildRecord("key", "id", {key: choose(DIGESTS) for key in keys}, **fields)
        assert decode_record("key", FORMAT_VERSION, encode_record(record)) == record


def test_stored_names_do_not_follow_python_names():
    record = BuildRecord("key", "id", {SQL_KEY: "a"}, RecordState.HOOKS_PENDING, is_stateful=True)
    expected = {
        "node": "id",
        "inputs": {"query:sql:": "a"},
        "state": "finishing",
        "keeps_history": True,
    }
    assert json.loads(encode_record(record)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("its SQL", SQL_KEY),
        ("its foreign keys", FOREIGN_KEYS_KEY),
        ("shop.main.t", (InputKind.RELATION, "shop.main.t", InputScope.QUERY)),
        ("for a hook, shop.main.t", (InputKind.RELATION, "shop.main.t", InputScope.HOOK)),
        ("the file raw/a b.csv", (InputKind.FILE, "raw/a b.csv", InputScope.QUERY)),
        ("the file for a hook, a.csv", (InputKind.FILE, "a.csv", InputScope.HOOK)),
        ("the file its output a.csv", (InputKind.FILE, "a.csv", InputScope.OUTPUT)),
        ("for a hook, the var region", (InputKind.VARIABLE, "region", InputScope.HOOK)),
    ],
)
def test_format_1_input_key_is_decoded(text, expected):
    record = decode_record("key", 1, json.dumps({"node": "id", "inputs": {text: "a"}}))
    assert (record.inputs, record.has_format_1_inputs) == ({expected: "a"}, True)


def test_format_1_pending_replacement_is_decoded():
    outcome = {
        "inputs": {"its SQL": "a"},
        "output": "b",
        "logic": [],
        "drifted": False,
        "settled": False,
    }
    content = json.dumps({"node": "id", "inputs": {}, "state": "intended", "outcome": outcome})
    assert decode_record("key", 1, content).pending_write == ({SQL_KEY: "a"}, "b", True)


def test_digests_equal_those_that_release_0_1_0_computed():
    values = ("it's é\n", [1, 2.5, None, True], {"k": ("x",)}, (), datetime.date(2024, 1, 2))
    view_inputs = {
        InputKey(InputKind.VIEW_SQL): "a",
        InputKey(InputKind.RELATION, "shop.main.t"): {"": "b", "id": "1f INTEGER"},
        InputKey(InputKind.FILE, "a.csv"): "c",
        InputKey(InputKind.DATE): "2024-01-02",
    }
    function = Function(False, "select x + 1", "f(x)")
    assert compute_stable_digest(*values) == "5453d9115b2bdccdcdc065ae0c82239d"
    assert compute_view_digest(view_inputs) == "c27190da6d771cfc16449ff9fe80f20c"
    assert (
        compute_function_digest(function, {InputKey(InputKind.FUNCTION, "g"): "d"})
        == "1bc4608c5762fdd330384aac70151cc6"
    )


def test_class_and_field_names_do_not_reach_a_digest():
    class Pair(NamedTuple):
        first: str
        second: int

    assert compute_stable_digest(Pair(RelationType.VIEW, 1)) == compute_stable_digest(("view", 1))
