"""A pool of processes for reading, on execnet.

multiprocessing will not do: fork is unsafe in a threaded notebook, and spawn would run the caller's script again.
loky avoids both, but its two tracker processes add a sixth to the memory of a large read.
"""

import gc
import os
import pickle
import shlex
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from tracelamp.common.errors import InputError

if TYPE_CHECKING:
    from execnet import Channel

_Result = TypeVar("_Result")
_BOOTSTRAP = (
    "import sys; sys.path[:] = channel.receive(); from tracelamp.workers import serve; serve(channel)"
)
# The workers already fill the cores, and each further thread would hold memory of its own.
_ENVIRONMENT = ("OPENBLAS_NUM_THREADS=1", "MALLOC_ARENA_MAX=1")
_SECONDS_TO_EXIT = 0.01

# One of several processes that read at once, which must not each start more.
is_worker = False


class WorkerKilledError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "the process that was reading it was killed, most likely for lack of memory. "
            "Free some memory and read it again, or record fewer steps."
        )


def cores() -> int:
    """How many workers can run at once. 0 where they would gain nothing."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return 0 if is_worker or count < 2 else count


class Workers:
    """A worker makes one call at a time, so its death fails that call and no other."""

    def __init__(self, count: int) -> None:
        import execnet

        self._group = execnet.Group()
        self._threads = ThreadPoolExecutor(count)
        self._channels: dict[int, Channel] = {}  # By the thread that feeds the worker.

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> "Future[_Result]":
        """The future raises WorkerKilledError if its worker died."""
        return self._threads.submit(self._call, function, *arguments)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for _ in range(2):  # A thread may still be starting its worker during the first pass.
            self._group.terminate(_SECONDS_TO_EXIT)
            self._threads.shutdown()

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        thread = threading.get_ident()
        try:
            channel = self._channels[thread] = self._channels.get(thread) or self._start()
            channel.send(pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL))
            reply: tuple[_Result, str] = pickle.loads(channel.receive())
        except (EOFError, OSError) as error:
            self._channels.pop(thread, None)
            raise WorkerKilledError from error
        result, failure = reply
        if failure:
            raise RuntimeError(f"a worker failed: {failure}")
        return result

    def _start(self) -> "Channel":
        import execnet

        spec = execnet.XSpec("popen//execmodel=main_thread_only")
        spec.id = os.urandom(8).hex()
        spec.python = shlex.join(
            ["env", *_ENVIRONMENT, sys.executable, "-S"]
        )  # Without site, a recorded job's readers are not recorded.
        channel = self._group.makegateway(spec).remote_exec(_BOOTSTRAP)
        channel.send(list(map(str, sys.path)))
        return channel


def serve(channel: "Channel") -> None:
    global is_worker
    is_worker = True
    gc.set_threshold(1_000_000)  # Decoding makes no cycles, and would set off a collection over and over.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to answer.
    for request in channel:
        function, arguments = pickle.loads(request)
        del request
        try:
            reply = function(*arguments), ""
        except Exception:
            reply = None, traceback.format_exc()
        channel.send(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
