"""What the engine suite must know about one engine, besides mkgen's own code for it."""

import contextlib
import sys
from abc import ABC, abstractmethod

from support.engines.processes import install_virtualenv

DBT_PINS = ("dbt-core==1.12.0", "dbt-core-experimental-parser==2.0.0a4")
DBT_PYTHON = "python3.14"  # dbt 1.12 cannot be imported on 3.15


class EngineHarness(ABC):
    """In SQL, `@` stands for the project's schema."""

    dbt_requirements = ()  # of dbt's adapter
    integer_type = "integer"  # as the engine's catalog reports the type of the literal 1
    node_config = frozendict()  # for every model, seed and snapshot of a project
    dbt_node_config = frozendict()  # added to that for the projects that dbt builds
    dbt_workarounds = ()  # statements for what dbt fails to do in test_against_dbt.py
    is_isolated = False  # its driver or server would reach for the network; see `__main__`
    is_slow = False  # a build takes several seconds
    # The incremental strategies that replace rows by `unique_key`, the usual one first.
    key_strategies = ("delete+insert", "merge")
    append_strategy = "append"  # as dbt's adapter names it
    # The reason that the engine or its emulator cannot run a test, by the start of the test's name.
    unsupported_tests = frozendict()
    table_comment_sql: str  # of the table `orders`

    def install_server(self):  # noqa: B027
        """Install whatever `start_server` needs. Only this method may use the network."""

    def get_python(self):
        """Return the interpreter for the tests and mkgen. `install_server` may have created it."""
        return sys.executable

    def install_dbt(self, name):
        """Return the path of a dbt executable with the engine's adapter."""
        requirements = (*DBT_PINS, *self.dbt_requirements)
        return install_virtualenv(f"dbt-{name}", *requirements, python=DBT_PYTHON) / "bin/dbt"

    @abstractmethod
    def start_server(self):
        """Return a context manager that yields a profile output without a schema."""

    @abstractmethod
    def connect(self, project):
        """Return a DB-API connection of the engine's own driver."""

    def format_location(self, root):
        """Return the profile settings that refer to the files of the project in `root`."""
        return {}

    def translate_sql(self, sql):
        """Respell a test's SQL, which is PostgreSQL's and may contain Jinja."""
        return sql

    def execute_sql(self, project, statements):
        """Return the rows of the last statement."""
        with contextlib.closing(self.connect(project)) as connection:
            for statement in statements:
                cursor = connection.cursor()
                cursor.execute(statement)
                rows = self.fetch_rows(cursor)
        return rows

    def fetch_rows(self, cursor):
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def list_relations(self, project):
        """Return the names in the project's schema, in lower case."""
        sql = "select table_name from information_schema.tables where table_schema = '@'"
        return {name for (name,) in project.execute_sql(sql)}

    def list_columns(self, project, name):
        """Return the name and the type of each column."""
        return project.execute_sql(
            "select column_name, data_type from information_schema.columns"
            f" where table_schema = '@' and table_name = '{name}' order by ordinal_position"
        )
