"""A real PostgreSQL server. MKGEN_POSTGRES_HOME names an existing installation."""

import contextlib
import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

lazy import psycopg

from support.engines.harness import EngineHarness
from support.engines.processes import (
    HOST,
    find_free_port,
    install_package,
    run_process,
    wait_for_startup,
)

MIN_POSTGRES_VERSION = 15


class PostgresHarness(EngineHarness):
    dbt_requirements = ("dbt-postgres",)
    table_comment_sql = "select obj_description('@.orders'::regclass)"

    def install_server(self):
        self.find_binaries()

    def find_binaries(self):
        return find_postgres_binaries()

    def start_server(self):
        return start_postgres(self.find_binaries())

    def connect(self, project):
        login = {key: project.output[key] for key in ("host", "port", "user", "dbname", "password")}
        return psycopg.connect(**login, autocommit=True)


HARNESS = PostgresHarness()


def find_postgres_binaries():
    initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    supported_directories = [
        path.parent for path in initdb_paths if float(path.parts[-3]) >= MIN_POSTGRES_VERSION
    ]
    if supported_directories and not os.environ.get("MKGEN_POSTGRES_HOME"):
        return supported_directories[-1]
    return install_package("postgresql", "MKGEN_POSTGRES_HOME") / "bin"


@contextlib.contextmanager
def start_postgres(bin_directory=None):
    """Start a server, and yield a profile output for its password-authenticated superuser."""
    bin_directory = bin_directory or find_postgres_binaries()
    port, password = find_free_port(), secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="mkgen-postgres-") as name:
        directory = Path(name)
        (directory / "password").write_text(password)
        user_options = {"cwd": directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            user_options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (directory, directory / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb_options = (
            "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --locale C -N"
        )
        subprocess.run(
            [bin_directory / "initdb", *initdb_options.split()],
            check=True,
            stdout=subprocess.DEVNULL,
            **user_options,
        )
        log = directory / "log"
        command = [bin_directory / "postgres", "-D", "data", "-h", HOST, "-p", str(port), "-k", ""]
        with run_process(command, log, signal.SIGINT, **user_options) as process:
            wait_for_startup(lambda: "ready to accept" in log.read_text(), process, log)
            address = {"type": "postgres", "host": HOST, "port": port, "dbname": "postgres"}
            yield address | {"user": "postgres", "password": password}
