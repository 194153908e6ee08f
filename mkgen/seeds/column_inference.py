"""Tracks the candidate type rules of each seed column, and generates warnings and errors."""

import re
from collections.abc import Iterator, Mapping
from itertools import filterfalse, islice
from typing import NamedTuple

from mkgen.errors import MkgenError
from mkgen.seeds import type_rules
from mkgen.seeds.cell_relations import NULL_LITERALS
from mkgen.seeds.csv_layout import CsvLayout
from mkgen.seeds.type_rules import CAST_VALUE, CELL, TypeRule, compile_matcher

MAX_DISPLAY_LENGTH = 60


class SeedColumn(NamedTuple):
    column_index: int
    name: str
    declared_type: str | None
    sample: set[str]  # its non-null cells in `CsvLayout.sample`
    rules: tuple[TypeRule, ...]  # the remaining candidates; the first is the current one
    needs_validation: bool = True  # False if every cell is known to match `rule.valid_pattern`
    mismatches: tuple[str, ...] = ()  # the cells that eliminated the previous candidates

    @property
    def rule(self) -> TypeRule:
        return self.rules[0]

    def format_sql(self, template: str) -> str:
        """Substitute this column for the placeholders `CELL` and `CAST_VALUE` in `template`."""
        index = self.column_index
        return template.replace(CELL, f"c{index}").replace(CAST_VALUE, f"t{index}")


def infer_from_sample(layout: CsvLayout, column_types: Mapping[str, str]) -> list[SeedColumn]:
    """Return each column with the rules of its declared type, or those that its sample allows."""
    samples = [
        {cells[index] for _, cells in layout.sample if len(cells) > index} - set(NULL_LITERALS)
        for index in range(len(layout.column_names))
    ]
    uses_decimal_commas = any(map(type_rules.has_decimal_commas, samples))
    candidates = type_rules.DECIMAL_COMMA_RULES if uses_decimal_commas else type_rules.DEFAULT_RULES
    columns = []
    for index, (name, sample) in enumerate(zip(layout.column_names, samples, strict=True)):
        declared_type = column_types.get(name, column_types.get(layout.header.cells[index]))
        if declared_type is None:
            rules = _skip_mismatched_rules(candidates, sample)
            matches = re.compile(rules[0].valid_pattern).fullmatch
            is_valid = layout.is_fully_sampled and all(map(matches, sample))
        elif declared_type.strip():
            rules, is_valid = type_rules.build_rules(declared_type, uses_decimal_commas), False
        else:
            raise create_type_error(layout, name, declared_type)
        columns.append(SeedColumn(index, name, declared_type, sample, rules, not is_valid))
    return columns


def advance_rule(layout: CsvLayout, column: SeedColumn, mismatch: str) -> SeedColumn:
    """Return `column` with its next candidate rule, after the cell `mismatch` failed its rule."""
    mismatches = (*column.mismatches, mismatch)
    if not (rules := _skip_mismatched_rules(column.rules[1:], {*mismatches, *column.sample})):
        problem = f"does not fit its declared type, {column.declared_type}"
        raise create_cell_error(layout, column, mismatches, problem)
    return column._replace(rules=rules, needs_validation=True, mismatches=mismatches)


def _skip_mismatched_rules(rules: tuple[TypeRule, ...], cells: set[str]) -> tuple[TypeRule, ...]:
    """Return `rules` from the first one whose pattern matches all of `cells`."""
    for index, rule in enumerate(rules):
        if all(map(compile_matcher(rule.pattern), cells)):
            return rules[index:]
    return ()


def iter_warnings(
    layout: CsvLayout, columns: list[SeedColumn], column_types: Mapping[str, str]
) -> Iterator[str]:
    yield from layout.warnings
    for column in columns:
        if column.rule.warning:
            cause = f" (with {_format_cell(column.mismatches[-1])})" if column.mismatches else ""
            yield f"{layout.path}: column '{column.name}'{cause} {column.rule.warning}"
    # Only a case mismatch is reported: a directory's `column_types` apply to all of its seeds.
    undeclared = {name.lower(): name for name in layout.column_names if name not in column_types}
    for key in column_types:
        if name := undeclared.get(key.lower()):
            yield f"{layout.path}: column_types names '{key}', but the column is spelled '{name}'"
    for column in columns:
        if column.rule is type_rules.TEXT:
            yield from _report_non_numeric_cell(layout, column)
    yield from _report_ambiguous_numbers(layout, columns)


def _report_ambiguous_numbers(layout: CsvLayout, columns: list[SeedColumn]) -> Iterator[str]:
    """Yield a warning for each numeric column whose points could all be thousands separators."""
    is_ambiguous = compile_matcher(type_rules.AMBIGUOUS_NUMBER)
    uses_decimal_commas = any(type_rules.has_decimal_commas(column.sample) for column in columns)
    for column in columns:
        # Spreadsheets write semicolons in the locales that have decimal commas.
        is_suspect = uses_decimal_commas or (layout.delimiter == ";" and not column.declared_type)
        cells = sorted(cell for cell in column.sample if "." in cell) if is_suspect else []
        if cells and not column.rule.is_verbatim and all(map(is_ambiguous, cells)):
            fix = "" if column.declared_type else ", or else declare the type in column_types"
            yield (
                f"{layout.path}: column '{column.name}' reads the point in {_format_cell(cells[0])}"
                f" as a decimal point; remove it if it separates thousands{fix}"
            )


def _report_non_numeric_cell(layout: CsvLayout, column: SeedColumn) -> Iterator[str]:
    """Yield a warning if a single value, such as `n/a` or `Total`, makes a numeric column text."""
    is_number, index = compile_matcher(type_rules.DOUBLE.pattern), column.column_index
    outliers = list(islice(filterfalse(is_number, column.sample), 2))
    if len(outliers) == 1 and len(column.sample) > 2:
        line = next(line for line, cells in layout.sample if cells[index : index + 1] == outliers)
        yield (
            f"{layout.path}:{line}: {_format_cell(outliers[0])} makes column '{column.name}' text; "
            "correct the cell, or declare the type in column_types"
        )


def _format_cell(cell: str) -> str:
    return repr(cell if len(cell) <= MAX_DISPLAY_LENGTH else cell[:MAX_DISPLAY_LENGTH] + "...")


def create_cell_error(
    layout: CsvLayout, column: SeedColumn, mismatches: tuple[str, ...], problem: str
) -> MkgenError:
    """Report the last of `mismatches` in the file: it failed the rule that matched most rows."""
    lines: dict[str, int] = {}
    for line, cells in layout.iter_rows():
        if (cell := cells[column.column_index]) in mismatches:
            lines.setdefault(cell, line)
            if len(lines) == len(set(mismatches)):
                break
    cell, fix = next(reversed(lines), mismatches[0]), "correct the cell"
    if re.match(r"(?i)date|timestamp", column.declared_type or ""):
        fix = "write dates as YYYY-MM-DD"
    elif compile_matcher(type_rules.AMBIGUOUS_NUMBER)(cell):
        fix = "remove the point if it separates thousands"
    message = f"{_format_cell(cell)} in column '{column.name}' {problem}"
    hint = f"{fix}, or declare another type for the column in column_types"
    return MkgenError(message, path=layout.path, line=lines.get(cell), hint=hint)


def create_type_error(layout: CsvLayout, name: str, declared_type: str) -> MkgenError:
    message = f"column '{name}' is declared as {declared_type!r}, which is not a type"
    return MkgenError(message, path=layout.path, hint="correct it in the seed's column_types")
