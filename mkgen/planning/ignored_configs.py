"""Reports the configs of a parsed project that would otherwise have no effect."""

import re
from collections.abc import Iterator

from mkgen.errors import MkgenError, find_line
from mkgen.model.configs import SECTIONS, UNPREFIXED_MAPPING_KEYS, get_sections, is_flag_enabled
from mkgen.model.macro_overrides import find_override
from mkgen.model.node import JsonDict, Node, NodesById, PackagesByName
from mkgen.model.node_config import parse_refresh_mode
from mkgen.model.plan import Plan
from mkgen.model.warnings import DbtEvent, EventWarning
from mkgen.project.files import ProjectFiles, format_location, read_text
from mkgen.project.packages import PROJECT_FILE, is_installed, join_path
from mkgen.project.python_models import GETTER_CONFIG_KEYS
from mkgen.project.unknown_keys import CONFIG_KEYS, find_similar_key

CATALOGS_FILE = "catalogs.yml"
# Valid configs of other adapters, and of Python models, that resemble one of CONFIG_KEYS.
_OTHER_KEYS = frozenset(
    {"partition_by", "partitions", "tblproperties", "table_format", "file_format", "sort_by"}
    | {"location_root", "external_volume", "target_alias", "auto_refresh", "copy_grants"}
).union(*GETTER_CONFIG_KEYS.values())


def locate_config(node: Node, packages: PackagesByName, pattern: str) -> tuple[str, int | None]:
    """Return the path and line of `pattern` in the first file that configures `node`."""
    owners = (packages[node.package], next(iter(packages.values())))
    project_paths = [join_path(package.root, PROJECT_FILE) for package in owners]
    code_paths = [node.path] if node.resource_type != "seed" else []
    for path in filter(None, (*code_paths, node.patch_path, *project_paths)):
        text = read_text(path)
        if match := re.search(pattern, text):
            return path, find_line(text, match[0])
    return node.path, None


def get_key_pattern(key: str) -> str:
    return rf"\b{re.escape(key)}['\"]?\s*[:=]"


def find_unused_config_paths(plan: Plan) -> Iterator[str]:
    """Yield a warning for each path in dbt_project.yml that has configs and matches no node."""
    used_paths: set[tuple[str, ...]] = set()
    for node in (*plan.nodes.values(), *plan.disabled):
        for section in get_sections(node.resource_type, plan.project):
            used_paths.update((section, *node.fqn[:end]) for end in range(len(node.fqn) + 1))
    for section in sorted({"analyses"}.union(*SECTIONS.values())):
        level = plan.project.settings.get(section)
        for keys in _find_config_paths(level, (section,)) if isinstance(level, dict) else ():
            # A package with no node of the section's kind has nothing to configure.
            is_whole_package = len(keys) == 1 or (len(keys) == 2 and keys[1] in plan.packages)
            if section == "analyses" and section not in get_sections("analysis", plan.project):
                hint = "`analyses:` needs `require_corrected_analysis_fqns: true` under `flags:`"
            elif keys in used_paths or is_whole_package:
                continue
            elif keys[-1] in CONFIG_KEYS:
                hint = f"write the config as `+{keys[-1]}`"
            else:
                hint = "a path is a package name, then directories, then a node name"
            location = format_location(PROJECT_FILE, keys)
            message = f"{location}: the config path {'.'.join(keys)} matches no node; {hint}"
            yield EventWarning(message, DbtEvent.UNUSED_CONFIG_PATH)


def _find_config_paths(level: JsonDict, keys: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    children = {
        str(key): value
        for key, value in level.items()
        if isinstance(value, dict) and not str(key).startswith("+")
        if key not in UNPREFIXED_MAPPING_KEYS
    }
    if any(value is not None and str(key) not in children for key, value in level.items()):
        yield keys
    for name, child in children.items():
        yield from _find_config_paths(child, (*keys, name))


def find_misspelled_configs(plan: Plan) -> Iterator[str]:
    """Yield a warning for each config that resembles a built-in one and that no Jinja reads."""
    first_nodes: NodesById = {}
    local_packages = {p.name for p in plan.packages.values() if not is_installed(p, plan.project)}
    for node in plan.nodes.values():
        if node.package in local_packages:
            for key in node.config.keys() - CONFIG_KEYS - _OTHER_KEYS:
                first_nodes.setdefault(key, node)
    for key, node in sorted(first_nodes.items()):
        if (similar_key := find_similar_key(key, CONFIG_KEYS)) and not _is_config_read(plan, key):
            path, line = locate_config(node, plan.packages, get_key_pattern(key))
            message = f"unknown config `{key}` is ignored; the closest config is `{similar_key}`"
            yield f"{path}:{line or 1}: {message}"


def _is_config_read(plan: Plan, key: str) -> bool:
    pattern = re.compile(rf"""((get|require)\(\s*['"]|config\.|config\[['"]){re.escape(key)}\b""")
    sources = [macro.code for macro in plan.macros.values()] + [n.code for n in plan.nodes.values()]
    return any(map(pattern.search, sources))


def reject_unsupported_configs(plan: Plan, files: ProjectFiles) -> None:
    """Raise for a config or flag with which dbt would build a different relation."""
    batching_flag = "require_batched_execution_for_custom_microbatch_strategy"
    is_batched = is_flag_enabled(plan.project, batching_flag)
    is_unbatched = not is_batched and find_override(plan, "get_incremental_microbatch_sql")
    has_catalogs = files.has_file(CATALOGS_FILE)
    for node in plan.nodes.values():
        config = node.config
        _check_refresh_mode(node, plan.packages)
        if has_catalogs and config.get("catalog_name"):
            key, feature = "catalog_name", f"`catalog_name` with {CATALOGS_FILE}"
            hint = "set `database` and the table's properties in the model's config"
        elif plan.target["type"] == "trino" and config.get("sync_nested_columns"):
            key, feature = "sync_nested_columns", "`sync_nested_columns`"
            hint = "remove it, and run a full refresh when the fields of a ROW column change"
        elif is_unbatched and config.get("incremental_strategy") == "microbatch":
            key, feature = "incremental_strategy", "a custom microbatch strategy without batches"
            hint = f"remove `{batching_flag}: false` from {PROJECT_FILE}"
        else:
            continue
        path, line = locate_config(node, plan.packages, get_key_pattern(key))
        raise MkgenError(f"{feature} is not supported", path=path, line=line, hint=hint)


def _check_refresh_mode(node: Node, packages: PackagesByName) -> None:
    """A build reads the setting only when it writes a table."""
    try:
        parse_refresh_mode(node)
    except MkgenError as error:
        path, line = locate_config(node, packages, get_key_pattern("refresh_mode"))
        raise MkgenError(error.message, path=path, line=line) from None
