"""Notices Python threads that worked during a window which was recording another thread."""

import sys
import threading
import time
from collections.abc import Callable, Collection
from types import FrameType

from tracelamp.capture.runtime.uncompiled import uncompiled

_LEAST_CPU_NS = 2_000_000
_LEAST_SHARE = 0.05

_this_thread = threading.local()


class CalledWhenDropped:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    @uncompiled
    def __del__(self) -> None:
        self._callback()


def at_thread_exit(callback: Callable[[], None]) -> None:
    """Runs `callback` on the calling thread as it ends, before any join() returns."""
    vars(_this_thread).setdefault("calls", []).append(CalledWhenDropped(callback))


def python_thread(ident: int) -> threading.Thread | None:
    """Unlike threading.current_thread(), it does not make one up for a thread that C started."""
    found: threading.Thread | None = vars(threading)["_active"].get(ident)
    return found


def cpu_ns(native_id: int | None) -> int | None:
    if sys.platform != "linux" or native_id is None:
        return None
    try:
        # Linux's clock id for a thread. pthread_getcpuclockid would crash on one that has just ended.
        return time.clock_gettime_ns((~native_id << 3) | 6)
    except OSError:
        return None


class ThreadWatch:
    def __init__(self, helpers: Collection[str]) -> None:
        self._helpers = helpers
        self._owner = threading.get_native_id()
        self._before: dict[int | None, int] = {}
        self._latest: dict[int | None, tuple[str, int]] = {}
        self.sample()
        self._before = {thread: used for thread, (_, used) in self._latest.items()}
        if threading.getprofile() is None:
            threading.setprofile(self._thread_started)

    def sample(self) -> None:
        for thread in threading.enumerate():
            used = cpu_ns(thread.native_id)
            if used is not None and thread.native_id != self._owner:
                self._latest[thread.native_id] = (thread.name, used)

    def finish(self, window_ns: int) -> list[str]:
        """Describes each thread that did a real share of work."""
        if threading.getprofile() == self._thread_started:
            threading.setprofile(None)
        self.sample()
        least = max(_LEAST_CPU_NS, window_ns * _LEAST_SHARE)
        return [
            f"{name} used {(used - self._before.get(thread, 0)) / 1e6:.0f} ms of CPU"
            for thread, (name, used) in list(self._latest.items())
            if used - self._before.get(thread, 0) >= least
            and not any(helper in name for helper in self._helpers)
        ]

    @uncompiled
    def _thread_started(self, frame: FrameType, event: str, argument: object) -> None:
        sys.setprofile(None)
        thread, name = threading.get_native_id(), threading.current_thread().name
        at_thread_exit(lambda: self._latest.update({thread: (name, time.thread_time_ns())}))
