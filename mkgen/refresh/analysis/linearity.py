"""Recognizes queries of filters, projections and lookups, which need no key.

Their output on the changed rows of an input is the change of their output.
"""

from mkgen.refresh.analysis.operators import JoinKind, Select, Union
from mkgen.refresh.query_template import Operator, Scan


def find_constant_branches(
    operator: Operator, changed_id: str, is_test: bool = False
) -> list[Operator] | None:
    """Return the UNION ALL branches that must be emptied, or None if `operator` is not linear.

    With `is_test` it only matters whether `operator` has rows, which grouping does not change.
    """
    if isinstance(operator, Scan):
        return []
    changed = [c for c in operator.children if any(s.input_id == changed_id for s in c.scans)]
    if isinstance(operator, Union) and not operator.is_distinct:
        branches = [child for child in operator.children if child not in changed]
    elif isinstance(operator, Select) and len(changed) == 1:
        filters_groups = operator.partitions or operator.node.args.get("having")
        if filters_groups or not (operator.is_row_local or is_test):
            return None
        if not any(s.operator is changed[0] and s.kind is JoinKind.INNER for s in operator.sources):
            return None
        branches = []
    else:
        return None
    for child in changed:
        if (nested := find_constant_branches(child, changed_id)) is None:
            return None
        branches += nested
    return branches
