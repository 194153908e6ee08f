"""The lease's view. It is in Spark's own catalog if the default catalog has no views."""

from mkgen.engines.lease_storage import LeaseStorage
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.engines.spark.dialect import format_relation
from mkgen.engines.spark.metadata import NO_VIEWS
from mkgen.errors import DatabaseError
from mkgen.model.relation_name import RelationName

_HOLDER_PROPERTY = "mkgen.holder"


class SparkLeaseStorage(LeaseStorage):
    def try_create(self, holder: str) -> bool:
        try:
            return super().try_create(holder)
        except DatabaseError as error:
            if self.name.schema != RECORDS_SCHEMA or not NO_VIEWS.search(error.message):
                raise
        self.name = self.name._replace(schema=f"spark_catalog.{RECORDS_SCHEMA}")
        self._name_sql = format_relation(self.name)
        return super().try_create(holder)

    def write_holder(self, holder: str, command: str = "create or replace") -> None:
        """The holder is a property, because not every catalog can replace a view atomically."""
        properties = f"tblproperties ('{_HOLDER_PROPERTY}' = '{holder}')"
        if command == "create":
            self.connection.execute(
                f"create view {self._name_sql} {properties} as select 1 as lease"
            )
        else:
            self.connection.execute(f"alter view {self._name_sql} set {properties}")

    def read_holder(self) -> str:
        """A query would need an executor, which the run's own statements may occupy for long."""
        try:
            rows = self.connection.execute(f"show tblproperties {self._name_sql}").rows
            return next((value for key, value in rows if key == _HOLDER_PROPERTY), "")
        except DatabaseError as error:
            if self.missing_pattern.search(error.message):
                return ""
            raise

    def rename_relation(self, new_name: RelationName) -> None:
        """The new name of a view cannot have a catalog."""
        super().rename_relation(new_name._replace(schema=RECORDS_SCHEMA))
