"""A pool of processes that call our own functions.

Not multiprocessing: fork is unsafe in a threaded notebook, and spawn would run the caller's script again.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from tracelamp.common.runfolder import REQUEST_VARIABLE

_Result = TypeVar("_Result")
_PIPE_BYTES = 1 << 20
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from tracelamp.common.workers import serve; serve()"
_MOST_STARTS_A_THREAD = 4
_CALLS_A_COLLECTION = 16

# One of several processes that read at once, which must not each start more.
is_worker = False


def cores() -> int:
    """How many workers can run at once. 0 where they would gain nothing."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return 0 if is_worker or count < 2 else count


class Workers:
    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> "Future[_Result | None]":
        """None means that the caller should make the call itself: it raised, or the worker failed."""
        return self._threads.submit(self._ask, (function, arguments))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in list(self._processes):
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.kill()
            with suppress(OSError), process:
                pass

    def _ask(self, request: tuple[Callable[..., _Result], tuple[Any, ...]]) -> _Result | None:
        own = vars(self._own)
        try:
            if "process" not in own:
                own["starts"] = own.get("starts", 0) + 1
                if own["starts"] > _MOST_STARTS_A_THREAD:
                    return None
                own["process"] = self._start()
            pickle.dump(request, own["process"].stdin, pickle.HIGHEST_PROTOCOL)
            own["process"].stdin.flush()
            reply: _Result | None = pickle.load(own["process"].stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            own.pop("process", None)
            return None
        return reply

    def _start(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-S", "-c", _SERVE, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=_PIPE_BYTES,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", REQUEST_VARIABLE: ""},
        )
        self._processes.append(process)
        return process


def serve() -> None:
    global is_worker
    is_worker, calls = True, 0
    gc.disable()  # Decoding makes no cycles, and would set off a collection over and over.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*arguments)
        except Exception:
            reply = None
        pickle.dump(reply, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()
        calls += 1
        if calls % _CALLS_A_COLLECTION == 0:
            gc.collect(0)
