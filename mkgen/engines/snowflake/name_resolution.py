"""Resolves a partly qualified name as Snowflake does, with its default SEARCH_PATH."""

import re

from mkgen.engines.search_path import SearchPath
from mkgen.engines.snowflake.dialect import DIALECT, resolve_name
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName
from mkgen.model.sql_analysis import NameParts

DEFAULT_SCHEMA = "PUBLIC"
# `SearchPath` concatenates the tokens that follow USE.
_USE_ARGUMENTS = re.compile(r"(?is)(database|schema|warehouse|role|secondaryroles)?(.+)")


def list_candidate_keys(
    parts: NameParts,
    target: JsonDict,
    view: RelationName | None,
    search_path: SearchPath | None = None,
) -> list[str]:
    """A view's query is resolved in the view's own schema only."""
    database, schema = view[:2] if view else _get_current_schema(target, search_path)
    schemas = [schema] if view else [schema, DEFAULT_SCHEMA]
    schemas = [parts[-2]] if len(parts) > 1 else schemas
    database = parts[-3] if len(parts) > 2 else database
    return list(dict.fromkeys(RelationName(database, name, parts[-1]).key for name in schemas))


def _get_current_schema(target: JsonDict, search_path: SearchPath | None) -> tuple[str, str]:
    database, schema = resolve_name(target["database"]), resolve_name(target["schema"])
    settings = search_path.schema_settings if search_path else ()
    for match in filter(None, map(_USE_ARGUMENTS.fullmatch, settings)):
        object_type = (match[1] or "").lower()
        _, qualifier, name = DIALECT.parse_relation_name(match[2])
        if object_type == "schema" or (not object_type and qualifier):
            database, schema = qualifier or database, name
        elif object_type in ("database", ""):
            database, schema = name, DEFAULT_SCHEMA
    return database, schema
