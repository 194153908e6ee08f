"""The relation object of `ref`, `source`, `this` and `api.Relation`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn, Self

from mkgen.engines.base import EngineType
from mkgen.errors import MkgenError
from mkgen.model.node import EPHEMERAL_PREFIX, JsonDict
from mkgen.model.relation_name import RelationName

NAME_PARTS = ("database", "schema", "identifier")
_DEFAULT_POLICY = dict.fromkeys(NAME_PARTS, True)
type Name = str | None


def _map_name_parts(*values: Any) -> JsonDict:
    return dict(zip(NAME_PARTS, values, strict=True))


def _create_type_check(*relation_types: str) -> property:
    return property(lambda relation: relation.type in relation_types)


@dataclass(frozen=True, eq=False, repr=False)
class Relation:
    """`render()` returns the name. `str()` returns a subquery if `limit` or `where` is set."""

    database: Name
    schema: Name
    identifier: Name
    type: Name = None
    quote_policy: Mapping[str, Any] = field(default_factory=lambda: _DEFAULT_POLICY)
    include_policy: Mapping[str, Any] = field(default_factory=lambda: _DEFAULT_POLICY)
    external: str | None = None
    limit: int | None = None
    where: str | None = None
    information_schema_view: Name = None

    _engine: ClassVar[EngineType]  # see `RenderEnvironment.relation_class`
    Table, View, CTE, MaterializedView = "table", "view", "cte", "materialized_view"
    External, Function, PointerTable = "external", "function", "pointer_table"
    catalog = None
    can_be_replaced = dbt_created = False
    name = table = property(lambda self: self.identifier)
    path = property(lambda self: _map_name_parts(self.database, self.schema, self.identifier))
    is_table = _create_type_check(Table)
    is_view = _create_type_check(View)
    is_cte = _create_type_check(CTE)
    is_materialized_view = _create_type_check(MaterializedView)
    is_function = _create_type_check(Function)
    is_pointer = _create_type_check(PointerTable)
    can_be_renamed = _create_type_check(Table, View)

    @classmethod
    def create(
        cls,
        database: Name = None,
        schema: Name = None,
        identifier: Name = None,
        type: Name = None,
        **options: Any,
    ) -> Self:
        parts = database or None, schema or None, identifier or None
        return cls(*parts, str(type) if type else None).incorporate(**options)

    @classmethod
    def create_cte(cls, name: str, **options: Any) -> Self:
        return cls.create(None, None, name, cls.CTE, quote_policy={"identifier": False}, **options)

    @staticmethod
    def add_ephemeral_prefix(name: str) -> str:
        return f"{EPHEMERAL_PREFIX}{name}"

    @staticmethod
    def scd_args(primary_key: str | list[str], updated_at: str) -> list[str]:
        return [*(primary_key if isinstance(primary_key, list) else [primary_key]), updated_at]

    @staticmethod
    def get_relation_type(name: str) -> str:
        return name

    def replace(self, **fields: Any) -> Self:
        copy = object.__new__(self.__class__)
        vars(copy).update(vars(self), **fields)
        return copy

    def incorporate(self, **changes: Any) -> Self:
        """As in dbt, name parts are read only from `path`, and unknown keys are ignored."""
        fields = {k: v for k, v in changes.items() if k in ("type", "external", "limit", "where")}
        for key in ("quote_policy", "include_policy"):
            if policy := changes.get(key):
                updates = {p: policy[p] for p in NAME_PARTS if policy.get(p) is not None}
                fields[key] = getattr(self, key) | updates
        if path := changes.get("path"):
            fields |= {part: path[part] or None for part in NAME_PARTS if part in path}
        return self.replace(**fields)

    def replace_path(self, **parts: Name) -> Self:
        return self.incorporate(path=parts)

    def quote(self, database: Any = None, schema: Any = None, identifier: Any = None) -> Self:
        return self.incorporate(quote_policy=_map_name_parts(database, schema, identifier))

    def include(self, database: Any = None, schema: Any = None, identifier: Any = None) -> Self:
        return self.incorporate(include_policy=_map_name_parts(database, schema, identifier))

    def without_identifier(self) -> Self:
        return self.include(identifier=False).replace(identifier=None)

    def information_schema(self, view_name: object = None) -> Self:
        policy = {**self.quote_policy, "identifier": False}
        schema = self.__class__(self.database, None, "INFORMATION_SCHEMA", self.View, policy)
        view = view_name if isinstance(view_name, str) else None
        return schema.replace(information_schema_view=view)

    information_schema_only = information_schema

    def matches(self, database: Any = None, schema: Any = None, identifier: Any = None) -> bool:
        if database is schema is identifier is None:
            raise MkgenError("matches() requires a database, a schema or an identifier")
        expected = _map_name_parts(database, schema, identifier)
        return all(value in (None, getattr(self, part)) for part, value in expected.items())

    def quoted(self, identifier: object) -> str:
        return self._engine.dialect.quote_identifier(str(identifier))

    def render(self) -> str:
        parts = [
            self.quoted(value) if self.quote_policy[part] else str(value)
            for part in NAME_PARTS
            if (value := getattr(self, part)) and self.include_policy[part]
        ]
        return self.external or ".".join(filter(None, (*parts, self.information_schema_view)))

    def render_limited(self) -> str:
        if self.limit is None:
            return self.render()
        clause = f"limit {self.limit}" if self.limit else "where false limit 0"
        return self._format_subquery(self.render(), clause, "limit")

    def render_event_time_filtered(self, rendered: str | None = None) -> str:
        sql = rendered or self.render()
        return self._format_subquery(sql, f"where {self.where}", "et_filter") if self.where else sql

    def _format_subquery(self, source: str, clause: str, alias_prefix: str) -> str:
        # Add an alias only if the engine requires it, since the user's SQL may add its own.
        needs_alias = self._engine.dialect.requires_subquery_alias
        alias = f" _dbt_{alias_prefix}_subq_{self.identifier}" if needs_alias else ""
        return f"(select * from {source} {clause}){alias}"

    def relation_max_name_length(self) -> int:
        return 63  # PostgreSQL's limit, the lowest among the engines

    @property
    def qualified_name(self) -> RelationName:
        return RelationName(self.database or "", self.schema or "", self.identifier or "")

    @property
    def metadata(self) -> JsonDict:
        return {"type": f"{self._engine.class_prefix}Relation"}

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self else default

    def __contains__(self, key: object) -> bool:
        # Jinja's sandbox checks attributes but not items, so private names must be rejected here.
        return isinstance(key, str) and not key.startswith("_") and hasattr(self, key)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self.render()} is a relation, not a list")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Relation) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.render())

    def __str__(self) -> str:
        return self.render_event_time_filtered(self.render_limited())

    def __repr__(self) -> str:
        return f"<{self._engine.class_prefix}Relation {self.render()}>"


# Packages detect a relation by Jinja's `mapping` test and its `metadata`.
Mapping.register(Relation)
