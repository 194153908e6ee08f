"""Runs CPU-bound Python functions in forked processes.

A child process returns only results. If it fails, the parent repeats the call and raises the error.
"""

import contextlib
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

CHUNK_SIZE = 8
MIN_SECONDS_PER_PROCESS = 0.05  # below this, a fork costs more than it saves
MAX_PROCESSES = 8


def map_in_chunks[In, Out](
    function: Callable[[Sequence[In]], Out], items: Sequence[In]
) -> list[Out]:
    """Call `function` on each chunk of `items`. Fork once the first chunks predict a speedup."""
    results: list[Out] = []
    started_at, max_processes = time.monotonic(), _get_process_limit()
    for start in range(0, len(items), CHUNK_SIZE):
        if (elapsed := time.monotonic() - started_at) > MIN_SECONDS_PER_PROCESS:
            remaining_seconds = elapsed / max(start, 1) * (len(items) - start)
            if (count := min(max_processes, int(remaining_seconds / MIN_SECONDS_PER_PROCESS))) > 1:
                chunks = [items[start + offset :: count] for offset in range(count)]
                return results + _map_in_parallel(function, chunks)
        results.append(function(items[start : start + CHUNK_SIZE]))
    return results


@contextlib.contextmanager
def prefork_worker[In, Out](
    initialize: Callable[[], object], function: Callable[[In], Out]
) -> Iterator[Callable[[In], Out]]:
    """Run `initialize` in a child. Yield a proxy of `function` whose first call runs there."""
    if _get_process_limit() == 1:
        yield function
        return
    with contextlib.closing(_Worker(function, initialize)) as worker:

        def call_worker(item: In) -> Out:
            worker.send_request(item)
            return worker.get_result(item)

        yield call_worker


def _get_process_limit() -> int:
    # A lock that another thread holds is never released in a child process. If SIGCHLD is ignored,
    # the PID of an exited child may be reused before `_Worker.close` kills it.
    if threading.active_count() > 1 or signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        return 1
    return min(os.cpu_count() or 1, MAX_PROCESSES)


def _map_in_parallel[In, Out](function: Callable[[In], Out], chunks: list[In]) -> list[Out]:
    with contextlib.ExitStack() as stack:
        workers: dict[int, _Worker[int, Out]] = {}
        for index in range(1, len(chunks)):
            workers[index] = _Worker(lambda chunk_index: function(chunks[chunk_index]))
            stack.enter_context(contextlib.closing(workers[index])).send_request(index)
        return [function(chunks[0]), *(worker.get_result(i) for i, worker in workers.items())]


class _Worker[In, Out]:
    """A child process that serves one request. If the parent exits first, the child reads EOF."""

    def __init__(
        self, function: Callable[[In], Out], initialize: Callable[[], object] = lambda: None
    ) -> None:
        (request_reader, request_writer), (result_reader, result_writer) = os.pipe(), os.pipe()
        self._function, self._pid = function, None
        with contextlib.suppress(OSError):  # out of memory or PIDs: `get_result` then reads EOF
            self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(request_writer)
                os.close(result_reader)
                initialize()
                with open(request_reader, "rb") as requests, open(result_writer, "wb") as results:
                    results.write(pickle.dumps(function(pickle.load(requests))))
            finally:
                os._exit(0)
        os.close(request_reader)
        os.close(result_writer)
        self._requests = os.fdopen(request_writer, "wb")
        self._results = os.fdopen(result_reader, "rb")

    def send_request(self, item: In) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(pickle.dumps(item))
            self._requests.flush()

    def get_result(self, item: In) -> Out:
        """Return the child's result for `item`, or compute it here if the child has exited."""
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            result: Out = pickle.load(self._results)
            return result
        return self._function(item)

    def close(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._results.close()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
