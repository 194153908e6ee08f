"""The stored form of a build record. No Python name reaches the database except through here."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from mkgen.model.results import NodeStatus
from mkgen.state import build_record
from mkgen.state.build_record import BatchOrigin, BuildRecord, HookDependencies, PendingWrite
from mkgen.state.format_1 import parse_format_1_key
from mkgen.state.inputs import InputKey, InputKind, Inputs, InputScope
from mkgen.state.refresh_record import DeltaRecord, FileSetRecord, RefreshRecord

FORMAT_VERSION = 2

# In the order of the fields of `HookDependencies`.
_DEPENDENCY_NAMES = (
    *("relations", "files", "calls", "written files", "consumed", "made", "replaced"),
    *("inspected", "vars", "env", "macros"),
)
# In the order of the fields of `RefreshRecord`.
_REFRESH_NAMES = (
    *("definition", "key", "tables", "files", "indexes", "deltas"),
    *(
        "rebuild seconds",
        "refresh seconds",
        "refreshes",
        "retry rows",
        "large changes",
        "obstacles",
        "fallback",
    ),
)
_DEFAULTS = [BuildRecord._field_defaults.get(name, ...) for name in BuildRecord._fields]


class _Field(NamedTuple):
    stored_name: str
    decode: Callable[[Any], Any] = lambda value: value
    encode: Callable[[Any], Any] = lambda value: value


def encode_record(record: BuildRecord) -> str:
    """Return JSON in `FORMAT_VERSION`, without the fields that have their default values."""
    content = {
        _FIELDS[name].stored_name: _FIELDS[name].encode(value)
        for name, value, default in zip(BuildRecord._fields, record, _DEFAULTS, strict=True)
        if value != default and name != "key"
    }
    return json.dumps(content, separators=(",", ":"))


def decode_record(key: str, format_version: int, content: str) -> BuildRecord:
    stored = json.loads(content)
    if format_version == 1:
        stored["format_1_inputs"] = True
        if stored.get("status"):  # a test's failing rows followed its summary
            stored["message"] = stored.get("message", "").partition("\n")[0]
        for parent in filter(None, (stored, stored.get("outcome"))):
            inputs = {parse_format_1_key(text): digest for text, digest in parent["inputs"].items()}
            parent["inputs"] = _encode_inputs(inputs)
    fields = {
        name: field.decode(stored[field.stored_name])
        for name, field in _FIELDS.items()
        if stored.get(field.stored_name) not in (None, [])
    }
    return BuildRecord(key, **fields)


def _encode_inputs(inputs: Inputs) -> dict[str, Any]:
    return {f"{key.scope}:{key.kind}:{key.name}": digest for key, digest in inputs.items()}


def _decode_inputs(stored: dict[str, Any]) -> Inputs:
    inputs: Inputs = {}
    for text, digest in stored.items():
        scope, kind, name = text.split(":", 2)
        inputs[InputKey(InputKind(kind), name, InputScope(scope))] = digest
    return inputs


def _encode_dependencies(dependencies: HookDependencies) -> dict[str, Any]:
    pairs = zip(_DEPENDENCY_NAMES, dependencies, strict=True)
    return {name: sorted(items) for name, items in pairs if items}


def _decode_dependencies(stored: dict[str, Any]) -> HookDependencies:
    relations, *others = (stored.get(name, ()) for name in _DEPENDENCY_NAMES)
    return HookDependencies(frozenset(map(tuple, relations)), *map(frozenset, others))


def _encode_pending_write(write: PendingWrite) -> dict[str, Any]:
    stored = {"inputs": _encode_inputs(write.inputs), "output": write.output_digest}
    return stored | {"settled": not write.is_replacement}


def _decode_pending_write(stored: dict[str, Any]) -> PendingWrite:
    is_replacement = not stored.get("settled", True)
    return PendingWrite(_decode_inputs(stored["inputs"]), stored["output"], is_replacement)


def _encode_refresh(refresh: RefreshRecord) -> dict[str, Any]:
    return dict(zip(_REFRESH_NAMES, refresh, strict=True))


def _decode_refresh(stored: dict[str, Any]) -> RefreshRecord:
    refresh = RefreshRecord(*(stored[name] for name in _REFRESH_NAMES))
    file_sets = {
        input_id: FileSetRecord(tuple(file_ids), sample, tuple(map(tuple, schema)), options)
        for input_id, (file_ids, sample, schema, options) in stored["files"].items()
    }
    deltas = tuple(map(DeltaRecord._make, stored["deltas"]))
    key, indexes = tuple(refresh.key), tuple(refresh.indexes)
    return refresh._replace(key=key, indexes=indexes, file_sets=file_sets, deltas=deltas)


_FIELDS = {
    "node_id": _Field("node"),
    "inputs": _Field("inputs", _decode_inputs, _encode_inputs),
    "state": _Field("state", build_record.RecordState),
    "written_at": _Field("at"),
    "output_digest": _Field("output"),
    "row_count": _Field("rows"),
    "is_ordered": _Field("ordered"),
    "view_sql": _Field("sql"),
    "owner": _Field("builder", build_record.Owner._make),
    "is_stateful": _Field("keeps_history"),
    "has_converged": _Field("settled"),
    "invalidation_reason": _Field("invalidated"),
    "hook_dependencies": _Field("observed", _decode_dependencies, _encode_dependencies),
    "hook_volatility": _Field("unprovable"),
    "definition": _Field("logic", build_record.DefinitionDigests._make),
    "upstream_definition": _Field("upstream_logic", build_record.DefinitionDigests._make),
    "has_mixed_definitions": _Field("drifted"),
    "origins": _Field("origins", lambda stored: {k: BatchOrigin(*v) for k, v in stored.items()}),
    "pending_write": _Field("outcome", _decode_pending_write, _encode_pending_write),
    "output_files": _Field("output_files"),
    "pending_files": _Field("pending_files", tuple),
    "message": _Field("message"),
    "status": _Field("status", NodeStatus),
    "failure_count": _Field("failures"),
    "rejected_key": _Field("rejected_key"),
    "is_reordered": _Field("reordered"),
    "refresh": _Field("refresh", _decode_refresh, _encode_refresh),
    "overloads": _Field("overloads"),
    "has_format_1_inputs": _Field("format_1_inputs"),
}
