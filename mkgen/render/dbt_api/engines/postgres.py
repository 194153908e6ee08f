"""Where dbt-postgres's classes differ from the defaults."""

from mkgen.render.dbt_api.column import Column, split_types


class PostgresColumn(Column):
    float_types = Column.float_types | {"double precision"}
    integer_types = split_types("""smallint, integer, bigint, int2, int4, int8,
        smallserial, serial, bigserial, serial2, serial4, serial8""")
    unbounded_types = split_types("text, character varying")
    parses_catalog_sizes = True
