"""Finds what mkgen built but no node owns any more, and decides which of it may be dropped."""

import enum
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from mkgen.database.database import Database
from mkgen.database.session import Session
from mkgen.engines.commit_strategy import drop_relation
from mkgen.errors import MkgenError, suggest_name
from mkgen.graph.order import reverse_edges, sort_topologically
from mkgen.maintenance import hidden_reads
from mkgen.model.command_hints import format_mkgen_command
from mkgen.model.relation_name import FUNCTION_SUFFIX, RelationName, RelationType
from mkgen.model.request import BuildRequest
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.planning.loaded_project import LoadedProject
from mkgen.staleness.outputs import is_output_modified
from mkgen.state.build_record import BuildRecord, get_owner
from mkgen.state.inputs import InputKind


class DropPolicy(enum.Enum):
    BY_DEFAULT = enum.auto()  # dropped by `--drop`
    BY_NAME = enum.auto()  # dropped only by `--drop NAME`
    NEVER = enum.auto()


class Orphan(NamedTuple):
    name: RelationName
    relation_type: RelationType | None  # None for a function
    drop_policy: DropPolicy
    reason: str

    @property
    def label(self) -> str:
        return f"{self.name.schema}.{self.name.identifier}"

    @property
    def type_name(self) -> str:
        return self.relation_type or "function"


class OrphanFinder:
    def __init__(self, session: Session, project: LoadedProject, request: BuildRequest) -> None:
        self._session, self._project, self._request = session, project, request
        self._database = database = session.database
        self._plan, self._owner = database.plan, get_owner(database.plan)
        built_keys = {r.key for r in database.records.list_records() if r.owner == self._owner}
        database.catalog.include_schemas(built_keys)  # may load more records
        records = database.records.list_records()
        self._entries: dict[str, tuple[RelationName, RelationType | None]] = {}
        self._entries |= database.catalog.relations
        self._overloads: dict[str, dict[str, str]] = {}  # of the functions that mkgen built
        for record in records:
            if record.overloads:
                name = RelationName(*record.key.split(".", 2))
                overloads = database.engine.catalog.list_overloads(session.connection, name)
                if overloads.keys() & record.overloads:
                    self._entries[record.key], self._overloads[record.key] = (name, None), overloads
        self._records = {r.key: r for r in records if r.key in self._entries}
        keys = (built_keys & self._records.keys()) - database.usage.managed_nodes.keys()
        self.orphans = self._classify_all(keys) if keys else {}

    def select_for_drop(self, names: list[str]) -> list[Orphan]:
        """Return the orphans in `names`, or else those dropped by default, dependents first."""
        keys = {self._find_by_name(name).name.key for name in names}
        for key, reader in self._find_remaining_readers(keys).items():
            message = f"{self.orphans[key].label} is still read by {reader}"
            raise MkgenError(message, hint=f"name {reader} too")
        if not keys:
            keys = {k for k, o in self.orphans.items() if o.drop_policy is DropPolicy.BY_DEFAULT}
        dependencies = {key: self._dependencies.get(key, set()) & keys for key in sorted(keys)}
        return [self.orphans[key] for key in sort_topologically(reverse_edges(dependencies))]

    def _find_by_name(self, name: str) -> Orphan:
        orphans = self.orphans.values()
        spellings = {o: [".".join(o.name[start:]).lower() for start in range(3)] for o in orphans}
        matches = [orphan for orphan in orphans if name.lower() in spellings[orphan]]
        matches = matches or [o for o in orphans if name.lower() + FUNCTION_SUFFIX in spellings[o]]
        if not matches:
            hint = suggest_name(name, (orphan.label for orphan in orphans))
            hint = hint or f"`{format_mkgen_command(self._request, 'prune')}` lists them"
            raise MkgenError(f"'{name}' is not a relation orphaned in this target", hint=hint)
        if len(matches) > 1:
            choices = ", ".join(orphan.name.key for orphan in matches)
            raise MkgenError(f"'{name}' is ambiguous", hint=f"choose among {choices}")
        if matches[0].drop_policy is DropPolicy.NEVER:
            raise MkgenError(f"{matches[0].label} cannot be dropped: {matches[0].reason}")
        return matches[0]

    def _classify_all(self, keys: set[str]) -> dict[str, Orphan]:
        policies = {key: self._choose_policy(self._records[key]) for key in sorted(keys)}

        def restrict_policy(readers: dict[str, str], policy: DropPolicy) -> None:
            for key in readers.keys() & keys:
                policies[key] = policy, f"{readers[key]} still reads it"

        restrict_policy(self._find_node_readers(keys), DropPolicy.NEVER)
        droppable_keys = {key for key in keys if policies[key][0] is not DropPolicy.NEVER}
        restrict_policy(self._find_remaining_readers(droppable_keys), DropPolicy.NEVER)
        default_keys = {key for key in keys if policies[key][0] is DropPolicy.BY_DEFAULT}
        restrict_policy(self._find_remaining_readers(default_keys), DropPolicy.BY_NAME)
        return {key: Orphan(*self._entries[key], *policy) for key, policy in policies.items()}

    def _choose_policy(self, record: BuildRecord) -> tuple[DropPolicy, str]:
        name, _ = self._entries[record.key]
        has_other_overloads = (
            not record.overloads.items() <= self._overloads.get(name.key, {}).items()
        )
        if has_other_overloads or is_output_modified(self._session, name, record):
            return DropPolicy.NEVER, "it was modified outside mkgen"
        if record.is_stateful:
            return DropPolicy.BY_NAME, "its rows may not be reproducible"
        for node in self._plan.disabled:
            if node.unique_id == record.node_id or node.relation.key == record.key:
                return DropPolicy.BY_NAME, "its node is disabled"
        if mention := self._find_mention(name.without_function_suffix().identifier, record):
            return DropPolicy.BY_NAME, f"{mention} mentions it"
        if record.node_id in self._plan.nodes:
            return DropPolicy.BY_DEFAULT, "its node no longer builds this relation"
        return DropPolicy.BY_DEFAULT, "its node was removed"

    def _find_mention(self, identifier: str, record: BuildRecord) -> str | None:
        """Describe code that may read `identifier` in a way that SQL analysis cannot detect."""
        if mention := hidden_reads.find_mention(self._plan, self._project.cli_vars, identifier):
            return mention
        for name, function in self._database.catalog.functions.items():
            if function.body and record.overloads:  # `_dependencies` has its calls, with schemas
                continue
            if hidden_reads.may_name_relation(
                function.body or function.signature or "", identifier
            ):
                return f"the stored function {name}"
        for key, (sql, analysis) in self._view_queries.items():
            if analysis.volatile_reason and hidden_reads.contains_word(sql, identifier):
                return _strip_database(key)
        return None

    def _find_node_readers(self, keys: set[str]) -> dict[str, str]:
        """Map relation keys to a node that reads them, in this or another target or project."""
        planned_reads = hidden_reads.find_reads_of_other_targets(self._project)
        readers = {key: name for key in keys if (name := planned_reads.get(_strip_database(key)))}
        for other in self._records.values():
            if other.owner and other.owner != self._owner:
                reader = f"{_strip_database(other.key)} in the target {other.owner.target_name}"
                readers |= dict.fromkeys(_list_input_keys(other), reader)
        for node_id, node in self._plan.nodes.items():
            read_keys = {node.relation.key} if node.is_source else set()
            if compiled := self._plan.compiled.get(node_id):
                read_keys.update(self._list_read_keys(compiled.analysis))
            # The inputs of the last build include names that are resolved only at run time.
            if node.relation_name and (record := self._records.get(node.relation.key)):
                read_keys |= _list_input_keys(record)
            readers |= dict.fromkeys(read_keys, f"the {node.resource_type} {node.label}")
        return readers

    def _find_remaining_readers(self, dropped_keys: set[str]) -> dict[str, str]:
        """Map each of `dropped_keys` that a remaining object transitively needs to its reader."""
        readers: dict[str, str] = {}
        queue = [k for k in self._dependencies if k not in dropped_keys] if dropped_keys else []
        for reader in queue:
            for key in (self._dependencies.get(reader, set()) & dropped_keys) - readers.keys():
                readers[key] = _strip_database(reader)
                queue.append(key)
        return readers

    @cached_property
    def _view_queries(self) -> dict[str, tuple[str, SqlAnalysis]]:
        database, queries = self._database, {}
        for key, (name, relation_type) in database.catalog.relations.items():
            if relation_type != "table":
                sql = database.engine.catalog.get_view_query(self._session.connection, name)
                sql = sql or database.catalog.get_view_definition(key)
                queries[key] = sql, database.analyze_sql(sql)
        return queries

    @cached_property
    def _dependencies(self) -> dict[str, set[str]]:
        """The keys that each view or stored function reads, or a foreign key references."""
        database, dependencies = self._database, {}
        for key, (_, analysis) in self._view_queries.items():
            schema = database.catalog.relations[key][0].schema
            dependencies[key] = set(self._list_read_keys(analysis, schema)) - {key}
        functions = database.catalog.functions
        # If a function has an entry for each schema, its unqualified entry is redundant.
        redundant_names = {name.partition(".")[2] for name in functions}
        for name, function in functions.items():
            if function.body and name not in redundant_names:
                analysis = database.analyze_sql(function.body)
                key = f"{self._plan.target['database']}.{name}{FUNCTION_SUFFIX}".lower()
                dependencies[key] = set(self._list_read_keys(analysis)) - {key}
        for child, parent in database.catalog.initial_foreign_keys:
            dependencies.setdefault(child.key, set()).update({parent.key} - {child.key})
        return dependencies

    def _list_read_keys(self, analysis: SqlAnalysis, view_schema: str = "") -> Iterator[str]:
        for parts in analysis.relations:
            yield from self._database.list_candidate_keys(parts)
            if view_schema and len(parts) == 1:  # a view may omit its own schema
                yield from self._database.list_candidate_keys((view_schema.lower(), *parts))
        for key in self._overloads:
            _, schema, name = self._entries[key][0].without_function_suffix()
            if name in analysis.calls and analysis.call_schemas.get(name, schema) == schema:
                yield key


def drop_orphan(database: Database, orphan: Orphan) -> None:
    with database.connections.connect() as connection:
        if database.capabilities.is_transactional:
            connection.begin()
        relation_sql = database.engine.dialect.format_relation(orphan.name)
        drop_relation(connection, relation_sql, orphan.relation_type)
        record = database.records.get(orphan.name.key)
        for signature in record.overloads if record else ():
            connection.execute(f"drop function if exists {signature}")
        if not database.records.has_table_in(orphan.name.database):
            connection.commit()
        database.records.delete_records(connection, orphan.name)
        connection.commit()
    database.records.mark_deleted(orphan.name.key)
    database.records.mark_writable(orphan.name.database)
    database.mark_modified("prune", {orphan.name.key})


def _strip_database(key: str) -> str:
    return key.partition(".")[2]


def _list_input_keys(record: BuildRecord) -> set[str]:
    """Return the keys of the relations that the node or its hooks read."""
    return {key.name for key in record.inputs if key.kind is InputKind.RELATION}
