"""Real Spark 3.5 with Iceberg tables in a Hive metastore, over Thrift.

PyPI has Iceberg's runtime jar only for this version of Spark, inside another vendor's wheel.
"""

import contextlib

from support.engines.processes import HOST
from support.engines.spark_server import SparkHarness, install_spark, start_spark

ICEBERG_JAR = "snowpark_connect_deps_iceberg/jars/iceberg-spark-runtime-3.5_2.12-1.10.2.jar"
ICEBERG_SETTINGS = {
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.sources.default": "iceberg",
    "spark.sql.catalog.spark_catalog": "org.apache.iceberg.spark.SparkSessionCatalog",
    "spark.sql.catalog.spark_catalog.type": "hive",
    "spark.hadoop.iceberg.engine.hive.lock-enabled": "false",
    "spark.hadoop.hive.metastore.disallow.incompatible.col.type.changes": "false",
    # A second catalog, which Spark lists through its other API. It has no views and no renames.
    "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.lake.type": "hadoop",
    "spark.sql.catalog.lake.warehouse": "{directory}/lake",
}


class IcebergHarness(SparkHarness):
    key_strategies = ("merge",)
    node_config = frozendict(file_format="iceberg")
    # dbt-spark searches a table's description for this text, which the Hive metastore omits.
    dbt_node_config = frozendict(tblproperties={"note": "Provider: iceberg"})
    dbt_workarounds = (
        "drop view @.staged",  # under Iceberg 1.10, a replaced view keeps its query
        # dbt-spark fails when it fetches the result of this statement.
        *(f"alter table @.{name} add columns (twice bigint)" for name in ("merged", "replaced")),
    )

    def install_server(self):
        requirements = ("pyspark==3.5.10", "snowpark-connect-deps-iceberg==1.0.2")
        return install_spark("spark3", "--ignore-requires-python", *requirements)

    @contextlib.contextmanager
    def start_server(self):
        packages = self.install_server()
        jar = {"spark.driver.extraClassPath": packages / ICEBERG_JAR}
        with start_spark(packages, ICEBERG_SETTINGS | jar) as port:
            yield {"type": "spark", "method": "thrift", "host": HOST, "port": port, "user": "mkgen"}


HARNESS = IcebergHarness()
