"""What hooks, signals and control commands may tell the recorder. Each runs under the guard."""

import os
import threading
import time
from collections.abc import Callable

from tracelamp.capture.agenda import Agenda
from tracelamp.capture.guard import Guard
from tracelamp.capture.pauses import Activities
from tracelamp.capture.plan import Plan
from tracelamp.capture.shutter import Frameworks, Shutter, State
from tracelamp.capture.stepper import Stepper
from tracelamp.capture.steps import Source, StepClock
from tracelamp.capture.store import Store, describe
from tracelamp.capture.uncompiled import uncompiled
from tracelamp.capture.warm_up import WarmUp
from tracelamp.capture.watchdog import die_of_sigterm, on_main_thread
from tracelamp.common.stages import UNLABELLED, Label

# A timed capture waits this long for a step to begin it.
_STEP_GRACE_SECONDS = 0.5


class Recorder:
    """Its public methods may be called from any thread, and never raise into the job."""

    def __init__(self, store: Store, frameworks: Frameworks, earlier: "Recorder | None" = None) -> None:
        """It takes over the folder and the counts of an `earlier` one that has stopped."""
        self.store: Store = earlier.store if earlier else store
        self.clock: StepClock = earlier.clock if earlier else StepClock()
        self.agenda: Agenda = earlier.agenda if earlier else Agenda(store.request, store.manifest.stages)
        self.guard = Guard(lambda error: self.store.note("profiler-fault", describe(error)))
        self.shutter = Shutter(self.store, self.clock, frameworks, self.guard, self)
        self._warm_up = WarmUp(self.clock, self.agenda, self.shutter, frameworks)
        self.stepper = Stepper(
            self.store, self.clock, self.agenda, self.shutter, self._warm_up, frameworks, self.guard
        )
        self._request, self._frameworks = store.request, frameworks
        self._pausing = threading.RLock()

    @property
    def state(self) -> State:
        return self.shutter.state

    def start(self, *, record_now: bool = True) -> None:
        self.guard.run(self._start, record_now)

    def stop(self, reason: str = "end") -> None:
        self.shutter.call_window_home(reason)
        self.guard.run(self._stop, reason)

    def work_began(self) -> None:
        """A model is called for the first time: set-up is over."""
        if self._warm_up.work_began_ns is None:
            self.guard.run(self._warm_up.work_began)

    def mark(self, source: Source, *, end: bool, begin: bool, label: Label = UNLABELLED) -> None:
        """Ends the open step, begins the next, or both."""
        if source >= self.clock.source:
            if self.shutter.window is not None:
                self._bring_window_here(source)
            self.guard.run(self.stepper.mark, source, end, begin, label)

    def model_returned(self) -> None:
        """Ends a worker thread's step, which only a next call would, if a capture waits for it."""
        window = self.shutter.window
        if window is not None and window.plan.capture and window.is_on_this_thread:
            self.mark(Source.MODULE, end=True, begin=False)

    def cancel_step(self) -> None:
        """What began as a step was none, as when a loader turns out to be exhausted."""
        if self.clock.source is Source.FRAMEWORK:
            self.guard.run(self.clock.cancel)

    def waited_for_data(self, time_ns: int) -> None:
        if self.clock.open is None or self.clock.open.thread == threading.get_ident():
            self.store.log.data_wait_ns += time_ns

    def change_pauses(self, change: Callable[[Activities], Activities]) -> None:
        with self._pausing:
            was_blind, self.shutter.paused = self.shutter.is_blind, change(self.shutter.paused)
            if self.shutter.is_blind and not was_blind:
                self.shutter.paused_at_ns = time.perf_counter_ns()
        self.guard.run(self._attend)
        if self.shutter.opens_on is not None:
            self.shutter.watchdog.nudge()

    def tick(self) -> None:
        """Keeps time for what no step will bring about. Called a few times a second, from a thread of ours."""
        self.guard.run(self._tick, timeout=0)
        self.store.flush_log()

    def close_warm_up(self) -> None:
        """A framework is about to be imported, which is slow under the line tracer."""
        self.guard.run(self._warm_up.close)

    def backends_changed(self) -> None:
        """A framework has come into use, and the window that is open does not see it."""
        self.guard.run(self._backends_changed)

    def renew_soon(self) -> None:
        """Reopens the warm-up window at the next safe point, since a device has come into use."""
        if self.state is State.WARM_UP and (window := self.shutter.window) is not None:
            window.context.due.append("renew")
            self.shutter.watchdog.nudge()

    def give_way(self) -> None:
        """Closes the window because the job is starting a profiler of its own."""
        if not self.guard.is_inside:
            self.shutter.call_window_home("other profiler")
            self.guard.run(self._close_own_window, "other profiler")

    def let_go_of_tensors(self) -> None:
        """Closes the window. The next step, or the first call of a model, opens another."""
        self.guard.run(self._close_for_swap)

    def close_ended(self) -> None:
        """Closes the window if its plan has been ended. Unlike the rest, this needs the guard."""
        window = self.shutter.window
        if window is not None and window.plan.ended_by is not None:
            ended_by = window.plan.ended_by
            self.shutter.close_soon(ended_by if ended_by in ("cancel", "quiet", "budget") else "stop")
        elif window is None and self.state is State.WAITING and self.agenda.standing.ended_by:
            self.shutter.enter(State.STANDBY)
        self.stepper.retire()

    def leave_in_forked_child(self) -> None:
        self.guard.close_in_forked_child()
        self._pausing = threading.RLock()
        self.shutter.leave_in_forked_child()

    def attend(self) -> None:
        self.guard.run(self._attend, timeout=0)

    def thread_ends(self) -> None:
        if (window := self.shutter.window) is not None and window.is_on_this_thread:
            self.guard.run(self._end_with_thread)

    @uncompiled
    def terminated(self) -> None:
        if on_main_thread():
            self.guard.afterwards = self.terminated if self.guard.is_inside else None
            if not self.guard.is_inside:
                try:
                    self.stop("SIGTERM")
                finally:
                    die_of_sigterm()

    def _bring_window_here(self, source: Source) -> None:
        """The next window must open on this thread, so one that is open on another must close."""
        if self.state is State.WARM_UP:
            if self.clock.finished + 1 >= self.agenda.standing.request.skip or source is Source.GENERATION:
                self.shutter.call_window_home("steps")
        elif self.shutter.due_reason is None and (
            source is Source.GENERATION or self._has_missed_the_steps()
        ):
            self.shutter.call_window_home("thread")

    def _has_missed_the_steps(self) -> bool:
        """A timed capture that found no step opened on the main thread, and now one comes."""
        window = self.shutter.window
        return (
            window is not None
            and bool(window.plan.capture)
            and not window.record.steps
            and not on_main_thread()
        )

    def _start(self, record_now: bool) -> None:
        self.shutter.watchdog.take_nudge_signal()
        self.shutter.enter(State.STANDBY if self._request.standby else State.WAITING)
        if self._request.is_whole_block:
            self.shutter.open(self.agenda.standing)
        elif record_now and self._request.standby:
            self.shutter.save_manifest()
        elif record_now:
            self._warm_up.open()

    def _stop(self, reason: str) -> None:
        if self.clock.source is Source.MODULE:  # Only the next call would have ended it.
            self.stepper.end_step(time.perf_counter_ns())
        if self.shutter.window is not None:
            self.shutter.close(reason)
        if self.agenda.order is not None:
            self.agenda.order.end(reason)
            self.stepper.retire()
        if self.state is not State.STOPPED:
            self.store.manifest.ended_ns = time.time_ns()
            self.shutter.enter(State.STOPPED)
            self.shutter.watchdog.release_nudge_signal()
            if self.store.is_written or self.clock.finished:
                self.shutter.save_manifest()
                self.store.log.finish()
                self.store.flush_log()

    def _backends_changed(self) -> None:
        window = self.shutter.window
        if self.state is State.RECORDING and window is not None and window.is_on_this_thread:
            self.shutter.close("renew")
            self.shutter.open(window.plan)
        self._warm_up.close()
        self._warm_up.open()

    def _attend(self) -> None:
        shutter = self.shutter
        reason = shutter.close_if_due()
        if reason == "renew":
            self._warm_up.open()
        elif reason == "pause" and shutter.is_blind:
            self.shutter.opens_on = threading.get_ident()
        self.stepper.retire()
        if self.shutter.opens_on == threading.get_ident() and not shutter.is_blind:
            self._open_between_marks()

    def _open_between_marks(self) -> None:
        shutter, plan, step = self.shutter, self.agenda.plan, self.clock.open
        if (
            (plan.request.steps is not None and step is None)
            or shutter.window is not None
            or not plan.wants(self.clock.finished, step.label if step else UNLABELLED)
        ):
            self.shutter.opens_on = None
        elif window := shutter.open(plan):
            self.shutter.opens_on = None
            if (
                step is not None
                and 0 < shutter.paused_at_ns <= step.start_ns
                and plan.request.seconds is None
            ):
                window.began_paused(step.start_ns)

    def _tick(self) -> None:
        shutter, order, step = self.shutter, self.agenda.order, self.clock.open
        window = shutter.window
        if order is not None:
            is_watching = window is not None and window.plan is order and not window.pauses.blind_since_ns
            self.agenda.expire(in_a_wanted_step=is_watching and step is not None)
            if order.ended_by not in (None, "steps"):
                self.close_ended()
            is_late = order.began_at is None and time.monotonic() > order.made_at + _STEP_GRACE_SECONDS
            if order.request.seconds is not None and is_late and order.ended_by is None:
                self._begin_without_a_step(order)
            self.stepper.retire()
        if self.store.is_stale and (self.store.is_written or self.clock.finished or self._is_a_rank()):
            shutter.save_manifest()

    def _is_a_rank(self) -> bool:
        """It needs a folder before its first step, for a client on another host to find it hanging."""
        return "RANK" in os.environ and not self._frameworks.is_helper_process()

    def _begin_without_a_step(self, order: Plan) -> None:
        main = threading.main_thread().ident
        if self.clock.open is None or self.clock.open.thread == main:
            order.first_step, self.shutter.opens_on = 0, main
            self.shutter.close_soon("steps")
            self.shutter.watchdog.nudge(wake=True)

    def _close_for_swap(self) -> None:
        if self.shutter.window is not None and self.shutter.window.has("torch"):
            self.store.note("window-cut")
            self.shutter.close_soon("swap")

    def _close_own_window(self, reason: str) -> None:
        if self.shutter.window is not None and self.shutter.window.is_on_this_thread:
            self.shutter.close(reason)
            self.stepper.retire()

    def _end_with_thread(self) -> None:
        if self.clock.source is Source.MODULE:
            self.stepper.end_step(time.perf_counter_ns())
        self._close_own_window("end")
