"""The contracts of an open `Engine`, tested without a project."""

import contextlib
import datetime
import time

import pytest

from mkgen.engines import get_engine_type
from mkgen.engines.base import OpenOptions
from mkgen.errors import MkgenError


@pytest.fixture
def open_engine(engine, get_profile_output, tmp_path, monkeypatch):
    """A function that opens the engine, with its keyword arguments added to the profile."""
    monkeypatch.chdir(tmp_path)
    output = get_profile_output(engine) | {"schema": "engine_interface"}
    engine_type = get_engine_type(output["type"])
    output.pop("tls", None)  # describes the test server, and is not a profile setting
    return lambda **overrides: engine_type.open_engine(
        OpenOptions(engine_type.complete_profile(output | overrides), is_read_only=False)
    )


def test_current_date_is_iso_text_and_ends_within_a_day(open_engine):
    with open_engine() as engine, contextlib.closing(engine.connect()) as connection:
        start_time = time.time()
        date, end_time = engine.catalog.get_current_date(connection)
    assert abs(datetime.date.fromisoformat(date) - datetime.date.today()).days <= 1
    assert start_time < end_time <= time.time() + 25 * 3600


@pytest.mark.engines("postgres")
def test_connecting_fails_after_the_lock_is_released(open_engine):
    """A worker thread of a cancelled run must not write while the next run holds the lock."""
    with open_engine() as engine:
        with engine.acquire_lock():
            engine.connect().close()
        with pytest.raises(MkgenError, match="lost the connection"):
            engine.connect()


@pytest.mark.engines("duckdb")
def test_settings_that_reach_stored_digests_match_the_released_version(open_engine):
    settings = {"threads": 1, "MEMORY_LIMIT": "1GB", "Default_Order": "desc"}
    with (
        open_engine(settings=settings) as engine,
        contextlib.closing(engine.connect()) as connection,
    ):
        names = engine.catalog.get_settings(connection).keys()
    assert names == {"memory_limit", "default_order", "timezone", "version"}
