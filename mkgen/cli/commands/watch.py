"""Build now, and again whenever an input changes. Ctrl-C stops it."""

import os
import subprocess
import sys
import time
from argparse import SUPPRESS

from mkgen.cli.options.flags import create_parser, enter_project_with_selection
from mkgen.cli.output import print_output
from mkgen.runner.watch import InputWatcher
from mkgen.util.cancellation import exit_with_parent, handle_signals
from mkgen.util.text_tables import escape_control_characters, format_name_list
lazy from mkgen.runner.schedulers import Scheduler
lazy from mkgen.runner.supervisor import supervise_run

EXAMPLES = "make watch\nmkgen watch --select +mart_transactions"


def main(command: str, argv: list[str]) -> int:
    parser = create_parser(command, __doc__, EXAMPLES, has_selection=True)
    parser.add_argument("--watcher-pid", type=int, help=SUPPRESS)  # build once, for that process
    args = parser.parse_arguments(argv)
    start_directory = os.getcwd()
    request = enter_project_with_selection(args)._replace(quiet=args.quiet)
    handle_signals()
    if args.watcher_pid:
        exit_with_parent(args.watcher_pid)
        return int(not supervise_run(request, Scheduler(flags="k", jobs=0)))
    if "MAKELEVEL" in os.environ or "MKGEN_GOALS" in os.environ:
        exit_with_parent(os.getppid())
    watcher = InputWatcher(request.options)
    while True:
        watcher.record_baseline()
        _run_build_process(argv, start_directory)
        watcher.update_baseline()
        print("mkgen: watching for changes; Ctrl-C stops", flush=True)
        names = format_name_list(watcher.wait_for_changes())
        print_output(f"\n{time.strftime('%X')} {escape_control_characters(names)} changed")


def _run_build_process(argv: list[str], directory: str) -> None:
    """The exit of a subprocess releases the database and the modules that Python models import."""
    command = [sys.executable, "-P", "-m", "mkgen", "watch", f"--watcher-pid={os.getpid()}"]
    with subprocess.Popen([*command, *argv], cwd=directory) as process:
        try:
            process.wait()
        finally:
            process.terminate()
            process.wait()
