"""Converts a unit test's fixtures to SQL, and substitutes them for the model's inputs."""

import re

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError, suggest_name
from mkgen.model.node import EPHEMERAL_PREFIX, JsonDict, Node, ResourceType
from mkgen.render.compile import compile_sql
from mkgen.render.context import RenderOverrides
from mkgen.render.dbt_api.relation import Relation
from mkgen.sql.dialect import Schema, SqlDialect
lazy from mkgen.seeds.csv_layout import read_csv_layout

_TEXT_TYPE = re.compile(r"(?i)(text|varchar|character varying)(\(\d+\))?")
_NUMBER_TYPE = re.compile(r"(?i)(smallint|integer|bigint|real|double precision|numeric)[\d(,)]*")
_LIMITED_TEXT_TYPE = re.compile(r"(?i)\A(varchar|character varying)\(\d+\)\Z")


class Fixtures:
    """Creates a CTE for each input that `model` references when `render_context` renders it."""

    def __init__(self, context: NodeContext, model: Node) -> None:
        self.ctes: dict[str, str] = {}
        self._owner_ids: dict[str, str] = {}  # by the lower-case name of each CTE
        self._context = context
        properties = context.node.properties
        self.given = {self._resolve_input(model, entry): entry for entry in properties["given"]}
        settings = properties.get("overrides") or {}
        describe_query = context.connection.describe_query
        overrides = RenderOverrides(
            settings.get("vars") or {},
            {name: str(value) for name, value in (settings.get("env_vars") or {}).items()},
            {"dbt.is_incremental": False} | (settings.get("macros") or {}),
            self.get_relation,
            lambda name: describe_query(self.ctes[name]) if name in self.ctes else None,
        )
        self.render_context = context.create_render_context(
            model, is_empty=False, is_full_refresh=False, overrides=overrides
        )

    def get_relation(self, node: Node) -> Relation:
        if node.unique_id not in self.given:
            call = f"ref('{node.name}')"
            if node.resource_type == "source":
                call = f"source('{node.properties['source_name']}', '{node.name}')"
            hint = f"add `- input: {call}` under `given`; `rows: []` is enough"
            raise MkgenError(f"the unit test gives no rows for '{node.label}'", hint=hint)
        name = EPHEMERAL_PREFIX + "".join(char if char.isalnum() else "_" for char in node.label)
        while self._owner_ids.setdefault(name.lower(), node.unique_id) != node.unique_id:
            name += "_"
        if name not in self.ctes:
            self.ctes[name] = self._format_fixture(node, self.given[node.unique_id])
        return self.render_context.environment.relation_class.create_cte(name)

    def _resolve_input(self, model: Node, fixture: JsonDict) -> str:
        """Return the unique id of the node that `fixture` replaces."""
        if (expression := str(fixture.get("input", "")).strip()) == "this":
            return model.unique_id
        nodes: list[Node] = []
        # An operation may reference any node.
        operation = model._replace(resource_type=ResourceType.OPERATION)
        overrides = RenderOverrides(resolve_relation=nodes.append)
        render_context = self._context.create_render_context(operation, overrides=overrides)
        render_context.render_string(f"{{{{ {expression} }}}}")
        if not nodes:
            raise MkgenError(f"the input '{expression}' is not a ref(), a source() or this")
        return nodes[0].unique_id

    def _format_fixture(self, node: Node, fixture: JsonDict) -> str:
        context = self._context
        rows = fixture["rows"] or []
        if fixture["format"] == "sql":
            sql = self.render_context.render_string(fixture["rows"])
            return context.dialect.strip_terminator(sql)
        name = context.run.deferred_relations.get(node.unique_id)
        relation = self.render_context.environment.create_relation(node, name)
        if fixture["rows"] is None and node.resource_type == "seed":
            if not context.run.request.empty:  # with --empty, its table has no rows
                return f"select * from {relation}"
            layout = read_csv_layout(node.path, node.config.get("delimiter"))
            names = layout.column_names
            rows = [dict(zip(names, row.cells, strict=True)) for row in layout.iter_rows()]
        if node.is_source or context.session.find_relation(relation.qualified_name.key):
            sql = f"select * from {relation}"
        elif node.resource_type == "model" and node.language == "sql":
            sql = compile_sql(context.create_render_context(node))
        else:
            message = f"'{node.label}' is not built, so its columns are unknown"
            raise MkgenError(message, hint="build it first")
        schema = assign_null_types(context.session.describe_query(sql))
        keys = [str(key) for row in rows for key in row]
        select_named_columns(schema, keys, f"the rows of {node.label}")
        return format_rows_query(context, rows, schema)


def assign_null_types(schema: Schema) -> Schema:
    """DuckDB casts no value to the type of a bare NULL, and stores such a column as an integer."""
    replacements = {'"NULL"': "INTEGER"}
    return tuple((name, replacements.get(data_type, data_type)) for name, data_type in schema)


def select_named_columns(schema: Schema, names: list[str], description: str) -> Schema:
    """Raises for an unknown name. `description` says which rows `names` come from."""
    columns = {column[0].lower(): column for column in schema}
    for name in names:
        if name.lower() not in columns:
            hint = suggest_name(name, columns) or f"the columns are: {', '.join(columns)}"
            raise MkgenError(f"{description} have the unknown column '{name}'", hint=hint)
    return tuple(columns[name] for name in dict.fromkeys(name.lower() for name in names))


def format_rows_query(context: NodeContext, rows: list[JsonDict], schema: Schema) -> str:
    selects = []
    quote = context.dialect.quote_identifier
    for row in rows or [{}]:
        values = {str(name).lower(): value for name, value in row.items()}
        casts = (
            f"{_format_cast(context, values.get(name.lower()), data_type)} as {quote(name)}"
            for name, data_type in schema
        )
        selects.append(f"select {', '.join(casts)}")
    return "\nunion all\n".join(selects) + ("" if rows else f" {context.dialect.no_rows_clause}")


def remove_length_limit(data_type: str) -> str:
    return _LIMITED_TEXT_TYPE.sub(r"\1", data_type)


def _format_cast(context: NodeContext, value: object, data_type: str) -> str:
    """As in dbt, text that is not a valid `data_type` becomes NULL if the engine has TRY_CAST."""
    if converted := context.dialect.format_fixture_value(value, data_type):
        return converted
    literal = _format_literal(context.dialect, value)
    if not isinstance(value, str):
        return f"cast({literal} as {data_type})"
    if _TEXT_TYPE.fullmatch(data_type):
        return f"cast({literal} as {remove_length_limit(data_type)})"
    if not value.strip() and _NUMBER_TYPE.fullmatch(data_type):
        return f"cast(null as {data_type})"
    return str(context.call_macro("safe_cast", literal, data_type)).strip()


def _format_literal(dialect: SqlDialect, value: object) -> str:
    if isinstance(value, dict):
        quote = dialect.quote_string
        fields = (f"{quote(str(k))}: {_format_literal(dialect, v)}" for k, v in value.items())
        return f"{{{', '.join(fields)}}}"
    if isinstance(value, list):
        return f"array[{', '.join(_format_literal(dialect, item) for item in value)}]"
    if isinstance(value, bool | int | float):
        return str(value)
    return "null" if value is None else dialect.quote_string(str(value))
