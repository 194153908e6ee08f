"""Creates a plan, or revises a cached plan after edits that do not change its graph."""

from mkgen.cache.authentication import compute_keyed_digest
from mkgen.engines import get_engine_type
from mkgen.graph.order import sort_topologically
from mkgen.graph.steps import plan_steps
from mkgen.model.macro_overrides import iter_ignored_override_warnings
from mkgen.model.node import JsonDict
from mkgen.model.plan import CompiledSql, Plan
from mkgen.model.request import ProjectOptions
from mkgen.planning import ignored_configs
from mkgen.planning.cached_plan import CachedPlan, IncrementalVariant, RenderCache, RenderSettings
from mkgen.planning.edges import find_all_parents
from mkgen.planning.link import link_nodes
from mkgen.planning.node_renderer import PARSE_CLOCK_KEY, NodeRenderer
from mkgen.planning.version_pointers import create_pointers
from mkgen.project.code import reload_node
from mkgen.project.files import ProjectFiles
from mkgen.sql.dependencies.analysis_cache import Analyzer
from mkgen.util.redaction import is_credential_name
lazy from mkgen.project.load import read_project

MAX_REVISED_INPUTS = 20


def create_plan(
    files: ProjectFiles,
    options: ProjectOptions,
    previous: CachedPlan | None,
    cache: RenderCache,
    analyzer: Analyzer,
) -> tuple[CachedPlan, RenderCache, JsonDict]:
    """Return the plan, the next render cache, and the profile's output with its credentials."""
    project = read_project(files, options)
    profile, packages, target = project.profile, project.packages, project.profile.target
    settings = RenderSettings(
        options, target, project.cli_vars, packages, project.unrendered_packages, project.macros
    )
    # A rotated password changes no result. Any other secret may, and the keys of `cache` omit it.
    setup = {k: v for k, v in profile.output.items() if not is_credential_name(str(k))}
    setup_digest = compute_keyed_digest(dict(target), setup | {"secrets": None})
    is_cache_valid = previous and previous.setup_digest == setup_digest
    renderer = NodeRenderer(files, settings, cache if is_cache_valid else {}, analyzer)

    parsed = renderer.parse_nodes(project.nodes)
    warnings = list(project.warnings)
    parsed_nodes = [node for node, _ in parsed]
    pointers = create_pointers(parsed_nodes, packages)
    nodes, disabled = link_nodes([*parsed_nodes, *pointers], packages, warnings.append)
    parse_digests = {node.unique_id: digest for node, digest in parsed if node.config["enabled"]}
    compiled, variants, digests = renderer.compile_nodes(nodes, nodes, parse_digests, {})
    parents = find_all_parents(nodes, compiled, variants, target)
    if any(parents[unique_id] != node.depends_on for unique_id, node in nodes.items()):
        nodes = {unique_id: nodes[unique_id] for unique_id in sort_topologically(parents)}
    definitions = (project.macros, project.docs, project.selectors)
    plan = Plan(packages, target, nodes, disabled, *definitions, parents, compiled, digests, ())
    ignored_configs.reject_unsupported_configs(plan, files)
    warnings += ignored_configs.find_unused_config_paths(plan)
    warnings += ignored_configs.find_misspelled_configs(plan)
    plan = plan._replace(warnings=(*warnings, *iter_ignored_override_warnings(plan)))

    engine_type = get_engine_type(target["type"])
    cached_plan = CachedPlan(
        settings=settings,
        observations=files.observations,
        plan=plan,
        steps=plan_steps(plan),
        profile_output=profile.output if profile.is_public else None,
        data_files=engine_type.list_data_files(profile.output),
        local_files=engine_type.list_local_files(profile.output),
        capabilities=engine_type.adapt_capabilities(engine_type.capabilities, profile.output),
        setup_digest=setup_digest,
        notice=profile.notice,
        unparsed_nodes={
            f"file:{unparsed.path}": unparsed
            for unparsed, node in zip(project.nodes, parsed_nodes, strict=True)
            if unparsed.resource_type in ("model", "seed") and node.config["enabled"]
        },
        incremental_variants=variants,
        volatile_nodes=renderer.volatile_nodes,
    )
    return cached_plan, renderer.cache, profile.output


def revise_plan(
    files: ProjectFiles, cached: CachedPlan, changed_keys: list[str], analyzer: Analyzer
) -> CachedPlan | None:
    """Apply the changed inputs to `cached`. Return None if they affect more than their own nodes.

    The result is not saved: repeating a few edits in every run is faster than storing the plan.
    """
    plan = cached.plan
    file_keys = [key for key in changed_keys if key != PARSE_CLOCK_KEY]
    if len(changed_keys) > MAX_REVISED_INPUTS or set(file_keys) - cached.unparsed_nodes.keys():
        return None
    edited_nodes = [cached.unparsed_nodes[key] for key in file_keys]
    if not all(files.has_file(node.path) for node in edited_nodes):
        return None
    renderer = NodeRenderer(files, cached.settings, {}, analyzer)
    volatile_nodes = [pair for pair in cached.volatile_nodes if pair[0] not in edited_nodes]
    reparsed = renderer.parse_nodes([unparsed for unparsed, _ in volatile_nodes])
    if [node for node, _ in reparsed] != [node for _, node in volatile_nodes]:
        return None
    nodes, parse_digests = dict(plan.nodes), {}
    for parsed, digest in renderer.parse_nodes([reload_node(files, n) for n in edited_nodes]):
        old = plan.nodes[parsed.unique_id]
        new = old._replace(code=parsed.code, checksum=parsed.checksum, macros=parsed.macros)
        is_code_change = parsed._replace(depends_on=old.depends_on) == new
        if not is_code_change or old.is_ephemeral or bool(old.code) != bool(new.code):
            return None
        nodes[new.unique_id], parse_digests[new.unique_id] = new, digest
    unit_tests = (node for node in nodes.values() if node.resource_type == "unit_test")
    ids = [*parse_digests, *(t.unique_id for t in unit_tests if t.depends_on[0] in parse_digests)]
    compiled, variants, digests = renderer.compile_nodes(nodes, ids, parse_digests, plan.digests)
    for node_id, sql in compiled.items():
        old_key = _get_edge_key(plan.compiled[node_id], cached.incremental_variants.get(node_id))
        if _get_edge_key(sql, variants.get(node_id)) != old_key:
            return None
    plan = plan._replace(nodes=nodes, compiled=plan.compiled | compiled, digests=digests)
    return cached._replace(plan=plan, observations=cached.observations | files.observations)


def _get_edge_key(compiled: CompiledSql, variant: IncrementalVariant | None) -> object:
    """Return the parts of a node's SQL analysis from which implicit edges are derived."""
    analyses = [compiled.analysis, variant.analysis] if variant else [compiled.analysis]
    keys = [(list(a.relations), a.files, a.call_schemas) for a in analyses]
    return keys, variant and variant.parent_ids
