"""Loads a whole project into unparsed nodes, whose Jinja is not yet rendered."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from mkgen.engines import get_engine_type
from mkgen.errors import MkgenError, suggest_name
from mkgen.graph.index import PACKAGE_FIRST_FLAG, mark_shadowing_nodes
from mkgen.graph.selection.syntax import SELECTORS_FILE
from mkgen.model.configs import is_flag_enabled
from mkgen.model.node import JsonDict, Macro, Node, Package, PackagesByName
from mkgen.model.request import ProjectOptions
from mkgen.project import code, packages
from mkgen.project.files import ProjectFiles, parse_yaml
from mkgen.project.overloads import merge_overloads
from mkgen.project.profile import Profile, load_profile
from mkgen.project.properties import PropertyLoader
from mkgen.project.unknown_keys import find_ignored_settings
from mkgen.project.yaml_schema import SELECTORS_SCHEMA, validate_yaml
from mkgen.render.values import ValueRenderer, get_visible_vars


class UnparsedProject(NamedTuple):
    profile: Profile
    cli_vars: JsonDict
    packages: PackagesByName
    unrendered_packages: PackagesByName
    nodes: list[Node]
    macros: dict[str, Macro]
    docs: dict[str, Macro]
    selectors: dict[str, JsonDict]
    warnings: list[str]


def parse_vars(text: str) -> JsonDict:
    variables = parse_yaml(text, "vars") if text.strip() else {}
    if not isinstance(variables, dict):
        raise MkgenError(f"vars must be a mapping, got {text}", hint="write them as '{days: 7}'")
    return variables


def read_profile(files: ProjectFiles, options: ProjectOptions) -> Profile:
    return load_profile(files, packages.read_project_file(files), options, parse_vars(options.vars))


def read_project(files: ProjectFiles, options: ProjectOptions) -> UnparsedProject:
    cli_vars = parse_vars(options.vars)
    profile = read_profile(files, options)

    def create_renderer(variables: JsonDict, **context: object) -> ValueRenderer:
        context = {"target": profile.target, **context}
        return ValueRenderer(files.track_input, variables, context, files.parse_cache)

    renderer = create_renderer(packages.read_vars_file(files) | cli_vars)
    # As in dbt, vars are not visible in a package's dbt_project.yml.
    rendered = packages.load_packages(files, renderer, create_renderer({}))
    project = next(iter(rendered.values()))
    if target_path := options.target_path or files.get_env("DBT_TARGET_PATH"):
        settings = project.settings | {"target-path": target_path}
        project = rendered[project.name] = project._replace(settings=settings)

    trees = [packages.PackageTree(files, package, project) for package in rendered.values()]
    macros = _index_by_unique_id("macro", code.load_builtin_macros(files, profile.target["type"]))
    docs: dict[str, Macro] = {}
    nodes: list[Node] = []
    for tree in trees:
        macros |= _index_by_unique_id("macro", code.load_macros(files, tree))
        docs |= _index_by_unique_id("doc", code.load_docs(files, tree))
        nodes += code.load_nodes(tree)

    dialect = get_engine_type(profile.target["type"]).dialect
    properties = PropertyLoader(rendered, nodes, macros)
    for name, tree in zip(rendered, trees, strict=True):
        get_doc = _create_doc_function(docs, name, project, renderer)
        variables = get_visible_vars(rendered, name, cli_vars)
        yaml_renderer = create_renderer(variables, doc=get_doc, project_name=name)
        properties.load_package(tree, yaml_renderer, dialect)

    selectors = {}
    if files.has_file(SELECTORS_FILE):
        content = renderer.render_value(files.read_yaml(SELECTORS_FILE), SELECTORS_FILE)
        validate_yaml(content, SELECTORS_SCHEMA, SELECTORS_FILE)
        selectors = {str(entry["name"]): entry for entry in content.get("selectors") or ()}
    warnings = [*packages.check_dbt_version(rendered), *properties.resolve_unmatched_entries()]
    warnings += find_ignored_settings(files, trees)
    nodes = merge_overloads(nodes)
    if is_flag_enabled(project, PACKAGE_FIRST_FLAG):
        nodes = mark_shadowing_nodes(nodes, project.name)
    unrendered = {
        name: package._replace(settings=packages.read_project_file(files, package.root))
        for name, package in rendered.items()
    }
    definitions = (nodes, macros, docs, selectors)
    return UnparsedProject(profile, cli_vars, rendered, unrendered, *definitions, warnings)


def _index_by_unique_id(kind: str, blocks: Iterable[Macro]) -> dict[str, Macro]:
    index: dict[str, Macro] = {}
    for block in blocks:
        if (first := index.setdefault(f"{kind}.{block.package}.{block.name}", block)) is not block:
            message = f"the {kind} '{block.name}' is also defined at {first.path}:{first.line}"
            hint = "rename or remove one of them"
            raise MkgenError(message, path=block.path, line=block.line, hint=hint)
    return index


def _create_doc_function(
    docs: dict[str, Macro], package: str, project: Package, renderer: ValueRenderer
) -> Callable[..., str]:
    """Return Jinja's `doc([package,] name)` for the YAML files of `package`."""
    search_order = [project.name, package]
    if is_flag_enabled(project, PACKAGE_FIRST_FLAG):
        search_order.reverse()

    def render_doc(*names: str) -> str:
        name = names[-1]
        all_packages = (block.package for block in docs.values())
        for package_name in names[:-1] or chain(search_order, all_packages):
            if block := docs.get(f"doc.{package_name}.{name}"):
                return str(renderer.render_value(block.code, block.path)).strip()
        hint = suggest_name(name, [block.name for block in docs.values()])
        raise MkgenError(f"there is no doc block named '{name}'", hint=hint)

    return render_doc
