"""`mkgen why NAME` reports a `refresh_mode` that the engine cannot apply."""

import pytest


@pytest.mark.engines("postgres", "trino")
def test_why_reports_that_the_engine_cannot_refresh(shop, engine):
    shop.write_model("one", "select 1 as n", meta={"mkgen": {"refresh_mode": "incremental"}})
    output = shop.run_command("mkgen why one").output
    assert f"{engine} does not support a refresh; `refresh_mode: incremental` has no" in output
