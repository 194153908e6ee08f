"""The real connector against fakesnow, as `snowflake_emulator.py` extends it."""

import contextlib
import json
import re
import signal
import tempfile
import urllib.request
from pathlib import Path

lazy from snowflake.connector import connect

from support.engines.harness import EngineHarness
from support.engines.processes import (
    HOST,
    find_free_port,
    install_virtualenv,
    is_listening,
    run_process,
    wait_for_startup,
)

# The suite's PostgreSQL, respelled.
_REPLACEMENTS = {
    r"\bnow\(\)": "current_timestamp()",
    r"\bx\[1\]": "x[0]::float",
    r"\barray\[": "[",
}


class SnowflakeHarness(EngineHarness):
    dbt_requirements = ("dbt-snowflake",)
    is_isolated = True
    is_slow = True
    integer_type = "number"
    key_strategies = ("merge", "delete+insert")
    table_comment_sql = (
        "select comment from information_schema.tables"
        " where table_schema = upper('@') and table_name = 'ORDERS'"
    )

    def install_server(self):
        return install_virtualenv("fakesnow", "fakesnow[server]==0.15.2")

    @contextlib.contextmanager
    def start_server(self):
        port = find_free_port()
        script = Path(__file__).with_name("snowflake_emulator.py")
        # With -P, this directory's modules do not shadow the packages `snowflake` and `duckdb`.
        command = [self.install_server() / "bin/python", "-P", script, HOST, str(port)]
        with tempfile.TemporaryDirectory(prefix="mkgen-snowflake-") as directory:
            log = Path(directory, "log")
            with run_process(command, log, signal.SIGKILL, cwd=directory) as process:
                wait_for_startup(lambda: is_listening(port), process, log)
                login = {"account": "emulator", "user": "mkgen", "password": "correct-horse"}
                address = {"host": HOST, "port": port, "protocol": "http"}
                names = {"database": "analytics", "warehouse": "transforming"}
                yield {"type": "snowflake", **login, **address, **names}

    def connect(self, project):
        keys = ("account", "user", "password", "host", "port", "protocol", "database")
        settings = {key: project.output[key] for key in keys}
        return connect(**settings, enable_server_session_keep_alive_auto_detection=False)

    def translate_sql(self, sql):
        for pattern, replacement in _REPLACEMENTS.items():
            sql = re.sub(pattern, replacement, sql)
        return sql

    def fetch_rows(self, cursor):
        """The connector returns an array as JSON text."""
        is_array = [column.type_code in (5, 10) for column in cursor.description]
        return [
            tuple(json.loads(v) if v and flag else v for v, flag in zip(row, is_array, strict=True))
            for row in cursor.fetchall()
        ]

    def list_relations(self, project):
        return {row[1].lower() for row in project.execute_sql("show terse objects in schema @")}

    def list_columns(self, project, name):
        return [row[:2] for row in project.execute_sql(f"describe table @.{name}")]

    def fetch_events(self, project):
        """Return the logins and statements of the project's runs since the last call."""
        address = f"http://{HOST}:{project.output['port']}/emulator/events/{project.schema}"
        with urllib.request.urlopen(address) as response:
            return json.load(response)


HARNESS = SnowflakeHarness()
