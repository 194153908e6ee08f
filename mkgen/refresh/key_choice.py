"""Chooses a table's partition key among its columns."""

from collections.abc import Sequence
from typing import NamedTuple

from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.inputs import SAMPLE_ROW_COUNT
from mkgen.refresh.model_analysis import ModelAnalysis
from mkgen.refresh.plan import ChangedKeys, NullKey
from mkgen.refresh.workspace import Workspace
from mkgen.sql.dialect import Schema

MAX_KEY_COLUMNS = 6
MIN_SELECTIVE_SHARE = 0.8  # of distinct values, at which one column is enough
MIN_KEY_VALUES = 3  # a constant or a flag is no key, however direct
# The scores of a key for one input. Under a nullable one, every change recomputes the rows that an
# outer join does not match. A mapped one takes further queries.
_UNPROVEN, _NULLABLE, _MAPPED, _DIRECT = range(4)


class _Candidates(NamedTuple):
    names: list[str]
    scores: dict[str, int]  # by input id


def choose_key(
    workspace: Workspace, analysis: ModelAnalysis, stored_schema: Schema, is_built: bool
) -> tuple[str, ...]:
    """Prefer a key that serves the largest input directly, and then a selective one."""
    types = dict(c for c in analysis.binder.get_schema(analysis.root) if c in stored_schema)
    direct, mapped = (
        _find_candidates(analysis, list(types), limit) for limit in (_DIRECT, _MAPPED)
    )
    names = list(dict.fromkeys([*direct.names, *mapped.names]))
    if not any(direct.scores.values()):
        return ()
    row_count, counts = 1, dict.fromkeys(names, 1)
    if is_built and len(names) > 1:
        row_count, counts = _count_distinct_values(workspace, names)
    is_coarse = max(map(counts.__getitem__, direct.names)) < min(
        MIN_KEY_VALUES, max(counts.values())
    )
    candidates = mapped if is_coarse else direct
    selective_count = row_count * MIN_SELECTIVE_SHARE

    def rank_column(name: str) -> tuple[float, bool, bool]:
        support, data_type = workspace.support, types[name]
        count = min(counts[name], selective_count)
        return count, support.is_discrete_type(data_type), support.is_range_type(data_type)

    first, *others = sorted(candidates.names, key=rank_column, reverse=True)
    key = [first]
    for name in others[: MAX_KEY_COLUMNS - 1] if counts[first] < selective_count else ():
        if all(
            _score_key(analysis, [*key, name], i) >= score for i, score in candidates.scores.items()
        ):
            key.append(name)
    return tuple(key)


def _find_candidates(analysis: ModelAnalysis, names: list[str], largest_limit: int) -> _Candidates:
    """Keep the columns with the best score for each input in turn, from the largest input down."""
    inputs = analysis.inputs.tracked
    best_scores: dict[str, int] = {}
    for input_id in sorted(inputs, key=lambda i: -inputs[i].size):
        # For a lookup, the direct key is the join column, which is seldom selective in the table.
        limit = _MAPPED if best_scores else largest_limit
        scores = {name: min(_score_key(analysis, [name], input_id), limit) for name in names}
        best_scores[input_id] = max(scores.values(), default=_UNPROVEN)
        names = [name for name in names if scores[name] == best_scores[input_id]]
    return _Candidates(names, best_scores)


def _score_key(analysis: ModelAnalysis, names: Sequence[str], input_id: str) -> int:
    try:
        sources = analysis.find_key_sources(names, input_id)
    except UnprovenError:
        return _UNPROVEN
    if any(isinstance(source, NullKey) for source in sources):
        return _NULLABLE
    is_direct = all(
        isinstance(source, ChangedKeys) and not any(term.is_multivalued for term in source.key)
        for source in sources
    )
    return _DIRECT if is_direct else _MAPPED


def _count_distinct_values(workspace: Workspace, names: list[str]) -> tuple[int, dict[str, int]]:
    """Return the size of a sample of the table, and the number of values of each column in it."""
    counts = [f"count(distinct {workspace.dialect.quote_identifier(name)})" for name in names]
    sample = f"select * from {workspace.context.relation_sql} limit {SAMPLE_ROW_COUNT}"
    sql = f"select count(*), {', '.join(counts)} from ({sample}) as t"
    row_count, *values = workspace.connection.execute(sql).rows[0]
    return row_count, dict(zip(names, values, strict=True))
