"""Parses the timestamps in flags, configs, artifacts and query results."""

from datetime import UTC, datetime

from mkgen.errors import MkgenError


class InvalidTimestampError(MkgenError, ValueError):
    """Also a `ValueError`, so that the parser of a whole file can report the file's path."""


def parse_timestamp(value: object) -> datetime:
    """Parse a date, a datetime or ISO 8601 text. As in dbt, a value without an offset is UTC."""
    try:
        timestamp = datetime.fromisoformat(str(value))
    except ValueError:
        hint = "write it as 2024-03-01 or '2024-03-01 12:00:00'"
        raise InvalidTimestampError(f"'{value}' is not a date", hint=hint) from None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
