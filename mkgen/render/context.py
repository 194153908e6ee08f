"""One render of one node: resolves the variables of its Jinja and records the inputs it reads."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from mkgen.errors import MkgenError
from mkgen.graph.index import SourceName
from mkgen.model.node import EPHEMERAL_PREFIX, JsonDict, Macro, Node, Ref
from mkgen.model.relation_name import RelationName
from mkgen.render.context_variables import UNSUPPORTED_VARIABLES, VARIABLE_FACTORIES
from mkgen.render.dbt_api.base_adapter import create_placeholder
from mkgen.render.dbt_api.relation import Relation
from mkgen.render.dbt_api.tables import ResultStore
from mkgen.render.environment import ACTIVE_RENDER, RenderEnvironment
from mkgen.render.generic_test import render_generic_test
from mkgen.render.jinja import convert_template_error
from mkgen.render.macros import LazyNamespace, MacroResolver
from mkgen.render.state import AdapterSession, RenderMode, RenderUsage
from mkgen.render.values import MISSING, Config, Var, copy_containers, read_env_variable
from mkgen.sql.dialect import Schema

PARSE = RenderMode(is_linked=False, execute=False)  # collects refs and configs
NAMING = RenderMode(is_linked=False, execute=True)  # calls `generate_schema_name` and similar
STATIC = RenderMode(is_linked=True, execute=False)  # approximates the SQL without a database
RUN = RenderMode(is_linked=True, execute=True)  # the final SQL; without a session, see `NeedsRun`


class NeedsRun(BaseException):
    """Raised if a render without a session needs the database, the clock or a command's flag."""


class RenderOverrides(NamedTuple):
    """The substitutions of a unit test."""

    variables: Mapping[str, Any] = {}
    env_variables: Mapping[str, str] = {}
    macro_results: Mapping[str, Any] = {}  # a key may also name a context variable
    resolve_relation: Callable[[Node], Any] | None = None  # the result of `ref` and `source`
    get_fixture_columns: Callable[[str], Schema | None] = lambda identifier: None


class RenderContext:
    """Jinja looks up one variable at a time, so a render creates only the values that it uses."""

    def __init__(
        self,
        environment: RenderEnvironment,
        node: Node,
        mode: RenderMode,
        session: AdapterSession | None = None,
        *,
        is_full_refresh: bool = False,
        is_empty: bool | None = None,  # defaults to the request's `empty`
        batch_window: tuple[str, str] | None = None,  # the start and end of a microbatch
        deferred_relations: Mapping[str, RelationName] = {},  # by unique ID
        overrides: RenderOverrides | None = None,
    ) -> None:
        self.environment, self.node, self.mode = environment, node, mode
        self.is_full_refresh, self.deferred_relations = is_full_refresh, deferred_relations
        self.is_empty = environment.request.empty if is_empty is None else is_empty
        self.is_planning = session is None
        self.usage, self.results = RenderUsage(), ResultStore()
        self.config = Config(node.config if mode.is_linked else None)
        self._session, self._batch_window = session, batch_window
        self._overrides = overrides or RenderOverrides()
        results = self._overrides.macro_results
        self._macros = MacroResolver(self, results, is_lenient=mode != RUN)
        built_in_names = (n for n in results if n in _FACTORIES or n in environment.constants)
        self._variables = {name: results[name] for name in built_in_names}

    def create_child(self, node: Node) -> RenderContext:
        """Create the context of an ephemeral model that this render inlines."""
        child = RenderContext(self.environment, node, self.mode, self._session)
        child.is_full_refresh = self.is_full_refresh
        child.deferred_relations = self.deferred_relations
        return child

    def clear_references(self) -> None:
        """Break the reference cycles, so that memory is freed without the garbage collector."""
        vars(self).clear()

    # The mapping that Jinja reads. Templates access it as `context`.

    def __contains__(self, name: str) -> bool:
        return self.get(name, MISSING) is not MISSING

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name, MISSING)) is MISSING:
            raise KeyError(name)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._variables:
            macro = self._macros.find_macro(name)
            self._variables[name] = self._create_builtin(name) if macro is None else macro
        return default if (value := self._variables[name]) is MISSING else value

    def keys(self) -> list[str]:
        return list(self._variables)

    def update(self, variables: Mapping[str, Any]) -> None:
        """Set variables. They shadow macros and built-in variables, except through `builtins`."""
        self._variables.update(variables)

    def _create_builtin(self, name: str) -> Any:
        """Return the value of dbt's context variable `name`, or MISSING."""
        if name in _FACTORIES:
            return _FACTORIES[name](self)
        if name in UNSUPPORTED_VARIABLES and self.mode.execute:
            return create_placeholder(name, UNSUPPORTED_VARIABLES[name])
        return self.environment.constants.get(name, MISSING)

    def render_code(self) -> str:
        """Render the node's code. An error gets a location in the node's file."""
        node, templates = self.node, self.environment.templates
        try:
            if not node.is_generic_test:
                return str(self.render_string(node.code))
            with ACTIVE_RENDER.set(self):
                return render_generic_test(self)
        except Exception as cause:
            line = templates.find_line(cause, node.code, not self.mode.execute, node.line)
            error = convert_template_error(cause).attach_location(node.path, line)
            if error.path != node.path:
                error.message += f" (called from {node.path}{f':{line}' if line else ''})"
            raise error from None

    def render_string(self, string: Any) -> Any:
        if not isinstance(string, str):
            return string
        with ACTIVE_RENDER.set(self):
            return self.environment.templates.render_source(string, self, not self.mode.execute)

    def call_macro(self, macro_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call `NAME` or `PACKAGE.NAME`, resolved as in a template."""
        package, _, name = macro_name.rpartition(".")
        function = (self.get(package) or {}).get(name) if package else self.get(name)
        if not callable(function):
            raise MkgenError(f"no macro is named '{macro_name}'")
        try:
            with ACTIVE_RENDER.set(self):
                return function(*args, **kwargs)
        except Exception as error:
            raise convert_template_error(error) from None

    def run_macro(self, macro: Macro) -> Any:
        with ACTIVE_RENDER.set(self):
            return self._macros.bind_macro(macro)()

    def dispatch_macro(self, macro_name: str, namespace: str | None) -> Callable[..., Any]:
        return self._macros.dispatch_macro(macro_name, namespace)

    def ref(self, *names: str, v: Any = None, version: Any = None) -> Any:
        if len(names) not in (1, 2) or not all(isinstance(name, str) for name in names):
            raise MkgenError("ref() requires a model name in quotes, after an optional package")
        version = version if version is not None else v
        package = names[0] if len(names) == 2 else None
        ref = Ref(names[-1], package, None if version is None else str(version))
        self.usage.refs[ref] = None
        return self._resolve_reference(ref)

    def function(self, *names: str) -> Any:
        if len(names) not in (1, 2) or not all(isinstance(name, str) for name in names):
            raise MkgenError("function() requires a name in quotes, after an optional package")
        ref = Ref(names[-1], names[0] if len(names) == 2 else None, is_function=True)
        self.usage.refs[ref] = None
        return self._resolve_reference(ref)

    def source(self, *names: str) -> Any:
        if len(names) != 2 or not all(isinstance(name, str) for name in names):
            raise MkgenError("source() requires a source name and a table name, both in quotes")
        self.usage.sources[names[0], names[1]] = None
        return self._resolve_reference((names[0], names[1]))

    def _resolve_reference(self, reference: Ref | SourceName) -> Any:
        environment, node = self.environment, self.node
        if not self.mode.is_linked:
            return environment.create_relation(node)
        if (parent := environment.index.resolve_reference(reference, node.package)) is None:
            raise environment.index.create_not_found_error(reference)
        parent_ids = environment.parents.get(node.unique_id, (parent.unique_id,))
        is_undeclared = parent.unique_id not in (*parent_ids, node.unique_id)
        is_exempt = parent.is_source or node.resource_type == "operation"
        if self.mode.execute and is_undeclared and not is_exempt:
            call = f"{'function' if parent.is_function else 'ref'}('{parent.name}')"
            raise MkgenError(
                f"{call} is not called during parsing, so it may not be built yet",
                hint=f"add this line at the top: -- depends_on: {{{{ {call} }}}}",
            )
        if parent.is_function:  # it has no rows to filter, or to replace with a fixture
            deferred_name = self.deferred_relations.get(parent.unique_id)
            return environment.create_relation(parent, deferred_name)
        return (self._overrides.resolve_relation or self._create_parent_relation)(parent)

    def _create_parent_relation(self, parent: Node) -> Relation:
        environment = self.environment
        filters: JsonDict = {"limit": 0} if self.is_empty else {}
        if self._batch_window and (column := parent.config.get("event_time")):
            dialect, (start, end) = environment.engine.dialect, self._batch_window
            column, prefix = dialect.format_event_time(column), dialect.timestamp_prefix
            filters["where"] = f"{column} >= {prefix}'{start}' and {column} < {prefix}'{end}'"
        if parent.is_ephemeral:
            self.usage.inlined_ids[parent.unique_id] = None
            cte_name = EPHEMERAL_PREFIX + parent.relation.identifier
            return environment.relation_class.create_cte(cte_name, **filters)
        deferred_name = self.deferred_relations.get(parent.unique_id)
        return environment.create_relation(parent, deferred_name, **filters)

    def _create_var(self) -> Var:
        def read_var(name: str, value: Any) -> Any:
            self.usage.variables[name] = None
            return self.render_string(copy_containers(value))

        values = self.environment.vars_by_package[self.node.package]
        return Var({**values, **self._overrides.variables}, self.mode.execute, read_var)

    def env_var(self, var: str, default: Any = MISSING) -> Any:
        self.usage.env_variables[var] = None
        overrides = self._overrides.env_variables
        return overrides[var] if var in overrides else read_env_variable(var, default)

    def mark_volatile(self, reason: str) -> None:
        self.require_session()
        self.usage.volatile_reason = self.usage.volatile_reason or reason

    def require_session(self) -> None:
        """Abort a final render during planning. Call it before reading state of the run."""
        if self.mode == RUN and self.is_planning:
            raise NeedsRun

    def log(self, msg: Any, info: bool = False) -> str:
        if info and self.mode == RUN:
            self.require_session()
            self.environment.log(str(msg))
        return ""

    def log_warning(self, message: str) -> None:
        self.require_session()
        if self.mode == RUN and self.environment.request.warn_error:
            raise MkgenError(message)
        self.log(f"warning: {message}", info=True)

    def get_session(self) -> AdapterSession:
        if self._session is None:
            raise NeedsRun
        return self._session

    def get_columns(self, name: RelationName) -> Schema:
        columns = self._overrides.get_fixture_columns(name.identifier)
        return self.get_session().get_columns(name) if columns is None else columns


_RESULT_FUNCTIONS = ("load_result", "store_raw_result", "store_result")
_FACTORIES: dict[str, Callable[[RenderContext], Any]] = {
    **VARIABLE_FACTORIES,
    **{name: attrgetter(name) for name in ("config", "env_var", "function", "log", "source")},
    **{name: attrgetter(f"results.{name}") for name in _RESULT_FUNCTIONS},
    "builtins": lambda context: LazyNamespace(context._create_builtin, _FACTORIES),
    "print": lambda context: lambda msg: context.log(msg, info=True),
    "render": attrgetter("render_string"),
    "var": RenderContext._create_var,
}
