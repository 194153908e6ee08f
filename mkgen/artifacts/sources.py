"""sources.json: the age of each source's newest row, and its freshness status."""

import time
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum, auto
from typing import NamedTuple, cast

from mkgen.artifacts.common import build_metadata, build_timing, format_json
from mkgen.artifacts.secrets import redact_values
from mkgen.cache.files import write_atomically
from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict, Node
from mkgen.model.timestamps import parse_timestamp
from mkgen.render.coercion import FRESHNESS

PERIODS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1), "day": timedelta(days=1)}
NEVER_LOADED = datetime(1, 1, 1, tzinfo=UTC)  # dbt's `max_loaded_at` for an empty source


class FreshnessStatus(StrEnum):
    PASS = auto()
    WARN = auto()
    ERROR = auto()
    RUNTIME_ERROR = "runtime error"


class FreshnessResult(NamedTuple):
    node: Node
    status: FreshnessStatus
    loaded_at: datetime
    age: timedelta
    start_time: float
    duration: float


class FreshnessError(NamedTuple):
    node: Node
    message: str
    status: FreshnessStatus = FreshnessStatus.RUNTIME_ERROR


def get_criteria(node: Node) -> JsonDict:
    return cast(JsonDict, FRESHNESS(node.properties["freshness"]))


def get_age_limits(node: Node) -> dict[FreshnessStatus, timedelta]:
    """Return the ages above which `node` has the status ERROR or WARN, in that order."""
    limits = {}
    for status in (FreshnessStatus.ERROR, FreshnessStatus.WARN):
        threshold = get_criteria(node)[f"{status}_after"] or {}
        count, period = threshold.get("count"), threshold.get("period")
        if period in PERIODS and str(count).isdecimal():
            limits[status] = int(str(count)) * PERIODS[period]
        elif count is not None or period is not None:
            message = f"`{status}_after` of {node.label} requires an integer `count` and a `period`"
            hint = "write it as {count: 12, period: hour}; a period is minute, hour or day"
            raise MkgenError(message, path=node.path, hint=hint)
    return limits


def evaluate_freshness(
    node: Node, max_loaded_at: object, snapshotted_at: object, start_time: float
) -> FreshnessResult:
    loaded_at = NEVER_LOADED if max_loaded_at is None else _convert_to_utc(max_loaded_at)
    age = _convert_to_utc(snapshotted_at) - loaded_at
    exceeded = (status for status, max_age in get_age_limits(node).items() if age > max_age)
    status = next(exceeded, FreshnessStatus.PASS)
    return FreshnessResult(node, status, loaded_at, age, start_time, time.time() - start_time)


def write_sources(
    path: str, results: Iterable[FreshnessResult | FreshnessError], duration: float, run_id: str
) -> None:
    metadata = build_metadata("sources/v3", run_id)
    entries = list(map(_build_entry, results))
    content = {"metadata": metadata, "results": entries, "elapsed_time": duration}
    write_atomically(path, format_json(content))


def _build_entry(result: FreshnessResult | FreshnessError) -> JsonDict:
    entry: JsonDict = {"unique_id": result.node.unique_id, "status": result.status}
    if isinstance(result, FreshnessError):
        return entry | {"error": result.message}
    return entry | {
        "max_loaded_at": result.loaded_at,
        "snapshotted_at": result.loaded_at + result.age,
        "max_loaded_at_time_ago_in_s": result.age.total_seconds(),
        "criteria": redact_values(get_criteria(result.node)),
        "adapter_response": {},
        "timing": build_timing(result.start_time, result.duration),
        "thread_id": "main",
        "execution_time": result.duration,
    }


def _convert_to_utc(value: object) -> datetime:
    if isinstance(value, date):
        return parse_timestamp(value).astimezone(UTC)
    hint = "cast it, as in `loaded_at_field: cast(loaded_at as timestamp)`"
    raise MkgenError(f"the load time must be a timestamp, got {type(value).__name__}", hint=hint)
