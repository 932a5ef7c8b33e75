"""The step clock: numbers steps, and decides whose word on them counts."""

from enum import IntEnum
from typing import NamedTuple

from tracelamp.common.runfolder import StepRecord
from tracelamp.common.stages import Label


class Source(IntEnum):
    """Who marks steps. A higher source silences the lower ones and restarts the count."""

    NONE = 0
    MODULE = 1
    GENERATION = 2  # Below training's, since a training job may sample text now and then.
    WEIGHTS = 3
    JIT = 4
    OPTIMIZER = 5
    FRAMEWORK = 6
    EXPLICIT = 7

    @property
    def marks_updates(self) -> bool:
        """It first speaks when a step is already over."""
        return self in (Source.WEIGHTS, Source.JIT, Source.OPTIMIZER)


class OpenStep(NamedTuple):
    start_ns: int
    label: Label
    thread: int


class StepClock:
    def __init__(self) -> None:
        self.source = Source.NONE
        self.finished = 0
        self.open: OpenStep | None = None
        self.last: StepRecord | None = None

    def restart(self, source: Source) -> None:
        self.source, self.finished, self.open, self.last = source, 0, None, None

    def cancel(self) -> None:
        self.open = None

    def end(self, step: OpenStep, now_ns: int) -> StepRecord:
        self.open, self.last = None, StepRecord(self.finished, step.start_ns, now_ns, *step.label)
        self.finished += 1
        return self.last
