"""Finds the materialization of a node: the project's own if it has one, or else a built-in one."""

import functools
import importlib

from mkgen.context.run_context import RunContext
from mkgen.errors import MkgenError, suggest_name
from mkgen.materializations.base import Materialization, MaterializationProperties
from mkgen.model.macro_overrides import find_custom_materialization, reject_uncalled_overrides
from mkgen.model.node import Node
lazy from mkgen.materializations.custom import Custom
lazy from mkgen.materializations.microbatch import Microbatch

# By the value of the config `materialized`: a module of this package, and its class.
BUILT_IN = {
    "table": "table.Table",
    "view": "view.View",
    "seed": "seed.Seed",
    "incremental": "incremental.Incremental",
    "snapshot": "snapshot.Snapshot",
    "function": "function.Function",
    "external": "external.External",
    "materialized_view": "view.MaterializedView",
    "table_function": "view.TableFunction",
}


def get_materialization(run: RunContext, node: Node) -> Materialization:
    name = node.materialized
    built_in = _load_built_in(name) if name in BUILT_IN else None
    is_supported = built_in is not None and (
        built_in.properties.is_portable or name in run.database.capabilities.materializations
    )
    if macro := find_custom_materialization(run.plan, name, is_supported):
        return Custom(macro, built_in, lambda other: _get_built_in(run, node, other))
    if not is_supported:
        hint = suggest_name(name, {*BUILT_IN, "ephemeral"} - {name})
        message = f"{run.plan.target['type']} has no materialization '{name}'"
        raise MkgenError(message, path=node.path, hint=hint)
    return _get_built_in(run, node, name)


def get_built_in_properties(node: Node) -> MaterializationProperties:
    """For a node that is only read. It ignores a project's override, and never raises."""
    name = node.materialized
    return _load_built_in(name).properties if name in BUILT_IN else MaterializationProperties(None)


def _get_built_in(run: RunContext, node: Node, name: str) -> Materialization:
    reject_uncalled_overrides(run.plan, node, name)
    if name == "incremental" and node.config.get("incremental_strategy") == "microbatch":
        return Microbatch()
    return _load_built_in(name)


@functools.cache
def _load_built_in(name: str) -> Materialization:
    """A module is imported only if a node needs it."""
    module_name, _, class_name = BUILT_IN[name].partition(".")
    module = importlib.import_module(f"{__package__}.{module_name}")
    materialization: Materialization = getattr(module, class_name)()
    return materialization
