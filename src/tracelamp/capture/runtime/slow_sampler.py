"""Samples the stack of a step while it runs far past the usual time."""

import _thread
import gc
import time
from collections import Counter

from tracelamp.capture.policy.orders import LogSlowStep
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.steps import LEAST_DELAY_NS, OpenStep
from tracelamp.capture.runtime import snapshots, stacks
from tracelamp.capture.runtime.store import Store
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common.lifecycle import State
from tracelamp.common.runfolder import SampledLine, SlowStep

_POLL_SECONDS = 0.01
_SAMPLE_SECONDS = 0.004
_MOST_STACKS = 200
_STEPS_KEPT = 20
_LINES_KEPT = 5


class SlowStepSampler:
    def __init__(self, policy: Policy, store: Store, working_folder: str) -> None:
        self._policy, self._store, self._working_folder = policy, store, working_folder
        # Each with the step that it is about.
        self._samples: tuple[OpenStep | None, Counter[stacks.Sample]] = (None, Counter())
        self._gc: tuple[OpenStep | None, int] = (None, 0)
        self._gc_began_ns = 0
        self._is_running = True
        gc.callbacks.append(self._collecting)
        _thread.start_new_thread(self._watch, ())

    def remove(self) -> None:
        if self._is_running:
            self._is_running = False
            gc.callbacks.remove(self._collecting)

    def store(self, order: LogSlowStep) -> None:
        """Puts a slow step in the manifest, which keeps the worst."""
        (sampled, samples), (collected, gc_ns), manifest = self._samples, self._gc, self._store.manifest
        lines = self._lines(Counter(dict(samples))) if sampled is order.step else []
        gc_ns = min(gc_ns, order.duration_ns) if collected is order.step else 0
        slow = SlowStep(order.number, order.step.label.stage, order.duration_ns, order.usual_ns, gc_ns, lines)
        manifest.slow_step_count += 1
        worst = sorted([*manifest.slow_steps, slow], key=lambda known: known.usual_ns - known.duration_ns)
        manifest.slow_steps, self._store.is_stale = worst[:_STEPS_KEPT], True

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
        looked_ns, policy = time.perf_counter_ns(), self._policy
        while self._is_running:
            step, now_ns = policy.steps.open, time.perf_counter_ns()
            in_a_window = policy.state is State.RECORDING
            limit_ns = policy.steps.slow_after_ns(step.label.stage, in_a_window) if step else None
            is_late = step is not None and limit_ns is not None and now_ns - step.start_ns > limit_ns
            if step is not None and is_late:
                # A call that holds the GIL is seen once, as it returns, so a sample stands for the time before it.
                self._sample(step, now_ns - max(looked_ns, step.start_ns))
            looked_ns = now_ns
            time.sleep(_SAMPLE_SECONDS if is_late else _POLL_SECONDS)

    def _sample(self, step: OpenStep, time_ns: int) -> None:
        frame = snapshots.copy_of(step.thread)
        if self._samples[0] is not step:
            self._samples = (step, Counter())
        if frame is None:
            return
        stack, samples = stacks.sample(frame), self._samples[1]
        # A long wait for the GIL that ends in our own code has missed the call that held it.
        has_missed = time_ns > LEAST_DELAY_NS and stacks.ends_in_our_code(stack)
        if not has_missed and (stack in samples or len(samples) < _MOST_STACKS):
            samples[stack] += time_ns

    @uncompiled
    def _collecting(self, phase: str, details: dict[str, int]) -> None:
        if phase == "start":
            self._gc_began_ns = time.perf_counter_ns()
        elif self._gc_began_ns and (step := self._policy.steps.open) is not None:
            earlier_ns = self._gc[1] if self._gc[0] is step else 0
            self._gc = (step, earlier_ns + time.perf_counter_ns() - self._gc_began_ns)
