"""The state machine that opens, pauses and closes one window at a time, on the thread that does the work."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Protocol

from tracelamp.capture.backends.base import Backend
from tracelamp.capture.guard import Guard
from tracelamp.capture.keeping import LOSSES, keep
from tracelamp.capture.pauses import EVERYTHING, NOTHING, TIMED, Activities
from tracelamp.capture.plan import Plan
from tracelamp.capture.request import Request
from tracelamp.capture.steps import Source, StepClock
from tracelamp.capture.store import Store, add_note, describe
from tracelamp.capture.threads import at_thread_exit
from tracelamp.capture.watchdog import Watchdog, on_main_thread
from tracelamp.capture.window import Window

_HAND_OVER_SECONDS = 2.0
# A window that records nothing for this long is saved. Inside a step the wait is longer, as that loses the step.
_LONG_PAUSE_NS = 2 * 10**9
_LONG_PAUSE_IN_A_STEP_NS = 30 * 10**9
# A server that starts no step for this long is idling, and its polling is not worth recording.
_IDLE_AFTER_NS = 50_000_000
# A timed window waits this long for a step to end it.
_STEP_GRACE_SECONDS = 1.0
_TOGGLE = "toggle"
# The thread may be waiting for work that never comes, so these interrupt its wait.
_WAKING = frozenset({"pause", "seconds", "stop", "cancel", "quiet"})
_WAKE_SECONDS = 0.5


class State(Enum):
    IDLE = "idle"
    WARM_UP = "warm-up"  # The fallback window is open.
    WAITING = "waiting"  # For a step that was asked for.
    RECORDING = "recording"
    STANDBY = "standby"
    STOPPED = "stopped"


TRANSITIONS = {
    State.IDLE: {State.WAITING, State.STANDBY, State.STOPPED},
    State.WAITING: {State.WARM_UP, State.RECORDING, State.STANDBY, State.STOPPED},
    State.WARM_UP: {State.WAITING, State.RECORDING},
    State.RECORDING: {State.STANDBY, State.WARM_UP},
    State.STANDBY: {State.WAITING, State.RECORDING, State.STOPPED},
    State.STOPPED: set(),
}


class Frameworks(Protocol):
    """The job's frameworks, as the recorder sees them."""

    def backends(self, request: Request, *, warm_up: bool) -> list[Backend]: ...

    def follow(self, source: Source, state: State) -> None:
        """Hears of each change, to remove the hooks that are no longer needed."""

    def can_start(self) -> bool: ...

    def is_helper_process(self) -> bool: ...


class Events(Protocol):
    """What a shutter tells its recorder. These come without the guard."""

    def attend(self) -> None:
        """Something is due, and this thread may be the one to do it."""

    def thread_ends(self) -> None: ...

    def terminated(self) -> None: ...


class Shutter:
    """Its methods need the guard, unless they say otherwise."""

    def __init__(
        self, store: Store, clock: StepClock, frameworks: Frameworks, guard: Guard, events: Events
    ) -> None:
        self.state = State.IDLE
        self.window: Window | None = None
        self.paused: Activities = NOTHING  # By the user. It may be set from any thread.
        self.paused_at_ns = 0
        self.ready_ns = 0  # When it last finished work of its own, which is no part of any step.
        self.stage: str | None = None
        self.opens_on: int | None = None  # The thread that opens the next window without waiting for a step.
        self.watchdog = Watchdog(self._poll, events.attend, events.terminated)
        self._store, self._clock, self._frameworks, self._guard = store, clock, frameworks, guard
        self._attend: Callable[[], None] = events.attend
        self._thread_ends = events.thread_ends
        self._is_skipping = False
        self._woken_at = 0.0
        self._called_in_vain: tuple[int, str] | None = None  # So that a job waits once, not in every step.

    @property
    def is_blind(self) -> bool:
        return self.paused >= TIMED

    def enter(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"the recorder cannot go from {self.state.value} to {state.value}")
        self.state = state
        self._store.manifest.state = state.value
        self._guard.is_closed = state is State.STOPPED
        if state in (State.STANDBY, State.STOPPED):
            self.watchdog.disarm()
        elif state is not State.WAITING:
            self.watchdog.arm()
        self._frameworks.follow(self._clock.source, state)

    def open(self, plan: Plan, state: State = State.RECORDING) -> Window | None:
        if self._frameworks.is_helper_process():
            self._withdraw()
            return None
        if self.is_blind or not self._frameworks.can_start():
            return None
        warm_up = state is State.WARM_UP
        backends = self._frameworks.backends(plan.request, warm_up=warm_up)
        window = Window(backends, plan, warm_up=warm_up, attend=self._attend)
        self.enter(state)
        self.save_manifest()
        if not on_main_thread():
            at_thread_exit(self._thread_ends)
        self.window, self._is_skipping = window, False
        window.start()
        self.ready_ns = window.record.start_ns
        if not warm_up:
            plan.active_at = time.monotonic()
            plan.began_at = plan.began_at or plan.active_at
        self.follow_pauses()
        return window

    def skip(self, is_skipping: bool) -> None:
        """Pauses the window over work that its request does not want. That costs far less than a new one."""
        if is_skipping != self._is_skipping or (
            self.window is not None and _TOGGLE in self.window.context.due
        ):
            self._is_skipping = is_skipping
            self.follow_pauses()

    def follow_pauses(self) -> None:
        window = self.window
        if window is None:
            return
        due, asked = window.context.due, self.paused | ({"ops"} & {*window.plan.request.left_out})
        wanted = EVERYTHING if self._is_skipping else asked
        if window.pauses.is_at(wanted) and _TOGGLE not in due:
            return
        # Only the main thread can be made to switch a collector on again, at another's request.
        may_switch = window.owner == threading.main_thread().ident and (
            self.watchdog.can_nudge or window.pauses.has_switched
        )
        with suppress(ValueError):
            due.remove(_TOGGLE)
        if not window.pause(wanted, asked, may_switch=may_switch):
            due.append(_TOGGLE)
            if not window.is_on_this_thread:
                self.watchdog.nudge()
        self.ready_ns = time.perf_counter_ns()

    def close_if_long_paused(self) -> None:
        """Called between steps."""
        since_ns = self.window and self.window.pauses.blind_since_ns
        if since_ns and time.perf_counter_ns() - since_ns > _LONG_PAUSE_NS:
            self.close_soon("pause")

    def close_soon(self, reason: str) -> None:
        window = self.window
        if window is not None and window.is_on_this_thread and window.can_stop():
            self.close(reason)
        elif window is not None and reason not in window.context.due:
            window.context.due.append(reason)

    def close_if_due(self) -> str | None:
        """Returns why, if it closed the window."""
        self.follow_pauses()
        window = self.window
        if window is None and self.state is State.STANDBY and on_main_thread():
            self.watchdog.disarm()
        reason = self.due_reason
        if window is None or reason is None or not window.is_on_this_thread or not window.can_stop():
            return None
        self.close(reason)
        return reason

    @property
    def due_reason(self) -> str | None:
        window = self.window
        return next((reason for reason in (window.context.due if window else ()) if reason != _TOGGLE), None)

    def close(self, reason: str) -> None:
        window, self.window, stop_ns = self.window, None, time.perf_counter_ns()
        assert window is not None
        warm_up, busy_ns, plan = self.state is State.WARM_UP, window.busy_ns(), window.plan
        try:
            self._account_for(window, reason, warm_up)
            window.stop(at_last_step=reason == "steps")
            if not self._frameworks.is_helper_process():
                keep(self._store, window, warm_up=warm_up, reason=reason, busy_ns=busy_ns, stop_ns=stop_ns)
        except OSError as error:
            lost = f"a window could not be saved: {describe(error)}"
            self._store.note("profiler-fault", lost)
            add_note(plan.faults, "profiler-fault", lost)
        finally:
            for note in window.record.findings:
                if note.code in LOSSES:
                    add_note(plan.faults, note.code, note.detail)
            self.enter(State.WAITING if warm_up else State.STANDBY)
            if self._frameworks.is_helper_process():
                self._withdraw()
            else:
                self.save_manifest()
                self._store.flush_log()
            self.ready_ns = time.perf_counter_ns()

    def call_window_home(self, reason: str) -> None:
        """Asks the window's own thread, if it is another one, to close it, and waits a little. No guard."""
        window = self.window
        if (
            window is None
            or window.is_on_this_thread
            or self._called_in_vain == (window.record.start_ns, reason)
        ):
            return
        window.context.due.append(reason)
        if window.owner == threading.main_thread().ident:
            self.watchdog.nudge(wake=True)
        deadline = time.monotonic() + _HAND_OVER_SECONDS
        while self.window is window and time.monotonic() < deadline:
            time.sleep(0.001)
        self._called_in_vain = (window.record.start_ns, reason)

    def save_manifest(self) -> None:
        manifest, source = self._store.manifest, self._clock.source
        manifest.step_source = source.name.lower() if source else None
        manifest.steps_seen = self._clock.finished
        self._store.save()

    def leave_in_forked_child(self) -> None:
        window, self.window, self.state = self.window, None, State.STOPPED
        self.watchdog.disarm()
        self.watchdog.release_nudge_signal()
        if window is not None:
            window.leave_in_forked_child()
        self._frameworks.follow(self._clock.source, self.state)

    def _account_for(self, window: Window, reason: str, warm_up: bool) -> None:
        plan, (share, budget) = window.plan, window.budget_used()
        if not warm_up:
            plan.spend(self.stage, share if reason in ("pause", "thread") else 0)
            if reason in ("budget", "other profiler") or plan.budget_used(self.stage) >= 1:
                plan.give_up(self.stage)
        if reason == "budget" or plan.budget_used(self.stage) >= 1:
            window.note("budget-reached", budget)
        elif reason == "other profiler":
            window.note("other-profiler-active")
        elif reason == "pause" and self.is_blind:
            window.note("paused", "the window was closed for a long pause")

    def _withdraw(self) -> None:
        self.enter(State.STOPPED)
        self._store.erase()

    def _poll(self) -> None:
        """On the watchdog's thread, with no guard."""
        window = self.window
        if window is None or not window.record.start_ns:
            return
        window.threads.sample()
        if self.due_reason is None and (reason := self._reason_to_close(window)):
            window.context.due.append(reason)
        if window.plan.is_serving and not self._is_skipping and self._is_idling(window):
            self._guard.run(lambda: self.skip(self._is_skipping or self._is_idling(window)), timeout=0)
        if window.context.due and window.owner == threading.main_thread().ident:
            wake = self.due_reason in _WAKING and time.monotonic() > self._woken_at + _WAKE_SECONDS
            self._woken_at = time.monotonic() if wake else self._woken_at
            self.watchdog.nudge(wake=wake)

    def _is_idling(self, window: Window) -> bool:
        last = self._clock.last
        return (
            self._clock.open is None
            and last is not None
            and not window.plan.is_the_whole_block
            and not window.context.warm_up
            and time.perf_counter_ns() - max(last.end_ns, self.ready_ns) > _IDLE_AFTER_NS
        )

    def _reason_to_close(self, window: Window) -> str | None:
        plan, since_ns = window.plan, window.pauses.blind_since_ns
        if self._frameworks.is_helper_process():
            return "helper"
        if window.budget_used()[0] + plan.budget_used(self.stage) >= 1:
            return "budget"
        if plan.is_out_of_time:
            ended_at = (plan.began_at or 0) + (plan.request.seconds or 0)
            if self._clock.open is None or time.monotonic() > ended_at + _STEP_GRACE_SECONDS:
                return "seconds"
        longest_ns = _LONG_PAUSE_NS if self._is_skipping else _LONG_PAUSE_IN_A_STEP_NS
        return "pause" if since_ns and time.perf_counter_ns() - since_ns > longest_ns else None
