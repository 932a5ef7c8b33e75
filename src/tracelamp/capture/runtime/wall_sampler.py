"""Samples the working thread's stack from the job's start to its end."""

import _thread
import threading
import time
from collections.abc import Callable
from functools import partial

from tracelamp.capture.policy.state import Policy
from tracelamp.capture.runtime import snapshots, switch_interval
from tracelamp.capture.runtime.sampled_frames import Place, SampledFrames
from tracelamp.capture.runtime.store import Store
from tracelamp.capture.runtime.threads import cpu_ns
from tracelamp.common.lifecycle import State
from tracelamp.common.runfolder import BEFORE_WORK, BETWEEN_STEPS, CONTENDED, EVAL_MODE, SampledFrame

# A sample holds the job up for about 0.3 ms, most of which is the two threads waking each other.
_SECONDS = 0.04
# A long run has samples to spare, so after this it takes fewer.
_LONG_RUN_NS, _LONG_RUN_SECONDS = 300 * 10**9, 0.1
# Its multiples spread evenly, so the samples keep in step with no loop, and the job's `random` is left alone.
_GOLDEN_RATIO = 0.6180339887
# With less, the job would take the GIL back from our other threads before they had reached `catch_up`.
_SWITCH_SECONDS = 0.00008
_LATE_NS = 10_000_000
_BUSY_SHARE = 0.1
_BUSY_FOR_NS = 10**9
_MOST_THREADS = 32
_NOT_SAMPLED = SampledFrame("[before sampling]", "", 0, "framework", "")

_Snapshot = tuple[list[Place], int, int]  # A stack, its thread and the time.


class WallSampler:
    """A sample weighs the time since the last one, so a call that holds the GIL counts in full as it returns."""

    def __init__(
        self, policy: Policy, store: Store, working_folder: str, model_is_training: Callable[[], bool | None]
    ) -> None:
        self._policy, self._store, self._model_is_training = policy, store, model_is_training
        self._frames, self._others = SampledFrames(working_folder), _OtherThreads()
        self._first_thread, self._source = threading.get_ident(), policy.steps.source
        self._began_ns = self._sampled_ns = self._due_ns = time.perf_counter_ns()
        self._early: list[_Snapshot] = []
        self._last: tuple[list[SampledFrame], int, int] = [_NOT_SAMPLED], BEFORE_WORK, 0
        self._alarm, self._ended = _thread.allocate_lock(), _thread.allocate_lock()
        self._is_started = self._is_stopped = False

    def start(self) -> None:
        if self._is_started or self._is_stopped:
            return
        self._is_started = True
        if time.perf_counter_ns() - self._began_ns > _SECONDS * 1e9:
            self._count_last(time.perf_counter_ns())
        self._alarm.acquire()
        self._ended.acquire()
        try:
            # Not a threading.Thread, which the job would see and perhaps try to join.
            _thread.start_new_thread(self._run, ())
        except RuntimeError as error:
            self._ended.release()
            self._store.note_fault("sampling-stopped", "", error)

    def stop(self, *, in_forked_child: bool = False) -> None:
        was_running, self._is_stopped = self._is_started and not self._is_stopped, True
        if was_running and not in_forked_child:
            self._alarm.release()
            if self._ended.acquire(timeout=1):
                self._count_last(time.perf_counter_ns())
        switch_interval.restore(self)

    def window_opens(self) -> None:
        """A window must see the job's threads take turns as they usually do."""
        switch_interval.restore(self)

    def catch_up(self) -> None:
        """For our other threads, as they wake. After a long call that held the GIL, one of them may get it first."""
        if (
            self._is_started
            and not (self._is_stopped or self._early)
            and time.perf_counter_ns() > self._due_ns + _LATE_NS
        ):
            self._early.append(self._snapshot())

    def _run(self) -> None:
        spread = 0.0
        try:
            while not self._is_stopped:
                spread = (spread + _GOLDEN_RATIO) % 1
                is_long = self._sampled_ns - self._began_ns > _LONG_RUN_NS
                self._due_ns = self._sampled_ns + round(
                    (_LONG_RUN_SECONDS if is_long else _SECONDS) * (0.5 + spread) * 1e9
                )
                seconds = max(self._due_ns - time.perf_counter_ns(), 0) / 1e9
                taken = self._snapshot(partial(self._alarm.acquire, True, seconds))
                own = [] if self._is_stopped else [taken]
                early, self._early = self._early, []
                for snapshot in early + own:
                    self._count(*snapshot)
        except Exception as error:
            self._store.note_fault("sampling-stopped", "", error)
        finally:
            switch_interval.restore(self)
            self._ended.release()

    def _snapshot(self, wait: Callable[[], object] = bool) -> _Snapshot:
        policy = self._policy
        step = policy.steps.open or policy.steps.last
        thread = step.thread if step else self._first_thread
        places = snapshots.places_of(thread, wait) or snapshots.places_of(thread := policy.main_thread)
        return places, thread, time.perf_counter_ns()

    def _count(self, places: list[Place], thread: int, now_ns: int) -> None:
        policy, steps = self._policy, self._policy.steps
        flags = EVAL_MODE * (self._model_is_training() is False)
        if steps.open is None and steps.last is not None:
            flags |= BETWEEN_STEPS
        elif steps.open is None and policy.work_began_ns is None:
            flags |= BEFORE_WORK
        step = steps.finished
        if (
            now_ns > self._due_ns + _LATE_NS
        ):  # The call that held the GIL began somewhere before this was due.
            self._count_last((self._sampled_ns + self._due_ns) // 2)
        # A short interval would make busy threads take turns more often. With none, only we wait for the GIL.
        if self._others.are_busy(thread) or policy.state is State.RECORDING:
            flags |= CONTENDED
            switch_interval.restore(self)
        else:
            switch_interval.shorten(self, _SWITCH_SECONDS)
        if steps.source is not self._source:
            self._source = steps.source
            self._store.samples.restart_steps()
        self._last = list(self._frames.of(places[::-1])), flags, step
        self._count_last(now_ns)

    def _count_last(self, now_ns: int) -> None:
        if now_ns > self._sampled_ns:
            before_ns, self._sampled_ns = self._sampled_ns, now_ns
            self._store.samples.add(*self._last, now_ns - before_ns)


class _OtherThreads:
    def __init__(self) -> None:
        self._used_ns: dict[int | None, int | None] = {}
        self._looked_ns = self._busy_until_ns = 0

    def are_busy(self, working: int) -> bool:
        """Whether the job's other Python threads have lately used a core, or may have."""
        now_ns = time.perf_counter_ns()
        if now_ns < self._busy_until_ns - _BUSY_FOR_NS // 10:
            return True
        # threading.enumerate() takes a lock, which a fork could leave held.
        others = [at for ident, at in list(vars(threading)["_active"].items()) if ident != working]
        before, elapsed_ns, self._looked_ns = self._used_ns, now_ns - self._looked_ns, now_ns
        self._used_ns = {at.native_id: cpu_ns(at.native_id) for at in others[:_MOST_THREADS]}
        used_ns = sum(
            (used or 0) - (before.get(thread) or 0) for thread, used in self._used_ns.items() if used
        )
        is_unknown = len(others) > _MOST_THREADS or (others and cpu_ns(threading.get_native_id()) is None)
        if is_unknown or used_ns > _BUSY_SHARE * elapsed_ns:
            self._busy_until_ns = now_ns + _BUSY_FOR_NS
        return now_ns < self._busy_until_ns
