"""One node in one run: its config, its connection, its compiled SQL and its Jinja context."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
lazy import difflib

from mkgen.context.run_context import RunContext
from mkgen.database.database import Database
from mkgen.database.session import Session
from mkgen.engines.base import Engine
from mkgen.engines.commit_strategy import Destination
from mkgen.engines.connection import Connection
from mkgen.errors import DatabaseError, MkgenError
from mkgen.model.node import Node
from mkgen.model.node_config import NodeConfig, RerunPolicy, parse_node_config
from mkgen.model.plan import Plan
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.sql.dialect import SqlDialect
from mkgen.state.build_record import BuildRecord
lazy from mkgen.planning.parse import attach_yaml_location
lazy from mkgen.render.context import RUN, RenderContext
lazy from mkgen.render.dbt_api.relation import Relation
lazy from mkgen.render.state import RenderUsage

MAX_COMPARED_LINE_LENGTH = 300

# A NamedTuple evaluates its annotations, which would import Jinja. An alias is evaluated lazily.
type OptionalUsage = RenderUsage | None


class CompiledNode(NamedTuple):
    sql: str = ""
    analysis: SqlAnalysis = SqlAnalysis("", {})  # includes the `sql_header`
    usage: OptionalUsage = None  # None if `sql` was rendered in planning
    template_queries: tuple[SqlAnalysis, ...] = ()  # those that the render sent to the database


@dataclass(frozen=True, eq=False, repr=False)
class NodeContext:
    """`compile_node` returns a copy that has `compiled`."""

    run: RunContext
    session: Session
    node: Node
    config: NodeConfig
    is_full_refresh: bool
    sequence_number: int  # see `WriteLog`; taken before the node read anything
    started_at: float = field(default_factory=time.time)
    compiled: CompiledNode = CompiledNode()  # noqa: RUF009

    @cached_property
    def database(self) -> Database:
        return self.run.database

    @property
    def engine(self) -> Engine:
        return self.run.database.engine

    @property
    def plan(self) -> Plan:
        return self.run.plan

    @property
    def connection(self) -> Connection:
        return self.session.connection

    @property
    def dialect(self) -> SqlDialect:
        return self.session.connection.dialect

    @cached_property
    def relation(self) -> RelationName:
        return self.node.relation

    @property
    def relation_sql(self) -> str:
        """The relation's name under the project's quoting policy, or "" if the node has none."""
        return self.node.relation_name or ""

    @property
    def has_hooks(self) -> bool:
        return bool(self.config.pre_hooks or self.config.post_hooks)

    @property
    def existing_type(self) -> RelationType | None:
        return self.session.find_relation_type(self.relation.key)

    @property
    def is_initial_load(self) -> bool:
        """Whether a stateful node starts from no rows."""
        return self.is_full_refresh or self.existing_type is not RelationType.TABLE

    @property
    def rerun_policy(self) -> RerunPolicy | None:
        return self.database.usage.get_rerun_policy(self.node)

    @property
    def this(self) -> Relation:
        """Jinja's `this`."""
        relation_type = str(self.existing_type or RelationType.TABLE)
        return self.run.get_render_environment().create_relation(self.node, type=relation_type)

    @cached_property
    def macro_context(self) -> RenderContext:
        """The Jinja context of hooks and materialization macros, which see the compiled SQL."""
        render_context = self.create_render_context()
        sql = self.compiled.sql
        render_context.update({"sql": sql, "compiled_code": sql})
        render_context["model"].update(compiled_code=sql, compiled_sql=sql, compiled=True)
        return render_context

    @property
    def macro_usage(self) -> OptionalUsage:
        """What `macro_context` has used, or None if it was never needed."""
        return self.macro_context.usage if "macro_context" in vars(self) else None

    def create_render_context(self, node: Node | None = None, **options: Any) -> RenderContext:
        """`options` are keyword arguments of `RenderContext`."""
        run = self.run
        is_requested = self.node.resource_type != "model" and run.request.full_refresh
        options.setdefault("is_full_refresh", self.is_full_refresh or is_requested)
        options["deferred_relations"] = run.deferred_relations
        environment = run.get_render_environment()
        return RenderContext(environment, node or self.node, RUN, self.session, **options)

    def call_macro(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call a macro that touches only the node's own relation. The project may override it."""
        with self.session.suspend_tracking():
            return self.macro_context.call_macro(name, *args, **kwargs)

    def execute_macro_sql(self, name: str, *args: Any) -> None:
        sql = str(self.call_macro(name, *args))
        with self.session.suspend_tracking():
            self.session.execute_sql(sql)

    def write_record(self, record: BuildRecord) -> None:
        self.session.write_records(self.relation.database, [record])

    def is_in_lake(self, name: RelationName) -> bool:
        return bool(self.engine.catalog.get_lake_format(self.connection, name.database))

    def get_destination(self, options: str = "") -> Destination:
        return Destination(self.relation_sql, self.existing_type, options)

    def create_temp_table(self, identifier: str, sql: str) -> RelationName:
        name = self.relation._replace(identifier=identifier)
        return self.engine.loader.create_temp_table(self.connection, name, sql)

    def stage_query(self, identifier: str, sql: str) -> str:
        """Store the rows of `sql` in a temporary table, and return its name as SQL."""
        return self.dialect.format_relation(self.create_temp_table(identifier, sql))

    def get_temp_relation(self, name: RelationName) -> Relation:
        """Return a table from `create_temp_table` in the form that macros take."""
        relation = self.run.get_render_environment().relation_class.create(*name, "table")
        return relation.quote(database=True, schema=True, identifier=True)

    def locate_error(self, error: MkgenError) -> MkgenError:
        """Attach the node's file to `error`, and the line that a database error quotes."""
        node = self.node
        line = None
        if "test_metadata" in node.properties or node.resource_type == "unit_test":
            return attach_yaml_location(error, node)
        if isinstance(error, DatabaseError) and error.sql_line and error.path is None:
            quoted = "".join(error.sql.split("\n")[error.sql_line - 1 : error.sql_line]).strip()
            index = find_source_line(quoted, node.code) if quoted in self.compiled.sql else None
            if index is not None:
                line = node.line + index
            elif quoted != ")":
                error.excerpt = quoted
        return error.attach_location(node.path, line)

    @contextlib.contextmanager
    def locate_errors(self) -> Iterator[None]:
        try:
            yield
        except MkgenError as error:
            raise self.locate_error(error) from None


def create_node_context(run: RunContext, session: Session, node: Node) -> NodeContext:
    is_configured = node.resource_type == "model" and bool(node.config.get("full_refresh"))
    is_full_refresh = is_configured or node.unique_id in run.full_refresh_ids
    sequence_number = run.database.writes.next_sequence_number()
    config = parse_node_config(node)
    return NodeContext(run, session, node, config, is_full_refresh, sequence_number)


@contextlib.contextmanager
def open_node_context(
    run: RunContext, node: Node, is_read_only: bool = False
) -> Iterator[NodeContext]:
    """Yield a context on a new connection."""
    with run.database.connections.connect() as connection:
        connection.bind_node(node)
        session = Session(run.database, connection, node.unique_id, is_read_only)
        yield create_node_context(run, session, node)


def find_source_line(compiled_line: str, code: str) -> int | None:
    """Return the index of the line of `code` that most likely produced `compiled_line`."""
    lines = [line.strip()[:MAX_COMPARED_LINE_LENGTH] for line in code.split("\n")]
    matches = difflib.get_close_matches(compiled_line[:MAX_COMPARED_LINE_LENGTH], lines, 1, 0.35)
    if matches:
        return lines.index(matches[0])
    return 0 if len(lines) == 1 else None
