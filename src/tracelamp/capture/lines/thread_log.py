"""One thread's part of the line log."""

import struct
from array import array
from bisect import bisect_right
from time import perf_counter_ns
from types import FrameType

from tracelamp.capture.runtime.threads import cpu_ns
from tracelamp.common.runfolder import LEAVE_ALL

# The size estimate. A record takes 16 bytes; a gap longer than any plain line of Python is taken to
# hold operators, whose events (with their share of backward) take about this much in a trace file.
_RECORD_BYTES = 16
_OPERATOR_GAP_NS = 4_000
_OPERATOR_GAP_BYTES = 2_000
_GAPS_SAMPLED = 200
_RECENT_ITEMS = 1024


def whole_stack(time_ns: int, places: list[int]) -> list[int]:
    """Records that replace the thread's stack."""
    records = [time_ns] * (2 * len(places) + 2)
    records[1::2] = [LEAVE_ALL, *(-place for place in places)]
    return records


class ThreadLog:
    def __init__(self, native_id: int, ident: int, name: str) -> None:
        self.native_id, self.ident, self.name = native_id, ident, name
        # The tracers extend a list, which is quicker than an array. The watchdog packs it as it grows.
        self.fresh: list[int] = []
        self.records = array("q")
        # Not 0 while only the sampler knows where the thread is.
        self.sampled_since = perf_counter_ns()
        self.last_sample: tuple[int, list[int]] = (0, [])
        self.is_following = False  # The log's stack is the thread's, so that an event can simply be added.
        self.muted_by: FrameType | None = None
        self.is_compiling = False
        self._muted_since = self._muted_ns = self._estimated_to = self._estimate = 0
        self._cpu_before = cpu_ns(native_id)
        self.cpu_ns: int | None = None

    def follow(self, places: list[int]) -> int:
        """Tracing goes on from that stack. Returns the time."""
        self.sampled_since, self.is_following = 0, True
        now = perf_counter_ns()
        self.fresh.extend(whole_stack(now, places))
        return now

    def forget_stack(self) -> None:
        """Nothing is known of the thread since its last record."""
        self.unmute()
        self.fresh.extend(((self.fresh or self.records)[-2], LEAVE_ALL))

    def leave_to_sampler(self) -> None:
        self.is_following, self.sampled_since = False, perf_counter_ns()

    def recent(self, after_ns: int) -> tuple[list[int], list[int]]:
        """The times and tokens of the latest records."""
        items = self.fresh[-_RECENT_ITEMS:]
        times = items[::2]
        first = bisect_right(times, after_ns)
        return times[first:], items[2 * first + 1 :: 2]

    def mute(self, frame: FrameType, *, is_compiling: bool) -> None:
        self.muted_by, self._muted_since, self.is_compiling = frame, perf_counter_ns(), is_compiling
        self.is_following = False

    def unmute(self) -> None:
        self._muted_ns, self.muted_by, self.is_compiling = self.muted_ns(), None, False

    def muted_ns(self) -> int:
        return self._muted_ns + (0 if self.muted_by is None else perf_counter_ns() - self._muted_since)

    def read_cpu_clock(self) -> None:
        used = cpu_ns(self.native_id)
        if used is not None and self._cpu_before is not None:
            self.cpu_ns = used - self._cpu_before

    def pack(self, *, everything: bool = False) -> None:
        fresh = self.fresh[: None if everything else -_RECENT_ITEMS]
        del self.fresh[: len(fresh)]
        self.records.frombytes(struct.pack(f"{len(fresh)}q", *fresh))

    def estimated_bytes(self, *, with_operators: bool) -> int:
        self.pack()
        if not with_operators:
            return (len(self.records) + len(self.fresh)) // 2 * _RECORD_BYTES
        first, last = self._estimated_to, len(self.records) // 2 - 1
        if last > first:
            self._estimate, self._estimated_to = self._estimate + _with_operators(self.records, first), last
        return self._estimate + _with_operators(self.fresh[:], 0)


def _with_operators(records: "array[int] | list[int]", first: int) -> int:
    last = len(records) // 2 - 1
    if last <= first:
        return 0
    sampled = range(first, last, (last - first) // _GAPS_SAMPLED | 1)
    long = sum(records[2 * at + 2] - records[2 * at] > _OPERATOR_GAP_NS for at in sampled)
    return int((last - first) * (_RECORD_BYTES + _OPERATOR_GAP_BYTES * long / len(sampled)))
