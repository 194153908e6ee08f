"""Creates a node for each table of a `sources:` entry."""

import string
from collections.abc import Iterator
from typing import NamedTuple

from mkgen.engines import get_engine_type
from mkgen.errors import MkgenError, find_line
from mkgen.model import configs
from mkgen.model.configs import get_entry_config
from mkgen.model.duckdb_quoting import quote_string
from mkgen.model.node import JsonDict, Node, PackagesByName, ResourceType
from mkgen.model.relation_name import RelationName
from mkgen.project.files import KeyPath, create_key_error, read_text
from mkgen.project.locations import PropertyFile, create_missing_warning

LOADED_AT_KEYS = ("loaded_at_field", "loaded_at_query")


class SourceEntry(NamedTuple):
    rendered: JsonDict
    unrendered: JsonDict
    path: str
    key_path: KeyPath


class SourceOverrides:
    """The entries with `overrides:`, which change a source that a package defines."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], SourceEntry] = {}  # by package and source name

    def add_override(self, entry: SourceEntry) -> None:
        key = (str(entry.rendered["overrides"]), str(entry.rendered["name"]))
        if (first := self._entries.setdefault(key, entry)) is not entry:
            message = f"the source '{'.'.join(key)}' is already overridden in {first.path}"
            hint = "merge the two entries"
            raise create_key_error(message, entry.path, *entry.key_path, hint=hint)

    def apply_override(self, entry: SourceEntry, package: str) -> SourceEntry:
        if not (override := self._entries.get((package, str(entry.rendered["name"])))):
            return entry
        changes = {table["name"]: table for table in override.rendered.get("tables") or ()}
        tables = entry.rendered.get("tables") or ()
        tables = [table | changes.get(table["name"], {}) for table in tables]
        rendered = entry.rendered | override.rendered | {"tables": tables}
        return entry._replace(rendered=rendered, unrendered=entry.unrendered | override.unrendered)

    def find_unused_overrides(self, nodes: list[Node]) -> Iterator[str]:
        """Yield a warning for each overridden source or table that is not among `nodes`."""
        tables = {(node.package, *node.fqn[-2:]) for node in nodes if node.is_source}
        for key, (override, _, path, key_path) in self._entries.items():
            if not any(table[:2] == key for table in tables):
                yield create_missing_warning(path, key_path, f"source named '{'.'.join(key)}'")
                continue
            for index, table in enumerate(override.get("tables") or ()):
                if (table_key := (*key, str(table["name"]))) not in tables:
                    description = f"source named '{'.'.join(table_key)}'"
                    yield create_missing_warning(path, (*key_path, "tables", index), description)


def create_source(
    source: JsonDict, unrendered_source: JsonDict, table: JsonDict, file: PropertyFile
) -> Node:
    """Return the node of `table`, with only the config from its YAML entry and from `source`."""
    source_name, name = str(source["name"]), str(table["name"])
    layers: list[JsonDict] = []
    freshness: JsonDict = {}
    for entry in (source, table):
        config = get_entry_config(entry)
        top_level = {key: entry[key] for key in ("meta", "tags", "quoting") if entry.get(key)}
        layers += [top_level, config]
        for parent in (entry, config):
            if "freshness" in parent:
                freshness = freshness | parent["freshness"] if parent["freshness"] else {}
    config = configs.merge_configs({}, layers)
    properties = {"loader": source.get("loader")} | table | _get_loaded_at(source, table)
    properties |= {
        "source_name": source_name,
        "source_description": source.get("description", ""),
        "source_meta": source.get("meta") or {},
        "freshness": freshness,
        "unrendered_database": unrendered_source.get("database") or None,
        "unrendered_schema": unrendered_source.get("schema") or None,
    }
    database = str(source.get("database") or source.get("catalog") or "")
    schema = str(source.get("schema") or source_name)
    identifier = str(table.get("identifier") or name)
    node = file.create_node(ResourceType.SOURCE, [source_name, name], properties, config)
    return node._replace(relation=RelationName(database, schema, identifier))


def _get_loaded_at(source: JsonDict, table: JsonDict) -> JsonDict:
    """A `table` that sets either of LOADED_AT_KEYS inherits neither from `source`."""
    for entry in (table, source):
        settings = entry | get_entry_config(entry)
        if any(key in settings for key in LOADED_AT_KEYS):
            return {key: settings.get(key) for key in LOADED_AT_KEYS}
    return {}


def resolve_source(node: Node, packages: PackagesByName, target: JsonDict) -> Node:
    """Return the source `node` with its full config, database and `external_sql`, if any."""
    entry_config, config = node.config, configs.resolve_config(node, packages)
    relation = node.relation._replace(database=node.relation.database or target["database"])
    node = node._replace(config=config, unrendered_config=entry_config, relation=relation)
    if not any(key in node.properties for key in LOADED_AT_KEYS):
        node = node._replace(properties=node.properties | _get_loaded_at(node.config, {}))
    has_entry_freshness = node.properties["freshness"] or "freshness" in entry_config
    if not has_entry_freshness and isinstance(node.config.get("freshness"), dict):
        node = node._replace(properties=node.properties | {"freshness": node.config["freshness"]})
    settings = node.config["meta"] | node.config
    if not get_engine_type(target["type"]).capabilities.reads_files or not node.config["enabled"]:
        return node
    if "plugin" in settings:
        message = f"the dbt-duckdb plugin '{settings['plugin']}' is not supported"
        hint = "read the data with a DuckDB function in `external_location`"
        raise _create_error(node, message, "plugin", hint)
    if "external_location" not in settings:
        return node
    external_sql = _format_external_sql(node, settings)
    return node._replace(properties=node.properties | {"external_sql": external_sql})


def _format_external_sql(node: Node, settings: JsonDict) -> str:
    fields = {"name": node.name, "tags": node.tags, "columns": node.properties["columns"]}
    fields |= node.relation._asdict() | settings
    template = str(settings["external_location"])
    formatter = settings.get("formatter", "newstyle")
    try:
        if formatter == "newstyle":
            location = template.format_map(fields)
        elif formatter == "oldstyle":
            location = template % fields
        elif formatter == "template":
            location = string.Template(template).substitute(fields)
        else:
            message = f"`formatter` must be newstyle, oldstyle or template, got '{formatter}'"
            raise _create_error(node, message, "formatter")
    except (KeyError, ValueError, IndexError, TypeError) as error:
        message = f"`external_location` of {node.label} has a field that cannot be filled: {error}"
        hint = "double the braces that are not a field, or set `formatter: oldstyle`"
        raise _create_error(node, message, "external_location", hint) from None
    return location if "(" in location or location.startswith("'") else quote_string(location)


def _create_error(node: Node, message: str, key: str, hint: str | None = None) -> MkgenError:
    line = find_line(read_text(node.path), node.properties["source_name"], key)
    return MkgenError(message, path=node.path, line=line, hint=hint)
