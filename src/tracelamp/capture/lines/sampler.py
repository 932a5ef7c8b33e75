"""Samples the threads that are not traced: those in a hot loop, and those that the tracer cannot reach."""

import _thread
import threading
import time
from types import FrameType

from tracelamp.capture.lines.codes import Watch
from tracelamp.capture.lines.log import LineLog
from tracelamp.capture.lines.thread_log import ThreadLog, whole_stack
from tracelamp.capture.runtime import snapshots, switch_interval
from tracelamp.common.debug import log_fault
from tracelamp.common.runfolder import SAMPLED

_HOT_SECONDS, _OTHERS_SECONDS = 0.002, 0.01
_SWITCH_SECONDS = 0.0003


class Sampler:
    def __init__(self, log: LineLog, *, hot_lines_are_shared: bool) -> None:
        """If they are shared, a thread in a hot loop switches its lines' events off for all threads."""
        self._log, self._hot_lines_are_shared = log, hot_lines_are_shared
        self._hot: set[ThreadLog] = set()
        self._alarm = _thread.allocate_lock()
        self._is_running = self._is_stopped = self._watches_others = False

    def watch_other_threads(self) -> None:
        if threading.active_count() > 1:
            self._watches_others = True
            self._wake()

    def loop_began(self, thread: ThreadLog, places: list[int], *, is_one_line: bool) -> None:
        thread.leave_to_sampler()
        now = thread.sampled_since
        thread.last_sample = (now, places)
        thread.fresh.extend([*whole_stack(now, places), now, SAMPLED])
        self._hot.add(thread)
        if is_one_line:
            return
        # For another thread's loop, a shorter interval would hide how long it keeps this one from the GIL.
        if thread is self._log.owner:
            switch_interval.shorten(self, _SWITCH_SECONDS)
        self._wake()

    def loop_ended(self, thread: ThreadLog) -> None:
        self._hot.discard(thread)
        if thread is self._log.owner:
            switch_interval.restore(self)

    def stop(self) -> None:
        self._is_stopped = True
        self.loop_ended(self._log.owner)
        self._wake()

    def _wake(self) -> None:
        try:
            if not self._is_running and not self._is_stopped:
                self._is_running = True
                # Not a threading.Thread, which the job would see and perhaps try to join.
                _thread.start_new_thread(self._run, ())
            self._alarm.release()
        except RuntimeError:  # It is awake already, or the interpreter is shutting down.
            pass

    def _run(self) -> None:
        try:
            while not self._is_stopped:
                if not self._hot:
                    self._alarm.acquire(True, _OTHERS_SECONDS if self._watches_others else -1)
                if self._hot:
                    time.sleep(_HOT_SECONDS)
                self._sample_all()
        except Exception:
            log_fault("the sampler failed")

    def _sample_all(self) -> None:
        log = self._log
        if self._watches_others:
            self._watches_others = self._find_unreached_threads()
        shared = self._hot_lines_are_shared and bool(self._hot)
        chosen = [(at, at.sampled_since) for at in list(log.threads.values()) if at.sampled_since or shared]
        hot = self._hot.copy()
        for thread, since in (pair for pair in chosen if pair[0] in hot):
            self._sample(thread, since, snapshots.copy_of(thread.ident, log.codes.modules.code))
        if others := [pair for pair in chosen if pair[0] not in hot]:
            frames = snapshots.frames_of([thread.ident for thread, _ in others])
            for (thread, since), frame in zip(others, frames, strict=True):
                self._sample(thread, since, frame)

    def _find_unreached_threads(self) -> bool:
        """Whether there are any."""
        threads = (
            self._log.thread(at.native_id, at.ident)
            for at in threading.enumerate()
            if at.native_id and at.ident
        )
        return any(at.sampled_since and at not in self._hot for at in list(filter(None, threads)))

    def _sample(self, thread: ThreadLog, since: int, frame: FrameType | None) -> None:
        log, now = self._log, time.perf_counter_ns()
        stack = log.codes.stack(frame)
        places = log.without_small_calls(log.codes.places(stack))
        is_hot = bool(places) and places[-1] in log.hot_lines
        if not since:
            if is_hot and thread.is_following:
                thread.leave_to_sampler()
            return
        before, last = thread.last_sample
        thread.last_sample = now, places
        if places != last or before < since:
            # The line at which tracing stopped is no sample, so the first real one reaches back to it.
            changed = since if is_hot and before <= since else (max(before, since) + now) // 2
            records = whole_stack(changed, places)
            if stack and stack[-1][1].watch in (Watch.LINES, Watch.MODULE):
                records += changed, SAMPLED
            # Nothing between this test and the write gives up the GIL.
            if thread.sampled_since == since and not self._is_stopped:
                thread.fresh.extend(records)
