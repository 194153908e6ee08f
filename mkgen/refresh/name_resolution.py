"""Resolves the table names in a model's query, and in the views that it reads."""

from typing import NamedTuple

from mkgen.database.session import Session
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts


class ResolvedName(NamedTuple):
    name: RelationName
    view_sql: str | None  # None for a table


# By a name and the view that contains it. None stands for a name that is no relation.
type Resolutions = dict[tuple[NameParts, RelationName | None], ResolvedName | None]


def resolve_name(
    session: Session, parts: NameParts, view: RelationName | None
) -> ResolvedName | None:
    keys = session.list_candidate_keys(parts, view)
    if (entry := next(filter(None, map(session.find_relation, keys)), None)) is None:
        return None
    name, relation_type = entry
    if relation_type is not RelationType.VIEW:
        return ResolvedName(name, None)
    sql = session.find_managed_view_sql(name.key) or session.get_stored_view_sql(name)
    return ResolvedName(name, sql)
