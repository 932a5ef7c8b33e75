"""The log that the tracers and the sampler fill: a part for each thread."""

import sys
import threading
from array import array
from collections.abc import Collection
from time import perf_counter_ns
from typing import Any

from tracelamp.capture.lines.codes import Codes
from tracelamp.capture.lines.thread_log import ThreadLog
from tracelamp.capture.runtime.threads import CalledWhenDropped, python_thread
from tracelamp.common.runfolder import LEAVE_ALL, LINE_BITS
from tracelamp.common.text import encodable


class LineLog:
    """It belongs to the thread that makes it."""

    def __init__(self, codes: Codes, helper_threads: Collection[str] = ()) -> None:
        self.codes, self._helpers = codes, helper_threads
        self.event_ns = 0  # What one record costs the job, once measured.
        # The lines of the hot loops found so far, and the code that those lines call.
        self.hot_lines: set[int] = set()
        self.called_when_hot: set[int] = set()
        self.owner = ThreadLog(threading.get_native_id(), threading.get_ident(), "")
        self.threads = {self.owner.native_id: self.owner}
        self._packing = threading.Lock()
        self._at_exit = threading.local()  # A thread's clock cannot be read once it has ended.

    def this_thread(self) -> ThreadLog | None:
        """None on a thread that does none of the job's work."""
        thread = self.thread(threading.get_native_id(), threading.get_ident())
        if thread is not None and thread is not self.owner:
            self._at_exit.call = CalledWhenDropped(thread.read_cpu_clock)
        return thread

    def thread(self, native_id: int, ident: int) -> ThreadLog | None:
        if native_id not in self.threads:
            name = getattr(python_thread(ident), "name", "")
            if any(helper in name for helper in self._helpers):
                return None
            self.threads.setdefault(native_id, ThreadLog(native_id, ident, name))
        return self.threads[native_id]

    def without_small_calls(self, places: list[int]) -> list[int]:
        """A hot loop's line gets the time of the functions that it calls, which are too quick to sample."""
        for depth in range(len(places), 0, -1):
            place = places[depth - 1]
            if place in self.hot_lines:
                return places[:depth]
            if place >> LINE_BITS not in self.called_when_hot:
                break
        return places

    def leave_all(self) -> None:
        for thread in list(self.threads.values()):
            thread.unmute()
            thread.leave_to_sampler()
            thread.fresh.extend((perf_counter_ns(), LEAVE_ALL))

    def estimated_bytes(self, *, with_operators: bool) -> int:
        with self._packing:
            return sum(
                thread.estimated_bytes(with_operators=with_operators and thread is self.owner)
                for thread in list(self.threads.values())
            )

    def take(self) -> tuple[bytes, dict[str, Any]]:
        """Empties the log. Returns the records, its own thread's first, and their description."""
        records, threads = array("q"), []
        with self._packing:
            for thread in list(self.threads.values()):
                thread.pack(everything=True)
                own, thread.records = thread.records, array("q")
                records = records + own if records else own
                threads.append(
                    {
                        "id": thread.native_id,
                        "ident": thread.ident,
                        "name": encodable(thread.name),
                        "records": len(own) // 2,
                        "cpu_ns": thread.cpu_ns,
                    }
                )
        described = self.codes.described(set(records[1::2]))
        if sys.byteorder == "big":
            records.byteswap()
        described.update(records=threads[0]["records"], threads=threads[1:], event_ns=self.event_ns)
        return records.tobytes(), described
