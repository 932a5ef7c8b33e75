"""The memory in use as each step ends, read as often as is cheap."""

import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns

from tracelamp.capture.policy.orders import LogStep
from tracelamp.capture.runtime.processor import private_bytes
from tracelamp.capture.runtime.steplog import append_after
from tracelamp.common.runfolder import MEMORY_RECORD

# After each this many readings they are twice as many steps apart. A week of 10 ms steps takes about 2 MB.
READINGS_A_LEVEL = 4096
_FIRST_ALLOWANCE_NS = 2_000_000
_TIMES_ITS_COST = 500
_RISES_COMPARED = 5
_LEAST_RISE, _LEAST_GROWTH = 64 << 10, 2 << 20


class MemoryLog:
    def __init__(self) -> None:
        self._flushing = threading.Lock()
        self.restart()

    def restart(self) -> None:
        with self._flushing:
            self._unwritten = bytearray()
            self._made = self._written = self._next_step = self.next_ns = 0
            self._last_cost_ns = 0
            self._level: int | None = None
            self._rises: deque[int] = deque(maxlen=_RISES_COMPARED)

    def add(self, step: LogStep, on_the_device: Callable[[], tuple[int, int] | None]) -> bool:
        """Whether memory has been growing. Not to be called before `next_ns`."""
        if step.number < self._next_step:
            return False
        began_ns = perf_counter_ns()
        host, (allocated, reserved) = private_bytes(), on_the_device() or (-1, -1)
        self._unwritten += MEMORY_RECORD.pack(step.number, host, allocated, reserved, step.recorded)
        self._made += 1
        self._next_step = step.number + (1 << self._made // READINGS_A_LEVEL)
        unspent_ns = max(self.next_ns, began_ns - _FIRST_ALLOWANCE_NS * _TIMES_ITS_COST)
        # One slow reading is the scheduler's doing, and must not cost the log its next seconds.
        before_ns, self._last_cost_ns = self._last_cost_ns, perf_counter_ns() - began_ns
        self.next_ns = unspent_ns + min(before_ns, self._last_cost_ns) * _TIMES_ITS_COST
        grows = self._grows(None if step.recorded else allocated if allocated >= 0 else host)
        if self._rises and self._rises[-1] >= _LEAST_GROWTH:  # The job may have only a few steps left.
            self.next_ns = min(self.next_ns, began_ns)
        return grows

    def flush(self, path: Path) -> None:
        with self._flushing:
            if data := bytes(self._unwritten):
                append_after(path, self._written, data)
                self._written += len(data)
                del self._unwritten[: len(data)]

    def _grows(self, level: int | None) -> bool:
        before, self._level, rises = self._level, level, self._rises
        if before is None or level is None:  # A window takes memory of its own.
            rises.clear()
            return False
        rises.append(level - before)
        return (
            sum(rises) >= _LEAST_GROWTH and sum(rise >= _LEAST_RISE for rise in rises) >= _RISES_COMPARED - 1
        )
