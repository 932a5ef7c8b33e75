"""What the beginning and the end of each step do to the plans and to the window."""

import threading
import time

from tracelamp.capture.agenda import Agenda
from tracelamp.capture.guard import Guard
from tracelamp.capture.plan import Plan
from tracelamp.capture.shutter import Frameworks, Shutter, State
from tracelamp.capture.slow import SlowWatch
from tracelamp.capture.steps import OpenStep, Source, StepClock
from tracelamp.capture.store import Store
from tracelamp.capture.warm_up import WARM_UP_STEPS, WarmUp
from tracelamp.capture.watchdog import on_main_thread
from tracelamp.common.stages import UNLABELLED, Label


class Stepper:
    """Its methods need the guard."""

    def __init__(
        self,
        store: Store,
        clock: StepClock,
        agenda: Agenda,
        shutter: Shutter,
        warm_up: WarmUp,
        frameworks: Frameworks,
        guard: Guard,
    ) -> None:
        self.slow_watch: SlowWatch | None = None
        self._store, self._clock, self._agenda = store, clock, agenda
        self._shutter, self._warm_up = shutter, warm_up
        self._frameworks, self._guard = frameworks, guard

    def mark(self, source: Source, end: bool, begin: bool, label: Label) -> None:
        """It runs in every step of the job, so it does little unless something is to be recorded."""
        clock, shutter = self._clock, self._shutter
        if source is not clock.source:
            if source < clock.source:
                return
            self._change_source(source)
        now_ns = time.perf_counter_ns()
        if end:
            self.end_step(now_ns)
            if not begin and shutter.window is not None:
                self._leave_no_window_on_a_worker()
        if begin and not self._guard.is_closed:
            if shutter.window is not None or self._agenda.has_business(clock.finished):
                self._follow_plan(label)
            clock.open = OpenStep(max(now_ns, shutter.ready_ns), label, threading.get_ident())

    def _change_source(self, source: Source) -> None:
        """The steps counted so far were not steps after all, so the request starts over."""
        if self._frameworks.is_helper_process() and self._shutter.window is None:
            self._shutter.enter(State.STOPPED)
            return
        shutter, standing, is_block = self._shutter, self._agenda.standing, self._store.request.is_whole_block
        self._clock.restart(source)
        self._store.log.restart()
        self._store.is_stale = True
        if self.slow_watch is not None:
            self.slow_watch.restart()
        had_given_up = not standing.missing(())
        self._agenda.restart(source)
        for entry in self._store.manifest.windows:
            entry.warm_up = entry.warm_up or (entry.trigger == "start" and not is_block)
        window = shutter.window
        if window is not None:
            window.record.steps.clear()
        starts_over = standing.ended_by is None and not is_block and self._agenda.order is None
        if is_block and had_given_up:
            standing.give_up(None)
        elif starts_over and self._shutter.state in (State.RECORDING, State.STANDBY):
            shutter.enter(State.WARM_UP if window else State.WAITING)
        self._frameworks.follow(source, self._shutter.state)
        if source.marks_updates:
            opened_ns = (
                window.record.start_ns if window else self._warm_up.work_began_ns or time.perf_counter_ns()
            )
            after_set_up = self._warm_up.work_began_ns if not is_block else None
            self._clock.open = OpenStep(max(opened_ns, after_set_up or 0), UNLABELLED, threading.get_ident())
            if standing.request.skip > WARM_UP_STEPS:
                self._warm_up.open()
            if self._shutter.state is State.WARM_UP and standing.request.skip == 0:
                shutter.enter(State.RECORDING)
        elif standing.request.skip > 0:
            self._warm_up.open()

    def _follow_plan(self, label: Label) -> None:
        shutter, number = self._shutter, self._clock.finished
        plan = self._agenda.plan
        wanted = plan.wants(number, label)
        if shutter.window is not None:
            if self._shutter.state is State.WARM_UP:
                if wanted:
                    self._warm_up.close()
            elif shutter.window.plan is not plan or not (wanted or self._waits_for_more(plan)):
                shutter.close_soon("steps")
            else:
                shutter.skip(not wanted)
                shutter.close_if_long_paused()
            self.retire()
        if wanted and shutter.window is None and not self._guard.is_closed and not shutter.open(plan):
            self._shutter.opens_on = threading.get_ident() if shutter.is_blind else None
        shutter.stage = label.stage if wanted else shutter.stage

    def _waits_for_more(self, plan: Plan) -> bool:
        """A server's stages interleave, so its window stays open, paused, for those that are yet to come."""
        return plan.is_serving and bool(plan.missing(self._agenda.stages))

    def end_step(self, now_ns: int) -> None:
        opened, window, agenda = self._clock.open, self._shutter.window, self._agenda
        if opened is None:
            return
        step, recorded = self._clock.end(opened, now_ns), False
        if window is not None and window.owner != opened.thread:
            window.note("other-thread-missed", "some steps ran on it")
        elif window is not None and "steps" not in window.context.due:
            recorded = window.add_step(step)
        self._store.log.add(step, recorded=recorded)
        if window is not None or agenda.order is not None or not agenda.standing.is_spent:
            self._count(opened.label, recorded)
        if self.slow_watch is not None and (
            slow := self.slow_watch.step_ended(opened, step, window is not None)
        ):
            agenda.step_was_slow(slow)

    def _count(self, label: Label, recorded: bool) -> None:
        window, agenda = self._shutter.window, self._agenda
        counts_for = (
            window.plan
            if window is not None and recorded and self._shutter.state is State.RECORDING
            else None
        )
        agenda.standing.count(label, recorded=counts_for is agenda.standing)
        if agenda.order is not None:
            agenda.order.count(label, recorded=counts_for is agenda.order)
        if window is not None:
            self._close_if_complete(label)
        self.retire()

    def _close_if_complete(self, label: Label) -> None:
        window = self._shutter.window
        assert window is not None
        plan, count = window.plan, len(window.record.steps)
        if self._shutter.state is State.WARM_UP:
            # Where the skip allows, one step runs unrecorded, to recover from saving this window.
            if self._clock.finished >= min(WARM_UP_STEPS, plan.request.skip - 1):
                self._shutter.close_soon("steps")
            return
        if plan.request.flexible and window.budget_used()[0] * (count + 1) > max(count, 1):
            plan.give_up(label.stage)
        is_over = not plan.missing(self._agenda.stages)
        if is_over or not (plan.is_serving or plan.wants(self._clock.finished, label)):
            self._shutter.close_soon("steps")

    def _leave_no_window_on_a_worker(self) -> None:
        """Only its own thread can close a window, and a server's worker may now wait for good."""
        window = self._shutter.window
        if window is not None and self._shutter.state is State.RECORDING and not on_main_thread():
            plan = window.plan
            if window.is_on_this_thread and not plan.is_the_whole_block and (plan.is_serving or plan.capture):
                self._shutter.close_soon("thread")
                self.retire()

    def retire(self) -> None:
        if self._agenda.order is not None:
            window = self._shutter.window
            self._agenda.retire(window.plan if window else None)
