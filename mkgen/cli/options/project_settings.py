"""Reads project settings without a plan, for commands that must work when models are invalid."""

from mkgen.cache.input_snapshot import InputSnapshot
from mkgen.cache.parse_cache import ParseCache
from mkgen.model.request import ProjectOptions
from mkgen.planning.loaded_project import CACHE_VERSION_KEY
from mkgen.project.files import ProjectFiles
from mkgen.project.load import parse_vars
from mkgen.project.packages import PROJECT_FILE, read_project_file
from mkgen.render.values import ValueRenderer


def open_project_files() -> ProjectFiles:
    snapshot = InputSnapshot()
    return ProjectFiles(snapshot, ParseCache(snapshot.get_digest(CACHE_VERSION_KEY)))


def resolve_target_path(options: ProjectOptions) -> str:
    if options.target_path:
        return options.target_path
    files = open_project_files()
    template = read_project_file(files).get("target-path") or "target"
    renderer = ValueRenderer(files.track_input, parse_vars(options.vars))
    return str(renderer.render_value(template, PROJECT_FILE))
