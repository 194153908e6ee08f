"""Cancels a run within a second after SIGINT, SIGTERM, SIGHUP or the exit of make."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

GRACE_SECONDS = 0.8
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_cancel_callbacks: list[Callable[[], None]] = []


def handle_signals() -> None:
    """Make each of `SIGNALS` that is not ignored raise `KeyboardInterrupt` in the main thread."""
    for signal_number in SIGNALS:
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, _begin_cancellation)


@contextlib.contextmanager
def call_on_cancel(callback: Callable[[], None]) -> Iterator[None]:
    """After a signal in the block, call `callback` repeatedly: a new statement may start."""
    _cancel_callbacks.append(callback)
    try:
        yield
    finally:
        _cancel_callbacks.remove(callback)


def exit_with_parent(parent_pid: int) -> None:
    """Send SIGTERM to this process when it is no longer a child of `parent_pid`."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=poll_parent, daemon=True).start()


def _begin_cancellation(signal_number: int, _frame: object) -> None:
    for ignored_signal in SIGNALS:
        signal.signal(ignored_signal, signal.SIG_IGN)
    threading.Thread(target=_cancel_then_exit, args=[signal_number], daemon=True).start()
    raise KeyboardInterrupt


def _cancel_then_exit(signal_number: int) -> None:
    """Exiting without cleanup is safe: the database retains only committed transactions."""
    deadline = time.monotonic() + GRACE_SECONDS
    while time.monotonic() < deadline:
        for callback in list(_cancel_callbacks):
            callback()
        time.sleep(0.03)
    os._exit(128 + signal_number)
