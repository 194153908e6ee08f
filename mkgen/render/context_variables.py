"""The variables of dbt's Jinja context that describe the node, the project or the command."""

import os
import threading
from collections.abc import Callable
from typing import Any

from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict
from mkgen.render.dbt_api.adapter import Adapter
from mkgen.render.dbt_api.base_adapter import get_invocation_args
from mkgen.render.dbt_api.engines import get_engine_class
from mkgen.render.state import RenderState, read_command_value, read_volatile_value
from mkgen.render.values import copy_containers

METADATA_PREFIX = "DBT_ENV_CUSTOM_ENV_"
FLAG_DEFAULTS = {"REQUIRE_SQL_HEADER_IN_TEST_CONFIGS": False}
# The flags that are fields of `BuildRequest`, in lowercase.
REQUEST_FLAGS = ("FAIL_FAST", "INDIRECT_SELECTION", "QUIET", "WARN_ERROR", "WRITE_JSON")
# The variables that mkgen does not provide, and the hint for each.
UNSUPPORTED_VARIABLES = {
    "adapter_macro": "call adapter.dispatch(name, package)(...)",
    "load_agate_table": "use the built-in `seed` materialization",
    "metric": "read the metric from graph.metrics",
    "submit_python_job": "materialize the Python model as table or incremental",
}


class _Flags:
    """Jinja's `flags`. Reading a flag that depends on the command makes the render volatile."""

    def __init__(self, context: RenderState) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not name.isupper():
            raise AttributeError(name)
        context, request = self._context, self._context.environment.request
        if name == "STORE_FAILURES":
            return request.options.store_failures
        if name == "FULL_REFRESH":
            context.require_session()
            # An incremental model is rendered again without the flag after it has been refreshed.
            is_requested = request.full_refresh and context.is_full_refresh
            if is_requested and context.node.materialized != "incremental":
                context.mark_volatile("reads flags.FULL_REFRESH")
            return context.is_full_refresh
        if name == "EMPTY":
            return context.is_empty
        if name in REQUEST_FLAGS or name == "WHICH":
            value = request.command if name == "WHICH" else getattr(request, name.lower())
            return read_command_value(context, f"flags.{name}", value)
        if name == "INVOCATION_COMMAND":
            return get_invocation_args(context)["invocation_command"]
        return context.environment.project.flags.get(name.lower(), FLAG_DEFAULTS.get(name))


class _Ref:
    """Jinja's `ref`. Packages read the project's settings as `builtins.ref.config`."""

    def __init__(self, context: RenderState) -> None:
        self._context = context

    def __call__(self, *names: str, **version: Any) -> Any:
        return self._context.ref(*names, **version)

    @property
    def config(self) -> object:
        return Adapter(self._context).config


def _get_graph(context: RenderState) -> JsonDict:
    context.require_session()
    context.usage.reads_graph = True
    return context.environment.graph if context.mode.is_linked else {}


def _get_metadata_envs(context: RenderState) -> JsonDict:
    """The input snapshot observes variables by name, so it would miss one that is added later."""
    context.mark_volatile("reads dbt_metadata_envs")
    names = sorted(name for name in os.environ if name.startswith(METADATA_PREFIX))
    return {name.removeprefix(METADATA_PREFIX): context.env_var(name) for name in names}


def _get_defer_relation(context: RenderState) -> None:
    if context.environment.request.defer_state is not None:
        hint = "name the relation with api.Relation.create(), or run without --defer"
        raise MkgenError("mkgen does not support dbt's `defer_relation`", hint=hint)


VARIABLE_FACTORIES: dict[str, Callable[[RenderState], Any]] = {
    "adapter": lambda context: get_engine_class(context.environment.engine, Adapter)(context),
    "context": lambda c: c,
    "database": lambda c: c.node.declared_relation.database or c.environment.target["database"],
    "dbt_metadata_envs": _get_metadata_envs,
    "defer_relation": _get_defer_relation,
    "execute": lambda c: c.mode.execute,
    "flags": _Flags,
    "graph": _get_graph,
    "invocation_args_dict": get_invocation_args,
    "invocation_id": lambda c: read_volatile_value(c, "invocation_id", c.environment.invocation_id),
    "model": lambda c: c.environment.create_entry(c.node),
    "post_hooks": lambda c: copy_containers(c.node.config.get("post-hook", [])),
    "pre_hooks": lambda c: copy_containers(c.node.config.get("pre-hook", [])),
    "ref": _Ref,
    "run_started_at": lambda c: read_volatile_value(c, "run_started_at", c.environment.started_at),
    "schema": lambda c: c.node.declared_relation.schema or c.environment.target["schema"],
    "selected_resources": lambda c: read_command_value(
        c, "the selection", sorted(c.environment.selected_ids)
    ),
    "this": lambda c: c.environment.create_relation(c.node) if c.node.relation.identifier else None,
    "thread_id": lambda c: read_volatile_value(c, "thread_id", threading.current_thread().name),
    "write": lambda c: lambda payload: "",
}
