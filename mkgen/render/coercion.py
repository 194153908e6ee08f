"""Coerces YAML, which allows omitted keys and shorthand, to the schema of dbt's manifest."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from mkgen.model.configs import get_entry_config, to_list
from mkgen.model.node import JsonDict

type Coercer = Callable[[Any], Any]


def to_record(plain_keys: str = "", shorthand_key: str = "", **coercers: Coercer) -> Coercer:
    """Coerce to a mapping with only these keys. A string is the value of `shorthand_key`."""
    keys = plain_keys.split()

    def coerce_value(value: Any) -> JsonDict | None:
        value = {shorthand_key: value} if shorthand_key and isinstance(value, str) else value
        if not isinstance(value, dict):
            return None
        fields = {key: value[key] for key in keys if value.get(key) is not None}
        return fields | {key: coerce(value.get(key)) for key, coerce in coercers.items()}

    return coerce_value


def to_list_of(coerce: Coercer) -> Coercer:
    return lambda value: [coerce(item) for item in to_list(value)]


def fill_empty(coerce: Coercer) -> Coercer:
    return lambda value: coerce(value or {})


def to_text(value: Any) -> str:
    return "" if value is None else str(value)


def to_optional_text(value: Any) -> str | None:
    return None if value is None else str(value)


def to_lowercase(value: Any) -> str:
    return to_text(value).lower()


def _to_local_time(timestamp: str) -> str:
    """dbt interprets a deprecation date, unlike other timestamps, in the local time zone."""
    try:
        return datetime.fromisoformat(timestamp).astimezone().isoformat()
    except ValueError:
        return timestamp


def _to_filters(value: Any) -> JsonDict | None:
    filters = [{"where_sql_template": str(condition)} for condition in to_list(value)]
    return {"where_filters": filters} if filters else None


def _to_window(value: Any) -> JsonDict | None:
    count, _, unit = to_lowercase(value).partition(" ")
    return {"count": int(count), "granularity": unit.removesuffix("s")} if count.isdigit() else None


def _to_export(value: JsonDict) -> JsonDict:
    raw_config = get_entry_config(value)
    config = {"schema_name": raw_config.get("schema"), "alias": raw_config.get("alias")}
    config["export_as"] = raw_config.get("export_as", "table")
    return {"name": value.get("name"), "config": config, "unrendered_config": raw_config}


def _to_members(keys: str, **coercers: Coercer) -> Coercer:
    """Coerce to the entities, measures or dimensions of a semantic model."""
    keys = f"name description label {keys} config"
    return to_list_of(to_record(keys, "", **coercers, expr=to_optional_text))


_STRINGS = to_list_of(to_text)
_MEASURE = to_record(
    "name join_to_timespine fill_nulls_with", "name", alias=to_optional_text, filter=_to_filters
)
_OFFSETS: JsonDict = {"offset_window": _to_window, "offset_to_grain": to_optional_text}
_METRIC = to_record("name", "name", filter=_to_filters, alias=to_optional_text, **_OFFSETS)
_NON_ADDITIVE = to_record("name window_choice", window_groupings=_STRINGS)
_AGGREGATION: JsonDict = {"agg": to_lowercase, "non_additive_dimension": _NON_ADDITIVE}
_AGGREGATION_KEYS = "agg_params agg_time_dimension"
_CONVERSION: JsonDict = {"base_measure": _MEASURE, "conversion_measure": _MEASURE}
_CONVERSION |= {"base_metric": _METRIC, "conversion_metric": _METRIC, "window": _to_window}
_METRIC_PARAMETERS = to_record(
    "fill_nulls_with join_to_timespine is_private",
    metric_aggregation_params=to_record(f"semantic_model {_AGGREGATION_KEYS}", **_AGGREGATION),
    grain_to_date=to_optional_text,
    measure=_MEASURE,
    numerator=_METRIC,
    denominator=_METRIC,
    expr=to_optional_text,
    window=_to_window,
    metrics=to_list_of(_METRIC),
    cumulative_type_params=to_record(
        "period_agg", grain_to_date=to_optional_text, window=_to_window, metric=_METRIC
    ),
    conversion_type_params=to_record("entity calculation constant_properties", **_CONVERSION),
)
_DIMENSION_PARAMS = to_record("validity_params", time_granularity=to_lowercase)
_QUERY_PARAMS = to_record("order_by limit", metrics=_STRINGS, group_by=_STRINGS, where=_to_filters)
_PERIOD = fill_empty(to_record(count=lambda count: count, period=to_optional_text))
FRESHNESS = fill_empty(to_record(warn_after=_PERIOD, error_after=_PERIOD, filter=to_optional_text))
_OWNER = fill_empty(lambda owner: {"email": None, "name": None} | owner)
_TYPED: JsonDict = {"data_type": to_text, "description": to_optional_text}
_ARGUMENTS = to_list_of(to_record(name=to_text, **_TYPED, default_value=lambda value: value))
_SIGNATURE: JsonDict = {"arguments": _ARGUMENTS, "returns": to_record(**_TYPED)}
_OVERLOAD = to_record("defined_in raw_body", description=to_optional_text, **_SIGNATURE)

# By resource type, the fields that YAML may omit or abbreviate, but that an entry has in full.
FIELD_COERCERS: dict[str, dict[str, Coercer]] = {
    "model": {
        "deprecation_date": lambda day: day and _to_local_time(str(day)),
        "time_spine": to_record("standard_granularity_column custom_granularities"),
    },
    "function": _SIGNATURE | {"overloads": to_list_of(_OVERLOAD)},
    "source": {
        **dict.fromkeys(("source_description", "loader"), to_text),
        **dict.fromkeys(("loaded_at_field", "loaded_at_query"), to_optional_text),
        "freshness": FRESHNESS,
        "quoting": fill_empty(to_record("database schema identifier column")),
    },
    "exposure": {"owner": _OWNER} | dict.fromkeys(("maturity", "url", "label"), to_optional_text),
    "group": {"owner": _OWNER},
    # The semantic layer, which mkgen loads but does not run.
    "metric": {
        "label": to_text,
        "type": to_lowercase,
        "type_params": fill_empty(_METRIC_PARAMETERS),
        "filter": _to_filters,
        "time_granularity": to_optional_text,
    },
    "semantic_model": {
        "model": to_text,
        **dict.fromkeys(("label", "primary_entity"), to_optional_text),
        "node_relation": to_record("alias schema_name database relation_name"),
        "defaults": to_record("agg_time_dimension"),
        "entities": _to_members("role", type=to_lowercase),
        "measures": _to_members(_AGGREGATION_KEYS, **_AGGREGATION),
        "dimensions": _to_members("is_partition", type=to_lowercase, type_params=_DIMENSION_PARAMS),
    },
    "saved_query": {
        "label": to_optional_text,
        "query_params": fill_empty(_QUERY_PARAMS),
        "exports": to_list_of(_to_export),
    },
}
