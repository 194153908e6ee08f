"""catalog.json: the columns and types of the project's relations, read from the database."""

from functools import partial

from mkgen.artifacts.common import build_metadata, format_json
from mkgen.artifacts.secrets import redact_values
from mkgen.cache.files import write_atomically
from mkgen.database.database import Database
from mkgen.engines.connection import QueryResult
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName

_NO_STATS = {"id": "has_stats", "label": "Has Stats?", "value": False, "include": False}


def write_catalog(database: Database) -> JsonDict:
    catalog = read_catalog(database)
    write_atomically(f"{database.plan.target_path}/catalog.json", format_json(catalog))
    return catalog


def read_catalog(database: Database) -> JsonDict:
    """Return the content of catalog.json. A node whose relation does not exist has no entry."""
    relations = [
        (node, *relation)
        for node in database.plan.nodes.values()
        if (node.is_buildable or node.is_source) and node.relation_name
        if (relation := database.catalog.relations.get(node.relation.key))
    ]
    sections: dict[str, JsonDict] = {"nodes": {}, "sources": {}}
    with database.connections.connect() as connection:
        names = [name for _, name, _ in relations]
        query_view = partial(database.engine.catalog.query_information_schema, connection, names)
        tables, columns = _group_rows(query_view("tables")), _group_rows(query_view("columns"))
        for node, name, relation_type in relations:
            # Some engines list only the database that they are connected to.
            rows = sorted(columns.get(name.key, ()), key=lambda row: row["ordinal_position"]) or [
                {"column_name": column, "data_type": data_type}
                for column, data_type in database.engine.catalog.get_columns(connection, name)
            ]
            comment = tables.get(name.key, [{}])[0].get("table_comment")
            entry = _build_entry(name, relation_type, comment, rows) | {"unique_id": node.unique_id}
            sections["sources" if node.is_source else "nodes"][node.unique_id] = entry
    return {"metadata": build_metadata("catalog/v1"), **sections, "errors": None}


def _group_rows(result: QueryResult) -> dict[str, list[JsonDict]]:
    """Return the rows of a view of information_schema by `RelationName.key`."""
    rows_by_key = dict[str, list[JsonDict]]()
    column_names = [name.lower() for name in result.names]
    for values in result.rows:
        row = dict(zip(column_names, values, strict=True))
        key = RelationName(row["table_catalog"], row["table_schema"], row["table_name"]).key
        rows_by_key.setdefault(key, []).append(row)
    return rows_by_key


def _build_entry(
    name: RelationName, relation_type: str, comment: str | None, column_rows: list[JsonDict]
) -> JsonDict:
    columns = {
        row["column_name"]: {
            "type": row["data_type"],
            "index": index,
            "name": row["column_name"],
            "comment": redact_values(row.get("column_comment")),
        }
        for index, row in enumerate(column_rows, 1)
    }
    metadata = {
        "type": {"table": "BASE TABLE"}.get(relation_type, relation_type.replace("_", " ").upper()),
        "schema": name.schema,
        "name": name.identifier,
        "database": name.database or None,
        "comment": redact_values(comment),
        "owner": None,
    }
    return {"metadata": metadata, "columns": columns, "stats": {"has_stats": _NO_STATS}}
