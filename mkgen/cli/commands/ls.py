"""List the selected nodes. `mkgen list` is an alias."""

import os
from functools import reduce
from typing import Any

from mkgen.artifacts.common import format_json
from mkgen.artifacts.secrets import register_profile_secrets
from mkgen.cli.options import flags
from mkgen.cli.options.invocation import create_invocation
from mkgen.cli.options.parser import LIST_OPTION
from mkgen.errors import MkgenError
from mkgen.model.node import BUILDABLE_TYPES, JsonDict, Node, ResourceType
from mkgen.model.plan import Plan
lazy from mkgen.artifacts.manifest_entries import build_manifest_entry

EXAMPLES = """
    mkgen ls --select tag:daily+
    mkgen ls --resource-type model --output path
    mkgen ls --select state:modified --state prod --output json --output-keys name config.schema
"""
DEFAULT_JSON_KEYS = frozenset(
    {"alias", "name", "package_name", "depends_on", "tags", "config", "resource_type"}
    | {"source_name", "original_file_path", "unique_id"}
)
# The selector of any other type starts with a method, as in `source:shop.app.users`.
FQN_SELECTED_TYPES = BUILDABLE_TYPES | {ResourceType.TEST, ResourceType.ANALYSIS}


def main(command: str, argv: list[str]) -> None:
    parser = flags.create_dbt_parser(command, __doc__, EXAMPLES, has_selection=True)
    flags.add_resource_type_options(parser)
    add = parser.add_argument_group("list options").add_argument
    add("-m", "--models", "--model", metavar="NODES", help="select only models", **LIST_OPTION)
    add("--output", choices=("selector", "name", "path", "json"), help="default: selector")
    add("--output-keys", metavar="KEY", default=[], help="the JSON keys to print", **LIST_OPTION)
    args = parser.parse_arguments(argv)
    all_types = flags.SELECTABLE_TYPES
    types = flags.resolve_resource_types(args, all_types - {ResourceType.ANALYSIS}, all_types)
    if args.models:
        if args.select or args.resource_types:
            raise MkgenError("--models cannot be combined with --select or --resource-type")
        args.select, types = args.models, frozenset({ResourceType.MODEL})
    invocation = create_invocation("list", args)
    json_keys = " ".join(args.output_keys).split()
    if args.output == "json":
        register_profile_secrets(invocation.project)
    for node in sorted(invocation.select_nodes(types), key=lambda node: node.unique_id):
        print(_format_node(invocation.project.plan, node, args.output, json_keys))
    invocation.save_manifest()


def _format_node(plan: Plan, node: Node, output_format: str | None, json_keys: list[str]) -> str:
    if output_format == "name":
        return node.label
    if output_format == "path":
        return os.path.relpath(node.path, plan.packages[node.package].root)
    if output_format == "json":
        return format_json(_select_keys(build_manifest_entry(plan, node), json_keys))
    if node.resource_type in FQN_SELECTED_TYPES:
        return ".".join(node.fqn)
    return f"{node.resource_type}:{node.package}.{node.label}"


def _select_keys(entry: JsonDict, keys: list[str]) -> JsonDict:
    if not keys:
        return {key: value for key, value in entry.items() if key in DEFAULT_JSON_KEYS}
    values = {key: reduce(_get_member, key.split("."), entry) for key in keys}
    return {key: value for key, value in values.items() if key in entry or value is not None}


def _get_member(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None
