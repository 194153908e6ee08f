"""Real Spark 4 with Parquet tables, over Thrift."""

import contextlib
import re

from support.engines.processes import HOST, find_free_port
from support.engines.spark_server import SparkHarness, install_spark, start_spark

ROW_CHANGE = re.compile(r"(?:update (\S+) set (\w+) = (.+?)|delete from (\S+))(?: where (.+))?")
TABLE_FORMAT_TESTS = """test_snapshot_ test_record_matches test_diff_previews test_kill_at
    test_concurrent_runs test_empty_flag test_column_with_no_lossless test_updated_at
    test_intervals_of test_reinserted_row test_tables_match_those test_contract_is_enforced"""


class ParquetHarness(SparkHarness):
    key_strategies = ()
    unsupported_tests = SparkHarness.unsupported_tests | dict.fromkeys(
        TABLE_FORMAT_TESTS.split(), "merges, snapshots and constraints require a table format"
    )

    def execute_sql(self, project, statements):
        for statement in statements:
            rows = super().execute_sql(project, self._rewrite_row_change(project, statement))
        return rows

    def _rewrite_row_change(self, project, sql):
        """A Parquet table has neither UPDATE nor DELETE."""
        if not (match := ROW_CHANGE.fullmatch(sql)):
            return [sql]
        updated_table, column, value, deleted_table, condition = match.groups("true")
        if sql.startswith("delete"):
            table, query = deleted_table, f"select * from {deleted_table} where not ({condition})"
        else:
            table = updated_table
            names = [row[0] for row in super().execute_sql(project, [f"describe {table}"])]
            items = [f"if({condition}, {value}, {n}) as {n}" if n == column else n for n in names]
            query = f"select {', '.join(items)} from {table}"
        return [
            f"create table {table}_copy as {query}",
            f"insert overwrite {table} select * from {table}_copy",
            f"drop table {table}_copy",
        ]

    def install_server(self):
        return install_spark("spark4", "pyspark==4.3.0")

    @contextlib.contextmanager
    def start_server(self):
        connect_port = find_free_port()
        settings = {
            "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
            "spark.connect.grpc.binding.address": HOST,
            "spark.connect.grpc.binding.port": connect_port,
        }
        with start_spark(self.install_server(), settings) as port:
            yield {"type": "spark", "host": HOST, "port": port} | self.get_method(connect_port)

    def get_method(self, connect_port):
        return {"method": "thrift", "user": "mkgen"}


HARNESS = ParquetHarness()
