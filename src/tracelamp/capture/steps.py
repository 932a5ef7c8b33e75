"""The step clock: numbers steps, and decides whose word on them counts."""

from enum import IntEnum

from tracelamp.common.runfolder import StepRecord


class Source(IntEnum):
    """Who marks steps. A higher source silences the lower ones and restarts the count."""

    NONE = 0
    MODULE = 1
    WEIGHTS = 2
    JIT = 3
    OPTIMIZER = 4
    FRAMEWORK = 5
    EXPLICIT = 6

    @property
    def marks_updates(self) -> bool:
        """It first speaks when a step is already over."""
        return self in (Source.WEIGHTS, Source.JIT, Source.OPTIMIZER)


class StepClock:
    def __init__(self) -> None:
        self.source = Source.NONE
        self.finished = 0
        self._open: tuple[int, str | None] | None = None

    def restart(self, source: Source) -> None:
        self.source, self.finished, self._open = source, 0, None

    def begin(self, now_ns: int, stage: str | None) -> None:
        self._open = (now_ns, stage)

    def cancel(self) -> None:
        self._open = None

    def end(self, now_ns: int) -> StepRecord | None:
        if self._open is None:
            return None
        (start_ns, stage), self._open = self._open, None
        self.finished += 1
        return StepRecord(self.finished - 1, start_ns, now_ns, stage)
