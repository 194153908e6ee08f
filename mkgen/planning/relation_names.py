"""Computes a node's relation name with `generate_schema_name` and the related macros."""

import contextlib
from typing import Any

from mkgen.errors import MkgenError
from mkgen.model.configs import is_flag_enabled
from mkgen.model.node import JsonDict, Node
from mkgen.model.relation_name import RelationName
from mkgen.render.context import NAMING, NeedsRun, RenderContext
from mkgen.render.environment import RenderEnvironment
from mkgen.render.state import RenderUsage

NAME_CONFIGS = ("database", "schema", "alias")


def set_default_relation(node: Node, target: JsonDict) -> Node:
    """Return `node` with the relation that templates see until its name is computed."""
    return node._replace(relation=RelationName(target["database"], target["schema"], node.name))


class NameGenerator:
    """Caches the result of a macro call that does not read its `node` argument."""

    def __init__(self, environment: RenderEnvironment) -> None:
        self._environment = environment
        self._cache: dict[tuple[str, str, str | None], tuple[str, RenderUsage]] = {}
        self._default_alias_packages: set[str] = set()  # they use the built-in alias macro

    def generate_name(
        self, node: Node, part: str, usage: RenderUsage, custom_name: str | None = None
    ) -> str:
        """Generate one of NAME_CONFIGS or a pointer's alias. Add the macro's inputs to `usage`."""
        has_target_config = node.resource_type == "snapshot" and part in ("database", "schema")
        if has_target_config and (target_name := node.config.get(f"target_{part}")):
            return str(target_name)
        custom_name = node.config.get(part, custom_name)
        is_default = part == "alias" and not custom_name and "version" not in node.properties
        if is_default and node.package in self._default_alias_packages:
            return node.name.strip()
        cached = self._cache.get((node.package, part, custom_name))
        name, macro_usage = cached or self._run_macro(node, part, custom_name)
        if is_default and macro_usage.has_only_built_in_macros():
            self._default_alias_packages.add(node.package)
        usage.add_external_inputs(macro_usage)
        return name

    def _run_macro(self, node: Node, part: str, custom_name: str | None) -> tuple[str, RenderUsage]:
        environment = self._environment
        context = RenderContext(environment, node, NAMING)
        proxy = _NodeProxy(node, environment)
        macro_name = f"generate_{part}_name" if part in NAME_CONFIGS else f"generate_{part}"
        try:
            name = context.call_macro(macro_name, custom_name, proxy)
        except NeedsRun:
            raise MkgenError(f"{macro_name} cannot use the database during parsing") from None
        flag = "require_valid_schema_from_generate_schema_name"
        if part == "schema" and name is None and is_flag_enabled(environment.project, flag):
            raise MkgenError(f"{macro_name} returned none for {node.label}", hint="return a name")
        result = ("" if name is None else str(name).strip(), context.usage)
        if not proxy.was_read:
            self._cache[node.package, part, custom_name] = result
        return result


class _NodeProxy:
    """The `node` argument of a naming macro. Builds the manifest entry only if it is needed."""

    def __init__(self, node: Node, environment: RenderEnvironment) -> None:
        self.was_read = False
        self._node, self._environment = node, environment
        self._entry: JsonDict = {"name": node.name, "version": node.version}

    def __getitem__(self, key: str) -> Any:
        self.was_read = True
        if key not in self._entry:
            node = set_default_relation(self._node, self._environment.target)
            self._entry = self._environment.create_entry(node)
        return self._entry[key]

    def get(self, key: str, default: Any = None) -> Any:
        with contextlib.suppress(KeyError):
            return self[key]
        return default
