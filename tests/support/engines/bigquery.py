"""bqemulator, behind a proxy that adds what BigQuery documents and the emulator lacks."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import requests
lazy from google.auth.credentials import AnonymousCredentials
lazy from google.cloud import bigquery

from support.engines import processes
from support.engines.bigquery_proxy import run_proxy
from support.engines.harness import DBT_PYTHON, EngineHarness

PROJECT = "test-project"
DUCKDB_VERSION = "1.5.5"  # the last for which the extension `spatial` is packaged
EXTENSIONS = ("spatial", "icu")
_ROW = r"\((?:'[^']*'|[^()'])*\)"
_VALUES = re.compile(rf"\(values ({_ROW}(?:, {_ROW})*)\) as (\w+)\(([\w, ]+)\)")
_RESPELLINGS = {
    r"\bvarchar(\(\d+\))?": "string",
    r"\btimestamp(\(6\))?(?! with)(?=[ )])": "datetime",
    r"\btimestamp with time zone": "timestamp",
    r"\bdouble precision": "float64",
    r"(?<=as )decimal\([\d, ]+\)": "numeric",
    r"\b\d{16,}\.\d+": r"numeric '\g<0>'",  # a literal with a decimal point is a FLOAT64
    r"\bnow\(\)": "current_timestamp()",
    r"(?<=\w)(?<!array)\[(\d)\]": r"[ordinal(\1)]",
    r"^(update (?!.* where ).*)": r"\1 where true",
}


class BigQueryHarness(EngineHarness):
    dbt_requirements = ("dbt-bigquery",)
    is_isolated = True
    is_slow = True
    key_strategies = ("merge",)
    append_strategy = "merge"  # without a unique_key
    integer_type = "int64"
    unsupported_tests = frozendict(
        test_rows_are_shown_exactly="BigQuery cannot store an array that has a NULL element"
    )
    table_comment_sql = "select description from @.orders"  # see `execute_sql`

    def install_server(self):
        packages = [f"duckdb-extension-{name}=={DUCKDB_VERSION}" for name in EXTENSIONS]
        requirements = ("bqemulator==1.4.*", f"duckdb=={DUCKDB_VERSION}", "numpy", *packages)
        return processes.install_virtualenv("bqemulator", *requirements, python=DBT_PYTHON)

    @contextlib.contextmanager
    def start_server(self):
        with start_emulator(self.install_server()) as emulator_url, run_proxy(emulator_url) as url:
            login = {"method": "oauth-secrets", "token": "test-access-token"}
            address = {"type": "bigquery", "project": PROJECT, "api_endpoint": url}
            yield address | login | {"job_retry_deadline_seconds": 5}

    def create_client(self, project):
        options = {"api_endpoint": project.output["api_endpoint"]}
        return bigquery.Client(PROJECT, AnonymousCredentials(), client_options=options)

    def connect(self, project):
        return bigquery.dbapi.Connection(self.create_client(project), prefer_bqstorage_client=False)

    def execute_sql(self, project, statements):
        with contextlib.closing(self.create_client(project)) as client:
            for sql in statements:
                if sql == self.table_comment_sql.replace("@", project.schema):
                    return [(client.get_table(f"{project.schema}.orders").description,)]
                rows = [tuple(row) for row in client.query(sql, job_retry=None).result()]
        return rows

    def translate_sql(self, sql):
        sql = _VALUES.sub(_format_union, sql)
        for pattern, replacement in _RESPELLINGS.items():
            sql = re.sub(pattern, replacement, sql)
        return sql

    def list_relations(self, project):
        return {table.table_id for table in self.create_client(project).list_tables(project.schema)}

    def list_columns(self, project, name):
        table = self.create_client(project).get_table(f"{project.schema}.{name}")
        return [(field.name, field.field_type) for field in table.schema]


HARNESS = BigQueryHarness()


def _format_union(match):
    names = match[3].split(", ")
    rows = (row[1:-1].split(", ") for row in re.findall(_ROW, match[1]))
    selects = (", ".join(map("{} as {}".format, row, names, strict=True)) for row in rows)
    return f"(select {' union all select '.join(selects)}) as {match[2]}"


@contextlib.contextmanager
def start_emulator(home):
    """Yield its URL. It would download its extensions unless they are in HOME."""
    port, python = processes.find_free_port(), home / "bin/python"
    url = f"http://{processes.HOST}:{port}"
    with tempfile.TemporaryDirectory(prefix="mkgen-bigquery-") as directory:
        environment = os.environ | {"HOME": directory, "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false"}
        paths = map(str, home.glob("lib/*/site-packages/duckdb_extension_*/**/*.duckdb_extension"))
        script = "import duckdb, sys\nfor path in sys.argv[1:]: duckdb.install_extension(path)"
        subprocess.run(
            [python, "-c", script, *paths], env=environment, check=True, stdout=subprocess.DEVNULL
        )
        ports = ["--rest-port", str(port), "--grpc-port", str(processes.find_free_port())]
        command = [home / "bin/bqemulator", "start", *ports, "--log-level", "error"]
        log = Path(directory, "log")
        with processes.run_process(command, log, signal.SIGKILL, env=environment) as process:
            processes.wait_for_startup(lambda: _is_listening(url), process, log)
            yield url


def _is_listening(url):
    with contextlib.suppress(requests.ConnectionError):
        return requests.get(f"{url}/healthz").ok
    return False
