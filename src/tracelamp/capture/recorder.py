"""The recorder: a state machine that turns steps and a request into windows.

Nobody knows in advance whether a job has steps, or how many. So recording starts at once with a
warm-up window, which is dropped when the window that was asked for has a step in it.
"""

import threading
import time
from collections.abc import Callable
from enum import Enum
from typing import Any, Protocol

from tracelamp.capture.backends.base import Backend
from tracelamp.capture.keeping import keep
from tracelamp.capture.plan import Plan
from tracelamp.capture.request import Request
from tracelamp.capture.steps import Source, StepClock
from tracelamp.capture.store import Store, describe
from tracelamp.capture.threads import at_thread_exit
from tracelamp.capture.uncompiled import uncompiled
from tracelamp.capture.watchdog import Watchdog, die_of_sigterm, on_main_thread
from tracelamp.capture.window import Window

_WARM_UP_STEPS = 2
_HAND_OVER_SECONDS = 2.0


class State(Enum):
    IDLE = "idle"
    WARM_UP = "warm-up"  # The fallback window is open.
    WAITING = "waiting"  # For the first step that was asked for.
    RECORDING = "recording"
    DONE = "done"  # Unless a better source of steps turns up.
    STOPPED = "stopped"


TRANSITIONS = {
    State.IDLE: {State.WAITING, State.STOPPED},
    State.WAITING: {State.WARM_UP, State.RECORDING, State.DONE, State.STOPPED},
    State.WARM_UP: {State.WAITING, State.RECORDING},
    State.RECORDING: {State.DONE, State.WARM_UP},
    State.DONE: {State.WAITING, State.STOPPED},
    State.STOPPED: set(),
}


class Frameworks(Protocol):
    """The job's frameworks, as the recorder sees them."""

    def backends(self, *, warm_up: bool) -> list[Backend]: ...

    def follow(self, source: Source, state: State) -> None:
        """Hears of each change, to remove the hooks that are no longer needed."""

    def can_start(self) -> bool: ...

    def is_helper_process(self) -> bool: ...


class Recorder:
    """Its public methods may be called from any thread, and never raise into the job."""

    def __init__(self, store: Store, request: Request, frameworks: Frameworks) -> None:
        self.state = State.IDLE
        self.store = store
        self.clock = StepClock()
        self._request = request
        self._plan = Plan(request, by_stage=False)
        self._stage: str | None = None
        self._home_thread = self._step_thread = threading.get_ident()
        self._frameworks = frameworks
        self._window: Window | None = None
        self._work_began_ns: int | None = None
        self._lock = threading.Lock()
        self._inside: int | None = None
        self._sigterm_waits = False
        self._watchdog = Watchdog(self._poll, self._close_if_due, self._on_sigterm)

    def carry_on_from(self, earlier: "Recorder") -> None:
        """Takes over a stopped recorder's folder and counts."""
        self.store, self.clock, self._plan = earlier.store, earlier.clock, earlier._plan

    def start(self, *, record_now: bool = True) -> None:
        self._run(self._start, record_now)

    def stop(self, reason: str = "end") -> None:
        self._call_window_home(reason)
        self._run(self._stop, reason)

    def work_began(self) -> None:
        """A model is called for the first time: set-up is over."""
        if self._work_began_ns is None:
            self._run(self._work_began)

    def mark(self, source: Source, *, end: bool, begin: bool, stage: str | None = None) -> None:
        """Ends the open step, begins the next, or both."""
        if source >= self.clock.source:
            if self.state is State.WARM_UP and self.clock.finished + 1 >= self._request.skip:
                self._call_window_home("steps")  # The next window must open on this thread.
            self._run(self._mark, source, end, begin, stage)

    def cancel_step(self) -> None:
        """What began as a step was none, as when a loader turns out to be exhausted."""
        if self.clock.source is Source.FRAMEWORK:
            self._run(self.clock.cancel)

    def close_warm_up(self) -> None:
        """A framework is about to be imported, which is slow under the line tracer."""
        self._run(self._close_warm_up)

    def backends_changed(self) -> None:
        """A framework has come into use, and the window that is open does not see it."""
        self._run(self._backends_changed)

    def renew_soon(self) -> None:
        """Reopens the warm-up window at the next safe point, since a device has come into use."""
        if self.state is State.WARM_UP and self._window is not None:
            self._window.context.due.append("renew")
            self._watchdog.nudge()

    def give_way(self) -> None:
        """Closes the window because the job is starting a profiler of its own."""
        if self._inside != threading.get_ident():
            self._call_window_home("other profiler")
            self._run(self._give_way)

    def let_go_of_tensors(self) -> None:
        """Closes the window. The next step, or the first call of a model, opens another."""
        self._run(self._close_for_swap)

    @property
    def is_acting(self) -> bool:
        return self._inside == threading.get_ident()

    def leave_in_forked_child(self) -> None:
        window, self._window, self.state = self._window, None, State.STOPPED
        self._lock = threading.Lock()
        self._watchdog.disarm()
        self._watchdog.release_nudge_signal()
        if window is not None:
            window.leave_in_forked_child()
        self._frameworks.follow(self.clock.source, self.state)

    def _run(self, action: Callable[..., None], *arguments: Any, wait: bool = True) -> None:
        thread = threading.get_ident()
        if self._inside == thread or not self._lock.acquire(wait):
            return
        try:
            self._inside = thread
            if self.state is not State.STOPPED:
                action(*arguments)
        except Exception as error:
            self.store.note("profiler-fault", describe(error))
        finally:
            self._inside = None
            self._lock.release()
            if self._sigterm_waits and on_main_thread():
                self._on_sigterm()

    def _enter(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"the recorder cannot go from {self.state.value} to {state.value}")
        self.state = state
        self.store.manifest.state = state.value
        if state in (State.DONE, State.STOPPED):
            self._watchdog.disarm()
        elif state is not State.WAITING:
            self._watchdog.arm()
        self._frameworks.follow(self.clock.source, state)

    def _start(self, record_now: bool) -> None:
        self._enter(State.WAITING)
        if self._request.is_whole_block:
            self._open(State.RECORDING)
        elif record_now:
            self._open_warm_up()

    def _stop(self, reason: str) -> None:
        if self.clock.source is Source.MODULE:  # Only the next call would have ended it.
            self._end_step(time.perf_counter_ns())
        if self._window is not None:
            self._close(reason)
        if self.state is not State.STOPPED:
            self._enter(State.STOPPED)
            self._watchdog.release_nudge_signal()
            self.store.manifest.ended_ns = time.time_ns()
            if self.store.is_written:
                self._save_manifest()

    def _backends_changed(self) -> None:
        window = self._window
        if self.state is State.RECORDING and window is not None and window.is_on_this_thread:
            self._close("renew")
            self._enter(State.WAITING)
            self._open(State.RECORDING)
        self._close_warm_up()
        self._open_warm_up()

    def _work_began(self) -> None:
        window = self._window
        lacks_operators = window is not None and window.is_on_this_thread and not window.has("torch")
        if lacks_operators or self._frameworks.is_helper_process():
            self._close_warm_up()
        self._open_warm_up()
        self._work_began_ns = time.perf_counter_ns()

    def _mark(self, source: Source, end: bool, begin: bool, stage: str | None) -> None:
        if source > self.clock.source:
            self._change_source(source)
        now_ns, state = time.perf_counter_ns(), self.state
        if source is self.clock.source and end:
            self._end_step(now_ns)
        if source is self.clock.source and begin and self.state is not State.STOPPED:
            self._follow_plan(stage)
            # Opening or saving a window is no part of any step.
            if self.state is not state:
                now_ns = self._window.record.start_ns if self._window else time.perf_counter_ns()
            self.clock.begin(now_ns, stage)
            self._step_thread = threading.get_ident()

    def _change_source(self, source: Source) -> None:
        """The steps counted so far were not steps after all, so the request starts over."""
        self.clock.restart(source)
        self._plan = Plan(self._request, by_stage=source is Source.FRAMEWORK)
        for entry in self.store.manifest.windows:
            entry.warm_up = entry.warm_up or not self._request.is_whole_block
        window = self._window
        if window is not None:
            window.record.steps.clear()
        if self._request.is_whole_block and window is None:
            self._plan.give_up(None)
        elif not self._request.is_whole_block and self.state in (State.RECORDING, State.DONE):
            self._enter(State.WARM_UP if window else State.WAITING)
        self._frameworks.follow(source, self.state)
        if source.marks_updates:
            opened_ns = window.record.start_ns if window else time.perf_counter_ns()
            after_set_up = self._work_began_ns if not self._request.is_whole_block else None
            self.clock.begin(max(opened_ns, after_set_up or 0), None)
            self._step_thread = threading.get_ident()
            if self._request.skip > _WARM_UP_STEPS:
                self._open_warm_up()
            if self.state is State.WARM_UP and self._request.skip == 0:
                self._enter(State.RECORDING)
        elif self._request.skip > 0:
            self._open_warm_up()

    def _follow_plan(self, stage: str | None) -> None:
        if self._plan.wants(stage):
            self._close_warm_up()
            if self.state is State.DONE:
                self._enter(State.WAITING)
            if self.state is State.WAITING:
                self._open(State.RECORDING)
        elif self.state is State.RECORDING:
            self._close_soon("steps")
        self._stage = stage

    def _end_step(self, now_ns: int) -> None:
        step, window, request = self.clock.end(now_ns), self._window, self._request
        if step is None:
            return
        recorded = False
        if window is not None and window.owner != self._step_thread:
            window.note("other-thread-missed", "some steps ran on it")
        elif window is not None and "steps" not in window.context.due:
            recorded = window.add_step(step)
        self._plan.count(step.stage, recorded=recorded and self.state is State.RECORDING)
        if window is None:
            return
        count = len(window.record.steps)
        if self.state is State.WARM_UP:
            # Where the skip allows, one step runs unrecorded, to recover from saving this window.
            if self.clock.finished >= min(_WARM_UP_STEPS, request.skip - 1):
                self._close_soon("steps")
            return
        if request.flexible and window.budget_used(request)[0] * (count + 1) > max(count, 1):
            self._plan.give_up(step.stage)
        if not self._plan.wants(step.stage):
            self._close_soon("steps")

    def _open(self, state: State) -> None:
        if self._frameworks.is_helper_process():
            self._withdraw()
            return
        if not self._frameworks.can_start():
            return
        warm_up = state is State.WARM_UP
        backends = self._frameworks.backends(warm_up=warm_up)
        window = Window(backends, warm_up=warm_up, close_if_due=self._close_if_due)
        self._enter(state)
        self._save_manifest()
        if not on_main_thread():
            at_thread_exit(self._on_thread_exit)
        self._window = window
        window.start()

    def _open_warm_up(self) -> None:
        # Not on a passing thread: if that then idled, the window could never be closed.
        if (
            self.state is State.WAITING
            and self.clock.finished == 0
            and threading.get_ident() == self._home_thread
        ):
            self._open(State.WARM_UP)

    def _close_warm_up(self) -> None:
        if self.state is State.WARM_UP:
            self._close_soon("renew" if self.clock.source is Source.NONE else "steps")

    def _close_soon(self, reason: str) -> None:
        assert self._window is not None
        if self._window.is_on_this_thread and self._window.can_stop():
            self._close(reason)
        elif reason not in self._window.context.due:
            self._window.context.due.append(reason)

    def _close(self, reason: str) -> None:
        window, self._window = self._window, None
        assert window is not None
        warm_up, busy_ns = self.state is State.WARM_UP, window.busy_ns()
        if reason in ("budget", "other profiler") and not warm_up:
            self._plan.give_up(self._stage)
        if reason == "budget":
            window.note("budget-reached", window.budget_used(self._request)[1])
        elif reason == "other profiler":
            window.note("other-profiler-active")
        try:
            window.stop(at_last_step=reason == "steps")
            if not self._frameworks.is_helper_process():
                keep(self.store, window, warm_up=warm_up, reason=reason, busy_ns=busy_ns)
        except OSError as error:
            self.store.note("profiler-fault", f"a window could not be saved: {describe(error)}")
        finally:
            self._enter(State.WAITING if warm_up else State.DONE)
            if self._frameworks.is_helper_process():
                self._withdraw()
            else:
                self._save_manifest()

    def _save_manifest(self) -> None:
        manifest = self.store.manifest
        manifest.step_source = self.clock.source.name.lower() if self.clock.source else None
        manifest.steps_seen = self.clock.finished
        self.store.save()

    def _withdraw(self) -> None:
        self._enter(State.STOPPED)
        self.store.erase()

    def _close_for_swap(self) -> None:
        if self._window is not None and self._window.has("torch"):
            self.store.note("window-cut")
            self._close_soon("swap")

    def _give_way(self) -> None:
        if self._window is not None and self._window.is_on_this_thread:
            self._close("other profiler")

    def _call_window_home(self, reason: str) -> None:
        """Asks the window's own thread, if it is another one, to close it. Waits a little for that."""
        window = self._window
        if window is None or window.is_on_this_thread:
            return
        window.context.due.append(reason)
        if window.owner == threading.main_thread().ident:
            self._watchdog.nudge(wake=True)
        deadline = time.monotonic() + _HAND_OVER_SECONDS
        while self._window is window and time.monotonic() < deadline:
            time.sleep(0.001)

    def _poll(self) -> None:
        window = self._window
        if window is None or not window.record.start_ns:
            return
        window.threads.sample()
        if not window.context.due:
            if self._frameworks.is_helper_process():
                window.context.due.append("helper")
            elif window.budget_used(self._request)[0] >= 1:
                window.context.due.append("budget")
        if window.context.due and window.owner == threading.main_thread().ident:
            self._watchdog.nudge()

    def _close_if_due(self) -> None:
        self._run(self._close_due_window, wait=False)

    def _close_due_window(self) -> None:
        window = self._window
        if window is None:
            if self.state is State.DONE and on_main_thread():
                self._watchdog.disarm()
        elif window.context.due and window.is_on_this_thread and window.can_stop():
            reason = window.context.due[0]
            self._close(reason)
            if reason == "renew":
                self._open_warm_up()

    def _on_thread_exit(self) -> None:
        if self._window is not None and self._window.is_on_this_thread:
            self._run(self._end_with_thread)

    def _end_with_thread(self) -> None:
        if self.clock.source is Source.MODULE:
            self._end_step(time.perf_counter_ns())
        if self._window is not None:
            self._close("end")

    @uncompiled
    def _on_sigterm(self) -> None:
        self._sigterm_waits = self.is_acting
        if not self._sigterm_waits:
            try:
                self.stop("SIGTERM")
            finally:
                die_of_sigterm()
