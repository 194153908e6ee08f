"""The configs of a table or view, as the clauses of its CREATE statement."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Protocol

from mkgen.engines.bigquery.dialect import quote_string
from mkgen.errors import MkgenError, suggest_name
from mkgen.model.configs import to_list
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationType

# The options whose SQL is the text of their config.
_PLAIN_OPTIONS = {
    RelationType.VIEW: (),
    RelationType.TABLE: ("partition_expiration_days", "enable_change_history"),
    RelationType.MATERIALIZED_VIEW: ("enable_refresh", "refresh_interval_minutes", "max_staleness"),
}
# The number of digits in the id of a partition, as in `orders$20240131`.
PARTITION_ID_LENGTHS = {"hour": 10, "day": 8, "month": 6, "year": 4}
_MAX_PARTITION_HOURS = {"hour": 1, "day": 24, "month": 31 * 24, "year": 366 * 24}
_MIN_INT64, _MAX_INT64 = -(2**63), 2**63 - 1
TEMP_TABLE_HOURS = 12


class Config(Protocol):
    """A node's config, or Jinja's `config`."""

    def get(self, key: str, /) -> Any: ...


@dataclass(frozen=True)
class Partitioning:
    """The config `partition_by`. Templates use its fields and its `render` methods as in dbt."""

    field: str
    data_type: str = "date"
    granularity: str = "day"
    range: JsonDict | None = None
    time_ingestion_partitioning: bool = False
    copy_partitions: bool = False

    @property
    def is_copyable(self) -> bool:
        """Whether a batch is staged in a table with the same partitions, which are then copied."""
        return self.copy_partitions and not self.time_ingestion_partitioning

    @property
    def is_prunable(self) -> bool:
        """Whether BigQuery prunes partitions by a condition on `render_wrapped`."""
        has_arithmetic = self.data_type == "int64" and self.range and self.range["interval"] != 1
        return not has_arithmetic and self.data_type_for_partition() != "datetime"

    def data_type_for_partition(self) -> str:
        is_timestamp = self.time_ingestion_partitioning and self.data_type != "date"
        return "timestamp" if is_timestamp else self.data_type

    def render(self, alias: str | None = None) -> str:
        """The expression that the table is partitioned by, apart from an integer's range."""
        prefix = f"{alias}." if alias else ""
        column = prefix + self.field
        if self.time_ingestion_partitioning:
            column = f"{prefix}_PARTITIONTIME"
            column = f"date({column})" if self.data_type == "date" else column
        if self.data_type == "int64" or (self.data_type, self.granularity) == ("date", "day"):
            return column
        return f"{self.data_type_for_partition()}_trunc({column}, {self.granularity})"

    def render_wrapped(self, alias: str | None = None) -> str:
        """The first value of the partition that a row is in."""
        value = self.render(alias)
        if self.range and self.data_type == "int64" and self.range["interval"] != 1:
            return f"({value} - mod({value} - ({self.range['start']}), {self.range['interval']}))"
        is_column = (self.data_type, self.granularity) == ("date", "day")
        return f"date({value})" if is_column and not self.time_ingestion_partitioning else value

    def format_filter(self, alias: str, values: Sequence[str]) -> str:
        """A prunable condition that `render_wrapped` is one of `values`, which are its texts."""
        if not values:
            return "false"
        data_type = self.data_type_for_partition()
        literals = (v if data_type == "int64" else f"{data_type} {quote_string(v)}" for v in values)
        condition = f"{self.render_wrapped(alias)} in ({', '.join(literals)})"
        bounds = [] if self.is_prunable else self._format_bounds(values)
        return " and ".join([*(f"{alias}.{self.field} {bound}" for bound in bounds), condition])

    def _format_bounds(self, values: Sequence[str]) -> list[str]:
        """Return comparisons that the column passes in every row of the partitions `values`."""
        if self.range and self.data_type == "int64":
            numbers, margin = sorted(map(int, values)), self.range["interval"] - 1
            # MOD has the sign of its dividend, so a value below `start` is rounded up.
            lowest = numbers[0] - (margin if numbers[0] <= self.range["start"] else 0)
            return [f">= {max(lowest, _MIN_INT64)}", f"<= {min(numbers[-1] + margin, _MAX_INT64)}"]
        times = sorted(map(datetime.fromisoformat, values))
        bounds = [f">= datetime '{times[0]}'"]
        with contextlib.suppress(OverflowError):
            end = times[-1] + timedelta(hours=_MAX_PARTITION_HOURS[self.granularity])
            bounds.append(f"< datetime '{end}'")
        return bounds

    def format_has_partition_id(self, alias: str) -> str:
        """A condition that a row is in the partition that `get_partition_id` returns for it.

        Values out of range are in `__UNPARTITIONED__`. Partitions start at UTC boundaries, whereas
        `render` uses the project's default time zone.
        """
        column = f"{alias}.{self.field}"
        if self.range and self.data_type == "int64":
            return f"{column} >= {self.range['start']} and {column} < {self.range['end']}"
        condition = f"extract(year from {column}) between 1960 and 2159"
        if self.data_type == "timestamp":
            utc_start = f"timestamp_trunc({column}, {self.granularity}, 'UTC')"
            condition += f" and {self.render(alias)} = {utc_start}"
        return condition

    def format_clause(self) -> str:
        if self.time_ingestion_partitioning:
            return f"partition by timestamp_trunc(_PARTITIONTIME, {self.granularity})"
        if self.range and self.data_type == "int64":
            bounds = "{start}, {end}, {interval}".format_map(self.range)
            return f"partition by range_bucket({self.field}, generate_array({bounds}))"
        return f"partition by {self.render()}"

    def format_ingestion_query(self, source: str) -> str:
        """A query for the rows of the FROM item `source`, with `field` as their partition time."""
        time = f"timestamp_trunc(cast({self.field} as timestamp), {self.granularity})"
        return f"select {time} as _PARTITIONTIME, * except ({self.field}) from {source}"

    def get_partition_id(self, value: str) -> str:
        """`value` is the text of a result of `render_wrapped`."""
        if self.data_type == "int64":
            return value
        return re.sub(r"\D", "", value).ljust(10, "0")[: PARTITION_ID_LENGTHS[self.granularity]]


def parse_partitioning(value: object) -> Partitioning | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or not isinstance(value.get("field"), str):
        hint = "write it as {'field': 'created_at', 'data_type': 'timestamp'}"
        raise MkgenError(f"`partition_by` must be a mapping with `field`, got {value!r}", hint=hint)
    keys = [field.name for field in fields(Partitioning)]
    for key in value.keys() - set(keys):
        raise MkgenError(f"`partition_by` has no key `{key}`", hint=suggest_name(str(key), keys))
    settings = dict(value)
    for key, choices in {
        "data_type": ("date", "timestamp", "datetime", "int64"),
        "granularity": tuple(PARTITION_ID_LENGTHS),
    }.items():
        settings[key] = str(settings.get(key, getattr(Partitioning, key))).lower()
        if settings[key] not in choices:
            message = f"`partition_by.{key}` must be one of {', '.join(choices)}"
            raise MkgenError(f"{message}, got {value[key]!r}")
    if settings["data_type"] == "int64":
        try:
            settings["range"] = {k: int(value["range"][k]) for k in ("start", "end", "interval")}
        except LookupError, TypeError, ValueError:
            message = "`partition_by.range` must have the integers `start`, `end` and `interval`"
            raise MkgenError(message) from None
    return Partitioning(**settings)


def format_clustering(value: object) -> str:
    return f"cluster by {', '.join(map(str, to_list(value)))}" if value else ""


def format_layout(config: Config) -> str:
    partitioning = parse_partitioning(config.get("partition_by"))
    clause = partitioning.format_clause() if partitioning else ""
    return f"{clause} {format_clustering(config.get('cluster_by'))}".strip()


def matches_layout(table: JsonDict, partitioning: Partitioning | None, cluster_by: object) -> bool:
    """Whether `table`, a resource of the REST API, has this partitioning and clustering."""
    actual: list[object] = []
    if (by_time := table.get("timePartitioning")) is not None:
        actual = [by_time.get("field") or "", by_time.get("type", "day")]
    elif by_range := table.get("rangePartitioning"):
        actual = [by_range["field"], *map(by_range["range"].get, ("start", "end", "interval"))]
    expected: list[object] = []
    if partitioning and partitioning.data_type == "int64":
        expected = [partitioning.field, *(partitioning.range or {}).values()]
    elif partitioning:
        field = "" if partitioning.time_ingestion_partitioning else partitioning.field
        expected = [field, partitioning.granularity]
    actual += ["cluster by", *table.get("clustering", {}).get("fields", ())]
    expected += ["cluster by", *to_list(cluster_by)]
    return [str(v).lower() for v in actual] == [str(v).strip("`").lower() for v in expected]


def build_options(config: Config, relation_type: RelationType) -> dict[str, str]:
    """Return the SQL of each option, by name."""
    if config.get("storage_uri") or config.get("table_format") not in (None, "default"):
        hint = "remove `table_format` and `storage_uri`"
        raise MkgenError("Iceberg tables are not supported on BigQuery", hint=hint)
    keys: tuple[str, ...] = _PLAIN_OPTIONS[relation_type]
    if relation_type is RelationType.TABLE and config.get("partition_by"):
        keys += ("require_partition_filter",)
    options = {key: str(value) for key in keys if (value := config.get(key)) is not None}
    if (hours := config.get("hours_to_expiration")) is not None:
        options["expiration_timestamp"] = _format_expiration(hours)
    if relation_type is not RelationType.VIEW:
        options |= _build_encryption_options(config)
    labels = _get_mapping(config, "meta") if config.get("labels_from_meta") else {}
    labels |= _get_mapping(config, "labels")
    for name, pairs in {"labels": labels, "tags": _get_mapping(config, "resource_tags")}.items():
        if items := [f"({quote_string(k)}, {quote_string(v)})" for k, v in pairs.items()]:
            options[name] = f"[{', '.join(items)}]"
    return options


def build_temp_options(config: Config) -> dict[str, str]:
    expiration = {"expiration_timestamp": _format_expiration(TEMP_TABLE_HOURS)}
    return expiration | _build_encryption_options(config)


def format_options(options: Mapping[str, object]) -> str:
    assignments = ", ".join(f"{name} = {value}" for name, value in options.items())
    return f"options({assignments})" if options else ""


def _format_expiration(hours: object) -> str:
    return f"timestamp_add(current_timestamp(), interval {hours} hour)"


def _build_encryption_options(config: Config) -> dict[str, str]:
    return {"kms_key_name": quote_string(str(key))} if (key := config.get("kms_key_name")) else {}


def _get_mapping(config: Config, key: str) -> dict[str, str]:
    if not isinstance(value := config.get(key) or {}, Mapping):
        raise MkgenError(f"`{key}` must be a mapping, got {value!r}")
    return {str(name): str(item) for name, item in value.items()}


def parse_grant_target(target: object) -> tuple[str, str]:
    """Return the project and the dataset of an entry of `grant_access_to`."""
    if not isinstance(target, Mapping) or not (target.get("project") and target.get("dataset")):
        raise MkgenError(f"`grant_access_to` needs a `project` and a `dataset`, got {target!r}")
    return str(target["project"]), str(target["dataset"])
