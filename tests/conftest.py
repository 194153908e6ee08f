import os
from unittest import mock

import pytest
from support.project import TempProject


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_key(tmp_path_factory):
    """Keep the tests' cache key out of the developer's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def restore_environment():
    """A command that runs in this process copies dbt's variables into `os.environ`."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def shop(tmp_path):
    """An empty project whose default materialization is `table`."""
    return TempProject(tmp_path)
