"""One run from start to end: the pending nodes, the run hooks, the scheduler and the results."""

import importlib
import time
import uuid
from dataclasses import replace
from functools import partial
from threading import Thread

from mkgen.artifacts.run_results import write_run_results
from mkgen.cache import noop_cache
from mkgen.cache.input_snapshot import InputSnapshot, Observations
from mkgen.database.build_cache import BuildCache
from mkgen.database.database import Database
from mkgen.database.locks import lock_data_files, lock_project
from mkgen.database.opening import open_database
from mkgen.graph.order import find_reachable
from mkgen.graph.selection.requested_nodes import resolve_selection
from mkgen.model.node import BUILDABLE_TYPES, TEST_TYPES
from mkgen.model.request import BuildRequest
from mkgen.model.results import FAILED_STATUSES, NodeResult, NodeStatus
from mkgen.planning.loaded_project import LoadedProject, load_project
from mkgen.refresh.cleanup import drop_unused_tables
from mkgen.runner.console import Console, format_nothing_to_do, format_persistent_warning
from mkgen.runner.dispatch import Dispatcher
from mkgen.runner.schedulers import Scheduler
lazy from mkgen.build.deferral import apply_deferral
lazy from mkgen.build.explain import list_pending_nodes
lazy from mkgen.build.operations import RunPhase, create_schemas, run_hooks
lazy from mkgen.build.reporter import Reporter
lazy from mkgen.build.step_runner import run_step
lazy from mkgen.context.run_context import RunContext
lazy from mkgen.runner.stamps import write_stamps


def supervise_run(
    request: BuildRequest, scheduler: Scheduler, project: LoadedProject | None = None
) -> bool:
    """Return whether the run succeeded. `project` is reused if its files are unchanged."""
    console = Console(request.quiet)
    with lock_project():
        snapshot = InputSnapshot()
        if project and snapshot.is_unchanged(project.observations):
            project = replace(project, input_snapshot=snapshot)
        else:
            project = load_project(request.options, snapshot)
        with lock_data_files(project.data_files):
            return _Supervisor(project, request, scheduler, console).run()


class _Supervisor:
    def __init__(
        self, project: LoadedProject, request: BuildRequest, scheduler: Scheduler, console: Console
    ) -> None:
        self._project, self._nodes, self._request = project, project.plan.nodes, request
        self._scheduler, self._console = scheduler, console
        warnings = list(project.plan.warnings)
        self._selection = resolve_selection(project.plan, request, warnings.append)
        self._selected_ids, full_refresh_ids = self._selection
        if request.goals and request.select and not self._selected_ids:
            warnings.append("none of the selected nodes is needed for the goals")
        self._notices = [f"mkgen: {project.notice}"] if project.notice else []
        self._notices += [f"warning: {w}" for w in warnings if w not in request.suppressed_warnings]
        self._cache = BuildCache(project, self._selected_ids)
        checks_all = request.force or request.may_change_refs or request.warn_error
        forced_ids = self._selected_ids if checks_all else full_refresh_ids
        self._cache.invalidate_stale_entries(forced_ids=forced_ids)
        self._run_id = str(uuid.uuid4())  # dbt's invocation ID
        self._results: dict[str, NodeResult] = {}
        self._stamp_observations: Observations = {}
        self._hook_ids = {i for i, node in self._nodes.items() if node.resource_type == "operation"}

    def run(self) -> bool:
        project, request, log = self._project, self._request, self._console.print_message
        for notice in self._notices:
            log(notice)
        if self._pending_ids or request.stamp_goals or (self._hook_ids and self._selected_ids):
            # Import the build's modules in a thread: connecting to a database releases the GIL.
            project.engine_type.import_driver()
            Thread(target=importlib.import_module, args=["mkgen.build.step_runner"]).start()
            with open_database(project, self._cache, is_read_only=False) as database:
                self._prefetch_functions(database)
                run = RunContext(project, request, database, *self._selection, log, self._run_id)
                self._run_nodes(apply_deferral(run) if request.defer_state else run)
        self._finish_run()
        return not self._has_failed

    @property
    def _pending_ids(self) -> frozenset[str]:
        return self._selected_ids - self._cache.entries.keys()

    @property
    def _has_failed(self) -> bool:
        return any(result.status in FAILED_STATUSES for result in self._results.values())

    def _prefetch_functions(self, database: Database) -> None:
        """The listing is slow, and all nodes would wait for it. Here it overlaps the imports."""
        queries = filter(None, map(self._project.plan.compiled.get, self._pending_ids))
        if database.capabilities.has_stored_functions and any(q.analysis.calls for q in queries):
            _ = database.catalog.functions

    def _run_nodes(self, run: RunContext) -> None:
        create_schemas(run)
        self._cache.apply_start_effects(run.database, self._run_hooks(run, RunPhase.START))
        pending_ids = self._pending_ids
        self._warn_of_stale_ancestors(run, pending_ids)
        if pending_ids and not self._has_failed:
            dispatcher = Dispatcher(self._project, self._scheduler, pending_ids)
            if self._scheduler.is_parallel:
                dispatcher.sort_steps(self._cache.last_results)
            reporter = Reporter(self._cache, self._add_result)
            dispatcher.dispatch_steps(self._console, partial(run_step, run, reporter, pending_ids))
        for unique_id in sorted(pending_ids - self._results.keys()):
            self._results[unique_id] = NodeResult(unique_id, NodeStatus.SKIPPED)
        drop_unused_tables(run.database)
        self._run_hooks(run, RunPhase.END)
        if self._request.stamp_goals and not self._has_failed:
            self._stamp_observations = write_stamps(run.database, self._request.stamp_goals)

    def _run_hooks(self, run: RunContext, phase: RunPhase) -> Observations:
        if not self._hook_ids:
            return {}
        node_results = [r for r in self._list_results() if r.unique_id not in self._hook_ids]
        results, observations = run_hooks(run, phase, node_results)
        for result in results:
            if result.status is NodeStatus.ERROR:
                self._add_result(result)
            self._results[result.unique_id] = result
        return observations

    def _warn_of_stale_ancestors(self, run: RunContext, pending_ids: frozenset[str]) -> None:
        nodes = self._nodes
        ancestor_ids = find_reachable(run.plan.parents, pending_ids) - self._selected_ids
        ancestor_ids -= run.deferred_relations.keys()
        candidates = (i for i in ancestor_ids if nodes[i].resource_type in BUILDABLE_TYPES)
        unselected_ids = frozenset(i for i in candidates if nodes[i].relation_name)
        stale_nodes = list_pending_nodes(run, self._cache, unselected_ids) if unselected_ids else {}
        for unique_id, (reason, *_) in stale_nodes.items():
            if reason:
                run.log(f"warning: {nodes[unique_id].label} is stale but not selected: {reason}")

    def _add_result(self, result: NodeResult) -> None:
        node = self._nodes[result.unique_id]
        if result.status is not NodeStatus.NO_OP:
            self._results[node.unique_id] = self._cache.last_results[node.unique_id] = result
            self._console.print_result(node, result)
        elif self._results.setdefault(node.unique_id, result) is result and result.message:
            self._console.print_message(format_persistent_warning(node, result))

    def _list_persistent_warnings(self) -> dict[str, NodeResult]:
        """Return those of the selected nodes that are up to date."""
        node_ids = sorted(self._selected_ids & self._cache.entries.keys())
        return {i: warning for i in node_ids if (warning := self._cache.entries[i].warning)}

    def _list_results(self) -> list[NodeResult]:
        """Include the nodes that are up to date only if they have a warning."""
        results = []
        for unique_id, result in (self._list_persistent_warnings() | self._results).items():
            if result.status is not NodeStatus.NO_OP:
                results.append(result)
            elif result.message:
                is_test = self._nodes[unique_id].resource_type in TEST_TYPES
                status = NodeStatus.WARN if is_test else NodeStatus.NO_OP
                results.append(result._replace(status=status, started_at=time.time()))
        return results

    def _finish_run(self) -> None:
        console, request = self._console, self._request
        warnings = []
        for unique_id, result in self._list_persistent_warnings().items():
            warnings.append(format_persistent_warning(self._nodes[unique_id], result))
            if unique_id not in self._results:
                console.print_message(warnings[-1])
        results = {
            unique_id: result
            for unique_id, result in self._results.items()
            if result.status is not NodeStatus.NO_OP
            and (result.status is NodeStatus.ERROR or unique_id not in self._hook_ids)
        }
        if results:
            console.print_summary(results.values(), len(self._selected_ids - results.keys()))
        elif not request.quiet:
            console.print_message(format_nothing_to_do(len(self._selected_ids)))
        if request.write_json and (results or self._scheduler.jobs is not None):
            plan, duration = self._project.plan, time.monotonic() - console.started_at
            write_run_results(plan, request, self._list_results(), duration, self._run_id)
        if not (self._has_failed or self._pending_ids or self._hook_ids):
            self._save_noop_output([*self._notices, *warnings])

    def _save_noop_output(self, warnings: list[str]) -> None:
        project, request, cache = self._project, self._request, self._cache
        reads_artifacts = request.state or any("result:" in word for word in request.select)
        is_cacheable = not (request.force or request.full_refresh or reads_artifacts)
        if is_cacheable and project.data_files and cache.observations:
            observations = project.observations | cache.observations | self._stamp_observations
            for entry in cache.entries.values():
                observations |= entry.observations
            output = format_nothing_to_do(len(self._selected_ids), warnings)
            noop_cache.save_output(request, observations, output)
            project.input_snapshot.save_file_digests()
