"""The entry point: runs a command, and converts its exception to a message and an exit code."""

import gc
import os
import sys
lazy import traceback

from mkgen.cli.commands import HelpRequested, run_command, split_command
from mkgen.cli.options.environment import load_environment
from mkgen.errors import MkgenError, redact_error_message
lazy from mkgen.cli.commands.completion import print_completions

EXIT_STARTUP_ERROR = 2
EXIT_INTERRUPTED = 130


def main() -> None:
    # A plan is many small, long-lived objects: garbage collection would double its load time.
    gc.set_threshold(100_000)
    sys.excepthook = _print_redacted_traceback
    exit_code = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        exit_code = exit_code or 1
    # All resources are closed, and deallocating a large plan is slow.
    os._exit(exit_code)


def run(argv: list[str]) -> int:
    # Valid projects have deeply nested macro calls and long chains of views.
    sys.setrecursionlimit(10_000)
    try:
        load_environment()
        if "_ARGCOMPLETE" in os.environ:
            return print_completions()
        return run_command(*split_command(argv))
    except HelpRequested as request:
        print(request.parser.format_help(), end="")
        return 0
    except BrokenPipeError:
        return 1
    except (MkgenError, OSError) as error:
        message = error if isinstance(error, MkgenError) else redact_error_message(str(error))
        print(f"mkgen: {message}", file=sys.stderr)
        return EXIT_STARTUP_ERROR
    except KeyboardInterrupt:
        print("\nmkgen: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
    except SystemExit as system_exit:
        return int(system_exit.code or 0)


def _print_redacted_traceback(_: type[BaseException], error: BaseException, __: object) -> None:
    sys.stderr.write(redact_error_message("".join(traceback.format_exception(error))))
