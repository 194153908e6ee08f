"""A seed's table has the values of its file, or the error names the line and the cause."""

import csv
import io
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from mkgen.engines.base import OpenOptions
from mkgen.engines.commit_strategy import Destination
from mkgen.engines.duckdb import ENGINE_TYPE
from mkgen.engines.duckdb.loader import DuckDBLoader
from mkgen.engines.loader import SeedFile
from mkgen.errors import MkgenError
from mkgen.seeds import cell_relations, csv_layout, infer_types
from mkgen.seeds.csv_layout import SAMPLE_ROW_COUNT

FRUIT_ROWS = [("1", "fig"), ("2", "piña")]


class LoadResult(NamedTuple):
    names: list[str]
    types: list[str]
    rows: list[tuple]
    warnings: str
    attempt_count: int
    is_speculative: bool  # no full scan was needed to infer the types


class SeedLoader:
    """Loads files as a build does, into an in-memory database."""

    def __init__(self, engine):
        self.engine = engine
        self.connection = self.engine.connect()

    def fetch_rows(self, sql):
        return self.connection.execute(sql).rows

    def load_file(self, content, column_types=None, *, name="seed.csv", delimiter=None):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        connection, seed = self.connection, SeedFile(name, delimiter, column_types or {}, True)
        connect = mock.Mock(wraps=self.engine.connect)  # only the full scan opens a connection
        with mock.patch.object(connection, "execute", wraps=connection.execute) as execute:
            warnings = "\n".join(
                DuckDBLoader(connect).load_seed(connection, Destination("seed"), seed)
            )
        statements = [call.args[0] for call in execute.call_args_list]
        attempt_count = sum(sql.startswith("create or replace table seed") for sql in statements)
        connection.commit()
        names, types = map(list, zip(*connection.describe_query("from seed"), strict=True))
        rows = self.fetch_rows("select columns(*)::varchar from seed")
        return LoadResult(names, types, rows, warnings, attempt_count, not connect.called)

    def load_column(self, cells, declared_type=None):
        """Load `cells` as the second column, `x`, of a file."""
        text = "id,x\n" + "".join(f'1,"{cell}"\n' for cell in cells)
        return self.load_file(text, declared_type and {"x": declared_type})

    def normalize_types(self, *sql_types):
        return [self.connection.describe_query(f"select null::{name}")[0][1] for name in sql_types]


def extract_column(result):
    """Return the type, in a list, and the values of the column that `load_column` loaded."""
    return result.types[1:], [row[1] for row in result.rows]


@pytest.fixture(scope="module")
def shared_loader():
    output = ENGINE_TYPE.complete_profile({"settings": {"timezone": "UTC"}})
    with ENGINE_TYPE.open_engine(OpenOptions(output, is_read_only=False)) as engine:
        yield SeedLoader(engine)


@pytest.fixture
def loader(shared_loader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shared_loader


UNCHANGED = None
INFERENCE_CASES = [
    (["", "null"], "integer", [None, None]),
    (["1", " 2 ", " ", "nUll"], "integer", ["1", "2", None, None]),
    (["+1", "2.00", "1e3", "-0"], "integer", ["1", "2", "1000", "0"]),
    (["2147483647", "2147483648"], "bigint", UNCHANGED),
    (["7", "9007199254740993"], "bigint", UNCHANGED),
    (["7", "9223372036854775808"], "decimal(38,0)", UNCHANGED),
    (["7", "123456789" * 5], "text", UNCHANGED),
    (["1", "2.5"], "double precision", ["1.0", "2.5"]),
    (["1", "1.5e0", "1e-3"], "double precision", ["1.0", "1.5", "0.001"]),
    (["1.5", "NaN", "-inf"], "double precision", ["1.5", "nan", "-inf"]),
    (["0.5", "0.30000000000000004"], "double precision", UNCHANGED),
    (["0.5", "1.000000000000000056e-01"], "double precision", ["0.5", "0.1"]),
    (["0.25", "99999999999999.99"], "decimal(38,2)", UNCHANGED),
    (["0.5", "9007199254740993"], "decimal(38,1)", ["0.5", "9007199254740993.0"]),
    (["0.5", "1e999"], "text", UNCHANGED),
    (["0.5", "1e-999"], "text", UNCHANGED),
    (["420", "00420"], "text", UNCHANGED),
    (["1", "+441632960961"], "text", UNCHANGED),
    (["1", "0x10"], "text", UNCHANGED),
    (["1", "2024_01"], "text", UNCHANGED),
    (["1", "1,000", "$5"], "text", UNCHANGED),
    (["true", " FALSE "], "boolean", ["true", "false"]),
    (["true", "1"], "text", UNCHANGED),
    (["true", "no"], "text", UNCHANGED),
    (["2024-01-02", "2024-1-3"], "date", ["2024-01-02", "2024-01-03"]),
    (["2024-01-02", "2024-02-30"], "text", UNCHANGED),
    (["2024-01-02", "infinity"], "text", UNCHANGED),
    (["2024-01-02", "2024-01-02 10:00:00"], "text", UNCHANGED),
    (["01/02/2024", "31/12/2024"], "text", UNCHANGED),
    (["2024-01-02 10:00:00"], "timestamp", UNCHANGED),
    (["2024-01-02 10:00:00", "2024-01-02 10:00:00.5"], "text", UNCHANGED),
    (["2024-01-02T10:00", "2024-01-02T10:00:00Z"], "timestamp", ["2024-01-02 10:00:00"] * 2),
    (
        ["2024-01-02T10:00:00Z", "2024-01-02T12:00:00+02:00"],
        "timestamp with time zone",
        ["2024-01-02 10:00:00+00"] * 2,
    ),
    (["2024-01-02T10:00:00", "2024-01-02T12:00:00+02:00"], "text", UNCHANGED),
    (["2024-01-02T10:00:00", "2024-01-02T10:00:00.123456789"], "text", UNCHANGED),
    ([" a ", "NULL", "''", "nUll", "NA"], "text", [" a ", None, None, "nUll", "NA"]),
]


@pytest.mark.parametrize(("cells", "sql_type", "values"), INFERENCE_CASES)
@pytest.mark.parametrize("offset", [0, SAMPLE_ROW_COUNT], ids=["in_sample", "after_sample"])
def test_inferred_type_is_independent_of_row_position(loader, cells, sql_type, values, offset):
    values = values or cells
    result = loader.load_column(cells[:1] * offset + cells)
    assert extract_column(result) == (
        loader.normalize_types(sql_type),
        values[:1] * offset + values,
    )


@pytest.mark.parametrize(
    ("declared_type", "cells", "values", "warning"),
    [
        ("text", ["007", "null"], ["007", None], ""),
        ("integer", ["007", "2.0", " "], ["7", "2", None], ""),
        ("boolean", ["yes", " 0"], ["true", "false"], ""),
        ("float", ["0.123456789"], ["0.12345679"], ""),
        ("integer[]", ["[1, 2]"], UNCHANGED, ""),
        ("decimal(10,2)", ["1.5", "1.230"], ["1.50", "1.23"], ""),
        ("decimal(10,2)", ["1.5", "1.239"], ["1.50", "1.24"], "(with '1.239') is rounded"),
        ("numeric", ["0.0004"], ["0.000"], "is rounded"),
        ("date", ["2024/01/02", "2024-01-02 00:00:00"], ["2024-01-02"] * 2, ""),
        ("date", ["2024-01-02 10:00:00"], ["2024-01-02"], "loses its time of day"),
        ("date", ["01/02/2024", "31/12/2024"], ["2024-02-01", "2024-12-31"], "day first"),
        ("date", ["01/02/2024", "12/31/2024"], ["2024-01-02", "2024-12-31"], "month first"),
        ("timestamp", ["2024-01-02"], ["2024-01-02 00:00:00"], ""),
        ("timestamptz", ["2024-01-02 12:00:00+02"], ["2024-01-02 10:00:00+00"], ""),
    ],
)
def test_declared_type_overrides_inference(loader, declared_type, cells, values, warning):
    result = loader.load_column(cells, declared_type)
    assert extract_column(result) == (loader.normalize_types(declared_type), values or cells)
    assert warning in result.warnings if warning else not result.warnings


@pytest.mark.parametrize(
    ("declared_type", "cells", "message"),
    [
        ("integer", ["1", "2.5"], "seed.csv:3: '2.5' in column 'x' does not fit"),
        ("integer", ["1", "25e-1"], "seed.csv:3: '25e-1'"),
        ("bigint", ["9007199254740993.5"], "seed.csv:2: '9007199254740993.5'"),
        ("tinyint", ["300"], "seed.csv:2: '300'"),
        ("decimal(3,2)", ["1.239", "10"], "seed.csv:3: '10'"),
        ("date", ["2024-01-02", "2024-01-03", "soon"], "seed.csv:4: 'soon'"),
        ("date", ["31/12/2024", "30/12/2024", "soon"], "seed.csv:4: 'soon'"),
        ("date", ["01/02/24"], "seed.csv:2: '01/02/24'"),
        ("date", ["01/01/2024", "01/02/2024"], ":3: '01/02/2024' in column 'x' could have the day"),
        ("intger", ["1"], "'intger', which is not a type"),
    ],
)
def test_cell_invalid_for_declared_type_is_rejected(loader, declared_type, cells, message):
    with pytest.raises(MkgenError) as error:
        loader.load_column(cells, declared_type)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ('\ufeff"id","name"\r\n"1","fig"\r\n"2","piña"', ""),
        ("id,name\r1,fig\r2,piña\r", ""),
        ("id,name\r\n1,fig\n2,piña\r\n", ""),
        ("id,name\n1,fig\r\n2,piña\r\n", ""),
        ("\n\nid,name\n1,fig\n\n  \n2,piña\n\n", ""),
        ("\ufeff\r\n\r\nid,name\r\n1,fig\r\n2,piña\r\n", ""),
        ("id,name\n1,fig,\n2,piña,,\n", ""),
        ("id, name \n1,fig\n2,piña\n", ""),
        ("sep=;\r\nid;name\r\n1;fig\r\n2;piña\r\n", ""),
        ("id;name\n1;fig\n2;piña\n", "seed.csv:1: read with semicolons"),
        ("id\tname\n1\tfig\n2\tpiña\n", "read with tabs"),
        ("id|name\n1|fig\n2|piña\n", "read with vertical bars"),
        ("Fruit\n\nid,name\n1,fig\n2,piña\n", "seed.csv:1: skipped as a title"),
        ('"Fruit\nin stock",\n,\nid,name\n1,fig\n2,piña\n', "the header is line 4"),
        ("Fruit, fresh;\nid;name\n1;fig\n2;piña\n", "skipped as a title"),
    ],
)
def test_layout_variants_load_the_same_rows(loader, content, warning):
    result = loader.load_file(content)
    assert (result.names, result.rows) == (["id", "name"], FRUIT_ROWS)
    assert warning in result.warnings if warning else not result.warnings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,town\n1,Bath\n2,Hull, East\n", "seed.csv:3: this row has 3 cells"),
        ("town\nHull, East\nBath, West\n", "seed.csv:2: this row has 2 cells"),
        ('id,town\n1,"Ba\nth"\n2\n', "seed.csv:4: this row has 1 cell"),
        ('id,town\n1,"Bath\n2,Hull\n', "seed.csv:2: a quoted cell is not closed"),
        ("id,name\n1,fig\n2,piña\n".encode("cp1252"), "seed.csv:3: the file's encoding"),
        (("id,name\n" + "1,fig\n" * 9000 + "2,piña\n").encode("cp1252"), "seed.csv:9002: "),
        ("id,name\n1,fig\n".encode("utf-16"), "seed.csv:1: the file's encoding"),
        ("id,name\n1,fig\n".encode("utf-16-le"), "seed.csv:1: the file's encoding"),
        ("\n", "seed.csv: the seed is empty"),
    ],
    ids=range(9),
)
def test_malformed_file_error_has_line_number(loader, content, message):
    with pytest.raises(MkgenError) as error:
        loader.load_file(content)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "types", "warning"),
    [
        ("zip\n00420\n", None, "column 'zip' is text, to keep leading zeros"),
        ("id;price\n1;2,50\n", None, "column 'price' is text, because its numbers have separators"),
        ("day\n01/02/2024\n", None, "column 'day' is text, because its dates"),
        ("id\n1\n2\nTotal\n", None, "seed.csv:4: 'Total' makes column 'id' text"),
        ("a,b\n1,2\n,\n", None, "seed.csv:3: a row of empty cells"),
        ("a,b\n1,2\na,b\n", None, "seed.csv:3: this row repeats the header"),
        ("Zip\n1\n", {"zip": "text"}, "the column is spelled 'Zip'"),
    ],
)
def test_suspicious_content_causes_warning(loader, content, types, warning):
    assert warning in loader.load_file(content, types).warnings


def test_blank_and_duplicate_column_names_are_replaced(loader):
    result = loader.load_file('a,,A,c0,t0,"say ""hi""",from\n1,2,3,4,5,6,7e0\n')
    assert result.names == ["a", "b", "A_2", "c0", "t0", 'say "hi"', "from"]
    assert result.rows == [tuple("1234567")]


def test_configured_delimiter_disables_detection(loader):
    assert loader.load_file("a;b\n1;2\n", delimiter=",").rows == [("1;2",)]
    with pytest.raises(MkgenError, match="`delimiter` must be one character"):
        loader.load_file("a\tb\n", delimiter="\\t")


@pytest.mark.parametrize("name", ["o'clock.csv", "a*.csv", "a?.csv", "a[b].csv", "c0=9.csv"])
def test_special_characters_in_file_name_are_literal(loader, name):
    loader.load_file("id\n0\n", name="ab.csv")
    result = loader.load_file("id\n1\n", name=name)
    assert result.rows == [("1",)]
    assert result.is_speculative


def test_mixed_line_endings_add_no_row_to_single_column(loader):
    assert loader.load_file("id\n1\n\r\n2\n").rows == [("1",), (None,), ("2",)]


def test_multi_megabyte_cell_loads(loader):
    assert extract_column(loader.load_column(["x" * 3_000_000])) == (["VARCHAR"], ["x" * 3_000_000])


def test_uniform_large_file_loads_in_one_attempt(loader):
    result = loader.load_file("id,price\n" + "".join(f"{n},{n}.25\n" for n in range(5000)))
    assert result.attempt_count == 1
    assert result.rows == [(str(n), f"{n}.25") for n in range(5000)]


@pytest.mark.parametrize(("width", "is_speculative"), [(2, True), (5, False)])
def test_types_are_inferred_for_columns_null_in_sample(loader, width, is_speculative):
    last_row = ("2.5", "INTERRUPT\n\nLINE 1: é", "2024-01-02", "true", "3000000000")[:width]
    types = ["double precision", "text", "date", "boolean", "bigint"][:width]
    csv.writer(text := io.StringIO()).writerows(["abcde"[:width], *[[""] * width] * 2000, last_row])

    result = loader.load_file(text.getvalue())

    assert result.types == loader.normalize_types(*types)
    assert (result.rows[-1], result.is_speculative) == (last_row, is_speculative)


def test_speculative_load_matches_full_inference_on_random_columns(loader):
    rng = random.Random(1)
    for _ in range(60):
        cells = [cell for case in rng.sample(INFERENCE_CASES, 2) for cell in rng.sample(case[0], 1)]
        result = loader.load_column([rng.choice(["", cells[0]])] * SAMPLE_ROW_COUNT + cells)
        query = infer_types(loader.fetch_rows, "seed.csv", None, {})
        rows = loader.fetch_rows(f"select columns(*)::varchar from ({query.sql})")
        types = loader.normalize_types(*dict(query.columns).values())
        assert (result.types, result.rows) == (types, rows), cells


def test_random_text_round_trips_with_any_line_endings(loader):
    rng = random.Random(1)
    fragments = ["a", "é", "😀", " ", ",", '"', "\n", "\r\n", "\r", "\\", "#", ";"]
    for _ in range(100):
        width = rng.randint(1, 3)
        rows = [
            tuple("".join(rng.choices(fragments, k=rng.randint(0, 3))) + "z" for _ in range(width))
            for _ in range(rng.randint(1, 5))
        ]
        line_endings = rng.sample(["\n", "\r\n", "\r"], rng.randint(1, 2))
        text = rng.choice(["", "", line_endings[0]])
        for row in ["abc"[:width], *rows]:
            csv.writer(line := io.StringIO()).writerow(row)
            text += line.getvalue().removesuffix("\r\n") + rng.choice(line_endings)
        assert loader.load_file(text, delimiter=",").rows == rows, repr(text)


def test_no_row_is_lost_at_chunk_boundaries(loader, monkeypatch):
    monkeypatch.setattr(cell_relations, "CHUNK_BYTES", 64)
    monkeypatch.setattr(csv_layout, "SAMPLE_ROW_COUNT", 5)
    rng = random.Random(1)
    for _ in range(150):
        alphabet = rng.choice(["ab", 'a,"', 'a,"\n'])
        rows = [("x", "y")] * 5 + [
            tuple("".join(rng.choices(alphabet, k=rng.randint(1, 3))) for _ in "xy")
            for _ in range(20)
        ]
        rows.append(("last", "z" * rng.choice([1, 200])))
        csv.writer(text := io.StringIO()).writerows(["ab", *rows])
        result = loader.load_file(text.getvalue().rstrip())
        assert result.rows == rows
        assert result.is_speculative


@pytest.mark.parametrize("line_ending", ["", "\n", "\r\n\r\n"])
def test_multi_chunk_file_loads_in_one_attempt(loader, monkeypatch, line_ending):
    monkeypatch.setattr(cell_relations, "CHUNK_BYTES", 4096)
    lines = ["id,name", *(f"{n},fig" for n in range(5000))]
    result = loader.load_file(("\r\n" if "\r" in line_ending else "\n").join(lines) + line_ending)
    assert (result.attempt_count, len(result.rows)) == (1, 5000)


def test_seeds_package_imports_no_database_driver():
    script = "import sys, mkgen.seeds; sys.exit('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
