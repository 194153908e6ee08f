"""Replies of catalogs and versions that the test server lacks, as in Trino's source."""

import pytest

from mkgen.engines.connection import Connection, QueryResult
from mkgen.engines.trino.dialect import DIALECT
from mkgen.engines.trino.own_tables import TrinoLeaseStorage
from mkgen.errors import DatabaseError
from mkgen.model.relation_name import RelationName

VIEW_ERRORS = [
    "createView is not supported for Iceberg Nessie catalogs",
    "Schema version V0 does not support views",
    "Cannot create views when iceberg.rest-catalog.view-endpoints-enabled is disabled",
    "Iceberg REST catalog server does not support creating or replacing views: 406",
]


class CatalogWithoutLocation(Connection):
    stream_rows = describe_query = cancel = close = None

    def __init__(self, view_error, schema_options):
        super().__init__(DIALECT)
        self.view_error, self.schema_options, self.writes = view_error, schema_options, []

    def execute(self, sql):
        if sql.startswith("show create schema"):
            return QueryResult([], [(f"CREATE SCHEMA lake.shop{self.schema_options}",)])
        if sql.startswith("create view"):
            raise DatabaseError(self.view_error)
        if sql.startswith("select"):
            raise DatabaseError("Table does not exist")
        if "location" not in sql:
            raise DatabaseError("Schema '_mkgen' location cannot be determined. Either set ...")
        self.writes.append(sql)
        return QueryResult([], [])


def create_lease(connection):
    storage = TrinoLeaseStorage(connection, RelationName("lake", "shop", ""), "p_")
    return storage.try_create("ab12 1.5")


@pytest.mark.parametrize("view_error", VIEW_ERRORS)
def test_own_table_is_stored_under_the_location_of_the_target_schema(view_error):
    connection = CatalogWithoutLocation(view_error, "\nWITH (\n   location = 's3://b/it''s/'\n)")

    assert create_lease(connection)

    assert connection.writes == [
        """create table "lake"."_mkgen"."turn_p_" with (location = 's3://b/it''s/_mkgen_ab12')"""
        " as select 'ab12 1.5' as holder"
    ]


def test_missing_location_is_reported_with_a_fix():
    with pytest.raises(DatabaseError) as raised:
        create_lease(CatalogWithoutLocation(VIEW_ERRORS[0], ""))
    assert raised.value.hint == "create the schema _mkgen or shop with a `location`"


@pytest.mark.parametrize("data_type", ["variant", "array(variant)", "row(a variant, b integer)"])
def test_variant_has_no_hash(data_type):
    assert DIALECT.format_value_hash("v", data_type) is None
    assert DIALECT.format_value_hash("v", "row(variant varchar)") is not None


def test_variant_is_shown_as_json():
    assert DIALECT.format_cast_to_text("v", "variant") == "json_format(cast(v as json))"
    assert DIALECT.format_stable_value("v", "variant") == "json_format(cast(v as json))"
