"""Estimates the size of a collector's buffer from the growth of the C heap, as neither Kineto nor XLA will say it."""

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

# Per second of CPU time. A loop of tiny operators fills 110 to 280 MB, and a narrow transformer's training 45.
_FASTEST_BYTES = 400e6
_USUAL_BYTES = 100e6
_PROBE_BYTES = 1 << 16
# Reading a fragmented heap takes milliseconds, so the readings are spaced to cost this share at most.
_MOST_COST = 0.02


class _Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()
    )


@functools.cache
def _heap_reader() -> Callable[[], int] | None:
    """Gives the bytes in use, less the large blocks that are mapped by themselves. It needs glibc 2.33's malloc."""
    try:
        libc = ctypes.PyDLL(None)  # It keeps the GIL, which a busy job would be slow to give back.
        mallinfo, malloc, free = libc["mallinfo2"], libc["malloc"], libc["free"]
    except (OSError, AttributeError, TypeError):
        return None
    mallinfo.restype, malloc.restype, free.argtypes = _Mallinfo, ctypes.c_void_p, [ctypes.c_void_p]
    # Under another allocator, such as jemalloc, glibc's figures never move.
    before, block = mallinfo().uordblks, malloc(_PROBE_BYTES)
    has_moved = mallinfo().uordblks != before
    free(block)
    return (lambda: int(mallinfo().uordblks)) if has_moved else None


class _Reading(NamedTuple):
    heap_bytes: int
    cpu_seconds: float
    wall_seconds: float


class HeapGrowth:
    """The job allocates too, but a tensor comes and goes at once, while a buffer grows by a little each time.

    So a change counts only up to what a collector could have added since the last reading.
    """

    def __init__(self) -> None:
        self._bytes = self._above_lowest = self._next_at = 0.0
        self._last: _Reading | None = None
        self._lock = threading.Lock()

    def bytes_while(self, is_counting: bool) -> int:
        """The growth so far, over the times between calls that were counting. From any thread."""
        if not is_counting:
            self._last = None
        elif time.perf_counter() >= self._next_at and self._lock.acquire(False):
            try:
                self._add_reading()
            finally:
                self._lock.release()
        return round(self._bytes)

    def _add_reading(self) -> None:
        read, last, began = _heap_reader(), self._last, time.thread_time()
        self._last = now = _Reading(read() if read else 0, time.process_time(), time.perf_counter())
        self._next_at = now.wall_seconds + (time.thread_time() - began) / _MOST_COST
        if last is not None:
            seconds = min(now.cpu_seconds - last.cpu_seconds, now.wall_seconds - last.wall_seconds)
            grown = now.heap_bytes - last.heap_bytes if read else seconds * _USUAL_BYTES
            most = seconds * _FASTEST_BYTES
            # Tensors are freed faster than they are made, so without this bound the capped changes would add up.
            self._above_lowest = max(self._above_lowest + grown, 0)
            self._bytes = min(max(self._bytes + max(-most, min(grown, most)), 0), self._above_lowest)
