"""`mkgen names`: prints the goals that local.mk may depend on. make runs it at each start."""

import os

from mkgen.cache import noop_cache
from mkgen.cache.input_snapshot import InputSnapshot
from mkgen.cli.options.make_environment import create_project_options
from mkgen.errors import MkgenError
from mkgen.model.request import RESERVED_GOALS, BuildRequest
lazy from mkgen.make.generator import list_make_goals
lazy from mkgen.planning.loaded_project import load_project


def main(command: str, argv: list[str]) -> None:
    args = dict(argument.partition("=")[::2] for argument in argv)
    options = create_project_options(args.get("--target", "").strip(), args.get("--vars", ""))
    request = BuildRequest(options, command=command)
    snapshot = InputSnapshot()
    if (goals := noop_cache.read_output(request, snapshot)) is None:
        goals = _format_goals(request, snapshot)
    # Every name becomes a target. Makefiles from mkgen 0.1.0 do not declare this special target.
    print(goals, ".DELETE_ON_ERROR")


def _format_goals(request: BuildRequest, snapshot: InputSnapshot) -> str:
    try:
        project = load_project(request.options, snapshot)
    except MkgenError:
        # Use the file names, so that make starts the supervisor, which reports the error.
        trees = map(snapshot.list_files, ("tree:models", "tree:seeds", "tree:snapshots"))
        stems = {os.path.splitext(os.path.basename(path))[0] for tree in trees for path in tree}
        return " ".join(filter(str.isidentifier, stems - RESERVED_GOALS))
    goals = " ".join(list_make_goals(project.plan))
    noop_cache.save_output(request, project.observations, goals)
    return goals
