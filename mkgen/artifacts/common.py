"""The metadata, timing and JSON encoding that all artifacts share."""

import json
import time
import uuid
from datetime import UTC, date, datetime

from mkgen import __version__
from mkgen.model.node import JsonDict
from mkgen.render.values import DBT_VERSION


def build_metadata(schema: str, invocation_id: str | None = None) -> JsonDict:
    return {
        "dbt_schema_version": f"https://schemas.getdbt.com/dbt/{schema}.json",
        "dbt_version": DBT_VERSION,
        "generated_at": _format_timestamp(time.time()),
        "invocation_id": invocation_id or str(uuid.uuid4()),
        "env": {"mkgen_version": __version__},
    }


def build_timing(start_time: float, duration: float) -> list[dict[str, str]]:
    start, end = _format_timestamp(start_time), _format_timestamp(start_time + duration)
    return [{"name": "execute", "started_at": start, "completed_at": end}] if start_time else []


def format_json(content: object) -> str:
    """Encode the YAML and Jinja values that JSON lacks, such as dates and relations, as strings."""
    return json.dumps(content, skipkeys=True, default=_format_value)


def _format_value(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def _format_timestamp(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
