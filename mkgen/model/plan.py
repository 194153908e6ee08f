"""A project, parsed, linked and compiled for one target and one set of vars."""

from typing import NamedTuple

from mkgen.model.node import JsonDict, Macro, Node, NodesById, Package, PackagesByName
from mkgen.model.sql_analysis import SqlAnalysis


class CompiledSql(NamedTuple):
    """A node's SQL. Unless `is_final` is set, it is a static render that a build must repeat."""

    sql: str
    analysis: SqlAnalysis
    is_final: bool
    incremental_digest: str = ""  # of the SQL when `is_incremental()` is true
    incremental_macros: tuple[str, ...] = ()


class Plan(NamedTuple):
    packages: PackagesByName
    target: JsonDict  # Jinja's `target`, without the values that may be secret
    nodes: NodesById  # the enabled nodes, in topological order
    disabled: list[Node]
    macros: dict[str, Macro]  # by unique ID; built-in macros are in the package `dbt`
    docs: dict[str, Macro]  # doc blocks, by `doc.package.name`
    selectors: dict[str, JsonDict]  # the entries of selectors.yml, by name
    parents: dict[str, tuple[str, ...]]  # `depends_on`, plus the edges found by SQL analysis
    compiled: dict[str, CompiledSql]
    digests: dict[str, str]  # for each node, of its complete definition in the project's files
    warnings: tuple[str, ...]

    @property
    def project(self) -> Package:
        return next(iter(self.packages.values()))

    @property
    def target_path(self) -> str:
        return str(self.project.settings.get("target-path") or "target")
