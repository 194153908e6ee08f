"""manifest.json: the whole project in dbt's schema, for `--state` and for other tools."""

import os
from functools import partial

from mkgen.artifacts.common import build_metadata, format_json
from mkgen.artifacts.secrets import redact_values, register_profile_secrets
from mkgen.cache.files import CACHE_DIRECTORY, read_cache, save_cache, write_atomically
from mkgen.graph.order import reverse_edges
from mkgen.model.node import JsonDict, Macro, ResourceType
from mkgen.model.plan import CompiledSql, Plan
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.planning.loaded_project import CACHE_VERSION_KEY, LoadedProject
from mkgen.render.coercion import to_list_of, to_record, to_text
from mkgen.util.digests import compute_digest
lazy from mkgen.artifacts.manifest_entries import build_manifest_entry
lazy from mkgen.render.manifest import create_graph

SIGNATURE_PATH = f"{CACHE_DIRECTORY}/manifest"  # identifies the last manifest.json and its plan


def write_manifest(project: LoadedProject, compiled_sql: dict[str, str] | None = None) -> None:
    """Write manifest.json, unless it is unchanged since it was written from the same plan.

    `compiled_sql` maps unique IDs to SQL that was compiled after planning.
    """
    plan = project.plan
    path = f"{plan.target_path}/manifest.json"
    overrides = {
        key: CompiledSql(sql, SqlAnalysis("", {}), True)
        for key, sql in (compiled_sql or {}).items()
        if not (planned := plan.compiled.get(key)) or not planned.is_final or planned.sql != sql
    }
    inputs = (plan.digests, plan.docs, plan.selectors, plan.disabled, overrides)
    digest = compute_digest(project.input_snapshot.get_digest(CACHE_VERSION_KEY), *inputs)
    if not os.path.exists(path) or read_cache(SIGNATURE_PATH) != _compute_signature(digest, path):
        register_profile_secrets(project)
        manifest = _build_manifest(plan._replace(compiled=plan.compiled | overrides))
        write_atomically(path, format_json(manifest))
        save_cache(SIGNATURE_PATH, _compute_signature(digest, path))


def _compute_signature(plan_digest: str, path: str) -> bytes:
    status = os.stat(path)
    return repr((plan_digest, path, status.st_size, status.st_mtime_ns)).encode()


def _build_manifest(plan: Plan) -> JsonDict:
    sections = create_graph(plan.nodes, partial(build_manifest_entry, plan))
    group_members: dict[str, list[str]] = {}
    parents = {}
    for unique_id, node in plan.nodes.items():
        if group := node.config.get("group"):
            group_members.setdefault(group, []).append(unique_id)
        if node.resource_type != ResourceType.GROUP:
            parents[unique_id] = node.depends_on
    disabled_entries: dict[str, list[JsonDict]] = {}
    for node in plan.disabled:
        disabled_entries.setdefault(node.unique_id, []).append(build_manifest_entry(plan, node))
    children = reverse_edges(parents)
    project_metadata = {"project_name": plan.project.name, "adapter_type": plan.target["type"]}
    return {
        "metadata": build_metadata("manifest/v12") | project_metadata,
        **sections,
        "macros": {key: _build_block_entry(plan, key, macro) for key, macro in plan.macros.items()},
        "docs": {key: _build_block_entry(plan, key, block) for key, block in plan.docs.items()},
        "selectors": redact_values(plan.selectors),
        "disabled": disabled_entries,
        "parent_map": {key: sorted(parent_ids) for key, parent_ids in parents.items()},
        "child_map": {key: sorted(children.get(key, ())) for key in parents},
        "group_map": group_members,
    }


def _build_block_entry(plan: Plan, unique_id: str, block: Macro) -> JsonDict:
    """Return the entry of a macro or a docs block."""
    path = f"macros/{os.path.basename(block.path)}"  # for a built-in macro
    if package := plan.packages.get(block.package):
        path = os.path.relpath(block.path, package.root)
    fields: JsonDict = {
        "name": block.name,
        "resource_type": unique_id.partition(".")[0],
        "package_name": block.package,
        "path": path,
        "original_file_path": path,
        "unique_id": unique_id,
    }
    if unique_id in plan.docs:
        return fields | {"block_contents": block.code}
    properties = block.properties or {}
    arguments = to_list_of(to_record("name type", description=to_text))(properties.get("arguments"))
    patch_path = properties.get("patch_path")
    return fields | {
        "macro_sql": block.code,
        "depends_on": {"macros": []},
        "description": redact_values(to_text(properties.get("description"))),
        "meta": redact_values(properties.get("meta") or {}),
        "arguments": redact_values(arguments),
        "patch_path": patch_path and f"{block.package}://{patch_path}",
    }
