"""Decodes chunks in other processes, since decoding holds the GIL.

Not multiprocessing: fork is unsafe in a threaded notebook, and spawn would run the caller's script again.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from tracelamp.common.runfolder import REQUEST_VARIABLE
from tracelamp.readers.chrome.chunks import Chunk, decode_chunk

_MOST_WORKERS = 8
_PIPE_BYTES = 1 << 20
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from tracelamp.readers.chrome.workers import serve; serve()"


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_WORKERS) if cores > 1 else 0


class Workers:
    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []

    def submit(self, data: bytes, is_first: bool, is_last: bool) -> "Future[Chunk | None]":
        """None means that the caller should decode it: a worker is an optimisation, and may fail."""
        return self._threads.submit(self._ask, (data, is_first, is_last))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.kill()
            with suppress(OSError), process:
                pass

    def _ask(self, request: tuple[bytes, bool, bool]) -> Chunk | None:
        try:
            if not hasattr(self._own, "process"):
                self._own.process = None
                self._own.process = self._start()
            if self._own.process is None:
                return None
            pickle.dump(request, self._own.process.stdin, pickle.HIGHEST_PROTOCOL)
            self._own.process.stdin.flush()
            reply: Chunk | None = pickle.load(self._own.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._own.process = None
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
    gc.disable()  # Decoding makes no cycles.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        try:
            reply = decode_chunk(*request)
        except Exception:
            reply = None  # The caller will meet the same error, if this chunk began at a true boundary.
        pickle.dump(reply, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()
