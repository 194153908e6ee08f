"""Creates the node of a `unit_tests:` entry, which includes the rows of all its fixtures."""

import csv
import io

from mkgen.errors import MkgenError, find_line
from mkgen.model.configs import parse_entry_config
from mkgen.model.node import JsonDict, Node, ResourceType
from mkgen.project.locations import PropertyFile
from mkgen.project.packages import PackageTree


def create_unit_test(entry: JsonDict, file: PropertyFile) -> Node:
    name, model = str(entry["name"]), str(entry["model"])
    try:
        inputs = [_load_fixture(file.tree, fixture) for fixture in entry.get("given") or ()]
        expected = _load_fixture(file.tree, entry["expect"])
    except MkgenError as error:
        line = find_line(file.tree.files.read_text(file.path), f"name: {name}")
        raise error.attach_location(file.path, line) from None
    properties = entry | {"given": inputs, "expect": expected, "model": model}
    config = parse_entry_config(entry)
    return file.create_node(ResourceType.UNIT_TEST, [model, name], properties, config)


def _load_fixture(tree: PackageTree, fixture: JsonDict) -> JsonDict:
    """Return `fixture` with `rows` set to a list of mappings, to SQL, or to None if it has none."""
    row_format, rows = fixture.get("format") or "dict", fixture.get("rows")
    if row_format not in ("dict", "csv", "sql"):
        raise MkgenError(f"a fixture's `format` must be dict, csv or sql, got '{row_format}'")
    if name := fixture.get("fixture"):
        rows = tree.files.read_text(_find_fixture_file(tree, f"{name}.{row_format}"))
    expects_list = row_format == "dict"
    if (rows is not None or row_format == "sql") and isinstance(rows, str) == expects_list:
        expected = "a list" if expects_list else "a string"
        raise MkgenError(f"the `rows` of a fixture in the format {row_format} must be {expected}")
    if row_format == "csv" and rows is not None:
        rows = _parse_csv_rows(rows)
    return fixture | {"format": row_format, "rows": rows}


def _find_fixture_file(tree: PackageTree, name: str) -> str:
    for path, relative_path in tree.find_files("test", ".csv", ".sql"):
        if relative_path.startswith("fixtures/") and relative_path.endswith(f"/{name}"):
            return path
    raise MkgenError(f"the fixture file tests/fixtures/{name} does not exist")


def _parse_csv_rows(text: str) -> list[dict[str, str | None]]:
    try:
        rows = list(csv.DictReader(io.StringIO(text.strip("\n"))))
    except csv.Error as error:
        raise MkgenError(f"a fixture is not valid CSV: {error}") from None
    if any(None in row for row in rows):
        raise MkgenError("a fixture row has more values than the header has columns")
    return [{key: value or None for key, value in row.items()} for row in rows]
