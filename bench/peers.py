"""Install each peer in a separate environment. `python -m bench.peers NAME` prints its path."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CACHE_DIRECTORY = REPOSITORY / ".cache"
PEER_PYTHON = "python3.14"  # dbt 1.12 cannot be imported on 3.15
DBT1_PINS = ["dbt-core==1.12.0", "dbt-core-experimental-parser==2.0.0a4"]
PIP_ARGUMENTS = {
    "dbt1": [*DBT1_PINS, "dbt-duckdb", "dbt-postgres", "dbt-trino", "pandas", "pyarrow"],
    "dbt2": ["--pre", "--only-binary", ":all:", "dbt-core==2.0.0a4"],
    "sqlmesh": ["sqlmesh[dbt]", *DBT1_PINS, "dbt-duckdb"],
}


class ToolUnavailableError(Exception):
    """A peer that cannot be installed or started on this machine."""


def install_environment(name: str) -> Path:
    """Return the directory in BENCH_<NAME>, or else one under .cache/, installed on first use."""
    if override := os.environ.get(f"BENCH_{name.upper()}"):
        if not Path(override).is_dir():
            raise ToolUnavailableError(
                f"BENCH_{name.upper()} must be a directory, got '{override}'"
            )
        return Path(override).resolve()
    directory = CACHE_DIRECTORY / name
    commands = _list_install_commands(name, directory)
    record_path = directory / "installed-by.txt"
    if not record_path.exists() or record_path.read_text() != repr(commands):
        print(f"installing {name} in {directory}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        for command in commands:
            read_output(command)
        record_path.write_text(repr(commands))
    return directory


def _list_install_commands(name: str, directory: Path) -> list[list[str]]:
    if name in PIP_ARGUMENTS:
        return [
            [PEER_PYTHON, "-m", "venv", str(directory)],
            [f"{directory}/bin/python", "-m", "pip", "install", "--quiet", *PIP_ARGUMENTS[name]],
        ]
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if conda is None:
        raise ToolUnavailableError(
            f"{name} comes from conda-forge, which needs micromamba, mamba or conda"
        )
    return [[conda, "create", "-y", "-q", "-p", str(directory), "-c", "conda-forge", name]]


def read_output(command: list[str]) -> str:
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError as error:
        raise ToolUnavailableError(f"{command[0]}: {error.strerror}") from None
    if process.returncode:
        last_lines = (process.stdout + process.stderr).strip().splitlines()[-3:]
        raise ToolUnavailableError(f"`{' '.join(command)}` failed: {' '.join(last_lines)}")
    return process.stdout.strip()


def format_versions(prefix: Path, *packages: str) -> str:
    script = (
        "import sys, importlib.metadata as m;"
        "print(', '.join(f'{name} {m.version(name)}' for name in sys.argv[1:]))"
    )
    return read_output([f"{prefix}/bin/python", "-c", script, *packages])


def byte_compile(prefix: Path, *directories: Path) -> None:
    """The status is ignored: some packages ship templates that end in .py and do not compile."""
    command = [prefix / "bin/python", "-m", "compileall", "-qq", prefix / "lib", *directories]
    subprocess.run(command, check=False)


if __name__ == "__main__":
    try:
        print(install_environment(sys.argv[1]))
    except ToolUnavailableError as error:
        sys.exit(str(error))
