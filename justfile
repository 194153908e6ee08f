# The developer's tasks. `./dev TASK` installs what a task needs and then runs it from here.

set positional-arguments

[private]
list:
    @just --list --unsorted

# Build a copy of the example: a full build, a no-op run, then a partial rebuild
demo:
    #!/bin/sh
    set -eu
    print_heading() { printf '\n# %s\n' "$1"; }
    run_command() { printf '$ %s\n' "$1"; sh -c "$1"; }
    rm -rf .cache/demo
    mkdir -p .cache
    cp -R example_project .cache/demo
    cd .cache/demo
    # Remove the outputs of any earlier build in example_project/.
    rm -rf target ./*.duckdb* dashboard.html raw/2026-11.csv

    print_heading "A full build of a bakery's books. One test warns on purpose."
    run_command 'mkgen > Makefile'
    run_command 'make -j8'
    print_heading "Again: nothing has changed, so nothing runs."
    run_command 'make -j8'
    print_heading "November's bank export arrives."
    run_command 'cp incoming/2026-11.csv raw/'
    run_command 'make -j8'
    print_heading "The merchant models were skipped. So were the tax models: the closed quarters are unchanged."
    print_heading "A rule in local.mk renders a dashboard from the marts, only when their data has changed."
    run_command 'make dashboard.html'
    print_heading "Open .cache/demo/dashboard.html. To continue: . .venv/bin/activate; cd .cache/demo; make help"

# Run the tests; arguments go to pytest
test *arguments:
    pytest -n 2 --dist worksteal "$@"

# Run the engine suite on real servers, which it installs and starts
engines names="duckdb,postgres,trino" *arguments:
    shift; cd tests && python -m support.engines test {{ quote(names) }} --durations 10 "$@"

# Check style, formatting and types
lint:
    ruff check .
    ruff format --check .
    mypy --strict mkgen

# Format the code, and apply ruff's automatic fixes
format:
    ruff check --fix-only .
    ruff format .

# Time mkgen against dbt, SQLMesh and bare DuckDB; see `./dev bench --help`
bench *arguments:
    @python -m bench "$@"

# Compare mkgen with dbt's adapter on engines of the suite
bench-engines *arguments:
    @python -m bench.engines "$@"

# Run the tests that need dbt 1.12 itself, which it installs on Python 3.14
reference:
    DO_NOT_TRACK=1 MKGEN_TEST_DBT="$(python -m bench.peers dbt1)/bin/dbt" pytest -n 2 tests/e2e/test_artifacts.py

# Run black-box checks, given as files or directories
checks +paths:
    PYTHONDONTWRITEBYTECODE=1 pytest -n 2 --dist worksteal -p no:cacheprovider "$@"

# Run the black-box checks in DIRECTORY, and compare its projects with dbt 1.12's builds
acceptance directory="../shared/acceptance": (checks directory)
    #!/bin/sh
    set -eu
    export DO_NOT_TRACK=1 PYTHONDONTWRITEBYTECODE=1
    dbt="$(python -m bench.peers dbt1)/bin/dbt"
    python "$1/compare_with_dbt.py" "$1"/projects/* --dbt "$dbt"
    python "$1/compare_with_dbt.py" "$1"/projects/* --dbt "$dbt" --take-over
