"""`./dev engines NAMES` runs each test on each engine. Plain pytest runs them on DuckDB."""

import contextlib
import json
from pathlib import Path

import pytest
from support.engine_project import EngineProject
from support.engines import get_harness, list_engines
from support.engines.isolation import is_isolated


def pytest_addoption(parser):
    engines = ",".join(list_engines())
    parser.addoption("--engines", default="duckdb", help=f"comma-separated subset of {engines}")
    parser.addoption("--dbt", action="store_true", help="compare tables with dbt's adapter")
    parser.addoption("--servers", help="file with the output of `support.engines serve`")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "engines(*engines): the test applies only to these, and their variants NAME_*"
    )
    config.addinivalue_line("markers", "smoke: CI runs it on the engines whose suite is slow")


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        selected_engines = metafunc.config.getoption("--engines", "duckdb").split(",")
        if unknown_engines := set(selected_engines) - set(list_engines()):
            raise pytest.UsageError(f"no engine is named {', '.join(sorted(unknown_engines))}")
        if mark := metafunc.definition.get_closest_marker("engines"):
            selected_engines = [
                name for name in selected_engines if {name, name.partition("_")[0]} & set(mark.args)
            ]
        metafunc.parametrize("engine", selected_engines)


@pytest.fixture(scope="session")
def get_profile_output(request):
    """A function that returns an engine's profile output, and starts its server on first use."""
    file = request.config.getoption("--servers", None)
    lines = Path(file).read_text().splitlines() if file else []
    outputs = {server["engine"]: server["output"] for server in map(json.loads, lines)}
    with contextlib.ExitStack() as stack:

        def get_output(engine):
            harness = get_harness(engine)
            if harness.is_isolated and not is_isolated():
                pytest.exit(f"{engine} must have no network; use `./dev engines {engine}`")
            if engine not in outputs:
                outputs[engine] = stack.enter_context(harness.start_server())
            return outputs[engine]

        yield get_output


@pytest.fixture
def shop(engine, get_profile_output, tmp_path, request):
    """An empty project with its own schema on the engine."""
    harness = get_harness(engine)
    for prefix, reason in harness.unsupported_tests.items():
        if request.node.name.replace(f"[{engine}-", "[").startswith(prefix):
            pytest.skip(reason)
    return EngineProject(tmp_path, get_profile_output(engine), harness)
