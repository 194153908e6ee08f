"""Loads the project for one command. The cached plan is reused unless an input has changed."""

import contextlib
import gc
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
lazy import uuid

from mkgen.cache.file_types import register_target_directory
from mkgen.cache.files import CACHE_DIRECTORY
from mkgen.cache.input_snapshot import DOTENV_PATH_VARIABLE, InputSnapshot, Observations
from mkgen.cache.parse_cache import ParseCache
from mkgen.cache.pickles import read_values, save_values
from mkgen.engines import get_engine_type
from mkgen.engines.base import Capabilities, EngineType
from mkgen.engines.profiles import format_public_names
from mkgen.errors import MkgenError, register_named_value
from mkgen.graph.steps import Step
from mkgen.model.node import JsonDict
from mkgen.model.plan import Plan
from mkgen.model.request import BuildRequest, ProjectOptions
from mkgen.model.warnings import LogFunction
from mkgen.planning.cached_plan import CachedPlan, RenderCache
from mkgen.sql.dependencies.analysis_cache import start_background_analyzer
from mkgen.util.digests import compute_digest
from mkgen.util.files import escape_file_name
lazy from mkgen.planning.planner import create_plan, revise_plan
lazy from mkgen.project.files import ProjectFiles
lazy from mkgen.project.load import read_profile
lazy from mkgen.render.environment import RenderEnvironment, create_templates

CACHE_VERSION_KEY = "cache_version:"
MAX_YOUNG_OBJECTS = 250_000


@dataclass(frozen=True, eq=False, repr=False)
class LoadedProject:
    options: ProjectOptions
    input_snapshot: InputSnapshot
    parse_cache: ParseCache
    observations: Observations
    plan: Plan
    steps: dict[str, Step]
    cli_vars: JsonDict
    data_files: list[str] | None
    local_files: list[str]
    capabilities: Capabilities
    setup_digest: str
    notice: str | None
    engine_type: EngineType
    cache_directory: str
    _profile_output: JsonDict | None

    @cached_property
    def profile_output(self) -> JsonDict:
        """The connection settings. Reading the profile registers its passwords for redaction."""
        if self._profile_output is not None:
            return self._profile_output
        return read_profile(_open_files(self.input_snapshot, self.parse_cache), self.options).output

    @cached_property
    def plan_digest(self) -> str:
        return compute_digest(self.plan.digests)

    def create_render_environment(
        self,
        request: BuildRequest,
        selected_ids: frozenset[str] = frozenset(),
        log: LogFunction = lambda message: None,
        invocation_id: str | None = None,
    ) -> RenderEnvironment:
        plan = self.plan
        templates = create_templates(self.parse_cache)
        return RenderEnvironment(
            *(plan.packages, plan.target, self.cli_vars, plan.macros, templates, request),
            nodes=plan.nodes,
            parents=plan.parents,
            selected_ids=selected_ids,
            log=log,
            invocation_id=invocation_id or str(uuid.uuid4()),
        )

    def save_caches(self) -> None:
        self.parse_cache.save_entries()
        self.input_snapshot.save_file_digests()


def load_project(
    options: ProjectOptions, input_snapshot: InputSnapshot | None = None
) -> LoadedProject:
    """Load the project in the current directory."""
    input_snapshot = input_snapshot or InputSnapshot()
    parse_cache = ParseCache(input_snapshot.get_digest(CACHE_VERSION_KEY))
    try:
        with _reduce_garbage_collection():
            cached, profile_output = _load_plan(options, input_snapshot, parse_cache)
    except MkgenError:
        # Without a plan, it is unknown which variables the message may quote.
        register_named_value("", dict(os.environ))
        raise
    target = cached.plan.target
    register_target_directory(cached.plan.target_path)
    _register_secrets(cached)
    return LoadedProject(
        options=options,
        input_snapshot=input_snapshot,
        parse_cache=parse_cache,
        observations=cached.observations,
        plan=cached.plan,
        steps=cached.steps,
        cli_vars=cached.settings.cli_vars,
        data_files=cached.data_files,
        local_files=cached.local_files,
        capabilities=cached.capabilities,
        setup_digest=cached.setup_digest,
        notice=cached.notice,
        engine_type=get_engine_type(target["type"]),
        cache_directory=f"{CACHE_DIRECTORY}/targets/{escape_file_name(target['name'])}",
        _profile_output=profile_output or cached.profile_output,
    )


def _load_plan(
    options: ProjectOptions, snapshot: InputSnapshot, parse_cache: ParseCache
) -> tuple[CachedPlan, JsonDict | None]:
    """Return the current plan, and the profile's output if the profile had to be read."""
    path = f"{CACHE_DIRECTORY}/plans/{escape_file_name(options.target or 'default')}"
    cache_version = snapshot.get_digest(CACHE_VERSION_KEY)
    # The second value is the render cache, which is loaded only for a new plan.
    values = read_values(path, cache_version)
    previous: CachedPlan | None = next(values, None)
    changed_keys, current, output = [], None, None
    if previous and previous.settings.options == options:
        digests = previous.observations.items()
        changed_keys = [key for key, digest in digests if snapshot.get_digest(key) != digest]
        if not changed_keys:
            return previous, None
    with start_background_analyzer(get_engine_type("duckdb").dialect) as analyzer:
        if previous and changed_keys:
            files = _open_files(snapshot, parse_cache)
            current = revise_plan(files, previous, changed_keys, analyzer)
        if current is None:
            files = _open_files(snapshot, parse_cache)
            cache: RenderCache = next(values, {})
            current, cache, output = create_plan(files, options, previous, cache, analyzer)
            save_values(path, cache_version, current, cache)
    parse_cache.save_entries()
    snapshot.save_file_digests()
    return current, output


def _open_files(snapshot: InputSnapshot, parse_cache: ParseCache) -> ProjectFiles:
    files = ProjectFiles(snapshot, parse_cache)
    files.track_input(CACHE_VERSION_KEY)
    # Its variables are observed where they are read. Tracking the file lets `watch` detect edits.
    if dotenv_path := os.environ.get(DOTENV_PATH_VARIABLE):
        files.track_input(f"file:{dotenv_path}")
    return files


def _register_secrets(cached: CachedPlan) -> None:
    """Register the credentials that `cached` may contain for redaction, without the profile."""
    names = [key.removeprefix("env:") for key in cached.observations if key.startswith("env:")]
    env_variables = {name: os.environ.get(name) for name in names}
    project_vars = [package.settings.get("vars") for package in cached.plan.packages.values()]
    values = [env_variables, cached.settings.cli_vars, project_vars, cached.plan.target]
    register_named_value("", values, format_public_names(cached.plan.target))


@contextlib.contextmanager
def _reduce_garbage_collection() -> Iterator[None]:
    """A plan consists of many long-lived objects, which the collector need scan only once."""
    thresholds = gc.get_threshold()
    gc.set_threshold(MAX_YOUNG_OBJECTS, 2**30)
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # moves all objects to the oldest generation
        gc.set_threshold(*thresholds)
