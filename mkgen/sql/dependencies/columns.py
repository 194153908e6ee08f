"""Derives the columns that a query may read of each relation from the names that it mentions.

Names are matched, not resolved: the columns of a relation are unknown here, and one that is added
later may capture a name that now denotes something else.

The columns of a forwarding star are read only if an outer query names them:
`with s as (select * from t) select a from s` reads only `a`, because `t` also gets the alias `s`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from mkgen.model.sql_analysis import ColumnsByRelation, NameParts, RowOrder

# They depend on how rows are stored, or are PostgreSQL's `row.f` syntax for `f(row)`.
WHOLE_ROW_NAMES = frozenset({"rowid", "ctid", "xmin", "xmax", "row_to_json", "to_json", "to_jsonb"})
GROUPING_TYPES = (exp.Cube, exp.Group, exp.GroupingSets, exp.Rollup)
KEY_PARENTS = (*GROUPING_TYPES, exp.Collate, exp.Ordered, exp.Paren, exp.Tuple)
# With any other clause, such as DISTINCT or GROUP BY, every column may affect the row set.
FORWARDING_CLAUSES = frozenset(
    {"expressions", "from_", "joins", "limit", "offset", "order", "qualify", "where", "windows"}
    | {"with_"}
)
DUPLICATE_COLUMN = re.compile(r".*[_:]\d+")  # DuckDB's name for a duplicate column


@dataclass
class Scope:
    """One SELECT, without its subqueries."""

    reads_all_columns: bool = False  # it reads columns without naming them
    has_forwarding_star: bool = False  # its star needs only the columns that outer queries name
    aliases: set[str] = field(default_factory=set)  # its names in those outer queries
    has_qualified_star: bool = False  # it has a `t.*`
    window_order: RowOrder | None = None  # the row order after its window functions


@dataclass
class StatementPart:
    """A part of a statement: one output column, the CTEs, or the remainder."""

    references: set[tuple[str, ...]] = field(default_factory=set)
    # Each relation with the name that qualifies its columns, and the SELECT that reads it.
    tables: list[tuple[NameParts, str, Scope]] = field(default_factory=list)
    whole_relations: set[NameParts] = field(default_factory=set)
    has_aggregate: bool = False
    reshapes_rows: bool = False  # it may multiply or sort the rows


class QueryReference(NamedTuple):
    """A CTE or a subquery as one of the sources of a SELECT."""

    query: exp.Expr
    source: exp.Expr  # its reference in FROM or JOIN
    scope: Scope


def compute_columns_read(
    parts: list[StatementPart], outer_parts: Iterable[StatementPart] = ()
) -> ColumnsByRelation:
    """Return what `parts` read of their own relations and of those in `outer_parts`."""
    references: set[tuple[str, ...]] = set()
    whole_relations: set[NameParts] = set()
    for part in parts:
        references |= part.references
        whole_relations |= part.whole_relations
        whole_relations.update(name for name, _, scope in part.tables if scope.reads_all_columns)
    qualifiers: dict[NameParts, set[str]] = {}
    for part in (*parts, *outer_parts):
        for relation, qualifier, scope in part.tables:
            qualifiers.setdefault(relation, set()).update([qualifier], scope.aliases)
    # The first name of `a.b` may be a column too: a struct.
    roots = frozenset(reference[0] for reference in references)
    members: dict[str, set[str]] = {}
    for reference in references:
        for index in range(1, len(reference)):
            members.setdefault(reference[index - 1], set()).add(reference[index])
    columns: ColumnsByRelation = {}
    for relation, names in sorted(qualifiers.items()):
        qualified = [members[name] for name in names if name in members]
        column_names = roots.union(*qualified) if qualified else roots
        reads_all = relation in whole_relations or not WHOLE_ROW_NAMES.isdisjoint(column_names)
        reads_all |= any(_is_row_value(relation, name, references) for name in names)
        columns[relation] = None if reads_all else column_names
    return columns


def _is_row_value(relation: NameParts, qualifier: str, references: set[tuple[str, ...]]) -> bool:
    """Return whether the whole row is a value: as `t`, `schema.t` or `database.schema.t`."""
    if (qualifier,) in references:
        return True
    if len(relation) == 3:
        spellings = (relation, relation[1:], relation[::2])
        return qualifier == relation[-1] and not references.isdisjoint(spellings)
    return qualifier == relation[-1] and any(name[-1] == qualifier for name in references)


def is_forwarding_star(star: exp.Expr) -> bool:
    """Return whether `star` only forwards unrenamed columns out of a CTE or a subquery."""
    select = star.parent
    if type(star) is not exp.Star or any(star.args.values()) or type(select) is not exp.Select:
        return False
    parent, clauses = select.parent, {key for key, value in select.args.items() if value}
    if not parent or not parent.alias or parent.alias_column_names or has_positional_keys(select):
        return False
    if isinstance(parent, exp.CTE):
        # In a recursive WITH, PostgreSQL lets a CTE be read before it is defined.
        is_supported = parent.parent is not None and not parent.parent.args.get("recursive")
    else:
        modifiers = {key for key, value in parent.args.items() if value} - {"this", "alias"}
        is_supported = type(parent) is exp.Subquery and not modifiers
    return is_supported and clauses <= FORWARDING_CLAUSES


def contains_query(subquery: exp.Subquery) -> bool:
    """Return False for tables or a join, which sqlglot attaches to the first source."""
    inner = subquery.this
    while isinstance(inner, exp.Subquery) and not inner.args.get("joins"):
        inner = inner.this
    return isinstance(inner, exp.Select | exp.SetOperation)


def has_positional_keys(select: exp.Select) -> bool:
    """As in `order by 1` and `group by all`."""
    clauses = [select.args[key] for key in ("group", "order") if select.args.get(key)]
    return any(
        bool(node.args.get("all"))
        if isinstance(node, exp.Group)
        else isinstance(node, exp.Literal | exp.Var) and isinstance(node.parent, KEY_PARENTS)
        for clause in clauses
        for node in clause.walk()
    )


def propagate_stars(
    references: list[QueryReference], scopes: dict[int, Scope], parts: Iterable[StatementPart]
) -> None:
    """Propagate the aliases and `reads_all_columns` of outer scopes to each forwarding scope."""
    forwarded = [
        (scope, reference)
        for reference in references
        if (scope := scopes.get(id(reference.query))) and scope.has_forwarding_star
    ]
    names = (name for part in parts for reference in part.references for name in reference)
    has_duplicates = bool(forwarded) and any(DUPLICATE_COLUMN.fullmatch(name) for name in names)
    for inner, (query, source, _) in forwarded:
        is_from_item = isinstance(source.parent, exp.From | exp.Join)
        inner.reads_all_columns |= not is_from_item or bool(source.alias_column_names)
        # In `from a, b` and `(a join b)`, the join is not among the SELECT's own clauses.
        if has_duplicates and (len(query.expressions) != 1 or query.find(exp.Join)):
            inner.reads_all_columns = True
        inner.aliases.add(source.alias_or_name.lower())
    has_changed = True
    while has_changed:
        has_changed = False
        for inner, (_, _, outer) in forwarded:
            if outer.reads_all_columns > inner.reads_all_columns or outer.aliases - inner.aliases:
                inner.reads_all_columns |= outer.reads_all_columns
                inner.aliases |= outer.aliases
                has_changed = True
