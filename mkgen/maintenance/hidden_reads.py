"""Finds reads that the plan lacks, for `prune`: those resolved at run time or in other targets."""

import contextlib
import os
import re
from collections.abc import Iterator

from mkgen.errors import MkgenError
from mkgen.model.configs import list_hook_sql
from mkgen.model.node import JsonDict, is_built_in_macro
from mkgen.model.plan import Plan
from mkgen.planning.loaded_project import LoadedProject, load_project
from mkgen.project.files import ProjectFiles
from mkgen.project.target_names import list_target_names

_SERVER_KEYS = ("type", "host", "port")
_REF_CALL = re.compile(r"\b(?:ref|source)\s*\([^()]*\)")
_SQL_CONFIGS = ("sql_header", "where", "predicates", "incremental_predicates", "fail_calc")
_SOURCE_SQL = ("external_sql", "loaded_at_query", "loaded_at_field")


def find_mention(plan: Plan, cli_vars: JsonDict, identifier: str) -> str | None:
    """Describe the code in `plan` that may read a relation named `identifier`, or return None."""
    nodes = [*plan.nodes.values(), *plan.disabled]
    for node in nodes:
        is_unanalyzed = node.resource_type in ("operation", "analysis") or node.language != "sql"
        texts = [*list_hook_sql(node), *([node.code] if is_unanalyzed else [])]
        if any(contains_word(text, identifier) for text in texts):
            return "a hook, an analysis or a Python model"
    for node in nodes:
        compiled = plan.compiled.get(node.unique_id)
        texts = [str(node.config[key]) for key in _SQL_CONFIGS if node.config.get(key)]
        texts += [str(node.properties[key]) for key in _SOURCE_SQL if node.properties.get(key)]
        if compiled and compiled.analysis.volatile_reason:
            texts += [node.code, compiled.sql]
        elif not (compiled and compiled.is_final) or "{%" in node.code:
            texts.append(node.code)
        if any(may_name_relation(text, identifier) for text in texts):
            return f"the {node.resource_type} {node.label}"
    used_macros = {i for node in nodes for i in node.macros if not is_built_in_macro(i)}
    for unique_id, macro in plan.macros.items():
        is_relevant = macro.package == plan.project.name or unique_id in used_macros
        if is_relevant and may_name_relation(macro.code, identifier):
            return f"the macro {macro.name}"
    variables = [cli_vars, *(package.settings.get("vars") for package in plan.packages.values())]
    if any(contains_word(_REF_CALL.sub("", text), identifier) for text in _list_strings(variables)):
        return "a var"
    return None


def contains_word(text: str, identifier: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(identifier)}(?!\w)", text, re.IGNORECASE) is not None


def may_name_relation(code: str, identifier: str) -> bool:
    """Return whether `identifier` follows FROM or a schema in `code`, or is a whole string."""
    if identifier.lower() not in code.lower():
        return False
    name = re.escape(identifier)
    code = _REF_CALL.sub("", code)
    patterns = [rf"""\."?{name}(?![\w(])""", rf"""['"]{name}['"]"""]
    if not re.search(rf"\b{name}\s+as\s*\(", code, re.IGNORECASE):  # else it is a CTE
        clause = r"\b(?:from|join|using|table|into|update)\s+(?:(?:(?!\bselect\b)[^;])*?,\s*)?"
        patterns.append(rf"{clause}{name}(?!\w)")
    return any(re.search(pattern, code, re.IGNORECASE) for pattern in patterns)


def _list_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _list_strings(item)


def find_reads_of_other_targets(project: LoadedProject) -> dict[str, str]:
    """Map `schema.identifier` to a node that reads it under another target.

    The database is omitted because each target may attach a file under its own alias. A target
    that fails to load, for example because an environment variable is unset, is skipped.
    """
    target = project.plan.target
    readers: dict[str, str] = {}
    files = ProjectFiles(project.input_snapshot, project.parse_cache)
    for name in list_target_names(files, project.options, target["profile_name"]):
        if name != target["name"]:
            with contextlib.suppress(MkgenError):
                other = load_project(project.options._replace(target=name))
                if _shares_database(project, other):
                    readers |= dict(_list_reads(other))
    return readers


def _shares_database(first: LoadedProject, second: LoadedProject) -> bool:
    if first.data_files and second.data_files:
        paths = set(map(os.path.realpath, first.data_files))
        return not paths.isdisjoint(map(os.path.realpath, second.data_files))
    return all(first.profile_output.get(k) == second.profile_output.get(k) for k in _SERVER_KEYS)


def _list_reads(project: LoadedProject) -> Iterator[tuple[str, str]]:
    plan = project.plan
    owned_keys = {n.relation.key for n in plan.nodes.values() if not n.is_source}
    for unique_id, node in plan.nodes.items():
        keys = {node.relation.key} if node.is_source else set()
        if compiled := plan.compiled.get(unique_id):
            for parts in compiled.analysis.relations:
                keys.update(project.engine_type.list_candidate_keys(parts, plan.target, None))
        for key in keys - owned_keys:
            reader = f"the {node.resource_type} {node.label} in the target {plan.target['name']}"
            yield key.partition(".")[2], reader
