"""The timeline of the last run. Messages in run_results.json may quote rows, and are not read."""

import json
from datetime import datetime
from typing import NamedTuple

from mkgen.model.node import TEST_TYPES
from mkgen.model.plan import Plan
from mkgen.site.status import list_tested_ids


class Span(NamedTuple):
    status: str
    start: float
    end: float


def read_spans(plan: Plan) -> dict[str, Span]:
    """Return the spans by node ID in start order, or none if the file is missing or invalid."""
    spans = {}
    try:
        with open(f"{plan.target_path}/run_results.json", "rb") as file:
            for result in json.load(file)["results"]:
                texts = [t[key] for t in result["timing"] for key in ("started_at", "completed_at")]
                times = [datetime.fromisoformat(text).timestamp() for text in texts if text]
                if times and result["unique_id"] in plan.nodes:
                    spans[result["unique_id"]] = Span(str(result["status"]), min(times), max(times))
    except OSError, ValueError, KeyError, TypeError:
        return {}
    return dict(sorted(spans.items(), key=lambda item: item[1].start))


def find_critical_path(plan: Plan, spans: dict[str, Span]) -> set[str]:
    """Return the IDs in the longest chain of dependent steps, which more jobs cannot shorten.

    A model's children also wait for its tests, except those that ran within the model's span.
    """
    steps = {node_id: [node_id] if node_id in spans else [] for node_id in plan.nodes}
    for node_id, span in spans.items():
        node = plan.nodes[node_id]
        if node.resource_type in TEST_TYPES and len(node.depends_on) == 1:
            for model_id in list_tested_ids(plan, node):
                model_span = spans.get(model_id)
                steps[node_id] = []
                if not (model_span and model_span.start <= span.start < model_span.end):
                    steps[model_id].append(node_id)
    durations: dict[str, float] = {}  # of the longest chain that ends at each node
    for node_id in plan.nodes:
        wait_time = max((durations[parent] for parent in plan.parents[node_id]), default=0.0)
        durations[node_id] = wait_time + sum(spans[i].end - spans[i].start for i in steps[node_id])
    path, candidate_ids = set[str](), list(plan.nodes)
    while last_id := max(candidate_ids, key=durations.__getitem__, default=None):
        path.update(steps[last_id])
        candidate_ids = list(plan.parents[last_id])
    return path
