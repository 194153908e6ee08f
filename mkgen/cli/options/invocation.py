"""One run of a dbt-compatible command: its project, resolved flags and warning rules."""

import sys
import time
import uuid
from argparse import Namespace
from collections.abc import Container, Iterable, Set
from typing import Any, NamedTuple

from mkgen.artifacts.manifest import write_manifest
from mkgen.artifacts.secrets import register_profile_secrets
from mkgen.cli.options.flags import enter_project_with_selection
from mkgen.cli.output import print_output, print_warning
from mkgen.errors import MkgenError, redact_secrets
from mkgen.model.configs import to_list
from mkgen.model.node import JsonDict, Node
from mkgen.model.request import BuildRequest, IndirectSelection
from mkgen.model.warnings import DbtEvent, EventWarning
from mkgen.planning.loaded_project import LoadedProject, load_project
lazy from mkgen.artifacts.run_results import write_run_results
lazy from mkgen.graph.selection.evaluation import evaluate_selectors
lazy from mkgen.model.results import NodeResult
lazy from mkgen.project.files import parse_yaml

EMPTY_SELECTION_EVENTS = (DbtEvent.NOTHING_TO_DO, DbtEvent.NO_NODES_SELECTED)
EMPTY_SELECTION_WARNING = EventWarning("nothing is selected", *EMPTY_SELECTION_EVENTS)
TEST_WARNING_EVENTS = frozenset({"LogTestResult", "RunResultWarning"})
FRESHNESS_WARNING_EVENTS = frozenset({"LogFreshnessResult", "RunResultWarning"})
WILDCARD_EVENTS = frozenset({"all", "*"})
KEY_ALIASES = {"include": "error", "exclude": "warn"}


class WarningRules(NamedTuple):
    error: frozenset[str] = frozenset()
    warn: frozenset[str] = frozenset()
    silence: frozenset[str] = frozenset()

    def is_error(self, events: Set[str]) -> bool:
        is_exempt = events & (self.warn | self.silence)
        return bool(self.error & (events | WILDCARD_EVENTS)) and not is_exempt

    def check_warnings(self, warnings: list[str]) -> frozenset[str]:
        """Raise the warnings that are errors, and return those that are silenced."""
        if errors := [warning for warning in warnings if self.is_error(_get_events(warning))]:
            hint = "--warn-error or --warn-error-options makes this warning an error"
            raise MkgenError("\n".join(errors), hint=hint)
        return frozenset(warning for warning in warnings if self.silence & _get_events(warning))


class Invocation(NamedTuple):
    id: str
    project: LoadedProject
    request: BuildRequest
    rules: WarningRules
    started_at: float

    def save_results(self, results: list[NodeResult], extra_args: JsonDict | None = None) -> None:
        if self.request.write_json:
            plan, duration = self.project.plan, time.time() - self.started_at
            write_run_results(plan, self.request, results, duration, self.id, extra_args)

    def save_manifest(self, compiled_sql: dict[str, str] | None = None) -> None:
        """Call this last, so that `--state target` compares with the previous run's manifest."""
        if self.request.write_json:
            write_manifest(self.project, compiled_sql)

    def print_progress(self, message: str) -> None:
        if not self.request.quiet:
            print_output(message)

    def report_warnings(self, extra_warnings: Iterable[str] = ()) -> None:
        """Apply `rules` to the project's warnings and `extra_warnings`, and print the remainder."""
        warnings = [*self.project.plan.warnings, *extra_warnings]
        silenced_warnings = self.rules.check_warnings(warnings)
        if self.project.notice and not self.request.quiet:
            print(redact_secrets(f"mkgen: {self.project.notice}"), file=sys.stderr)
        for warning in warnings:
            if warning not in silenced_warnings:
                print_warning(warning)

    def select_nodes(self, resource_types: Container[str]) -> list[Node]:
        """Return the selected nodes in plan order, including ephemeral ones. Reports warnings."""
        plan = self.project.plan
        warnings = list[str]()
        node_ids = self.request.exact_ids or evaluate_selectors(plan, self.request, warnings.append)
        candidates = (node for node in plan.nodes.values() if node.unique_id in node_ids)
        if not (nodes := [node for node in candidates if node.resource_type in resource_types]):
            warnings.append(EMPTY_SELECTION_WARNING)
        self.report_warnings(warnings)
        return nodes


def create_invocation(command: str, args: Namespace) -> Invocation:
    """Enter and load the project. An option overrides its variable, which overrides `flags:`."""
    if args.defer and not (args.defer_state or args.state):
        raise MkgenError("--defer requires a manifest", hint="add --state DIR")
    request = enter_project_with_selection(args, command)
    project = load_project(request.options)
    if request.options.vars:
        register_profile_secrets(project)
    project_flags = project.plan.project.flags

    def get_flag(name: str) -> Any:
        return project_flags.get(name) if getattr(args, name) is None else getattr(args, name)

    rules = _parse_rules(get_flag("warn_error"), get_flag("warn_error_options"))
    request = request._replace(
        goals=tuple(args.goals),
        exact_ids=args.exact_ids,
        indirect_selection=get_flag("indirect_selection") or IndirectSelection.EAGER.value,
        defer_state=(args.defer_state or args.state) if args.defer else None,
        favor_state=bool(args.favor_state),
        full_refresh=bool(args.full_refresh),
        force=bool(args.force),
        empty=bool(args.empty),
        event_time_start=args.event_time_start,
        event_time_end=args.event_time_end,
        warn_error=rules.is_error(TEST_WARNING_EVENTS),
        fail_fast=bool(get_flag("fail_fast")),
        quiet=args.quiet,
        write_json=get_flag("write_json") is not False,
    )
    return Invocation(str(uuid.uuid4()), project, request, rules, time.time())


def _parse_rules(warn_error: object, options: object) -> WarningRules:
    """`options` is YAML text, or the mapping under `flags` in dbt_project.yml."""
    if isinstance(options, str):
        options = parse_yaml(options, "--warn-error-options")
    valid_keys = {*WarningRules._fields, *KEY_ALIASES}
    if not isinstance(options, dict | None) or not valid_keys.issuperset(options or ()):
        message = "--warn-error-options must be a mapping with the keys error, warn or silence"
        raise MkgenError(message, hint="example: '{error: all, warn: [NothingToDo]}'")
    lists = {KEY_ALIASES.get(key, key): names for key, names in (options or {}).items() if names}
    events = {str(key): frozenset(map(str, to_list(names))) for key, names in lists.items()}
    return WarningRules(**events | ({"error": WILDCARD_EVENTS} if warn_error else {}))


def _get_events(warning: str) -> Set[str]:
    return warning.events if isinstance(warning, EventWarning) else frozenset()
