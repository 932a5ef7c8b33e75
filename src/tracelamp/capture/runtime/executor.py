"""Does what each order says, and decides nothing."""

import shutil
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.events import Event
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.runtime.environment import Environment
from tracelamp.capture.runtime.guard import Guard
from tracelamp.capture.runtime.slow_sampler import SlowStepSampler
from tracelamp.capture.runtime.store import Store, describe
from tracelamp.capture.runtime.threads import at_thread_exit
from tracelamp.capture.runtime.watchdog import Watchdog, on_main_thread
from tracelamp.capture.runtime.window import Window
from tracelamp.common.debug import log_fault
from tracelamp.common.lifecycle import State
from tracelamp.common.runfolder import WindowEntry


class Executor:
    """Its methods need the guard. It only reads the policy."""

    def __init__(
        self,
        policy: Policy,
        store: Store,
        environment: Environment,
        guard: Guard,
        watchdog: Watchdog,
        *,
        on_safe_point: Callable[[], None],
        on_thread_exit: Callable[[], None],
        on_growth: Callable[[], None],
    ) -> None:
        self.window: Window | None = None
        self._closed: Window | None = None  # Until it is saved or discarded.
        self._closing_began_ns = 0
        self._sampler: SlowStepSampler | None = None
        self._policy, self._store, self._environment = policy, store, environment
        self._guard, self._watchdog = guard, watchdog
        self._on_safe_point, self._on_thread_exit = on_safe_point, on_thread_exit
        self._on_growth = on_growth
        # Each returns the order's answer, if it has one.
        self.actions: dict[type[orders.Order], Callable[[Any], Event | None]] = {
            orders.Open: self._open,
            orders.SetPauses: self._set_pauses,
            orders.Close: self._close,
            orders.Save: self._save,
            orders.Discard: self._discard,
            orders.Abandon: self._abandon,
            orders.NoteOnWindow: self._note_on_window,
            orders.Enter: self._enter,
            orders.LogStep: self._log_step,
            orders.LogSlowStep: self._log_slow_step,
            orders.ForgetSteps: self._forget_steps,
            orders.ListWindows: lambda order: store.list_windows(order.entries),
            orders.NoteOnRun: lambda order: store.note(order.code),
            orders.Flush: self._flush,
            orders.Finish: self._finish,
            orders.Erase: lambda order: store.erase(),
            orders.AwaitSafePoint: self._await_safe_point,
            orders.Interrupt: self._interrupt,
        }

    def save_manifest(self) -> None:
        manifest, steps = self._store.manifest, self._policy.steps
        manifest.step_source, manifest.steps_seen = steps.source.stored_name, steps.finished
        self._store.save()

    def _open(self, order: orders.Open) -> Event:
        environment, warm_up = self._environment, order.state is State.WARM_UP
        if environment.is_helper_process():
            return events.HelperFound()
        if not environment.can_start():
            return events.Unsafe()
        backends = environment.backends(order.request, warm_up=warm_up)
        self._enter(orders.Enter(order.state, self._policy.steps.source))
        self.save_manifest()
        if not on_main_thread():
            at_thread_exit(self._on_thread_exit)
        self.window = window = Window(
            backends,
            environment.helper_threads(),
            warm_up=warm_up,
            compress=order.compress,
            on_safe_point=self._on_safe_point,
        )
        window.start()
        if order.paused_since_ns is not None:
            window.began_paused(order.paused_since_ns)
        return events.Opened(window.record.start_ns)

    def _set_pauses(self, order: orders.SetPauses) -> Event:
        window = self.window
        assert window is not None
        # Only the main thread can be made to switch a collector on again, at another's request.
        may_switch = window.owner == threading.main_thread().ident and (
            self._watchdog.can_interrupt or window.pauses.has_switched
        )
        is_complete = window.pause(order.activities, order.asked, may_switch=may_switch)
        return events.PausesSet(window.pauses.suspended_since_ns, is_complete)

    def _close(self, order: orders.Close) -> Event:
        window = self.window
        assert window is not None
        if not (order.is_forced or window.can_stop()):
            return events.Unsafe()
        self.window, self._closed, self._closing_began_ns = None, window, time.perf_counter_ns()
        try:
            usage = window.usage()
        finally:
            window.stop(order.steps, at_last_step=order.at_last_step)
        return events.Closed(usage, window.record.findings, self._environment.is_helper_process())

    def _save(self, order: orders.Save) -> Event:
        window, self._closed, folder = self._closed, None, None
        assert window is not None
        try:
            folder = self._store.new_window_folder()
            window.save(folder)
            size = sum(path.stat().st_size for path in folder.iterdir())
        except OSError as error:
            log_fault("a window could not be saved")
            if folder is not None:
                shutil.rmtree(folder, ignore_errors=True)
            for note in (self._store.note, window.note):
                note("profiler-fault", f"a window could not be saved: {describe(error)}")
            return events.Saved(None, window.record.findings)
        entry = WindowEntry(
            folder.name,
            order.is_warm_up,
            order.reason.value,
            [step.step for step in window.record.steps],
            order.trigger.value,
            order.capture,
            size,
            window.start_wait_ns,
            time.perf_counter_ns() - self._closing_began_ns,
        )
        return events.Saved(entry, window.record.findings)

    def _discard(self, order: orders.Discard) -> None:
        self._closed = None

    def _abandon(self, order: orders.Abandon) -> None:
        window, self.window = self.window, None
        if window is not None:
            window.leave_in_forked_child()

    def _note_on_window(self, order: orders.NoteOnWindow) -> None:
        if window := self.window or self._closed:
            window.note(order.code, order.detail)

    def _enter(self, order: orders.Enter) -> None:
        state, policy = order.state, self._policy
        self._store.manifest.state = state.value
        if state in (State.STANDBY, State.STOPPED):
            self._watchdog.disarm()
        elif state in (State.WARM_UP, State.RECORDING):
            self._watchdog.arm()
        if state is State.STOPPED:
            self._guard.is_closed = True
            self._watchdog.release_interrupt_signal()
            if self._sampler is not None:
                self._sampler.remove()
        elif order.source and policy.request.on_slow is not None and self._sampler is None:
            self._sampler = SlowStepSampler(policy, self._store, self._environment.working_folder)
        self._environment.entered(state, order.source)

    def _log_step(self, order: orders.LogStep) -> None:
        self._store.log.add(order)
        memory = self._store.memory_log
        if self._policy.now_ns >= memory.next_ns and memory.add(order, self._environment.device_memory):
            self._on_growth()

    def _log_slow_step(self, order: orders.LogSlowStep) -> None:
        if self._sampler is not None:
            self._sampler.store(order)

    def _forget_steps(self, order: orders.ForgetSteps) -> None:
        self._store.log.restart()
        self._store.memory_log.restart()
        self._store.is_stale = True

    def _flush(self, order: orders.Flush) -> Event:
        self._closed = None  # Still here only if an exception came between its close and its save.
        self.save_manifest()
        self._store.flush_log()
        return events.Flushed()

    def _finish(self, order: orders.Finish) -> None:
        store = self._store
        store.manifest.ended_ns = time.time_ns()
        if store.is_written or self._policy.steps.finished:
            self.save_manifest()
            store.log.finish()
            store.flush_log(is_last=True)

    def _await_safe_point(self, order: orders.AwaitSafePoint) -> None:
        if self.window is not None:
            self.window.context.alert[:] = [True] * order.is_on

    def _interrupt(self, order: orders.Interrupt) -> None:
        # The main thread's handler gives up if the guard is taken.
        self._guard.defer(partial(self._watchdog.interrupt, wake=order.wake))
