"""The order in which DuckDB tries schemas for a relation's name."""

import re
from collections.abc import Collection, Sequence

from mkgen.model.relation_name import RelationName

type SchemaName = tuple[str, str]  # database and schema, in lower case

_PART = r'"(?:[^"]|"")*"|[^.,"]+'
_ENTRY = re.compile(rf"({_PART})(?:\.({_PART}))?")


def list_candidate_keys(
    parts: tuple[str, ...],
    main_database: str,
    schema_settings: Sequence[str],
    databases: Collection[str],
    view: RelationName | None = None,
) -> list[str]:
    """Return the keys that `parts` may denote, in lookup order. `view` contains the name."""
    # A view omits its own database from names, so `shop.shop.t` there means `shop.t`.
    is_repeated = len(parts) == 3 and parts[0] == parts[1]
    if len(parts) > 2 and not is_repeated:
        if view and len(parts) == 3 and parts[0] == view.database.lower():
            return list_candidate_keys(parts[1:], main_database, schema_settings, databases, view)
        return [".".join(parts)]
    default_database, path = _parse_settings(main_database.lower(), schema_settings, databases)
    path.append((default_database, "main"))
    if view:
        view_database = view.database.lower()
        path.insert(0, (view_database, view.schema.lower()))
        parts = parts[1:] if len(parts) == 2 and parts[0] == view_database else parts
    qualifier = parts[0]
    as_database = [entry for entry in path if entry[0] == qualifier]
    if is_repeated:
        path = [(qualifier, qualifier), *as_database, (qualifier, "main")]
    elif len(parts) == 2:
        as_schema = [entry for entry in path if entry[1] == qualifier]
        if view:
            as_schema.insert(0, (view_database, qualifier))
        path = [*as_schema, (default_database, qualifier), *as_database, (qualifier, "main")]
    return list(dict.fromkeys(f"{database}.{schema}.{parts[-1]}" for database, schema in path))


def _parse_settings(
    default_database: str, schema_settings: Sequence[str], databases: Collection[str]
) -> tuple[str, list[SchemaName]]:
    """Return the default database and the search path after applying `schema_settings`."""
    path: list[SchemaName] = []
    for setting in schema_settings:
        previous_databases = {schema: database for database, schema in reversed(path)}
        path = []
        for entry in _ENTRY.findall(setting.lower()):
            first, second = (part.strip().strip('"').replace('""', '"') for part in entry)
            if second:
                path.append((first, second))
            elif first in databases:
                path.append((first, "main"))
            else:
                path.append((previous_databases.get(first, default_database), first))
        default_database = path[0][0] if path else default_database
    return default_database, path
