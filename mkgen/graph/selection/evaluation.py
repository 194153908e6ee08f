"""Evaluates selector trees against the plan and the artifacts of a previous run."""

import fnmatch
import json
import os
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from mkgen.errors import MkgenError
from mkgen.graph.order import find_reachable, reverse_edges
from mkgen.graph.selection import methods, modified, syntax
from mkgen.graph.selection.syntax import Criterion, DefinitionParser, SelectorTree, SetExpression
from mkgen.model.configs import POINTER_TARGET
from mkgen.model.node import TEST_TYPES, JsonDict, Node, ResourceType
from mkgen.model.plan import Plan
from mkgen.model.request import BuildRequest, IndirectSelection
from mkgen.model.timestamps import parse_timestamp
from mkgen.model.warnings import DbtEvent, EventWarning, LogFunction

STATE_METHODS = ("result", "source_status", "state")
# The manifest's sections of nodes, in addition to the required `nodes`.
SECTIONS = (
    "sources",
    "functions",
    "exposures",
    "metrics",
    "semantic_models",
    "saved_queries",
    "unit_tests",
)
MODIFIED_VALUES = [f"modified.{aspect}" for aspect in (*modified.COMPARATORS, "macros")]
STATE_VALUES = ("new", "old", "modified", "unmodified", *MODIFIED_VALUES)
METHOD_NAMES = (*methods.PLAN_METHODS, *STATE_METHODS, "config", "selector")


def evaluate_selectors(plan: Plan, request: BuildRequest, warn: LogFunction) -> set[str]:
    """Return the unique IDs that the selectors of `request` match, ignoring its goals.

    Groups and latest version pointers never match. As in dbt, `selector` overrides `select` and
    `exclude`, and the default selector applies only if all three are empty.
    """
    mode = syntax.parse_indirect_selection(request.indirect_selection)
    inclusion = syntax.parse_arguments(request.select, mode)
    exclusion = syntax.parse_arguments(request.exclude, mode)
    if not ((selector := request.selector) or inclusion.operands or exclusion.operands):
        selector = syntax.find_default_selector(plan.selectors)
    parser = DefinitionParser(plan.selectors, mode)
    evaluator = _Evaluator(plan, request.state, warn, parser)
    selectable = {node.unique_id for node in evaluator.nodes}
    if selector:
        tree = SetExpression(set.union, [parser.parse_selector(selector)], source_text=selector)
        return selectable & evaluator.evaluate_tree(tree)[0]
    selected = evaluator.evaluate_tree(inclusion)[0] if inclusion.operands else selectable
    return selectable & selected - evaluator.evaluate_tree(exclusion)[0]


class _Evaluator:
    def __init__(self, plan: Plan, state: str | None, warn: LogFunction, parser: DefinitionParser):
        self._plan, self._warn, self._parser = plan, warn, parser
        self._state = _StateArtifacts(plan, state, warn)
        nodes = (node for node in plan.nodes.values() if node.resource_type != ResourceType.GROUP)
        self.nodes = [node for node in nodes if POINTER_TARGET not in node.properties]
        self._get_fqn_index = cache(partial(methods.FqnIndex, self.nodes))
        self._children = reverse_edges(plan.parents)
        self._sources = {node.unique_id for node in self.nodes if node.is_source}

    def evaluate_tree(self, tree: SelectorTree) -> tuple[set[str], set[str]]:
        """Return the selected IDs, and the same plus the tests that have an unselected parent."""
        mode = tree.indirect_selection
        if isinstance(tree, Criterion):
            selected = self._apply_graph_operators(tree)
            # A named selector has already selected its tests, and may have excluded some.
            if mode is IndirectSelection.EMPTY or tree.method == "selector":
                return selected, selected
            return self._add_tests(selected, mode)
        results = [self.evaluate_tree(operand) for operand in tree.operands] or [(set(), set())]
        selected, candidates = (tree.operator(*sets) for sets in zip(*results, strict=True))
        if mode in (IndirectSelection.CAUTIOUS, IndirectSelection.BUILDABLE):
            selected |= self._filter_tests(candidates - selected, selected, mode)
        if tree.source_text and not selected:
            message = f"the selector '{tree.source_text}' matches no enabled node"
            self._warn(EventWarning(message, DbtEvent.UNMATCHED_SELECTOR))
        return selected, candidates | selected

    def _apply_method(self, criterion: Criterion) -> set[str]:
        (method, *config_keys), value = criterion.method.split("."), str(criterion.value)
        syntax.validate_choice("selector method", method, METHOD_NAMES)
        if method == "selector":
            return self._evaluate_named_selectors(value)
        if method in STATE_METHODS:
            return self._state.select_nodes(method, value, self.nodes)
        if method == "config":
            matcher = methods.build_config_matcher(config_keys, criterion.value)
        else:
            matcher = methods.build_matcher(self._plan, method, value)
        nodes = self._get_fqn_index().get_candidates(value) if method == "fqn" else self.nodes
        return {node.unique_id for node in nodes if matcher(node)}

    def _evaluate_named_selectors(self, pattern: str) -> set[str]:
        outer_parser, selected = self._parser, set[str]()
        for name in fnmatch.filter(outer_parser.selectors, pattern) or [pattern]:
            self._parser = outer_parser.push_name(name)
            selected |= self.evaluate_tree(outer_parser.parse_selector(name))[0]
        self._parser = outer_parser
        return selected

    def _apply_graph_operators(self, criterion: Criterion) -> set[str]:
        matches, parents = self._apply_method(criterion), self._plan.parents
        if criterion.has_childrens_parents:
            return find_reachable(parents, find_reachable(self._children, matches))
        ancestors = find_reachable(parents, matches, criterion.parents_depth)
        return ancestors | find_reachable(self._children, matches, criterion.children_depth)

    def _add_tests(self, selected: set[str], mode: IndirectSelection) -> tuple[set[str], set[str]]:
        children = find_reachable(self._children, selected, 1) - selected
        tests = {i for i in children if self._plan.nodes[i].resource_type in TEST_TYPES}
        if mode is IndirectSelection.EAGER:
            return selected | tests, selected | tests
        available = selected | self._sources if mode is IndirectSelection.BUILDABLE else selected
        return selected | self._filter_tests(tests, available, mode), selected | tests

    def _filter_tests(self, tests: set[str], nodes: set[str], mode: IndirectSelection) -> set[str]:
        """Return the `tests` whose parents are all in `nodes` or, if buildable, their ancestors."""
        if tests and mode is IndirectSelection.BUILDABLE:
            nodes = find_reachable(self._plan.parents, nodes)
        return {test for test in tests if nodes.issuperset(self._plan.parents.get(test, ()))}


class _StateArtifacts:
    """The artifacts in the `--state` directory, each read on first use."""

    def __init__(self, plan: Plan, directory: str | None, warn: LogFunction) -> None:
        self._plan, self._directory, self._warn = plan, directory, warn
        self._read_manifest = cache(partial(_read_artifact, directory, "manifest.json"))
        self._has_checked_contracts = False

    def select_nodes(self, method: str, value: str, nodes: list[Node]) -> set[str]:
        if self._directory is None:
            message = f"'{method}:{value}' requires the artifacts of a previous run"
            raise MkgenError(message, hint="pass their directory with --state")
        try:
            matcher = self._build_matcher(method, value)
            return {node.unique_id for node in nodes if matcher(node)}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            message = f"the artifacts are not in dbt's format: {error!r}"
            hint = "regenerate them with mkgen or dbt"
            raise MkgenError(message, path=self._directory, hint=hint) from None

    @cached_property
    def _entries(self) -> dict[str, JsonDict]:
        manifest = self._read_manifest()
        sections = [manifest["nodes"], *(manifest.get(key) or {} for key in SECTIONS)]
        return {unique_id: entry for section in sections for unique_id, entry in section.items()}

    @cached_property
    def _changed_macros(self) -> set[str]:
        """Includes their callers, because parsing does not reach a call inside `if execute`."""
        old_macros = self._read_manifest().get("macros") or {}
        changed_ids, callees = [], {}
        for unique_id, macro in self._plan.macros.items():
            if macro.package != "dbt":
                old_macro = old_macros.get(unique_id, {})
                callees[unique_id] = old_macro.get("depends_on", {}).get("macros", ())
                if not modified.is_same_code(macro.code, old_macro.get("macro_sql")):
                    changed_ids.append(unique_id)
        return find_reachable(reverse_edges(callees), changed_ids)

    def _build_matcher(self, method: str, value: str) -> methods.Matcher:
        if method == "result":
            results = _read_artifact(self._directory, "run_results.json")["results"]
            ids = {result["unique_id"] for result in results if result["status"] == value}
            return lambda node: node.unique_id in ids
        if method == "source_status":
            syntax.validate_choice("source status", value, ["fresher"])
            old_times, times = map(_read_load_times, (self._directory, self._plan.target_path))
            ids = {i for i, time in times.items() if i not in old_times or time > old_times[i]}
            return lambda node: node.unique_id in ids
        state, _, aspect = syntax.validate_choice("state", value, STATE_VALUES).partition(".")
        entries = self._entries
        if state in ("new", "old"):
            return lambda node: (node.unique_id in entries) == (state == "old")
        if aspect in ("", "contract") and not self._has_checked_contracts:
            self._check_contracts()
        return lambda node: self._is_changed(node, aspect) == (state == "modified")

    def _is_changed(self, node: Node, aspect: str) -> bool:
        """An empty `aspect` stands for all of them."""
        entry = self._entries.get(node.unique_id)
        if aspect in modified.COMPARATORS:
            types, is_changed = modified.COMPARATORS[aspect]
            return node.resource_type in types and (entry is None or is_changed(node, entry))
        if not aspect and (entry is None or modified.is_modified(node, entry)):
            return True
        return not self._changed_macros.isdisjoint(node.macros)

    def _check_contracts(self) -> None:
        """Raise an error for a breaking change in a versioned model, and warn for other models."""
        self._has_checked_contracts, now = True, datetime.now(UTC)
        for unique_id, entry in self._entries.items():
            old_contract = modified.parse_contract(entry, entry.get("config") or {})
            if not old_contract or not unique_id.startswith("model."):
                continue
            node, deprecation_date = self._plan.nodes.get(unique_id), entry.get("deprecation_date")
            if not node and deprecation_date and parse_timestamp(deprecation_date) < now:
                continue
            new_contract = modified.parse_contract(node.properties, node.config) if node else None
            if changes := modified.list_breaking_changes(old_contract, new_contract):
                message = f"{unique_id} breaks its contract: {'; '.join(changes)}"
                if entry.get("version") is not None:
                    path = node.patch_path if node else None
                    raise MkgenError(message, path=path, hint="make the change in a new version")
                self._warn(EventWarning(message, DbtEvent.BREAKING_CHANGE))


def _read_artifact(directory: str | None, name: str) -> JsonDict:
    path = os.path.join(directory or "", name)
    try:
        with open(path, "rb") as file:
            artifact: JsonDict = json.load(file)
    except OSError as error:
        # No command is suggested: a build in the state's target would deploy the working tree.
        hint = "copy it from the target directory of the run to compare with"
        raise MkgenError(f"cannot be read: {error.strerror}", path=path, hint=hint) from None
    except ValueError, RecursionError:
        raise MkgenError("is not JSON", path=path, hint="regenerate it with mkgen or dbt") from None
    return artifact


def _read_load_times(directory: str | None) -> dict[str, datetime]:
    results = _read_artifact(directory, "sources.json")["results"]
    results = [result for result in results if result.get("max_loaded_at")]
    return {result["unique_id"]: parse_timestamp(result["max_loaded_at"]) for result in results}
