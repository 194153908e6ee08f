"""The server side of the recipe protocol. The client is `RECIPE`, which uses shell builtins only.

They communicate through FIFOs in a private directory. A recipe acquires the mutex `turn`, reads a
slot number from `slots`, writes that number and its step to `requests`, and reads its exit status
from the slot's FIFO. Only the executor keeps the FIFOs open for writing, so if it dies, every
blocked read returns EOF.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
lazy import shutil
lazy import tempfile
lazy from concurrent.futures import ThreadPoolExecutor

FIFO_DIRECTORY_VARIABLE = "MKGEN_RUN"
MAX_SLOTS = 64
RECIPE = (
    'get() { exec 8<>"$MKGEN_RUN/$1" 9<"$MKGEN_RUN/$1" 8>&- && read got <&9 || exit 70; }; '
    'put() { echo "$2" 1<>"$MKGEN_RUN/$1"; }; '
    'step() { get turn; get slots; slot=$got; put turn ""; put requests "$slot $1"; '
    "get $slot; put slots $slot; exit $got; }; step"
)


@contextlib.contextmanager
def serve_recipes(run_step: Callable[[str], bool], slot_count: int) -> Iterator[str]:
    """Call `run_step` for up to `slot_count` recipes at a time. Yield the FIFO directory."""
    directory = tempfile.mkdtemp(prefix="mkgen-")
    slots = [str(n) for n in range(min(slot_count, MAX_SLOTS))]
    descriptors = {}
    for name in ("turn", "slots", "requests", *slots):
        os.mkfifo(f"{directory}/{name}", 0o600)
        descriptors[name] = os.open(f"{directory}/{name}", os.O_RDWR)
    os.write(descriptors["turn"], b"\n")
    os.write(descriptors["slots"], "".join(f"{n}\n" for n in slots).encode())
    errors: list[BaseException] = []

    def handle_request(slot: str, step: str) -> None:
        has_succeeded = False
        try:
            has_succeeded = run_step(step)
        except BaseException as error:
            errors.append(error)
        os.write(descriptors[slot], b"0\n" if has_succeeded else b"1\n")

    def read_requests() -> None:
        with open(descriptors["requests"], closefd=False) as requests:
            while line := requests.readline().strip():
                workers.submit(handle_request, *line.split(" ", 1))

    workers = ThreadPoolExecutor(len(slots), "Thread")
    listener = threading.Thread(target=read_requests, daemon=True)
    listener.start()
    try:
        yield directory
    finally:
        os.write(descriptors["requests"], b"\n")
        listener.join()
        shutil.rmtree(directory, ignore_errors=True)
        workers.shutdown(cancel_futures=True)
        for descriptor in descriptors.values():
            os.close(descriptor)
    if errors:
        raise errors[0]
