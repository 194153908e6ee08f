"""Reads the queries of views."""

import contextlib

from mkgen.engines.bigquery.api import MAX_INDIVIDUAL_REQUESTS, ApiError, map_concurrently
from mkgen.engines.bigquery.connection import JobConnection
from mkgen.engines.bigquery.dialect import format_relation
from mkgen.model.relation_name import RelationName


def fetch_view_queries(
    connection: JobConnection, names: list[RelationName]
) -> dict[RelationName, str]:
    """`names` are in one dataset. A view whose query neither source reveals is omitted."""
    sources = [_request_queries, _select_queries]
    queries: dict[RelationName, str] = {}
    for fetch in sources if len(names) <= MAX_INDIVIDUAL_REQUESTS else reversed(sources):
        if remaining := [name for name in names if name not in queries]:
            queries |= {name: sql for name, sql in fetch(connection, remaining).items() if sql}
    return queries


def _request_queries(
    connection: JobConnection, names: list[RelationName]
) -> dict[RelationName, str]:
    tables = map_concurrently(connection.api.read_table, names)
    views = (table.get("view") or table.get("materializedView") or {} for table in tables)
    return {name: view.get("query", "") for name, view in zip(names, views, strict=True)}


def _select_queries(
    connection: JobConnection, names: list[RelationName]
) -> dict[RelationName, str]:
    source = f"{format_relation(names[0]._replace(identifier=''))}.INFORMATION_SCHEMA.VIEWS"
    with contextlib.suppress(ApiError):
        rows = connection.execute(f"select table_name, view_definition from {source}").rows
        queries: dict[str, str] = dict(rows)
        return {name: queries.get(name.identifier, "") for name in names}
    return {}
