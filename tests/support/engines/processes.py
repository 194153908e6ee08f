"""Installs servers under .cache/, and runs them on free loopback ports."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

CACHE_DIRECTORY = (Path(__file__).resolve().parents[3] / ".cache").resolve()
HOST = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 240


def install_package(package, variable):
    """Return the path in the environment `variable`, or install the conda-forge `package`."""
    if home := os.environ.get(variable):
        return Path(home)
    home = CACHE_DIRECTORY / package.partition("=")[0]
    if not (home / "complete").exists():
        if not shutil.which("micromamba"):
            raise SystemExit(
                f"{package} is not installed, and installing it requires micromamba.\n"
                f"Install micromamba, or set {variable} to an existing installation."
            )
        shutil.rmtree(home, ignore_errors=True)
        command = ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", package]
        subprocess.run(command, check=True, stdout=sys.stderr)
        (home / "complete").touch()
    return home


def install_virtualenv(name, *requirements, python=sys.executable):
    """Return the directory of a virtual environment that has `requirements`."""
    home = CACHE_DIRECTORY / name
    record, expected = home / "installed-by.txt", repr(requirements)
    if not record.exists() or record.read_text() != expected:
        print(f"installing {name} in {home}", file=sys.stderr)
        subprocess.run([python, "-m", "venv", "--clear", home], check=True)
        command = [home / "bin/python", "-m", "pip", "install", "--quiet", *requirements]
        subprocess.run(command, check=True, stdout=sys.stderr)
        record.write_text(expected)
    return home


def find_free_port():
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def run_process(command, log, stop_signal, **options):
    with open(log, "w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        process.send_signal(stop_signal)
        process.wait()


def wait_for_startup(is_ready, process, log):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"the server did not start:\n{log.read_text()[-3000:]}")
        time.sleep(0.2)
