"""Finds implicit edges: a model that SQL names directly, and a source that the project builds."""

import fnmatch
import os
from collections.abc import Iterable, Iterator

from mkgen.engines import get_engine_type
from mkgen.graph.order import find_reachable
from mkgen.model.node import JsonDict, Node, NodesById
from mkgen.model.plan import CompiledSql
from mkgen.model.relation_name import FUNCTION_SUFFIX
from mkgen.planning.cached_plan import VariantsById

type Parents = dict[str, tuple[str, ...]]


def get_external_location(node: Node, target: JsonDict) -> str:
    """Return the output path of an `external` model, without rendering Jinja in it."""
    options = {key.lower(): value for key, value in (node.config.get("options") or {}).items()}
    file_format = node.config.get("format") or options.get("format") or "parquet"
    suffix = "" if "partition_by" in options else f".{file_format}"
    default = f"{target.get('external_root', '.')}/{node.relation.identifier}{suffix}"
    return str(node.config.get("location") or default)


def find_all_parents(
    nodes: NodesById, compiled: dict[str, CompiledSql], variants: VariantsById, target: JsonDict
) -> Parents:
    """Return each node's `depends_on`, followed by the implicit parents that create no cycle."""
    engine = get_engine_type(target["type"])
    writers = [n for n in nodes.values() if n.has_relation]
    relation_owners = {node.relation.key: node.unique_id for node in writers}
    file_owners = find_external_outputs(writers, target)

    def iter_implicit_parents(node: Node) -> Iterator[str | None]:
        analyses = [compiled[node.unique_id].analysis] if node.unique_id in compiled else []
        if variant := variants.get(node.unique_id):
            analyses.append(variant.analysis)
            yield from variant.parent_ids
        if node.is_source and "external_sql" not in node.properties:
            yield relation_owners.get(node.relation.key)
        view = node.relation if node.materialized == "view" else None
        for analysis in analyses:
            calls = [(s, name + FUNCTION_SUFFIX) for name, s in analysis.call_schemas.items()]
            for parts in (*analysis.relations, *calls):
                keys = engine.list_candidate_keys(parts, target, view)
                yield next(filter(None, map(relation_owners.get, keys)), None)
            for pattern in map(os.path.normpath, analysis.files):
                for path, owner_id in file_owners.items():
                    if fnmatch.fnmatch(path, pattern) or pattern.startswith(f"{path}/"):
                        yield owner_id

    parents = {unique_id: node.depends_on for unique_id, node in nodes.items()}
    for unique_id, node in nodes.items():
        for parent_id in dict.fromkeys(filter(None, iter_implicit_parents(node))):
            if parent_id in node.depends_on or parent_id in _find_inputs(nodes, parents, unique_id):
                continue
            if unique_id not in find_reachable(parents, [parent_id]):
                parents[unique_id] += (parent_id,)
    return parents


def _find_inputs(nodes: NodesById, parents: Parents, unique_id: str) -> set[str]:
    """Return the parents of a node, including those behind ephemeral models and sources."""
    input_ids, queue = set[str](), [unique_id]
    for child_id in queue:
        new_ids = set(parents[child_id]) - input_ids
        input_ids |= new_ids
        queue += [i for i in new_ids if nodes[i].is_ephemeral or nodes[i].is_source]
    return input_ids


def find_external_outputs(nodes: Iterable[Node], target: JsonDict) -> dict[str, str]:
    """Return the unique id of the model that writes each file or directory."""
    models = (node for node in nodes if node.materialized == "external")
    return {os.path.normpath(get_external_location(n, target)): n.unique_id for n in models}
