"""Time a shell command. Prints seconds, peak bytes and exit status; its output goes to stderr.

This is a separate, small process because a child's peak RSS starts at its parent's.
"""

import os
import sys
import time

started_at = time.perf_counter()
pid = os.posix_spawn(
    "/bin/sh", ["sh", "-c", sys.argv[1]], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)]
)
_, status, usage = os.wait4(pid, 0)
seconds = time.perf_counter() - started_at
maxrss_unit_bytes = 1 if sys.platform == "darwin" else 1024
print(seconds, usage.ru_maxrss * maxrss_unit_bytes, os.waitstatus_to_exitcode(status))
