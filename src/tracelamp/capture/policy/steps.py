"""Numbers the job's steps, and knows how long they usually take."""

import statistics
from dataclasses import dataclass
from enum import IntEnum

from tracelamp.common.stages import Label

MOST_STAGES = 64  # A job that names each step anew must not fill memory, or be recorded for ever.
_STEPS_A_MEDIAN = 15
_STEPS_FOR_A_FIRST_MEDIAN = 5
LEAST_DELAY_NS = 20_000_000  # Shorter ones are the scheduler's noise, and too short to sample.
_RECORDING_SLOWS_BY = 2


class Source(IntEnum):
    """What marks steps. A higher source silences the lower ones and restarts the count."""

    NONE = 0
    GRAPH = 1  # Replays of one that is not known to hold a model's call or an update.
    MODULE = 2
    GENERATION = 3  # Below training's, since a training job may sample text now and then.
    WEIGHTS = 4
    JIT = 5
    OPTIMIZER = 6
    FRAMEWORK = 7
    EXPLICIT = 8

    @property
    def marks_updates(self) -> bool:
        """Its first mark comes when the first step is already over."""
        return self in (Source.WEIGHTS, Source.JIT, Source.OPTIMIZER)

    @property
    def stored_name(self) -> str | None:
        return self.name.lower() if self else None


@dataclass(slots=True)
class OpenStep:
    start_ns: int
    label: Label
    thread: int


class Steps:
    """A step is slow if it takes `slow_multiple` times the usual for its stage. With None, none is."""

    def __init__(self, slow_multiple: float | None) -> None:
        self._slow_multiple = slow_multiple
        self.stages: list[str] = []
        self.restart(Source.NONE)

    def restart(self, source: Source) -> None:
        self.source = source
        self.finished = 0
        self.open: OpenStep | None = None
        self.last: OpenStep | None = None
        self.last_ns = 0  # How long that took.
        self.last_exceeded_ns: int | None = None  # The usual time, if the last step was slow.
        self.memory_grows = False
        self._recent: dict[str | None, list[int]] = {}
        self._usual_ns: dict[str | None, int] = {}

    def end(self, opened: OpenStep, now_ns: int, in_a_window: bool) -> None:
        stage = opened.label.stage
        self.open, self.last, self.last_ns = None, opened, now_ns - opened.start_ns
        self.finished += 1
        if stage is not None and stage not in self.stages and len(self.stages) < MOST_STAGES:
            self.stages.append(stage)
        if self._slow_multiple is not None:
            self._compare_with_usual(stage, self.last_ns, in_a_window)

    @property
    def last_end_ns(self) -> int | None:
        last = self.last
        return None if last is None else last.start_ns + self.last_ns

    def slow_after_ns(self, stage: str | None, in_a_window: bool) -> int | None:
        """None until the usual time is known."""
        usual_ns = self._usual_ns.get(stage)
        if usual_ns is None or self._slow_multiple is None:
            return None
        usual_ns *= _RECORDING_SLOWS_BY if in_a_window else 1
        return max(round(usual_ns * self._slow_multiple), usual_ns + LEAST_DELAY_NS)

    def _compare_with_usual(self, stage: str | None, duration_ns: int, in_a_window: bool) -> None:
        usual_ns = self._usual_ns.get(stage)
        limit_ns = self.slow_after_ns(stage, in_a_window) if duration_ns > LEAST_DELAY_NS else None
        self.last_exceeded_ns = usual_ns if limit_ns is not None and duration_ns > limit_ns else None
        if not in_a_window and (stage in self._recent or len(self._recent) < MOST_STAGES):
            recent = self._recent.setdefault(stage, [])
            recent.append(duration_ns)
            if len(recent) >= (_STEPS_A_MEDIAN if usual_ns else _STEPS_FOR_A_FIRST_MEDIAN):
                self._usual_ns[stage] = statistics.median_low(recent)
                recent.clear()
