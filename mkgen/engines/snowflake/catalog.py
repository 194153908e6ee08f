"""Snowflake's metadata, for the schemas that the project uses."""

import re

from mkgen.engines.catalog import ANY_NAME, Catalog, Function, Relations
from mkgen.engines.connection import Connection
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.engines.search_path import SearchPath
from mkgen.engines.snowflake.connection import fetch_records
from mkgen.engines.snowflake.dialect import (
    format_relation,
    quote_identifier,
    resolve_name,
    standardize_type,
)
from mkgen.engines.snowflake.listings import ObjectListings, iter_schema_rows
from mkgen.engines.snowflake.name_resolution import list_candidate_keys
from mkgen.engines.snowflake.staging import SnowflakeStagingConnection
from mkgen.engines.staging import RelationTypes
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.model.sql_analysis import NameParts
from mkgen.sql.dialect import Schema

# Other session parameters affect how a query runs, not its result.
_RESULT_PARAMETER = re.compile(
    r"TIMEZONE|WEEK_\w+|TWO_DIGIT_CENTURY_START|TIMESTAMP_(TYPE_MAPPING|DAY_IS_ALWAYS_24H)"
    r"|\w+_(IN|OUT)PUT_FORMAT|DEFAULT_NULL_ORDERING|JSON_INDENT|QUOTED_IDENTIFIERS_IGNORE_CASE"
    r"|SEARCH_PATH|STRICT_JSON_OUTPUT"
)
_COLLATION = re.compile(r"(?i) collate '[^']*'$")
# Deterministic built-in functions that SQL analysis does not recognize.
_DETERMINISTIC_FUNCTIONS = """as_array as_boolean as_char as_date as_decimal as_double as_integer
    as_number as_object as_timestamp_ntz as_varchar conditional_change_event conditional_true_event
    hash haversine is_boolean is_date is_decimal is_double is_integer is_object is_varchar
    object_delete object_pick parse_xml ratio_to_report st_area st_asgeojson st_astext st_aswkt
    st_centroid st_contains st_dwithin st_intersects st_within to_object to_xml try_to_geography
    try_to_geometry"""


class SnowflakeCatalog(Catalog[SnowflakeStagingConnection]):
    version_sql = "select current_version()"
    current_date_sql = (
        "select to_varchar(current_date, 'YYYY-MM-DD'),"
        " date_part(epoch_second, cast(dateadd(day, 1, current_date) as timestamp_ltz))"
    )

    def __init__(self, output: JsonDict, listings: ObjectListings) -> None:
        self._output = output
        self._listings = listings
        self._database = resolve_name(output["database"])
        self._schema_keys = frozenset({(self._database.lower(), RECORDS_SCHEMA)})

    def list_candidate_keys(
        self, parts: NameParts, search_path: SearchPath | None, view: RelationName | None
    ) -> list[str]:
        return list_candidate_keys(parts, self._output, view, search_path)

    def include_schema(self, key: str) -> bool:
        database, schema, *_ = *key.split(".", 2), ""
        if not database or not schema or (database, schema) in self._schema_keys:
            return False
        self._schema_keys |= {(database, schema)}
        return True

    def list_relations(
        self, connection: SnowflakeStagingConnection, pattern: RelationName = ANY_NAME
    ) -> Relations:
        schema_keys = self._schema_keys
        if pattern.schema:
            database = connection.qualify_name(pattern).database
            schema_keys = frozenset({(database.lower(), pattern.schema.lower())})
        types = self.fetch_relations(connection, schema_keys)
        types |= {stage.name: stage.new_type for stage in connection.stages.values()}
        return [
            (name, relation_type)
            for name, relation_type in types.items()
            if all(
                part.lower() in ("", own.lower()) for part, own in zip(pattern, name, strict=True)
            )
            and not name.identifier.startswith(connection.area.name_prefix)
        ]

    def fetch_relations(
        self, connection: Connection, schema_keys: frozenset[tuple[str, str]] | None = None
    ) -> RelationTypes:
        """Return the committed relations, including those with staging names."""
        return {
            schema._replace(identifier=name): get_relation_type(row)
            for schema in self._list_schemas(connection, schema_keys or self._schema_keys)
            for name, row in self._listings.fetch_objects(connection, schema).items()
        }

    def list_view_definitions(self, connection: SnowflakeStagingConnection) -> dict[str, str]:
        """The definition of a secure view is empty unless this role owns it."""
        return {
            schema._replace(identifier=row["name"]).key: row["text"] or ""
            for schema in self._list_schemas(connection, self._schema_keys)
            if schema.schema.lower() != RECORDS_SCHEMA
            for row in iter_schema_rows(connection, "views", schema)
        }

    def list_functions(self, connection: SnowflakeStagingConnection) -> dict[str, Function]:
        """A user's function may read tables or call other systems, so it counts as volatile."""
        sql = f"show user functions in database {quote_identifier(self._database)}"
        names = [row["name"].lower() for row in fetch_records(connection, sql)]
        functions = dict.fromkeys(_DETERMINISTIC_FUNCTIONS.split(), Function(is_volatile=False))
        return functions | dict.fromkeys(names, Function(is_volatile=True))

    def get_settings(self, connection: SnowflakeStagingConnection) -> dict[str, str]:
        """Snowflake's version changes every week, so it is no input."""
        rows = fetch_records(connection, "show parameters in session")
        settings = {
            r["key"].lower(): r["value"] for r in rows if _RESULT_PARAMETER.fullmatch(r["key"])
        }
        return settings | {"version": "snowflake"}

    def get_columns(self, connection: SnowflakeStagingConnection, name: RelationName) -> Schema:
        if name.key not in connection.column_cache:
            rows = fetch_records(connection, f"describe table {format_relation(name)}")
            collations = [f"{r['name']} {r['type']}" for r in rows if _COLLATION.search(r["type"])]
            connection.collations[name.key] = ", ".join(collations)
            connection.column_cache[name.key] = tuple(
                (row["name"], standardize_type(_COLLATION.sub("", row["type"]))) for row in rows
            )
        return connection.column_cache[name.key]

    def get_collations(self, connection: SnowflakeStagingConnection, name: RelationName) -> str:
        self.get_columns(connection, name)
        return connection.collations[name.key]

    def _list_schemas(
        self, connection: Connection, keys: frozenset[tuple[str, str]]
    ) -> list[RelationName]:
        """Return the stored names of the schemas that exist among the lower-case `keys`."""
        return [
            schema
            for database in sorted({database for database, _ in keys})
            for schema in self._listings.list_schemas(connection, database)
            if (database, schema.schema.lower()) in keys
        ]


def get_relation_type(row: JsonDict) -> RelationType:
    """`row` is from SHOW OBJECTS. Snowflake keeps its materialized views current, like views."""
    if "VIEW" in row["kind"]:
        return RelationType.VIEW
    return RelationType.MATERIALIZED_VIEW if row.get("is_dynamic") == "Y" else RelationType.TABLE
