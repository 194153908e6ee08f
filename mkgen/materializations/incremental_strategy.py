"""What Python needs to know about an incremental strategy's macro."""

import re
from typing import Any, NamedTuple

from mkgen.context.node_context import NodeContext

_KEYED_STRATEGIES = ("delete+insert", "merge")
# With these configs a merge may modify any row, and not only those that have a key of the batch.
_FREE_FORM_CONFIGS = ("merge_clauses", "merge_update_set_expressions", "merge_on_using_columns")
_STRATEGY_MACRO = re.compile(r"get_(incremental_\w+|insert_into|(delete_insert_)?merge)_sql")


class Strategy(NamedTuple):
    name: str  # with `default` resolved to the engine's
    macro_name: str
    replaces_by_key: bool
    # It is built in, and affects only the rows with the batch's keys, or in the batch's period.
    is_predictable: bool
    predicates: Any  # the config `incremental_predicates`, as it is written


def get_strategy(context: NodeContext) -> Strategy:
    config = context.node.config
    declared_name = str(config.get("incremental_strategy") or "default")
    default_name = context.database.capabilities.default_incremental_strategy
    name = default_name if declared_name == "default" else declared_name
    has_key = bool(config.get("unique_key") or config.get("merge_on_using_columns"))
    replaces_period = not (has_key or context.database.capabilities.has_partition_microbatch)
    is_built_in = name in (*_KEYED_STRATEGIES, "append") or (
        name == "microbatch" and replaces_period
    )
    is_overridden = any(map(_STRATEGY_MACRO.fullmatch, context.database.usage.project_macros))
    is_predictable = is_built_in and not (is_overridden or any(map(config.get, _FREE_FORM_CONFIGS)))
    macro_name = f"get_incremental_{declared_name.replace('+', '_')}_sql"
    replaces_by_key = has_key and name in _KEYED_STRATEGIES
    predicates = config.get("predicates") or config.get("incremental_predicates") or None
    return Strategy(name, macro_name, replaces_by_key, is_predictable, predicates)


def list_key_expressions(context: NodeContext) -> list[str]:
    return list(context.call_macro("unique_key_parts", context.node.config["unique_key"]))
