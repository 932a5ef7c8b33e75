"""Turns what hooks, signals and clients report into the policy's events, and has its orders carried out."""

import threading
import time
from collections.abc import Callable
from functools import partial
from threading import get_ident
from time import perf_counter_ns

from tracelamp.capture.policy import events
from tracelamp.capture.policy.budget import Usage
from tracelamp.capture.policy.events import Event, Step
from tracelamp.capture.policy.machine import handle
from tracelamp.capture.policy.orders import AwaitClose, Order, Refuse
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.environment import Environment
from tracelamp.capture.runtime.executor import Executor
from tracelamp.capture.runtime.guard import Guard
from tracelamp.capture.runtime.store import Store
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.capture.runtime.watchdog import Watchdog, die_of_sigterm, on_main_thread
from tracelamp.capture.runtime.window import Window
from tracelamp.common.lifecycle import Reason, State
from tracelamp.common.ranks import launcher_rank
from tracelamp.common.stages import UNLABELLED, Label

_HAND_OVER_SECONDS = 2.0
_WAKE_AGAIN_SECONDS = 0.2
_REQUEST_SECONDS = 30.0
_BUSY = Refuse("busy", "it is saving a window, or is stuck in doing so")
# By source, end and beginning. Making an event is a tenth of what a step costs in standby.
_UNLABELLED_STEPS = [
    [[Step(source, end, begin) for begin in (False, True)] for end in (False, True)] for source in Source
]


class Dispatcher:
    """Its public methods may be called from any thread, and never raise into the job."""

    def __init__(self, policy: Policy, store: Store, environment: Environment) -> None:
        self.policy, self.store = policy, store
        self.guard = Guard(partial(store.note_fault, "profiler-fault", ""))
        self.watchdog = Watchdog(self.poll, self.safe_point, self._terminated)
        self.on_wake: Callable[[], None] = lambda: None  # Called first by our threads, each time they wake.
        self._environment, self._steps = environment, policy.steps
        self._executor = Executor(
            policy,
            store,
            environment,
            self.guard,
            self.watchdog,
            on_safe_point=self.safe_point,
            on_thread_exit=self._thread_exits,
            on_growth=partial(self.send, events.MemoryGrew()),
        )

    @property
    def window(self) -> Window | None:
        return self._executor.window

    def send(self, event: Event) -> None:
        """From a signal handler that has interrupted us, the event waits until that work is done."""
        if self.guard.is_inside:
            self.guard.defer(partial(self.send, event))
        else:
            self.guard.run(self._dispatch, event)

    def request(self, event: Event) -> Refuse | None:
        """As `send`, for a client, which must get an answer even if the job is stuck in our code."""
        replies = self.guard.run(lambda: [self._dispatch(event)], timeout=_REQUEST_SECONDS) or [_BUSY]
        return replies[0] if isinstance(replies[0], Refuse) else None

    def start(self, *, record_now: bool = True) -> None:
        self.guard.run(self.watchdog.take_interrupt_signal)
        self.send(events.Started(threading.main_thread().ident or 0, record_now))

    def stop(self, reason: Reason = Reason.END) -> None:
        self._have_window_closed_by_its_thread(events.EndOnOtherThread(reason))
        self.guard.run(lambda: self._dispatch(events.Ended(reason, self._usage())))

    def mark(self, source: Source, *, end: bool, begin: bool, label: Label = UNLABELLED) -> None:
        """Ends the open step, begins the next, or both."""
        if source is self._steps.source and self._executor.window is None:
            step = (
                _UNLABELLED_STEPS[source][end][begin]
                if label is UNLABELLED
                else Step(source, end, begin, label)
            )
            self.guard.run(self._dispatch, step)
        elif source >= self._steps.source:
            self._have_window_closed_by_its_thread(events.StepOnOtherThread(source))
            self.guard.run(self._mark, Step(source, end, begin, label))

    def model_returned(self) -> None:
        if self._executor.window is not None:
            self.guard.run(lambda: self._dispatch(events.ModelReturned(self._usage())))

    def work_began(self, *, window_lacks_backend: bool) -> None:
        self.guard.run(self._dispatch_unless_helper, events.WorkBegan(window_lacks_backend))

    def waited_for_data(self, time_ns: int) -> None:
        step = self._steps.open or self._steps.last
        if step is None or step.thread == get_ident():
            self.store.log.data_wait_ns += time_ns

    def yield_to_other_profiler(self) -> None:
        """The job is starting a profiler, unless the call that was heard is our own."""
        if not self.guard.is_inside:
            self._have_window_closed_by_its_thread(events.EndOnOtherThread(Reason.OTHER_PROFILER))
            self.send(events.OtherProfilerStarting())

    def tick(self) -> None:
        """Called a few times a second, from a thread of ours."""
        self.on_wake()
        self.guard.run(self._tick, timeout=0)
        self.store.flush_log()

    def poll(self) -> None:
        """Called often from the watchdog's thread. Measuring takes time, so it does not hold the guard."""
        self.on_wake()
        window = self._executor.window
        if window is not None and window.record.start_ns:
            window.threads.sample()
            self.guard.run(self._measured, window, window.usage(), timeout=0)

    def safe_point(self) -> None:
        self.guard.run(self._safe_point, timeout=0)

    def leave_in_forked_child(self) -> None:
        self.guard.close_in_forked_child()
        self._dispatch(events.Forked())

    def _dispatch(self, event: Event | None, now_ns: int = 0) -> Order | None:
        """Needs the guard. Returns the order that is for the sender, if there is one."""
        policy, actions, thread, reply = self.policy, self._executor.actions, get_ident(), None
        try:
            while event is not None:
                given, event, now_ns = handle(policy, event, now_ns or perf_counter_ns(), thread), None, 0
                for order in given:
                    action = actions.get(type(order))
                    if action is None:
                        reply = order
                    else:
                        event = action(order)
        except BaseException:
            self._recover()
            raise
        return reply

    def _recover(self) -> None:
        event: Event | None = events.Aborted(self._executor.window is not None)
        while event is not None:
            given, event = handle(self.policy, event, perf_counter_ns(), get_ident()), None
            for order in given:
                event = self._executor.actions[type(order)](order)

    def _dispatch_unless_helper(self, event: Event) -> None:
        self._dispatch(events.HelperFound() if self._environment.is_helper_process() else event)

    def _mark(self, step: Step) -> None:
        if step.source > self._steps.source:
            self._dispatch_unless_helper(events.SourceChanged(step.source))
        now_ns = perf_counter_ns()  # Before measuring, which is no part of the step that ends.
        step.usage = self._usage() if step.ends and self._steps.open is not None else None
        if (window := self._executor.window) is not None and window.is_on_this_thread:
            window.context.on_step()
        self._dispatch(step, now_ns)

    def _usage(self) -> Usage | None:
        window = self._executor.window
        return window.usage() if window is not None and self.policy.needs_usage else None

    def _have_window_closed_by_its_thread(self, event: Event) -> None:
        """If the policy wants that. The wait is outside the guard, which that thread needs."""
        window = self._executor.window
        if window is None or window.is_on_this_thread:
            return
        if isinstance(self.guard.run(self._dispatch, event), AwaitClose):
            began = woken = time.monotonic()
            while self._executor.window is window and (now := time.monotonic()) < began + _HAND_OVER_SECONDS:
                # A signal that comes just before a thread blocks does not end its wait.
                if now > woken + _WAKE_AGAIN_SECONDS and window.owner == self.policy.main_thread:
                    woken = now
                    self.watchdog.interrupt(wake=True)
                time.sleep(0.001)

    def _tick(self) -> None:
        self._dispatch(events.Tick())
        # A rank needs a folder before its first step, for a client on another host to find it hanging.
        is_a_rank = launcher_rank().rank is not None and not self._environment.is_helper_process()
        if self.store.is_stale and (self.store.is_written or self._steps.finished or is_a_rank):
            self._executor.save_manifest()

    def _measured(self, window: Window, usage: Usage) -> None:
        if window is self._executor.window:
            if self._environment.is_helper_process():
                self._dispatch(events.HelperFound())
            if self._environment.collector_is_full():
                self._dispatch(events.CollectorFull())
            self._dispatch(events.Measured(usage))

    def _safe_point(self) -> None:
        if self.policy.state is State.STANDBY and on_main_thread():
            self.watchdog.disarm()  # The last window closed on a thread that cannot give signals back.
        self._dispatch(events.SafePoint())

    def _thread_exits(self) -> None:
        if (window := self._executor.window) is not None and window.is_on_this_thread:
            self.guard.run(lambda: self._dispatch(events.ThreadEnded(self._usage())))

    @uncompiled
    def _terminated(self) -> None:
        if self.guard.is_inside:
            self.guard.defer(self._terminated)
            return
        try:
            self.stop(Reason.SIGTERM)
        finally:
            die_of_sigterm()
