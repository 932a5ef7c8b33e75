"""Which steps of one request are still to be recorded, and what has come of it so far."""

import time
from collections import Counter
from collections.abc import Iterable

from tracelamp.capture.request import Request
from tracelamp.common.runfolder import Note
from tracelamp.common.stages import DECODE, IDLE, PREFILL, SERVING_STAGES, Label

_MOST_STAGES = 64  # A job that names each step anew must not be recorded for ever.


class Plan:
    def __init__(
        self,
        request: Request,
        trigger: str,
        *,
        capture: str = "",
        first_step: int = 0,
        wait_seconds: float = 0,
    ) -> None:
        self.request, self.trigger, self.capture = request, trigger, capture
        self.first_step = first_step
        self.wait_seconds = wait_seconds  # For its first step. 0 is for ever.
        self.made_at = self.active_at = time.monotonic()
        self.began_at: float | None = None
        self.windows: list[str] = []
        self.faults: list[Note] = []
        self.ended_by: str | None = None
        self.restart(by_stage=False)

    def restart(self, *, by_stage: bool) -> None:
        """With `by_stage` each stage has its own count, even if the request does not say so."""
        self._by_stage = (by_stage or self.request.by_stage) and not self.request.is_whole_block
        self.is_serving = self.request.by_stage
        self.is_spent = self.ended_by is not None  # It will never want another step.
        self.recorded: Counter[str | None] = Counter()
        self._seen: Counter[str | None] = Counter()
        self._finished: set[str | None] = set()
        self._budget_used: dict[str | None, float] = {}

    def wants(self, number: int, label: Label) -> bool:
        key = self._key(label.stage)
        return (
            self.ended_by is None
            and key not in self._finished
            and number >= self.first_step
            and self._seen[key] >= self.request.skip
            and self._admits(label)
            and not self.is_out_of_time
        )

    def count(self, label: Label, *, recorded: bool) -> None:
        if self.ended_by is not None or not self._admits(label):
            return
        key = self._key(label.stage)
        self._seen[key] += 1
        self.is_serving = self.is_serving or label.stage in SERVING_STAGES
        if recorded:
            self.active_at = time.monotonic()
            self.recorded[key] += 1
            if self.recorded[key] == self.request.steps:
                self.give_up(label.stage)

    def give_up(self, stage: str | None) -> None:
        self._finished.add(self._key(stage))
        self.is_spent = self.is_spent or not self._by_stage

    def end(self, reason: str) -> None:
        self.ended_by, self.is_spent = self.ended_by or reason, True

    def budget_used(self, stage: str | None) -> float:
        """The share that its earlier windows took."""
        return self._budget_used.get(self._key(stage), 0)

    def spend(self, stage: str | None, share: float) -> None:
        self._budget_used[self._key(stage)] = self.budget_used(stage) + share

    @property
    def is_the_whole_block(self) -> bool:
        """It records all of a `profile()` block, steps or not."""
        return self.trigger == "start" and self.request.is_whole_block

    @property
    def is_out_of_time(self) -> bool:
        seconds, began_at = self.request.seconds, self.began_at
        return seconds is not None and began_at is not None and time.monotonic() > began_at + seconds

    def missing(self, known_stages: Iterable[str]) -> set[str | None]:
        """The stages that it still waits for, of those that the job is known to have."""
        if self.ended_by is not None or self.is_out_of_time:
            return set()
        return self.expected(known_stages) - self._finished

    def expected(self, known_stages: Iterable[str]) -> set[str | None]:
        expected: set[str | None] = {None}
        if self._by_stage:
            expected = {*self.request.stages} or {*known_stages, *self._seen} - {IDLE} or expected
            if not self.request.stages and expected & {*SERVING_STAGES}:
                # Mixed and draft steps are taken as they come. A server may never run another.
                expected = expected - {*SERVING_STAGES, None} | {PREFILL, DECODE}
        return expected

    def _admits(self, label: Label) -> bool:
        request = self.request
        if label.stage == IDLE:
            return self.is_the_whole_block
        if not self._by_stage:
            return True
        # Prefills are mostly of one request, so a least batch size would never let them in.
        is_small = (
            label.stage != PREFILL and label.batch_size is not None and label.batch_size < request.min_batch
        )
        return (
            not is_small
            and (not request.stages or label.stage in request.stages)
            and (label.stage in self._seen or len(self._seen) < _MOST_STAGES)
        )

    def _key(self, stage: str | None) -> str | None:
        return stage if self._by_stage else None
