"""`latest_version_pointer`: a view under a model's unversioned name, planned as a separate node."""

from collections.abc import Iterator

from mkgen.errors import MkgenError
from mkgen.model import configs
from mkgen.model.node import JsonDict, Node, Package, PackagesByName, Ref, ResourceType
from mkgen.planning.ignored_configs import locate_config

# The property of the latest version that holds its pointer's alias, identifier and `relation_name`.
POINTER_RELATION = "pointer_relation"
_INHERITED_CONFIGS = ("database", "schema", "grants", "group", "access", "tags", "quoting")


def get_pointer_config(node: Node, project: Package) -> JsonDict | None:
    """Return the pointer's config if `node` is a latest version and enables it, or else None."""
    if not node.is_model or node.version is None or node.is_ephemeral:
        return None
    config = configs.parse_pointer_config(node.config.get(configs.POINTER_KEY))
    is_enabled = config.get("enabled")
    if is_enabled is None:
        is_enabled = configs.is_flag_enabled(project, "latest_version_pointer_enabled_by_default")
    is_latest = str(node.version) == str(node.properties.get("latest_version"))
    return config if is_enabled and is_latest and node.config["enabled"] else None


def create_pointers(nodes: list[Node], packages: PackagesByName) -> Iterator[Node]:
    for model in (node for node in nodes if POINTER_RELATION in node.properties):
        alias, identifier, relation_name = model.properties[POINTER_RELATION]
        relation = model.relation._replace(identifier=identifier)
        for other in nodes:
            is_stored = not other.is_source and other.relation_name
            if is_stored and other.config["enabled"] and other.relation.key == relation.key:
                path, line = locate_config(model, packages, configs.POINTER_KEY)
                owner = f"{other.relation_name}, which the {other.resource_type} '{other.label}'"
                message = f"the latest version pointer of '{model.name}' would replace {owner}"
                hint = "set `latest_version_pointer` to false, or change its `alias`"
                raise MkgenError(f"{message} builds", path=path, line=line, hint=hint)
        name, fqn = f"{model.name}.latest", (*model.fqn[:-1], "latest")
        identity = (f"model.{model.package}.{name}", ResourceType.MODEL, name, model.package)
        properties = {configs.POINTER_TARGET: model.unique_id, "columns": {}}
        config = configs.DEFAULTS["model"] | {key: model.config[key] for key in _INHERITED_CONFIGS}
        # A `ref` call would add the filters of --empty and --sample to the view.
        code = f"select * from {model.relation_name}"
        node = Node(*identity, model.path, fqn, properties, config | {"alias": alias}, code)
        refs = (Ref(model.name, model.package, str(model.version)),)
        node = node._replace(unfolded_relation=model.declared_relation._replace(identifier=alias))
        yield node._replace(relation=relation, relation_name=relation_name, refs=refs)
