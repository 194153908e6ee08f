"""The cross-database macro tests of the package dbt-tests-adapter, run against mkgen."""

import importlib
import importlib.metadata
import inspect
import sys
import types
from unittest import mock

import pytest
import yaml
from support.project import TempProject

CASES = """
    any_value array_append array_concat array_construct bool_or cast cast_bool_to_text concat date
    date_spine date_trunc dateadd datediff equals escape_single_quotes except generate_series
    get_intervals_between get_powers_of_two hash intersect last_day length listagg null_compare
    position replace right safe_cast split_part string_literal
"""
TYPES = "bigint boolean float int numeric string timestamp"
MODULES = [f"test_{name}" for name in CASES.split()]
MODULES += [f"data_types.test_type_{name}" for name in TYPES.split()]
# DuckDB doubles a quote, and has no backslash escapes.
FOR_OTHER_ENGINES = ("BaseEscapeSingleQuotesBackslash",)
# DuckDB accepts a date only in ISO form and with a type, under dbt too.
DATES = {
    "target.type == 'postgres'": "target.type == 'duckdb'",
    "09/01/2023": "2023-09-01",
    "09/12/2023": "2023-09-12",
}
# Without this flag a seed's numbers are wider than `type_float`, as they are under dbt.
PROJECT = {"name": "test", "profile": "shop", "flags": {"duckdb_float_as_double": True}}


class Harness:
    """A substitute for `dbt.tests.util`, and for the `project` that the tests are given."""

    def __init__(self):
        self.shop = None
        self.adapter = self

    def run_dbt(self, arguments=("run",), expect_pass=True):
        if arguments[0] == "deps":
            return []
        return list(self.shop.run_command(f"mkgen {' '.join(arguments)}", ok=expect_pass).statuses)

    def get_relation_columns(self, adapter, name):
        return [row[:2] for row in self.shop.query_rows(f"describe {name}")]

    def check_relations_equal(self, adapter, names):
        for item, other in (names, names[::-1]):
            assert self.shop.query_rows(f"from {item} except all from {other}") == []

    def relation_from_name(self, adapter, name):
        return name

    def run_sql(self, sql, fetch):
        rows = self.shop.query_rows(sql)
        return rows[0] if fetch == "one" else rows


@pytest.fixture
def harness():
    """Registers the package's modules manually, because importing `dbt.tests` requires dbt."""
    root = importlib.metadata.distribution("dbt-tests-adapter").locate_file("")
    modules = {"dbt.tests.util": Harness()}
    for name in ("dbt", "dbt.tests", "dbt.tests.adapter"):
        modules[name] = types.ModuleType(name)
        modules[name].__path__ = [str(root / name.replace(".", "/"))]
    with mock.patch.dict(sys.modules, modules):
        yield modules["dbt.tests.util"]


def get_fixture_value(case, fixture):
    """The value of one of a test class's fixtures, none of which needs another."""
    actual_rows = inspect.getattr_static(case, fixture, None)
    return inspect.unwrap(actual_rows)(case) if actual_rows else {}


def adapt_for_duckdb(text):
    for written, expected_rows in DATES.items():
        text = text.replace(written, expected_rows)
    return text.encode()


@pytest.mark.parametrize("name", MODULES)
def test_a_cross_database_macro_returns_the_expected_rows(name, harness, tmp_path):
    module = importlib.import_module(f"dbt.tests.adapter.utils.{name}")
    classes = [
        actual_rows
        for key, actual_rows in inspect.getmembers(module, inspect.isclass)
        if key.startswith("Base") and key not in FOR_OTHER_ENGINES
        if actual_rows.__module__ == module.__name__
    ]
    assert classes
    for case in (actual_rows() for actual_rows in classes):
        shop = harness.shop = TempProject(tmp_path / type(case).__name__)
        settings = PROJECT | get_fixture_value(case, "project_config_update")
        shop.write_files({"dbt_project.yml": yaml.safe_dump(settings)})
        for directory in ("seeds", "models", "macros"):
            shop.write_files(
                {
                    f"{directory}/{k}": adapt_for_duckdb(v)
                    for k, v in get_fixture_value(case, directory).items()
                }
            )
        checks = [key for key in dir(case) if key.startswith("test_")]
        assert checks
        for check in checks:
            getattr(case, check)(harness)
