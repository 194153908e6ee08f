"""Starts the second make or just, which orders the pending steps."""

import os
import re
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

from mkgen.cache.files import write_atomically
from mkgen.errors import MkgenError
from mkgen.graph.order import find_reachable
from mkgen.make import generator
from mkgen.make.markers import MarkerDirectory, format_marker_name
from mkgen.make.recipe_protocol import FIFO_DIRECTORY_VARIABLE
from mkgen.planning.loaded_project import LoadedProject
from mkgen.util.cancellation import call_on_cancel
from mkgen.util.digests import compute_digest

GOAL = "mkgen-pending"


class Scheduler(NamedTuple):
    program: str = "make"
    format: str = "make"
    build_file: str = ""  # the Makefile or justfile that the user ran, if any
    rules_digest: str = ""  # of the rules in `build_file`
    flags: str = ""  # MAKEFLAGS, without its variables
    jobs: int | None = None  # for a command that make did not start; 0 means the profile's threads

    @property
    def is_parallel(self) -> bool:
        if self.jobs is not None:
            return self.jobs != 1
        return self.format == "just" or bool(re.search(r"-j(?!1\b)", self.flags))


def run_scheduler(
    scheduler: Scheduler, project: LoadedProject, step_ids: list[str], fifo_directory: str
) -> str | None:
    """Request the steps `step_ids`. Return the scheduler's stderr if it failed."""
    prepare = _prepare_make if scheduler.format == "make" else _prepare_just
    args = [program := scheduler.program, *prepare(scheduler, project, step_ids, fifo_directory)]
    env = {k: v for k, v in os.environ.items() if k not in ("MAKEFILES", "MAKEOVERRIDES")}
    env |= {FIFO_DIRECTORY_VARIABLE: fifo_directory, "MAKEFLAGS": scheduler.flags}
    env.setdefault("JUST_JOBS", str(project.plan.target["threads"]))
    try:
        # The descriptors of make's jobserver must stay open for -j to reach the second make.
        process = Popen(args, env=env, close_fds=False, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE)
    except FileNotFoundError:
        raise MkgenError(f"{program} is not installed", hint="install GNU make") from None
    with call_on_cancel(process.terminate):
        try:
            stderr = process.communicate()[1].decode()
        finally:
            process.terminate()
    return stderr if process.returncode else None


def _prepare_make(
    scheduler: Scheduler, project: LoadedProject, step_ids: list[str], directory: str
) -> list[str]:
    """Write the files that make needs, and return its arguments."""
    markers = MarkerDirectory(project.cache_directory)
    rules = generator.format_make_rules(project.plan, project.steps)
    path, goals_path = scheduler.build_file, f"{directory}/goals.mk"
    if compute_digest(rules) != scheduler.rules_digest or not os.path.isfile(path):
        path = f"{project.cache_directory}/Makefile"
        write_atomically(path, generator.render_makefile(rules))
    marker_names = list(map(format_marker_name, step_ids))
    markers.reset_markers(marker_names)
    goals = " ".join(f"$M/{name}" for name in marker_names)
    write_atomically(goals_path, f".PHONY: {GOAL}\n{GOAL}: {goals}\n")
    job_count = scheduler.jobs or project.plan.target["threads"]
    options = [] if scheduler.jobs is None else [f"-j{job_count}"]
    return [*options, "-r", "-f", path, "-f", goals_path, f"MKGEN_MARKS={markers.path}", GOAL]


def _prepare_just(
    scheduler: Scheduler, project: LoadedProject, step_ids: list[str], directory: str
) -> list[str]:
    """just has no markers, so it gets only the pending steps and those between them."""
    steps, path = project.steps, scheduler.build_file
    included_ids = set(step_ids)
    ancestor_ids = find_reachable({i: steps[i].prerequisites for i in steps}, step_ids)
    for step_id, step in steps.items():
        if step_id in ancestor_ids and not included_ids.isdisjoint(step.prerequisites):
            included_ids.add(step_id)
    rules = generator.format_just_rules({i: s for i, s in steps.items() if i in included_ids})
    can_import = compute_digest(rules) == scheduler.rules_digest and "'" not in path
    recipes = f"import '{path}'" if can_import else generator.render_justfile(rules)
    goals = " ".join(map(generator.format_just_recipe_name, step_ids))
    write_atomically(f"{directory}/justfile", f"{recipes}\n[parallel]\n{GOAL}: {goals}\n")
    return ["--justfile", f"{directory}/justfile", "--working-directory", ".", GOAL]
