"""Notices a step that runs far past the usual time, and samples its stack while it does."""

import _thread
import gc
import statistics
import sys
import time
from collections import Counter

from tracelamp.capture import stacks
from tracelamp.capture.shutter import State
from tracelamp.capture.steps import OpenStep, StepClock
from tracelamp.capture.store import Store
from tracelamp.capture.uncompiled import uncompiled
from tracelamp.common.runfolder import SampledLine, SlowStep, StepRecord

_STEPS_A_MEDIAN = 15
_STEPS_TO_KNOW = 5
_MOST_STAGES = 64
_LEAST_DELAY_NS = 20_000_000  # Shorter ones are the scheduler's noise, and too short to sample.
_RECORDING_SLOWS_BY = 2
_POLL_SECONDS = 0.01
_SAMPLE_SECONDS = 0.004
_MOST_STACKS = 200
_STEPS_KEPT = 20
_LINES_KEPT = 5


class SlowWatch:
    def __init__(self, multiple: float, clock: StepClock, store: Store, working_folder: str) -> None:
        self._multiple = multiple
        self._clock = clock
        self._store = store
        self._working_folder = working_folder
        self._recent: dict[str | None, list[int]] = {}
        self._usual_ns: dict[str | None, int] = {}
        self._samples: tuple[OpenStep | None, Counter[stacks.Sample]] = (None, Counter())
        self._gc_began_ns = self._gc_ns = 0
        self._is_running = True
        gc.callbacks.append(self._collecting)
        _thread.start_new_thread(self._watch, ())

    def remove(self) -> None:
        if self._is_running:
            self._is_running = False
            gc.callbacks.remove(self._collecting)

    def restart(self) -> None:
        self._recent.clear()
        self._usual_ns.clear()

    def step_ended(self, opened: OpenStep, step: StepRecord, in_a_window: bool) -> SlowStep | None:
        """Returns the step if it was slow, having stored it."""
        duration_ns, gc_ns, self._gc_ns = step.end_ns - step.start_ns, self._gc_ns, 0
        limit_ns, usual_ns = self._limit_ns(step.stage, in_a_window), self._usual_ns.get(step.stage, 0)
        if not in_a_window and (step.stage in self._recent or len(self._recent) < _MOST_STAGES):
            recent = self._recent.setdefault(step.stage, [])
            recent.append(duration_ns)
            if len(recent) >= (_STEPS_A_MEDIAN if usual_ns else _STEPS_TO_KNOW):
                self._usual_ns[step.stage] = statistics.median_low(recent)
                recent.clear()
        if limit_ns is None or duration_ns <= limit_ns:
            return None
        sampled, samples = self._samples
        lines = self._lines(Counter(dict(samples)) if sampled is opened else Counter())
        slow = SlowStep(step.step, step.stage, duration_ns, usual_ns, min(gc_ns, duration_ns), lines)
        manifest = self._store.manifest
        manifest.slow_step_count += 1
        worst = sorted([*manifest.slow_steps, slow], key=lambda known: known.usual_ns - known.duration_ns)
        manifest.slow_steps, self._store.is_stale = worst[:_STEPS_KEPT], True
        return slow

    def _limit_ns(self, stage: str | None, in_a_window: bool) -> int | None:
        usual_ns = self._usual_ns.get(stage)
        if usual_ns is None:
            return None
        usual_ns *= _RECORDING_SLOWS_BY if in_a_window else 1
        return max(round(usual_ns * self._multiple), usual_ns + _LEAST_DELAY_NS)

    def _lines(self, samples: Counter[stacks.Sample]) -> list[SampledLine]:
        lines: dict[str, SampledLine] = {}
        for stack, time_ns in samples.most_common():
            places = stacks.places(stack, self._working_folder)
            owner, spelled = stacks.owner(places), [f"{at.function} ({at.line})" for at in places]
            known = lines.setdefault(
                owner.line, SampledLine(owner.line, owner.function, owner.source, 0, spelled)
            )
            known.time_ns += time_ns
        return sorted(lines.values(), key=lambda known: -known.time_ns)[:_LINES_KEPT]

    def _watch(self) -> None:
        looked_ns = time.perf_counter_ns()
        while self._is_running:
            step, now_ns = self._clock.open, time.perf_counter_ns()
            in_a_window = self._store.manifest.state == State.RECORDING.value
            limit_ns = self._limit_ns(step.label.stage, in_a_window) if step else None
            is_late = step is not None and limit_ns is not None and now_ns - step.start_ns > limit_ns
            if step is not None and is_late:
                # A call that holds the GIL is seen once, as it returns, so a sample stands for the time before it.
                self._sample(step, now_ns - max(looked_ns, step.start_ns))
            looked_ns = now_ns
            time.sleep(_SAMPLE_SECONDS if is_late else _POLL_SECONDS)

    def _sample(self, step: OpenStep, time_ns: int) -> None:
        frame = sys._current_frames().get(step.thread)
        if self._samples[0] is not step:
            self._samples = (step, Counter())
        # A long wait for the GIL that ends in our own code has missed the call that held it.
        if frame is not None and not (time_ns > _LEAST_DELAY_NS and stacks.is_ours(frame.f_code.co_filename)):
            stack, samples = stacks.sample(frame), self._samples[1]
            if stack in samples or len(samples) < _MOST_STACKS:
                samples[stack] += time_ns

    @uncompiled
    def _collecting(self, phase: str, details: dict[str, int]) -> None:
        if phase == "start":
            self._gc_began_ns = time.perf_counter_ns()
        elif self._gc_began_ns:
            self._gc_ns += time.perf_counter_ns() - self._gc_began_ns
