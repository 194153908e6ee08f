"""Serves the recipes of the second make or just: each one runs its step, if that is pending."""

import threading
from collections.abc import Callable, Mapping, Set

from mkgen.errors import MkgenError
from mkgen.graph.order import sort_by_critical_path
from mkgen.graph.steps import Step
from mkgen.make.markers import MarkerDirectory, format_marker_name
from mkgen.make.recipe_protocol import MAX_SLOTS, serve_recipes
from mkgen.model.results import NodeResult
from mkgen.planning.loaded_project import LoadedProject
from mkgen.runner.console import Console
from mkgen.runner.schedulers import Scheduler, run_scheduler

MIN_STEP_SECONDS = 0.01


class Dispatcher:
    def __init__(self, project: LoadedProject, scheduler: Scheduler, pending_ids: Set[str]) -> None:
        self._project, self._scheduler, self._steps = project, scheduler, project.steps
        steps = project.steps.items()
        self._step_ids = [key for key, step in steps if not pending_ids.isdisjoint(step.member_ids)]

    def sort_steps(self, last_results: Mapping[str, NodeResult]) -> None:
        """Put the critical path first: a parallel make starts ready steps in this order."""
        durations = {}
        for step_id in self._step_ids:
            results = filter(None, map(last_results.get, self._steps[step_id].member_ids))
            durations[step_id] = MIN_STEP_SECONDS + sum(result.duration for result in results)
        prerequisites = {key: step.prerequisites for key, step in self._steps.items()}
        self._step_ids = sort_by_critical_path(prerequisites, durations)

    def dispatch_steps(self, console: Console, run_step: Callable[[Step], bool]) -> None:
        """`run_step` returns whether the step's dependents may run."""
        plan, is_make = self._project.plan, self._scheduler.format == "make"
        steps = {format_marker_name(key): step for key, step in self._steps.items()}
        markers = MarkerDirectory(self._project.cache_directory)
        locks = {step_id: threading.Lock() for step_id in self._step_ids}
        successes: dict[str, bool] = {}

        def serve_recipe(marker_name: str) -> bool:
            """make also requests a step that is not pending, if its marker is missing or old."""
            step = steps[marker_name]
            if not all(successes.get(parent_id, True) for parent_id in step.prerequisites):
                successes[step.node_id] = False  # `make -i` continues after a failure
            elif step.node_id in locks:
                with locks[step.node_id]:  # just requests a failed step once for each path to it
                    if step.node_id not in successes:
                        successes[step.node_id] = False
                        with console.show_progress(plan.nodes[step.node_id].label):
                            successes[step.node_id] = run_step(step)
            if (is_success := successes.get(step.node_id, True)) and is_make:
                markers.touch_marker(marker_name)
            return is_success

        console.step_count = len(locks)
        is_limited = not is_make or self._project.engine_type.capabilities.is_limited_by_threads
        slot_count = plan.target["threads"] if is_limited else MAX_SLOTS
        with serve_recipes(serve_recipe, slot_count) as fifo_directory:
            stderr = run_scheduler(self._scheduler, self._project, self._step_ids, fifo_directory)
        if (stderr is not None or locks.keys() - successes.keys()) and all(successes.values()):
            raise MkgenError(f"{self._scheduler.format} stopped early: {(stderr or '').strip()}")
