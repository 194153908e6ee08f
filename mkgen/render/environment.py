"""The state that all renders of one command share: macros, vars, nodes and the request."""

import uuid
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Protocol

from mkgen.cache.parse_cache import ParseCache
from mkgen.engines import get_engine_type
from mkgen.engines.base import EngineType
from mkgen.graph.index import ReferenceIndex
from mkgen.model.node import JsonDict, Macro, Node, Package, PackagesByName
from mkgen.model.relation_name import RelationName
from mkgen.model.request import BuildRequest
from mkgen.model.warnings import LogFunction
from mkgen.render import manifest
from mkgen.render.dbt_api.column import Column
from mkgen.render.dbt_api.engines import get_engine_class
from mkgen.render.dbt_api.functions import create_functions
from mkgen.render.dbt_api.relation import Relation
from mkgen.render.jinja import Templates, raise_return
from mkgen.render.values import DBT_VERSION, get_visible_vars


class RenderListener(Protocol):
    def mark_volatile(self, reason: str) -> None: ...
    def log_warning(self, message: str) -> None: ...


# The current thread's render. Templates and functions are shared, so they report through this.
ACTIVE_RENDER = ContextVar[RenderListener]("active_render")


def create_templates(parse_cache: ParseCache) -> Templates:
    return Templates(parse_cache, lambda reason: ACTIVE_RENDER.get().mark_volatile(reason))


@dataclass(frozen=True, eq=False, repr=False)
class RenderEnvironment:
    packages: PackagesByName
    target: JsonDict
    cli_vars: JsonDict
    macros: Mapping[str, Macro]
    templates: Templates
    request: BuildRequest
    nodes: Mapping[str, Node] = field(default_factory=dict)  # empty during parsing
    parents: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # empty during planning
    selected_ids: frozenset[str] = frozenset()
    log: LogFunction = lambda message: None
    invocation_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    # The caches of compile.py and generic_test.py.
    ephemeral_cache: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    test_cache: dict[tuple[str, ...], tuple[list[str], list[str]]] = field(default_factory=dict)

    @cached_property
    def project(self) -> Package:
        return next(iter(self.packages.values()))

    @cached_property
    def engine(self) -> EngineType:
        return get_engine_type(self.target["type"])

    @cached_property
    def relation_class(self) -> type[Relation]:
        quoting = {"quote_character": self.engine.dialect.lexical_rules.identifier_quote}
        aliasing = {"require_alias": self.engine.dialect.requires_subquery_alias}
        base = get_engine_class(self.engine, Relation)
        return type("Relation", (base,), {"_engine": self.engine, **quoting, **aliasing})

    @cached_property
    def column_class(self) -> type[Column]:
        base = get_engine_class(self.engine, Column)
        return type(base.__name__, (base,), {"_engine": self.engine})

    @cached_property
    def vars_by_package(self) -> dict[str, JsonDict]:
        packages = self.packages
        return {name: get_visible_vars(packages, name, self.cli_vars) for name in packages}

    @cached_property
    def macros_by_package(self) -> dict[str, dict[str, Macro]]:
        macros: dict[str, dict[str, Macro]] = {name: {} for name in (*self.packages, "dbt")}
        for macro in self.macros.values():
            macros[macro.package][macro.name] = macro
        return macros

    @cached_property
    def constants(self) -> JsonDict:
        """The context variables that are the same for every node."""
        functions = create_functions(warn=lambda message: ACTIVE_RENDER.get().log_warning(message))
        constants = {**self.templates.globals, **functions, "return": raise_return}
        constants |= {"target": self.target, "env": self.target, "project_name": self.project.name}
        constants |= {"dbt_version": DBT_VERSION, "column": self.column_class, "sql_now": "now()"}
        return constants | {"api": {"Relation": self.relation_class, "Column": self.column_class}}

    @cached_property
    def index(self) -> ReferenceIndex:
        return ReferenceIndex(self.nodes.values(), self.project.name)

    @cached_property
    def graph(self) -> JsonDict:
        return manifest.create_graph(self.nodes, self.create_entry)

    def create_entry(self, node: Node) -> JsonDict:
        return manifest.create_entry(node, self.packages[node.package])

    def create_relation(
        self, node: Node, name: RelationName | None = None, **options: Any
    ) -> Relation:
        """`name` replaces the node's. Only a source has its own `quoting`."""
        quoting = (node.config if node.is_source else self.project.settings).get("quoting") or {}
        options["quote_policy"] = {k: v for k, v in quoting.items() if isinstance(v, bool)}
        options["external"] = node.properties.get("external_sql")
        if node.is_function:
            options["type"] = "function"
        return self.relation_class.create(*(name or node.declared_relation), **options)
