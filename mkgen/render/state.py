"""The state of one render, as `adapter`, the context variables and generic tests access it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from mkgen.engines.connection import Connection, QueryResult
from mkgen.model.node import Node, Ref, is_built_in_macro
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.render.environment import RenderEnvironment
from mkgen.render.values import Config
from mkgen.sql.dialect import Schema

type OrderedSet[T] = dict[T, None]
type TypedRelation = tuple[RelationName, RelationType]


class RenderMode(NamedTuple):
    is_linked: bool  # `ref` and `source` resolve to nodes
    execute: bool  # Jinja's `execute`; while it is false, `adapter` does not access the database


@dataclass(slots=True)
class RenderUsage:
    """The inputs that a render has read so far."""

    refs: OrderedSet[Ref] = field(default_factory=dict)
    sources: OrderedSet[tuple[str, str]] = field(default_factory=dict)
    inlined_ids: OrderedSet[str] = field(default_factory=dict)  # referenced ephemeral models
    variables: OrderedSet[str] = field(default_factory=dict)
    env_variables: OrderedSet[str] = field(default_factory=dict)
    macro_ids: OrderedSet[str] = field(default_factory=dict)
    reads_graph: bool = False
    volatile_reason: str | None = None  # why the next run may render different text

    def has_only_built_in_macros(self) -> bool:
        return all(map(is_built_in_macro, self.macro_ids))

    def add_external_inputs(self, other: RenderUsage) -> None:
        """Add the inputs of a nested render that no node's digest covers."""
        self.env_variables |= other.env_variables
        self.reads_graph |= other.reads_graph
        self.volatile_reason = self.volatile_reason or other.volatile_reason


class AdapterSession(Protocol):
    def execute_sql(self, sql: str, *, begin: bool = False) -> QueryResult: ...
    def get_connection(self, for_write: bool) -> Connection: ...
    def commit(self) -> None: ...
    def get_relation_type(self, name: RelationName) -> str | None: ...
    def list_relations(self, database: str, schema: str) -> list[TypedRelation]: ...
    def get_columns(self, name: RelationName) -> Schema: ...
    def describe_query(self, sql: str) -> Schema: ...


class RenderState(Protocol):
    """The interface of `RenderContext` for the modules that it imports."""

    environment: RenderEnvironment
    node: Node
    mode: RenderMode
    usage: RenderUsage
    config: Config
    is_full_refresh: bool
    is_empty: bool
    is_planning: bool

    def __getitem__(self, name: str) -> Any: ...
    def get_session(self) -> AdapterSession: ...
    def get_columns(self, name: RelationName) -> Schema: ...
    def dispatch_macro(self, macro_name: str, namespace: str | None) -> Callable[..., Any]: ...
    def call_macro(self, macro_name: str, /, *args: Any, **kwargs: Any) -> Any: ...
    def ref(self, *names: str, v: Any = None, version: Any = None) -> Any: ...
    def env_var(self, var: str, default: Any = ...) -> Any: ...
    def mark_volatile(self, reason: str) -> None: ...
    def require_session(self) -> None: ...
    def log_warning(self, message: str) -> None: ...


def read_volatile_value[T](context: RenderState, name: str, value: T) -> T:
    context.mark_volatile(f"reads {name}")
    return value


def read_command_value[T](context: RenderState, name: str, value: T) -> T:
    """One plan serves every command, so parsing sees the constant values of a plain build."""
    return read_volatile_value(context, name, value) if context.mode.is_linked else value
