"""The last line of a run."""

import pytest


@pytest.mark.parametrize(("count", "expected"), [(1, "1 test passed"), (2, "2 tests passed")])
def test_summary_agrees_with_the_number_of_tests(shop, count, expected):
    shop.write_files({f"tests/check_{index}.sql": "select 1 limit 0" for index in range(count)})

    assert f"mkgen: {expected} in " in shop.run_make().output
