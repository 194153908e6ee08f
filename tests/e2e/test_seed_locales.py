"""A number or date in a regional format is never loaded as another value."""

import pytest

from mkgen.seeds.csv_layout import SAMPLE_ROW_COUNT

LEADING_ROWS = "4,10;3\n" * (SAMPLE_ROW_COUNT + 5)


def load_seed(shop, content, declared_type=None, ok=True):
    shop.write_files({"seeds/sales.csv": content})
    if declared_type:
        config = f"{{column_types: {{units: '{declared_type}'}}}}"
        shop.write_files({"seeds/sales.yml": f"seeds: [{{name: sales, config: {config}}}]"})
    return shop.run_command("mkgen seed", ok).output


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("17,25;1.200\n", "1.200"),
        ("17,25;1.000\n", "1.000"),
        ("1.017,250;-1.200\n", "-1.200"),
        ("1.000.000;1.200\n", "1.200"),
        ("17,25 €;1.200.000\n", "1.200.000"),
        (f"{LEADING_ROWS}17,25;1.000\n", "1.000"),
    ],
    ids=lambda text: text[-20:],
)
def test_grouped_number_beside_decimal_commas_is_text(shop, rows, expected):
    assert "column 'units'" in load_seed(shop, f"price;units\n{rows}4;3\n")
    assert shop.query_rows("select units from sales where units != '3'") == [(expected,)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("price;units\n17,25;1200\n", 1200),
        ("price;units\n17,25;0.125\n", 0.125),
        ('price,units\n"1,200",1.200\n', 1.2),
    ],
)
def test_unambiguous_number_keeps_its_type(shop, content, expected):
    assert "column 'units'" not in load_seed(shop, content)
    assert shop.query_rows("select units from sales") == [(expected,)]


def test_ambiguous_point_in_a_semicolon_file_gets_a_warning(shop):
    assert "'1.200' as a decimal point" in load_seed(shop, "id;units\n1;1.200\n")
    assert "decimal point" not in load_seed(shop, "id;units\n1;1.200\n", "double")


def test_declared_type_beside_decimal_commas_is_not_silently_misread(shop):
    content = "price;units\n17,25;1.000\n"
    assert "sales.csv:2: '1.000'" in load_seed(shop, content, "integer", ok=False)
    assert "'1.000' as a decimal point" in load_seed(shop, content, "decimal(10,3)")


def test_each_regional_date_format_is_named_in_a_warning(shop):
    dates = ["13 Jan 2026", "3-FEB-26", "March 1, 2026", "Mon, 5 Jan 2026 10:00", "13.01.26"]
    names = [f"date_{index}" for index in range(len(dates))]
    output = load_seed(shop, f"{';'.join(names)};name\n{';'.join(dates)};May\n")
    assert all(f"column '{name}' is text" in output for name in names)
    assert "column 'name'" not in output


def test_space_after_a_bare_carriage_return_is_kept(shop):
    shop.write_files({"seeds/items.csv": b"name,id\r\n x,1\r y,2\r\n z,3\r\n"})
    shop.run_make()
    assert shop.query_rows("from items") == [(" x", 1), (" y", 2), (" z", 3)]
