"""Install engines, then test them or keep their servers running. Run it from tests/.

python -m support.engines test spark,trino [PYTEST ARGUMENTS]
python -m support.engines serve spark > servers.json
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from support.engines import get_harness, list_engines
from support.engines.isolation import is_isolated, isolate_command

SUITE_DIRECTORY = Path(__file__).resolve().parents[2] / "engines"


def run_suite(engine, pytest_arguments):
    harness = get_harness(engine)
    harness.install_server()
    if "--dbt" in pytest_arguments:
        harness.install_dbt(engine)
    command = [harness.get_python(), "-m", "pytest", "--engines", engine, *pytest_arguments]
    command = isolate_command(command) if harness.is_isolated else command
    return subprocess.run(command, cwd=SUITE_DIRECTORY).returncode


def serve_engine(engine):
    """Print the server's profile output, and the process whose network namespace it is in."""
    harness = get_harness(engine)
    if harness.is_isolated and not is_isolated():
        harness.install_server()
        command = isolate_command(sys.orig_argv)
        os.execvp(command[0], command)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), harness.start_server() as output:
        print(json.dumps({"engine": engine, "pid": os.getpid(), "output": output}), flush=True)
        signal.pause()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["test", "serve"])
    parser.add_argument("engines", help=f"comma-separated subset of {','.join(list_engines())}")
    parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    engines = arguments.engines.split(",")
    if unknown_engines := set(engines) - set(list_engines()):
        parser.error(f"no engine is named {', '.join(sorted(unknown_engines))}")
    if arguments.action == "serve":
        if len(engines) > 1:
            parser.error("serve takes one engine")
        return serve_engine(*engines)
    failed_engines = [name for name in engines if run_suite(name, arguments.pytest_arguments)]
    return f"failed: {', '.join(failed_engines)}" if failed_engines else 0


if __name__ == "__main__":
    sys.exit(main())
