"""Groups nodes into the steps that make runs, and computes the prerequisites of each step.

A step is a seed, snapshot or model with the tests that depend only on it, so that they can run
inside its transaction. Every other test is a separate step.
"""

from collections import defaultdict
from typing import NamedTuple

from mkgen.graph.order import sort_topologically
from mkgen.model.node import TEST_TYPES, ResourceType
from mkgen.model.plan import Plan


class Step(NamedTuple):
    node_id: str
    unit_tests: tuple[str, ...]
    tests: tuple[str, ...]
    prerequisites: tuple[str, ...]  # the unique IDs of the steps that must finish first

    @property
    def member_ids(self) -> tuple[str, ...]:
        return (*self.unit_tests, self.node_id, *self.tests)


def plan_steps(plan: Plan) -> dict[str, Step]:
    """Return the steps of `plan` in topological order, keyed by the unique ID of their node."""
    # Sources and ephemeral models have no step, so their children inherit their prerequisites.
    inherited: dict[str, list[str]] = {}
    prerequisites: dict[str, list[str]] = {}

    def list_prerequisites(unique_id: str) -> list[str]:
        return list({i: None for p in plan.parents[unique_id] for i in inherited.get(p, (p,))})

    for unique_id, node in plan.nodes.items():
        if node.is_source or node.is_ephemeral:
            inherited[unique_id] = list_prerequisites(unique_id)
        elif node.is_buildable:
            prerequisites[unique_id] = list_prerequisites(unique_id)
    built_ids = set(prerequisites)
    unit_tests, data_tests = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for unique_id, node in plan.nodes.items():
        if node.resource_type not in TEST_TYPES:
            continue
        is_unit_test = node.resource_type == ResourceType.UNIT_TEST
        parents = node.depends_on[:1] if is_unit_test else plan.parents[unique_id]
        if len(parents) == 1 and parents[0] in built_ids:
            (unit_tests if is_unit_test else data_tests)[parents[0]].append(unique_id)
        else:
            prerequisites[unique_id] = list_prerequisites(unique_id)
    standalone_tests = [i for i in prerequisites if i not in built_ids and plan.parents[i]]
    for unique_id, test_ids in _find_blocking_tests(plan, standalone_tests, built_ids).items():
        prerequisites[unique_id] += test_ids
    return {
        i: Step(i, tuple(unit_tests[i]), tuple(data_tests[i]), tuple(prerequisites[i]))
        for i in sort_topologically(prerequisites)
    }


def _find_blocking_tests(plan: Plan, tests: list[str], built_ids: set[str]) -> dict[str, list[str]]:
    """Return the `tests` that block each of `built_ids`, except those that block its ancestors.

    As in dbt, a test blocks each node that descends from all of the test's parents. Sets of nodes
    are integer bitmasks, which keeps this fast for 10,000 models.
    """
    node_bits: dict[str, int] = {}
    parent_masks = {
        test: sum(node_bits.setdefault(p, 1 << len(node_bits)) for p in set(plan.parents[test]))
        for test in tests
    }
    ancestor_masks: dict[str, int] = {}
    tests_by_mask: dict[int, list[str]] = {0: []}
    all_blockers: dict[str, frozenset[str]] = {}
    direct_blockers = {}
    for unique_id, node in plan.nodes.items():
        if not node.is_buildable and not node.is_source:
            continue
        mask, inherited = 0, frozenset[str]()
        for parent in plan.parents[unique_id]:
            mask |= ancestor_masks[parent] | node_bits.get(parent, 0)
            inherited |= all_blockers[parent]
        ancestor_masks[unique_id], all_blockers[unique_id] = mask, inherited
        if unique_id in built_ids:
            if mask not in tests_by_mask:
                tests_by_mask[mask] = [t for t, bits in parent_masks.items() if bits & mask == bits]
            if added := [test for test in tests_by_mask[mask] if test not in inherited]:
                direct_blockers[unique_id] = added
                all_blockers[unique_id] = inherited.union(added)
    return direct_blockers
