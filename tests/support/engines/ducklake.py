"""A real DuckLake as the profile's `path`, with its catalog in a DuckDB file.

An extension loads only into the DuckDB version that it was built for. So the tests and mkgen run in
an environment that pins that version, and takes every other package from the project's.
"""

import contextlib
import subprocess
import sys
import sysconfig
from pathlib import Path

lazy import duckdb

from support.engines.harness import EngineHarness
from support.engines.processes import CACHE_DIRECTORY, install_virtualenv

DUCKDB_VERSION = "2.0.0"
EXTENSIONS = ("ducklake", "postgres-scanner", "sqlite-scanner")
ENVIRONMENT = CACHE_DIRECTORY / "ducklake"
CONFIG_OPTIONS = frozendict(
    extension_directory=str(ENVIRONMENT / "extensions"), autoinstall_known_extensions=False
)
INSTALL_SCRIPT = """
import duckdb, sys
connection = duckdb.connect(config={"extension_directory": sys.argv[1]})
for path in sys.argv[2:]:
    connection.install_extension(path)
"""


class DuckLakeHarness(EngineHarness):
    dbt_requirements = ("dbt-duckdb", f"duckdb=={DUCKDB_VERSION}")
    table_comment_sql = "select comment from duckdb_tables() where schema_name = '@'"

    def install_server(self):
        extensions = [f"duckdb-extension-{name}=={DUCKDB_VERSION}" for name in EXTENSIONS]
        install_virtualenv(ENVIRONMENT.name, f"duckdb=={DUCKDB_VERSION}", *extensions)
        [packages] = ENVIRONMENT.glob("lib/*/site-packages")
        if Path(sys.prefix).resolve() != ENVIRONMENT.resolve():
            project_packages = sysconfig.get_path("purelib")
            link = f"import site; site.addsitedir({project_packages!r})\n"
            (packages / "project.pth").write_text(link)
        executable = ENVIRONMENT / "bin/mkgen"
        code = "import sys\nfrom mkgen.cli import main\nsys.exit(main())\n"
        executable.write_text(f"#!{self.get_python()}\n{code}")
        executable.chmod(0o755)
        files = packages.glob(f"*/extensions/v{DUCKDB_VERSION}/*.duckdb_extension")
        arguments = [INSTALL_SCRIPT, CONFIG_OPTIONS["extension_directory"], *files]
        subprocess.run([self.get_python(), "-c", *arguments], check=True)

    def get_python(self):
        return str(ENVIRONMENT.resolve() / "bin/python")

    def install_dbt(self, name):
        return super().install_dbt("ducklake")

    def start_server(self):
        if duckdb.__version__ != DUCKDB_VERSION:
            raise SystemExit(
                f"DuckLake needs DuckDB {DUCKDB_VERSION}; use `./dev engines ducklake`"
            )
        output = {"type": "duckdb", "config_options": dict(CONFIG_OPTIONS)}
        return contextlib.nullcontext(output | self.format_location(Path()))

    def format_location(self, root):
        return {"path": f"ducklake:{root / 'shop.ducklake'}"}

    def connect(self, project):
        return connect_lake(self.format_location(project.root)["path"], "shop")

    def execute_sql(self, project, statements):
        """A new cursor would not have the lake as its default database."""
        with self.connect(project) as connection:
            return [connection.execute(sql).fetchall() for sql in statements][-1]


HARNESS = DuckLakeHarness()


def connect_lake(path, name, options=""):
    connection = duckdb.connect(config=dict(CONFIG_OPTIONS))
    connection.execute(f"attach '{path}' as {name} {options}; use {name}")
    return connection
