"""PostgreSQL 18 from conda-forge. MKGEN_POSTGRES_18_HOME names an existing installation."""

from support.engines.postgres import PostgresHarness
from support.engines.processes import install_package


class Postgres18Harness(PostgresHarness):
    def find_binaries(self):
        return install_package("postgresql=18", "MKGEN_POSTGRES_18_HOME") / "bin"

    def install_dbt(self, name):
        return super().install_dbt("postgres")


HARNESS = Postgres18Harness()
