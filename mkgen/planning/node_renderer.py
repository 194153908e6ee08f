"""Renders each node twice for a plan, to parse and to compile it, unless the result is cached."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from mkgen.model.node import Node, NodesById
from mkgen.model.plan import CompiledSql
from mkgen.model.request import BuildRequest
from mkgen.planning.cached_plan import RenderCache, RenderSettings, VariantsById
from mkgen.project.files import ProjectFiles
from mkgen.sql.dependencies.analysis_cache import Analyzer, get_analyses
from mkgen.util.digests import compute_digest
from mkgen.util.process_pool import map_in_chunks
lazy from mkgen.planning.parse import NodeParser
lazy from mkgen.planning.static_render import render_statically
lazy from mkgen.render.context import RenderContext
lazy from mkgen.render.environment import RenderEnvironment, create_templates
lazy from mkgen.render.jinja import Templates

PARSE_CLOCK_KEY = "clock:"  # an observation that changes in every run
SQL_TYPES = ("model", "snapshot", "function", "test")
type Digests = dict[str, str]  # by unique id
type KeyedNodes = Sequence[tuple[str, Node]]


class NodeRenderer:
    def __init__(
        self, files: ProjectFiles, settings: RenderSettings, cache: RenderCache, analyzer: Analyzer
    ) -> None:
        self._files, self._settings = files, settings
        self._previous_cache, self._analyzer = cache, analyzer
        self.cache: RenderCache = {}  # only the entries that this plan uses
        self.volatile_nodes: list[tuple[Node, Node]] = []  # see `CachedPlan`
        options, target, cli_vars, packages, unrendered_packages, macros = settings
        user_macros = [macro for macro in macros.values() if macro.package != "dbt"]
        inputs = (packages, unrendered_packages, target, cli_vars)
        self._settings_digest = compute_digest(inputs, user_macros, options.store_failures)

    def parse_nodes(self, nodes: list[Node]) -> list[tuple[Node, str]]:
        """Return each parsed node with the digest of its inputs."""
        keyed_nodes = [(compute_digest(self._settings_digest, node), node) for node in nodes]
        if uncached := self._load_cached(keyed_nodes):
            parser = NodeParser(self._create_environment({}), self._settings.unrendered_packages)
            self.cache |= self._render_nodes(uncached, parser.parse_node)
        for key, node in keyed_nodes:
            if PARSE_CLOCK_KEY in self.cache[key][1]:
                self.volatile_nodes.append((node, self.cache[key][0]))
        return [self._get_result(key) for key, _ in keyed_nodes]

    def compile_nodes(
        self, nodes: NodesById, ids: Iterable[str], parse_digests: Digests, old_digests: Digests
    ) -> tuple[dict[str, CompiledSql], VariantsById, Digests]:
        """Compile `ids`, which are in topological order. Also return all nodes' digests."""
        digests = dict(old_digests)

        def get_parent_key(parent: Node) -> object:
            """Return the attributes of `parent` that affect the SQL of its children."""
            if parent.is_ephemeral:
                return digests[parent.unique_id]
            return (parent.unique_id, parent.relation_name, parent.config.get("event_time"))

        sql_nodes, unit_tests = [], []
        for node in map(nodes.__getitem__, ids):
            digest = parse_digests.get(node.unique_id)
            digest = digest or compute_digest(self._settings_digest, node)
            parent_keys = [get_parent_key(nodes[parent_id]) for parent_id in node.depends_on]
            digests[node.unique_id] = compute_digest(digest, parent_keys)
            if node.resource_type in SQL_TYPES and node.language == "sql":
                sql_nodes.append((digests[node.unique_id], node))
            elif node.resource_type == "unit_test":
                unit_tests.append((node.unique_id, node.depends_on[0]))
        self._compile_uncached(sql_nodes, nodes)
        compiled, variants = {}, {}
        for key, node in sql_nodes:
            (compiled[node.unique_id], variant), digests[node.unique_id] = self._get_result(key)
            if variant:
                variants[node.unique_id] = variant
        for test_id, model_id in unit_tests:
            digests[test_id] = compute_digest(digests[test_id], digests[model_id])
        return compiled, variants, digests

    def _compile_uncached(self, keyed_nodes: KeyedNodes, all_nodes: NodesById) -> None:
        """Each key must be a digest of all inputs of its node's SQL."""
        if uncached := self._load_cached(keyed_nodes):
            environment = self._create_environment(all_nodes)
            renders = self._render_nodes(uncached, partial(render_statically, environment))
            requests = [request for render, _ in renders.values() for request in render.requests]
            analyses = iter(get_analyses(requests, self._files.parse_cache, self._analyzer))
            for key, (render, observations) in renders.items():
                self.cache[key] = render.create_result(analyses), observations

    def _load_cached(self, keyed_nodes: KeyedNodes) -> KeyedNodes:
        """Copy the valid entries of the previous cache. Return the nodes without an entry."""
        for key, _ in keyed_nodes:
            entry = self._previous_cache.get(key)
            if entry and self._files.input_snapshot.is_unchanged(entry[1]):
                self.cache[key] = entry
        return [(key, node) for key, node in keyed_nodes if key not in self.cache]

    def _render_nodes(
        self, keyed_nodes: KeyedNodes, render: Callable[[Node], tuple[Any, RenderContext]]
    ) -> RenderCache:
        snapshot, parse_cache = self._files.input_snapshot, self._files.parse_cache

        def render_chunk(chunk: KeyedNodes) -> tuple[RenderCache, list[tuple[str, bytes]]]:
            entries = {}
            for key, node in chunk:
                result, context = render(node)
                input_keys = [f"env:{name}" for name in context.usage.env_variables]
                if context.usage.volatile_reason and not context.mode.is_linked:
                    input_keys.append(PARSE_CLOCK_KEY)
                entries[key] = (result, {name: snapshot.get_digest(name) for name in input_keys})
                context.clear_references()
            return entries, parse_cache.pop_unsaved_entries()

        results: RenderCache = {}
        for entries, parse_cache_entries in map_in_chunks(render_chunk, keyed_nodes):
            results |= entries
            parse_cache.add_unsaved_entries(parse_cache_entries)
        return results

    def _get_result(self, key: str) -> tuple[Any, str]:
        result, observations = self.cache[key]
        if not observations:
            return result, key
        self._files.observations |= observations
        # The clock changes in every run, so the digest covers the result instead.
        inputs = {k: result if k == PARSE_CLOCK_KEY else v for k, v in observations.items()}
        return result, compute_digest(key, inputs)

    @cached_property
    def _templates(self) -> Templates:
        return create_templates(self._files.parse_cache)

    def _create_environment(self, nodes: NodesById) -> RenderEnvironment:
        options, target, cli_vars, packages, _, macros = self._settings
        request, templates = BuildRequest(options), self._templates
        return RenderEnvironment(packages, target, cli_vars, macros, templates, request, nodes)
