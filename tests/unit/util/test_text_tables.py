"""CSV lines keep NULL distinct from the empty string, for cells of any length."""

import csv

import pytest

from mkgen.util.text_tables import format_csv_line, parse_csv_rows


@pytest.mark.parametrize(
    ("row", "line"),
    [((None,), "\n"), (("",), '""\n'), (("1", None, "", 'a"b'), '1,,"","a""b"\n')],
)
def test_only_empty_strings_and_special_characters_are_quoted(row, line):
    assert format_csv_line(row) == line
    assert list(parse_csv_rows([line])) == [row]


def test_a_cell_may_exceed_the_default_field_size_limit():
    csv.field_size_limit(131_072)
    row = ("x" * 200_000, None)
    assert list(parse_csv_rows([format_csv_line(row)])) == [row]
