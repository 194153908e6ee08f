"""Real Spark 4 with Parquet tables, over Spark Connect. A test's own SQL uses Thrift."""

from support.engines.processes import HOST
from support.engines.spark_parquet import ParquetHarness


class ConnectHarness(ParquetHarness):
    def get_method(self, connect_port):
        parameters = {"spark.remote": f"sc://{HOST}:{connect_port}"}
        return {"method": "session", "server_side_parameters": parameters}


HARNESS = ConnectHarness()
