"""A window's pauses. Each is recorded, for the reader to mask; collectors that can, also switch off."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from tracelamp.capture.policy.activities import NOTHING, TIMED, Activities
from tracelamp.capture.runtime.backend import Backend
from tracelamp.common.runfolder import ACTIVITIES, PauseRecord


class Pauses:
    def __init__(
        self, records: list[PauseRecord], containing: Callable[[Backend, str], AbstractContextManager[None]]
    ) -> None:
        self.suspended_since_ns: int | None = None  # While nothing that takes time is recorded.
        self.methods: dict[str, None] = {}  # How each pause that was asked for was carried out.
        self._suspended_ns = 0
        self._records, self._containing = records, containing
        self._open: dict[str, PauseRecord] = {}
        self._off: dict[str, Activities] = {}

    def suspended_ns(self) -> int:
        since = self.suspended_since_ns
        return self._suspended_ns + (0 if since is None else time.perf_counter_ns() - since)

    @property
    def has_switched(self) -> bool:
        return any(self._off.values())

    def is_at(self, wanted: Activities) -> bool:
        return self._open.keys() == wanted

    def follow(
        self,
        backends: list[Backend],
        wanted: Activities,
        asked: Activities,
        *,
        is_safe: bool,
        may_switch: bool,
    ) -> None:
        """`is_safe` means a safe point on the window's thread. What is switched off stays paused until one."""
        changing = wanted ^ self._open.keys()
        for backend in backends:
            if is_safe and backend.activities & changing:
                with self._containing(backend, "finish its work"):
                    backend.finish_dispatched_work()
        self._begin(wanted, asked, time.perf_counter_ns())
        # Backends switch off in the order in which they stop, and on in the order in which they start.
        for backend in reversed(backends) if wanted & changing else backends:
            if is_safe and may_switch:
                with self._containing(backend, "pause"):
                    self._off[backend.name] = backend.switch_off(wanted & backend.activities)
            for activity in sorted(asked & backend.activities):
                self._note_method(backend.name, activity)
        if all(off <= wanted for off in self._off.values()):  # All resume together.
            self._end(wanted, time.perf_counter_ns())

    def add_earlier(self, start_ns: int, end_ns: int) -> None:
        self._records += [PauseRecord(activity, start_ns, end_ns, True) for activity in ACTIVITIES]
        self._suspended_ns += end_ns - start_ns
        self.methods["the window opened as the pause ended"] = None

    def finish(self, end_ns: int) -> None:
        self._end(NOTHING, end_ns)

    def _note_method(self, backend: str, activity: str) -> None:
        masked, switched = f"{backend}'s {activity} masked", f"{backend}'s {activity} switched off"
        is_off = activity in self._off.get(backend, NOTHING)
        if is_off:  # It was masked only until its thread came to a safe point.
            self.methods.pop(masked, None)
        self.methods[switched if is_off else masked] = None

    def _begin(self, activities: Activities, asked: Activities, now_ns: int) -> None:
        for activity in sorted(activities - self._open.keys()):
            self._open[activity] = PauseRecord(activity, now_ns, now_ns, activity in asked)
        if self.suspended_since_ns is None and self._open.keys() >= TIMED:
            self.suspended_since_ns = now_ns

    def _end(self, still_paused: Activities, now_ns: int) -> None:
        for activity in sorted(self._open.keys() - still_paused):
            record = self._open.pop(activity)
            record.end_ns = max(now_ns, record.start_ns)
            self._records.append(record)
        if self.suspended_since_ns is not None and not self._open.keys() >= TIMED:
            self._suspended_ns, self.suspended_since_ns = self.suspended_ns(), None
