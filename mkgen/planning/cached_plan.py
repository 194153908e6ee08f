"""The types that are cached between runs. Loading them does not import the planner."""

from typing import Any, NamedTuple

from mkgen.cache.input_snapshot import Observations
from mkgen.engines.base import Capabilities
from mkgen.graph.steps import Step
from mkgen.model.node import JsonDict, Macro, Node, NodesById, PackagesByName
from mkgen.model.plan import Plan
from mkgen.model.request import ProjectOptions
from mkgen.model.sql_analysis import SqlAnalysis

# Render results with their observations, by the digest of all their other inputs.
type RenderCache = dict[str, tuple[Any, Observations]]
type VariantsById = dict[str, IncrementalVariant]


class RenderSettings(NamedTuple):
    """The inputs that the renders of all nodes share."""

    options: ProjectOptions
    target: JsonDict
    cli_vars: JsonDict
    packages: PackagesByName
    unrendered_packages: PackagesByName
    macros: dict[str, Macro]


class IncrementalVariant(NamedTuple):
    """The dependencies of an incremental model's SQL when `is_incremental()` is true."""

    analysis: SqlAnalysis
    parent_ids: tuple[str, ...]


class CachedPlan(NamedTuple):
    settings: RenderSettings
    observations: Observations  # all inputs of the plan
    plan: Plan
    steps: dict[str, Step]
    profile_output: JsonDict | None  # None if it may contain a credential
    data_files: list[str] | None
    local_files: list[str]
    capabilities: Capabilities
    setup_digest: str  # of the profile settings that can affect a query's result
    notice: str | None
    # The remaining fields are for `revise_plan`.
    unparsed_nodes: NodesById  # enabled models and seeds, by their file's observation key
    incremental_variants: VariantsById
    volatile_nodes: list[tuple[Node, Node]]  # unparsed and parsed, if parsing read the clock
