"""Indexes of how a project uses its relations and macros."""

from collections import defaultdict
from functools import cached_property

from mkgen.engines.catalog import Catalog
from mkgen.model.node import TEST_TYPES, Macro, Node
from mkgen.model.node_config import RerunPolicy, parse_rerun_policy
from mkgen.model.plan import Plan
from mkgen.model.sql_analysis import NameParts
from mkgen.state.fingerprint import ColumnNames

MAX_COLUMN_GROUPS = 32


class ProjectUsage:
    def __init__(self, plan: Plan, catalog: Catalog) -> None:
        self._plan = plan
        self._catalog = catalog
        self.managed_nodes = {  # by relation key
            node.relation.key: node
            for node in plan.nodes.values()
            if node.relation_name and node.resource_type != "source"
        }

    @cached_property
    def column_groups(self) -> dict[str, list[ColumnNames]]:
        """By relation key, the sets of columns that the project's queries read."""
        by_name = defaultdict[NameParts, dict[ColumnNames, None]](dict)
        for compiled in self._plan.compiled.values():
            for parts, columns in compiled.analysis.relations.items():
                by_name[parts][columns] = None
        by_key = defaultdict[str, dict[ColumnNames, None]](dict)
        for parts, groups in by_name.items():
            for key in self._catalog.list_candidate_keys(parts, None, None):
                by_key[key] |= groups
        return {key: list(groups)[:MAX_COLUMN_GROUPS] for key, groups in by_key.items()}

    @cached_property
    def ids_with_readers(self) -> set[str]:
        """The nodes that a model or a snapshot reads."""
        readers = (
            node for node in self._plan.nodes.values() if node.resource_type not in TEST_TYPES
        )
        return {parent_id for node in readers for parent_id in node.depends_on}

    def get_rerun_policy(self, node: Node) -> RerunPolicy | None:
        """A node without a policy inherits ALWAYS from an ephemeral model that it inlines."""
        is_inherited = not self._always_rerun_ephemeral_ids.isdisjoint(node.depends_on)
        return parse_rerun_policy(node) or (RerunPolicy.ALWAYS if is_inherited else None)

    @cached_property
    def _always_rerun_ephemeral_ids(self) -> set[str]:
        unique_ids: set[str] = set()
        for unique_id, node in self._plan.nodes.items():
            if node.is_ephemeral:
                is_inherited = not unique_ids.isdisjoint(node.depends_on)
                if is_inherited or node.raw_settings.get("rerun") == RerunPolicy.ALWAYS:
                    unique_ids.add(unique_id)
        return unique_ids

    @cached_property
    def project_macros(self) -> dict[str, list[Macro]]:
        """By the name that callers use, every macro apart from built-in ones that it may reach."""
        macros = defaultdict(list)
        for macro in self._plan.macros.values():
            if macro.package != "dbt":
                macros[macro.name.rpartition("__")[2]].append(macro)
        return dict(macros)
