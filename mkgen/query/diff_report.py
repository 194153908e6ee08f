"""Formats the result of `mkgen diff` as text or JSON."""

import json
from collections.abc import Iterator

from mkgen.query.comparison import Comparison, RowStatus, match_columns
from mkgen.query.differences import DiffResult
from mkgen.query.formats import format_rows
from mkgen.util.text_tables import escape_control_characters, format_count, format_table


def has_differences(comparison: Comparison) -> bool:
    has_schema_changes = bool(_list_column_changes(comparison)) or _is_reordered(comparison)
    return has_schema_changes or any(comparison.row_counts.values())


def format_diff_text(result: DiffResult) -> Iterator[str]:
    comparison = result.comparison
    yield result.title
    yield from (f"note: {note}" for note in result.notes)
    if not has_differences(comparison):
        yield f"no difference in {format_count(comparison.old_row_count, 'row')}"
        return

    def format_heading(status: RowStatus, sample_size: int) -> str:
        total = comparison.row_counts[status]
        return f"\n{status}{f' ({sample_size:,} of {total:,})' if sample_size < total else ''}:"

    yield from map(escape_control_characters, _format_summary(comparison))
    if rows := comparison.added_rows:
        yield format_heading(RowStatus.ADDED, len(rows))
        yield format_rows(comparison.new_schema, rows)
    if rows := comparison.removed_rows:
        yield format_heading(RowStatus.REMOVED, len(rows))
        yield format_rows(comparison.old_schema, rows)
    if rows := [(*change.key, *change[1:]) for change in comparison.changes]:
        yield format_heading(RowStatus.CHANGED, len({change.key for change in comparison.changes}))
        yield format_table([*comparison.key, "column", "before", "after"], rows)


def format_diff_json(result: DiffResult) -> str:
    """Row values are in the engine's text representation."""
    comparison, changes = result.comparison, _list_column_changes(result.comparison)
    old_names = [name for name, _ in comparison.old_schema]
    new_names = [name for name, _ in comparison.new_schema]
    totals = {"before": comparison.old_row_count, "after": comparison.new_row_count}
    content = {
        "differs": has_differences(comparison),
        "notes": result.notes,
        "columns": [{"name": name, "before": old, "after": new} for name, old, new in changes],
        "key": comparison.key,
        "rows": totals | comparison.row_counts,
        "changed_by_column": comparison.change_counts,
        "samples": {
            "added": [dict(zip(new_names, row, strict=True)) for row in comparison.added_rows],
            "removed": [dict(zip(old_names, row, strict=True)) for row in comparison.removed_rows],
            "changed": [change._asdict() for change in comparison.changes],
        },
    }
    return json.dumps(content, indent=2, ensure_ascii=False)


def _list_column_changes(comparison: Comparison) -> list[tuple[str, str | None, str | None]]:
    """Return the name, old type and new type of each changed column. None means absent."""
    old, new = comparison.old_schema, comparison.new_schema
    old_indexes = {new_index: old_index for old_index, new_index in match_columns(old, new)}
    removed = [(*column, None) for i, column in enumerate(old) if i not in old_indexes.values()]
    old_types = {new_index: old[old_index][1] for new_index, old_index in old_indexes.items()}
    columns = [(name, old_types.get(i), data_type) for i, (name, data_type) in enumerate(new)]
    return [*removed, *(column for column in columns if column[1] != column[2])]


def _is_reordered(comparison: Comparison) -> bool:
    pairs = match_columns(comparison.old_schema, comparison.new_schema)
    return pairs != sorted(pairs)


def _format_summary(comparison: Comparison) -> Iterator[str]:
    for name, old_type, new_type in _list_column_changes(comparison):
        action = "retyped" if old_type and new_type else "added" if new_type else "removed"
        yield f"column {action}: {name} {' -> '.join(filter(None, (old_type, new_type)))}"
    if _is_reordered(comparison):
        yield "the column order changed"
    added, removed, changed = (comparison.row_counts[status] for status in RowStatus)
    counts = f"{added:,} added, {removed:,} removed"
    counts += f", {changed:,} changed (by {', '.join(comparison.key)})" if comparison.key else ""
    yield f"rows: {comparison.old_row_count:,} -> {comparison.new_row_count:,}; {counts}"
    for name, row_count in comparison.change_counts.items():
        yield f"  {name} changed in {format_count(row_count, 'row')}"
    if key := ", ".join(comparison.rejected_key):
        yield f"note: the key {key} is not unique, so whole rows were compared"
    elif not comparison.key and added and removed:
        yield "note: no key is known, so a changed row counts as removed and added; pass --key"
