"""Polling for a state change in another process."""

import time

POLL_INTERVAL_SECONDS = 0.02


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is false after {timeout_seconds} s"
        time.sleep(POLL_INTERVAL_SECONDS)
