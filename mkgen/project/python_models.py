"""Reads a Python model's refs, sources and config from its syntax tree, without running it."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any

from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict, Node

STATIC_CALLS = ("ref", "source", "config")
# For each getter of `dbt.config`: the configs that list its key and default arguments.
GETTER_CONFIG_KEYS = {
    "get": ("config_keys_used", "config_keys_defaults"),
    "meta_get": ("meta_keys_used", "meta_keys_defaults"),
}


def find_dbt_calls(node: Node) -> Iterator[tuple[str, list[Any], JsonDict]]:
    """Yield the name, args and kwargs of each `dbt.ref`, `dbt.source` or `dbt.config` call."""
    try:
        tree = ast.parse(node.code)
    except SyntaxError as error:
        message = f"invalid Python: {error.msg}"
        raise MkgenError(message, path=node.path, line=error.lineno) from None
    if not any(isinstance(item, ast.FunctionDef) and item.name == "model" for item in tree.body):
        raise MkgenError("a Python model requires `def model(dbt, session)`", path=node.path)
    calls = [call for call in ast.walk(tree) if isinstance(call, ast.Call)]
    used_keys: JsonDict = {key: [] for keys in GETTER_CONFIG_KEYS.values() for key in keys}
    for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
        match call.func:
            case ast.Attribute(ast.Name("dbt"), name) if name in STATIC_CALLS:
                yield name, *_evaluate_arguments(call, name, node)
            case ast.Attribute(ast.Attribute(ast.Name("dbt"), "config"), name):
                with contextlib.suppress(MkgenError):
                    values = [*_evaluate_arguments(call, name, node)[0], None, None]
                    for key, value in zip(GETTER_CONFIG_KEYS.get(name, ()), values, strict=False):
                        used_keys[key].append(value)
    # dbt stores these in the node's config, where `state:modified` compares them.
    if any(used_keys.values()):
        yield "config", [], used_keys


def _evaluate_arguments(call: ast.Call, name: str, node: Node) -> tuple[list[Any], JsonDict]:
    try:
        kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return [ast.literal_eval(arg) for arg in call.args], kwargs
    except ValueError, TypeError:
        message = f"the arguments of dbt.{name}() must be literals"
        raise MkgenError(message, path=node.path, line=call.lineno) from None
