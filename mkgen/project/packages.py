"""Loads dbt_project.yml for the project and its packages, and lists each package's files."""

import os
from collections.abc import Iterator

lazy import pathspec

from mkgen.errors import MkgenError, find_line
from mkgen.model.configs import is_flag_enabled, to_list
from mkgen.model.node import JsonDict, Package, PackagesByName
from mkgen.project.files import ProjectFiles, create_key_error, create_key_warning, require_type
from mkgen.project.yaml_schema import PROJECT_SCHEMA, validate_yaml
from mkgen.render.values import DBT_VERSION, ValueRenderer
lazy from mkgen.project.version_ranges import parse_bound, split_range

PROJECT_FILE = "dbt_project.yml"
VARS_FILE = "vars.yml"
USER_SETTINGS_PATH = "~/.dbt/user_settings.yml"
PACKAGE_LIST_FILES = ("packages.yml", "dependencies.yml")
JINJA_EXTENSIONS = (".j2", ".jinja2", ".jinja")
HOOK_KEYS = ("pre-hook", "post-hook", "pre_hook", "post_hook")
# Jinja under these keys is rendered on use, not while the project is loaded.
DEFERRED_KEYS = frozenset(
    {"vars", "on-run-start", "on-run-end", "query-comment"}
    | {prefix + key for prefix in ("", "+") for key in HOOK_KEYS}
)
# Only a flag that is also a command-line option may come from user_settings.yml.
OPTION_FLAGS = frozenset(
    {"cache_selected_only", "debug", "fail_fast", "hints_enabled", "indirect_selection"}
    | {"log_format", "log_format_file", "log_level", "log_level_file", "maximum_seed_size_mib"}
    | {"partial_parse", "populate_cache", "printer_width", "send_anonymous_usage_stats"}
    | {"static_parser", "use_colors", "use_colors_file", "use_experimental_parser"}
    | {"use_v2_parser", "v2_parser", "version_check", "warn_error", "warn_error_options"}
    | {"write_json"}
)
# The default of each `KIND-paths` setting.
DEFAULT_PATHS = {"model": ["models"], "seed": ["seeds"], "snapshot": ["snapshots"]}
DEFAULT_PATHS |= {"analysis": ["analyses"], "test": ["tests"], "macro": ["macros"], "docs": []}
DEFAULT_PATHS |= {"function": ["functions"], "osi": ["osi"]}
LEGACY_PATH_KEYS = {"model": "source-paths", "seed": "data-paths"}
DIRECTORY_KEYS = [*(f"{kind}-paths" for kind in DEFAULT_PATHS), *LEGACY_PATH_KEYS.values()]
RESOURCE_KINDS = ["model", "seed", "snapshot", "analysis", "macro", "test", "function"]


def read_project_file(files: ProjectFiles, root: str = ".") -> JsonDict:
    path = join_path(root, PROJECT_FILE)
    if not files.has_file(path):
        hint = "run mkgen in a dbt project's directory" if root == "." else "check packages.yml"
        raise MkgenError(f"there is no {PROJECT_FILE} in {os.path.abspath(root)}", hint=hint)
    settings = files.read_yaml(path)
    validate_yaml(settings, {"name!": str}, path)
    return settings


def _load_package(files: ProjectFiles, renderer: ValueRenderer, root: str) -> Package:
    path = join_path(root, PROJECT_FILE)
    settings = renderer.render_value(read_project_file(files, root), path, DEFERRED_KEYS)
    validate_yaml(settings, PROJECT_SCHEMA | {key: [str] for key in DIRECTORY_KEYS}, path)
    return Package(settings["name"], root, settings)


def read_vars_file(files: ProjectFiles) -> JsonDict:
    """Return `vars` from the project's vars.yml. As in dbt, a package's vars.yml is not read."""
    if not files.has_file(VARS_FILE):
        return {}
    content = files.read_yaml(VARS_FILE)
    files.warnings += [
        create_key_warning(VARS_FILE, (key,), "indent it under `vars:`")
        for key in content
        if key not in ("vars", "version", "anchors")
    ]
    variables = require_type(content.get("vars"), dict, "`vars`", VARS_FILE, "vars")
    if variables and read_project_file(files).get("vars"):
        message = f"`vars` is defined in both {PROJECT_FILE} and {VARS_FILE}"
        hint = f"move these vars into {VARS_FILE}"
        raise create_key_error(message, PROJECT_FILE, "vars", hint=hint)
    return variables


def _read_user_flags(files: ProjectFiles) -> JsonDict:
    """Return the flags in user_settings.yml. Those in dbt_project.yml take precedence."""
    files.get_env("HOME")  # tracked because the path depends on it
    path = os.path.expanduser(USER_SETTINGS_PATH)
    if not files.has_file(path):
        return {}
    flags = require_type(files.read_yaml(path).get("flags"), dict, "`flags`", path, "flags")
    return {name: value for name, value in flags.items() if name in OPTION_FLAGS}


def is_installed(package: Package, project: Package) -> bool:
    """Return whether `mkgen deps` installed `package`, so the user does not edit its files."""
    return os.path.dirname(package.root) == os.path.normpath(get_install_path(project))


def check_dbt_version(packages: PackagesByName) -> Iterator[str]:
    """Yield a warning for each `require-dbt-version` whose lower bound exceeds DBT_VERSION.

    An upper bound only guards against dbt upgrades; a lower bound may imply a newer feature.
    """
    supported_version = tuple(map(int, DBT_VERSION.split(".")[:2]))
    for package in packages.values():
        if version_range := package.settings.get("require-dbt-version"):
            for bound in filter(None, map(parse_bound, split_range(version_range))):
                if bound.version.numbers[:2] > supported_version and "<" not in bound.operator:
                    message = f"dbt {version_range}; mkgen is compatible with dbt {DBT_VERSION}"
                    yield f"{join_path(package.root, PROJECT_FILE)}: requires {message}"


def load_packages(
    files: ProjectFiles, renderer: ValueRenderer, package_renderer: ValueRenderer | None = None
) -> PackagesByName:
    """Return the project, its local packages (read in place) and its installed ones, by name.

    `package_renderer`, if given, replaces `renderer` for the packages' dbt_project.yml.
    """
    package_renderer = package_renderer or renderer
    project = _load_package(files, renderer, ".")
    if file_vars := read_vars_file(files):
        project = project._replace(settings=project.settings | {"vars": file_vars})
    if user_flags := _read_user_flags(files):
        flags = {name: value for name, value in project.flags.items() if value is not None}
        project = project._replace(settings=project.settings | {"flags": user_flags | flags})
    packages = {project.name: project}
    queue, remote_entries = [project], []
    for parent in queue:
        path, entries = read_package_list(files, parent.root)
        for entry in entries:
            if "local" not in entry:
                remote_entries.append((path, entry))
                continue
            local_path = os.path.expanduser(str(renderer.render_value(entry["local"], path)))
            package = _load_package(files, package_renderer, join_path(parent.root, local_path))
            if packages.setdefault(package.name, package) is package:
                queue.append(package)
    install_root = get_install_path(project)
    for path in files.list_files(f"glob:{install_root}/*/{PROJECT_FILE}"):
        package = _load_package(files, package_renderer, os.path.dirname(path))
        packages.setdefault(package.name, package)
    if len(packages) - len(queue) < sum("/" not in path for path, _ in remote_entries):
        path, entry = remote_entries[0]
        message = f"lists packages that are not in {install_root}"
        line = find_line(files.read_text(path), f"{next(iter(entry), '')}:")
        raise MkgenError(message, path=path, line=line, hint="run `mkgen deps`")
    return packages


def read_package_list(files: ProjectFiles, root: str) -> tuple[str, list[JsonDict]]:
    """Return the path of the file in `root` that lists packages, and its unrendered entries."""
    paths = filter(files.has_file, (join_path(root, name) for name in PACKAGE_LIST_FILES))
    list_paths = [path for path in paths if files.read_yaml(path).get("packages")]
    if not list_paths:
        return "", []
    path = list_paths[-1]
    if len(list_paths) > 1:
        message = f"`packages` is also defined in {list_paths[0]}"
        hint = "list all packages in one of the two files"
        raise create_key_error(message, path, "packages", hint=hint)
    entries = require_type(files.read_yaml(path)["packages"], list, "`packages`", path, "packages")
    return path, [require_type(entry, dict, "each package", path, "packages") for entry in entries]


def get_install_path(project: Package) -> str:
    path = project.settings.get("packages-install-path") or project.settings.get("modules-path")
    return str(path or "dbt_packages")


def join_path(root: str, path: str) -> str:
    return os.path.normpath(os.path.join(root, path))


def _strip_jinja_extension(path: str) -> str:
    stem = path.rpartition(".")[0] if path.endswith(JINJA_EXTENSIONS) else ""
    return stem if stem and stem.lower().endswith((".sql", ".md")) else path


class PackageTree:
    """Lists a package's files by directory kind, excluding those that match .dbtignore."""

    def __init__(self, files: ProjectFiles, package: Package, project: Package) -> None:
        self.files, self.package, self.project = files, package, project
        self._allows_jinja_extensions = is_flag_enabled(project, "allow_jinja_file_extensions")
        ignore_path = join_path(package.root, ".dbtignore")
        patterns = files.read_text(ignore_path).splitlines() if files.has_file(ignore_path) else []
        self._ignore_spec = pathspec.GitIgnoreSpec.from_lines(patterns) if patterns else None

    def find_files(self, kinds: str | list[str], *suffixes: str) -> Iterator[tuple[str, str]]:
        """Yield each file's path, and its path relative to its directory. Skip editors' temp files.

        The relative path has no Jinja extension: it is `a.sql` for `models/a.sql.j2`.
        """
        visited_paths = set()
        for directory in self._list_directories(to_list(kinds)):
            prefix_length = 0 if directory == "." else len(directory) + 1
            for path in self.files.list_files(f"tree:{directory}"):
                stripped_path = _strip_jinja_extension(path)
                if not stripped_path.lower().endswith(suffixes) or path in visited_paths:
                    continue
                if os.path.basename(path).startswith((".", "#", "~")) or self._is_ignored(path):
                    continue
                visited_paths.add(path)
                if stripped_path == path or self._allows_jinja_extensions:
                    yield path, stripped_path[prefix_length:]
                else:
                    self.files.warnings.append(
                        f"{path}:1: the file is ignored; set `allow_jinja_file_extensions: true`"
                        f" under `flags:` in {PROJECT_FILE}, or list it in .dbtignore"
                    )

    def _list_directories(self, kinds: list[str]) -> Iterator[str]:
        settings = self.package.settings
        for kind in kinds:
            default = settings.get(LEGACY_PATH_KEYS.get(kind, ""), DEFAULT_PATHS[kind])
            for directory in settings.get(f"{kind}-paths", default) or ():
                yield join_path(self.package.root, str(directory))

    def _is_ignored(self, path: str) -> bool:
        spec = self._ignore_spec
        return spec is not None and spec.match_file(os.path.relpath(path, self.package.root))
