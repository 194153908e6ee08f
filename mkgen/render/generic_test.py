"""Renders a generic test by calling its macro with the arguments from YAML."""

import re
from functools import partial
from typing import Any

from mkgen.model.node import JsonDict
from mkgen.render.state import RenderState
from mkgen.render.values import copy_containers

_BARE_CALL = re.compile(r"\s*(env_var|ref|var|source|doc)\s*\(.+\)\s*", re.DOTALL)
# The built-in tests only interpolate these arguments, and read only these configs.
INTERPOLATED_ARGUMENTS = frozenset({"column_name", "to", "field"})
CONFIG_KEYS = ("where", "store_failures")
DELIMITER = "\0"  # surrounds a placeholder in a cached template


def render_generic_test(context: RenderState) -> str:
    metadata, usage = context.node.properties["test_metadata"], context.usage
    evaluate = partial(_evaluate_scalar, context)
    arguments = {
        key: value if key == "column_name" else copy_containers(value, evaluate)
        for key, value in metadata["kwargs"].items()
        if key != "model"
    }
    function_name, args, kwargs = context.node.properties["subject"]
    model = context[function_name](*args, **kwargs)
    name = ".".join(filter(None, (metadata["namespace"], f"test_{metadata['name']}")))
    if not context.is_planning or usage.macro_ids or arguments.keys() - INTERPOLATED_ARGUMENTS:
        return _call_test(context, name, model, arguments)
    # Thousands of tests may differ only in interpolated values, so they share a cached template.
    cache = context.environment.test_cache
    configs = (repr(context.config.get(key)) for key in CONFIG_KEYS)
    cache_key = (context.node.package, name, *arguments, *configs)
    if cache_key not in cache:
        sql = _call_test(context, name, model, arguments)
        if usage.has_only_built_in_macros() and DELIMITER not in sql:
            placeholders = {key: f"{DELIMITER}{key}{DELIMITER}" for key in (*arguments, "model")}
            template = _call_test(context, name, placeholders.pop("model"), placeholders)
            cache[cache_key] = template.split(DELIMITER), list(usage.macro_ids)
        return sql
    parts, macro_ids = cache[cache_key]
    usage.macro_ids |= dict.fromkeys(macro_ids)
    arguments["model"] = model
    return "".join([str(arguments[part]) if i % 2 else part for i, part in enumerate(parts)])


def _call_test(context: RenderState, macro_name: str, model: Any, arguments: JsonDict) -> str:
    filtered_model = context.call_macro("get_where_subquery", model)
    return str(context.call_macro(macro_name, **arguments, model=filtered_model))


def _evaluate_scalar(context: RenderState, value: Any) -> Any:
    """Evaluate the Jinja in `value`, and bare calls such as `ref(...)`."""
    if not isinstance(value, str):
        return value
    source = f"{{{{ {value} }}}}" if _BARE_CALL.fullmatch(value) else value
    return context.environment.templates.evaluate_source(source, context, not context.mode.execute)
