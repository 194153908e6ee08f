"""Converts the semantic YAML of dbt 1.12, nested in a model, to stand-alone entries."""

from collections.abc import Iterator

from mkgen.errors import MkgenError
from mkgen.model.configs import get_entry_config
from mkgen.model.node import JsonDict, ResourceType

MODEL_KEYS = ("semantic_model", "metrics", "derived_semantics")
_METRIC_KEYS = ("name", "type", "label", "description", "filter", "time_granularity", "config")


def extract_entries(model: JsonDict) -> Iterator[tuple[ResourceType, JsonDict]]:
    """Yield the resource type and entry of the model's semantic model and of each metric."""
    if (settings := model.get("semantic_model")) is True:
        settings = {}
    if not isinstance(settings, dict) or settings.get("enabled") is False:
        return
    name = str(settings.get("name") or model["name"])
    derived = model.get("derived_semantics") or {}
    config = {key: settings[key] for key in ("enabled", "group") if settings.get(key) is not None}
    dimensions = [*_convert_columns(model, "dimension"), *(derived.get("dimensions") or ())]
    entry = {
        "name": name,
        "description": model.get("description"),
        "model": f"ref('{model['name']}')",
        "defaults": {"agg_time_dimension": model.get("agg_time_dimension")},
        "primary_entity": model.get("primary_entity"),
        "entities": [*_convert_columns(model, "entity"), *(derived.get("entities") or ())],
        "dimensions": [_add_time_parameters(dimension) for dimension in dimensions],
        "config": config | get_entry_config(settings),
    }
    yield ResourceType.SEMANTIC_MODEL, entry
    for metric in model.get("metrics") or ():
        yield ResourceType.METRIC, convert_metric(metric, name, model.get("agg_time_dimension"))


def extract_measure_metrics(semantic_model: JsonDict) -> Iterator[JsonDict]:
    """Yield a metric entry for each measure with `create_metric`."""
    config = get_entry_config(semantic_model)
    for measure in semantic_model.get("measures") or ():
        if measure.get("create_metric"):
            name = measure["name"]
            yield {
                "name": name,
                "type": "simple",
                "label": measure.get("label") or name,
                "description": measure.get("description") or f"Metric created from measure {name}",
                "type_params": {"measure": name, "expr": measure.get("expr") or name},
                "config": {"enabled": config.get("enabled", True), "meta": config.get("meta", {})},
            }


def convert_metric(
    metric: JsonDict, semantic_model: str | None = None, time_dimension: str | None = None
) -> JsonDict:
    """Return `metric` with `type_params`. The other arguments come from its enclosing model."""
    if "type_params" in metric:
        return metric
    metric_type = str(metric.get("type") or "simple").lower()
    keys = ("numerator", "denominator", "expr", "window", "fill_nulls_with", "join_to_timespine")
    parameters = {key: metric.get(key) for key in keys}
    parameters |= {"metrics": metric.get("input_metrics"), "is_private": metric.get("hidden")}
    if metric_type == "cumulative":
        parameters["cumulative_type_params"] = metric | {"metric": metric.get("input_metric")}
    elif metric_type == "conversion":
        parameters["conversion_type_params"] = metric
    elif metric.get("agg"):
        if semantic_model is None:
            message = f"the metric '{metric['name']}' has `agg` but no semantic model"
            hint = "move it under `metrics:` of a model that has `semantic_model`"
            raise MkgenError(message, hint=hint)
        parameters["metric_aggregation_params"] = _get_aggregation(metric) | {
            "semantic_model": semantic_model,
            "agg_time_dimension": metric.get("agg_time_dimension") or time_dimension,
        }
    converted = {key: metric[key] for key in _METRIC_KEYS if key in metric}
    label = metric.get("label") or metric["name"]
    return converted | {"type": metric_type, "label": label, "type_params": parameters}


def _get_aggregation(metric: JsonDict) -> JsonDict:
    percentile_type = str(metric.get("percentile_type")).lower()
    parameters = {
        "percentile": metric.get("percentile"),
        "use_discrete_percentile": percentile_type == "discrete",
        "use_approximate_percentile": percentile_type == "continuous",
    }
    if dimension := metric.get("non_additive_dimension"):
        window = {"name": dimension["name"], "window_choice": dimension["window_agg"]}
        dimension = window | {"window_groupings": dimension.get("group_by")}
    return {"agg": metric["agg"], "agg_params": parameters, "non_additive_dimension": dimension}


def _convert_columns(model: JsonDict, role: str) -> Iterator[JsonDict]:
    """`role` is `dimension` or `entity`, whose value is a type or a mapping with `type`."""
    for column in (column for column in model.get("columns") or () if column.get(role)):
        is_mapping = isinstance(column[role], dict)
        member: JsonDict = dict(column[role]) if is_mapping else {"type": column[role]}
        member["name"] = member.get("name") or column["name"]
        member["expr"] = column["name"] if member["name"] != column["name"] else None
        inherited = column.get("description") if role == "dimension" or not is_mapping else None
        member["description"] = member.get("description") or inherited or ""
        if role == "dimension" and is_mapping:
            member["granularity"] = column.get("granularity")
        column_meta, meta = (get_entry_config(item).get("meta") or {} for item in (column, member))
        yield member | {"config": {"meta": column_meta | meta}}


def _add_time_parameters(dimension: JsonDict) -> JsonDict:
    granularity, validity = dimension.get("granularity"), dimension.get("validity_params")
    parameters = {"time_granularity": granularity, "validity_params": validity}
    return dimension | {"type_params": parameters} if granularity else dimension
