"""Installs Apache Spark, starts one JVM that serves Thrift and Connect, and respells test SQL."""

import contextlib
import datetime
import json
import re
import signal
import tempfile
from pathlib import Path

lazy from pyhive import hive

from support.engines.harness import EngineHarness
from support.engines.processes import (
    HOST,
    find_free_port,
    install_virtualenv,
    is_listening,
    run_process,
    wait_for_startup,
)

# The queries are tiny: compiling code, adapting plans and shuffling would take most of their time.
SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.driver.bindAddress": HOST,
    "spark.driver.host": HOST,
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
    " -XX:+UseSerialGC -Xms2g -Xss4m -Duser.timezone=UTC",
    "spark.default.parallelism": 1,
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": 1,
    "spark.sql.catalogImplementation": "hive",
    "spark.sql.legacy.createHiveTableByDefault": "false",
    "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    "spark.hadoop.hive.server2.logging.operation.enabled": "false",
}
# Each new thread initializes the embedded metastore, which takes longer than most statements.
THREAD_SETTINGS = {"async.exec.threads": 8, "async.exec.keepalive.time": "1d"}
LOG_SETTINGS = """\
rootLogger.level = error
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
logger.statements.name = org.apache.spark.sql.hive.thriftserver.SparkExecuteStatementOperation
logger.statements.level = off
"""
RESPELLINGS = {
    r"\bvarchar\b(?!\()": "string",
    r"\bdouble precision\b": "double",
    r"\btimestamp(\(6\)| with time zone)": "timestamp",
    r"\barray\[((?:[^\[\]]|\[\d\])*)\]": r"array(\1)",
    r"\bx\[1\]": "x[0]",
}


def install_spark(name, *requirements):
    """Return the site-packages directory. Only the packages' jars and scripts are used."""
    home = install_virtualenv(name, "--no-deps", *requirements)
    return next(home.glob("lib/*/site-packages"))


@contextlib.contextmanager
def start_spark(packages, settings, hive_settings=frozendict()):
    """Yield the port of the Thrift server. `{directory}` in a setting is a temporary directory."""
    port = find_free_port()
    with tempfile.TemporaryDirectory(prefix="mkgen-spark-server-") as directory:
        Path(directory, "log4j2.properties").write_text(LOG_SETTINGS)
        command = [packages / "pyspark/bin/spark-submit", "--master", "local[2]"]
        command += ["--class", "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2"]
        paths = {"spark.sql.warehouse.dir": "{directory}/warehouse", "spark.local.dir": directory}
        for key, value in (SETTINGS | paths | settings).items():
            command += ["--conf", f"{key}={str(value).format(directory=directory)}"]
        command.append("spark-internal")
        address = {"thrift.bind.host": HOST, "thrift.port": port, "thrift.http.port": port}
        for key, value in (address | THREAD_SETTINGS | dict(hive_settings)).items():
            command += ["--hiveconf", f"hive.server2.{key}={value}"]
        environment = {"SPARK_HOME": str(packages / "pyspark"), "SPARK_CONF_DIR": directory}
        environment |= {"SPARK_LOCAL_IP": HOST, "MALLOC_ARENA_MAX": "2"}
        command = ["env", *map("=".join, environment.items()), *command]
        log = Path(directory, "log")
        with run_process(command, log, signal.SIGKILL, cwd=directory) as process:
            wait_for_startup(lambda: is_listening(port), process, log)
            yield port


class SparkHarness(EngineHarness):
    dbt_requirements = ("dbt-spark[PyHive]",)
    is_isolated = True
    is_slow = True
    unsupported_tests = frozendict(
        test_microbatch_rerun="dbt-spark's microbatch requires partition_by; see test_spark.py"
    )
    integer_type = "int"
    table_comment_sql = "describe table extended @.orders"

    def install_dbt(self, name):
        return super().install_dbt("spark")

    def connect(self, project):
        return hive.connect(HOST, project.output["port"], username="tester")

    def translate_sql(self, sql):
        for pattern, replacement in RESPELLINGS.items():
            sql = re.sub(pattern, replacement, sql)
        return sql

    def execute_sql(self, project, statements):
        rows = super().execute_sql(project, statements)
        if statements[-1] == self.table_comment_sql.replace("@", project.schema):
            return [(value,) for key, value, _ in rows if key == "Comment"]
        return rows

    def fetch_rows(self, cursor):
        """PyHive returns dates and arrays as text."""
        if cursor.description and cursor.description[0][0] == "Result":  # of a command
            return []
        parsers = {"DATE_TYPE": datetime.date.fromisoformat, "ARRAY_TYPE": json.loads}
        types = [column[1] for column in cursor.description or ()]
        return [
            tuple(
                parsers[name](value) if value and name in parsers else value
                for name, value in zip(types, row, strict=True)
            )
            for row in super().fetch_rows(cursor)
        ]

    def list_relations(self, project):
        return {row[1] for row in project.execute_sql("show table extended in @ like '*'")}

    def list_columns(self, project, name):
        rows = project.execute_sql(f"describe query select * from @.{name}")
        return [row[:2] for row in rows]
