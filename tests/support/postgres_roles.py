"""Restricts the PostgreSQL user of an `EngineProject`. `execute_sql` stays a superuser's."""


def create_user(shop, options="", owns_schema=True, **profile_changes):
    """Build as `@_builder`, who is not a superuser and cannot create a schema."""
    shop.execute_sql(f"create role @_builder login password 'let-me-in' {options}")
    if owns_schema:
        shop.execute_sql("create schema @ authorization @_builder")
    shop.write_profile(user=f"{shop.schema}_builder", password="let-me-in", **profile_changes)


def use_new_database(shop):
    """Build in the database `@`, for a test that changes what all of its users can do."""
    shop.execute_sql("create database @")
    shop.output["dbname"] = shop.schema
    shop.write_profile()
