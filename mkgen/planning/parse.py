"""The first render of a node, which collects its refs and config and computes its relation name."""

import re

from mkgen.errors import MkgenError
from mkgen.model import configs
from mkgen.model.configs import get_entry_config
from mkgen.model.node import BUILDABLE_TYPES, JsonDict, Node, PackagesByName
from mkgen.model.relation_name import FUNCTION_SUFFIX, RelationName
from mkgen.planning.ignored_configs import get_key_pattern, locate_config
from mkgen.planning.relation_names import NAME_CONFIGS, NameGenerator, set_default_relation
from mkgen.planning.version_pointers import POINTER_RELATION, get_pointer_config
from mkgen.project.locations import find_entry_line
from mkgen.project.python_models import find_dbt_calls
from mkgen.project.sources import resolve_source
from mkgen.project.unrendered import merge_entry_config, parse_config_arguments
from mkgen.render.context import PARSE, RenderContext
from mkgen.render.environment import RenderEnvironment
from mkgen.render.jinja import convert_template_error

TYPES_WITH_RELATION = BUILDABLE_TYPES | {"test", "analysis", "operation"}


class NodeParser:
    def __init__(self, environment: RenderEnvironment, unrendered: PackagesByName) -> None:
        self._environment, self._unrendered_packages = environment, unrendered
        self._configs: dict[str, JsonDict] = {}
        self._names = NameGenerator(environment)

    def parse_node(self, node: Node) -> tuple[Node, RenderContext]:
        """Return the parsed node, and the context with the inputs that parsing read."""
        environment = self._environment
        context = RenderContext(environment, set_default_relation(node, environment.target), PARSE)
        try:
            if node.is_source:
                return self._parse_source(node), context
            return self._parse_code(node, context), context
        except configs.InvalidConfigError as error:
            location = locate_config(node, environment.packages, get_key_pattern(error.key))
            raise error.attach_location(*location) from None
        except MkgenError as error:
            raise attach_yaml_location(error, node) from None

    def _parse_source(self, unparsed: Node) -> Node:
        node = resolve_source(unparsed, self._environment.packages, self._environment.target)
        meta = {"meta": unparsed.config.get("meta", {})}  # dbt omits the project's `meta`
        config = configs.resolve_unrendered_config(node, self._unrendered_packages, [meta])
        return self._resolve_relation(node)._replace(unrendered_config=config)

    def _resolve_relation(self, node: Node) -> Node:
        """An engine may fold the case of the parts that the project does not quote."""
        relation = self._environment.create_relation(node)
        stored_name = relation.qualified_name
        if node.is_function:
            stored_name = stored_name._replace(identifier=stored_name.identifier + FUNCTION_SUFFIX)
        if stored_name != node.relation:
            node = node._replace(relation=stored_name, unfolded_relation=node.relation)
        return node._replace(relation_name=relation.render())

    def _parse_code(self, unparsed: Node, context: RenderContext) -> Node:
        environment, usage = self._environment, context.usage
        self._render_code(unparsed, context)
        config = configs.resolve_config(unparsed, environment.packages, context.config.calls)
        # Most nodes have equal configs. Interning them makes the cache store each one once.
        node = unparsed._replace(config=self._configs.setdefault(repr(config), config))
        for code in _list_runtime_code(node) if config["enabled"] else ():
            try:
                context.render_string(code)
            except Exception as error:
                location = locate_config(node, environment.packages, re.escape(code.strip()[:20]))
                raise convert_template_error(error).attach_location(*location) from None
        if node.resource_type in TYPES_WITH_RELATION:
            parts = [self._names.generate_name(node, part, usage) for part in NAME_CONFIGS]
            node = node._replace(relation=RelationName(*parts))
        if (pointer_config := get_pointer_config(node, environment.project)) is not None:
            part = "latest_version_pointer_alias"
            alias = self._names.generate_name(node, part, usage, pointer_config.get("alias"))
            pointer = environment.create_relation(node, node.relation._replace(identifier=alias))
            names = (alias, pointer.qualified_name.identifier, pointer.render())
            properties = node.properties | {POINTER_RELATION: names}
            node = node._replace(properties=properties)
        if self._is_stored(node):
            node = self._resolve_relation(node)
        return node._replace(
            unrendered_config=self._get_unrendered_config(unparsed, context.config.calls),
            refs=tuple(usage.refs),
            sources=tuple(usage.sources),
            macros=tuple(usage.macro_ids),
        )

    def _render_code(self, node: Node, context: RenderContext) -> None:
        if node.is_function and node.language != "sql":
            return
        if node.language == "python":
            for name, args, kwargs in find_dbt_calls(node):
                getattr(context, name)(*args, **kwargs)
        elif node.resource_type == "unit_test":
            context.ref(node.properties["model"])
        else:
            try:
                context.render_code()
            except MkgenError:
                # A disabled test may call a macro that this project does not have.
                is_test = node.resource_type == "test"
                packages = self._environment.packages
                if not is_test or configs.resolve_config(node, packages)["enabled"]:
                    raise

    def _get_unrendered_config(self, node: Node, calls: list[JsonDict]) -> JsonDict:
        entry = get_entry_config(node.properties)
        if configs.is_flag_enabled(self._environment.project, configs.UNRENDERED_STATE_FLAG):
            if node.patch_path:
                entry = merge_entry_config(entry, node.unrendered_config or {})
            if calls and node.language == "sql" and (source := parse_config_arguments(node.code)):
                calls = [source]
        node = node._replace(unrendered_config=entry) if node.patch_path else node
        return configs.resolve_unrendered_config(node, self._unrendered_packages, calls)

    def _is_stored(self, node: Node) -> bool:
        if node.resource_type != "test":
            return node.is_buildable and not node.is_ephemeral
        setting, options = node.config["store_failures"], self._environment.request.options
        return bool(options.store_failures if setting is None else setting)


def _list_runtime_code(node: Node) -> list[str]:
    """Return the Jinja that is rendered when `node` runs, and whose refs are its parents."""
    code = configs.list_hook_sql(node)
    if node.is_function:
        code += [overload["raw_body"] for overload in node.properties.get("overloads") or ()]
    elif node.is_model:
        entries = [node.properties, *node.properties.get("columns", {}).values()]
        constraints = [c for entry in entries for c in entry.get("constraints") or ()]
        code += [f"{{{{ {c['to']} }}}}" for c in constraints if "(" in str(c.get("to"))]
    return code


def attach_yaml_location(error: MkgenError, node: Node) -> MkgenError:
    """Locate `error` in the file of `node`, at its entry if a YAML file declares it."""
    error.attach_location(node.path)
    if error.path == node.path and node.resource_type not in ("operation", "source"):
        error.line = find_entry_line(node) or error.line
    return error
