"""Which steps of one request are still to be recorded, and what has come of it so far."""

from collections import Counter
from collections.abc import Iterable

from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import MOST_STAGES
from tracelamp.common.lifecycle import Reason, Trigger
from tracelamp.common.runfolder import Note
from tracelamp.common.stages import DECODE, IDLE, PREFILL, SERVING_STAGES, Label

# A capture from a server gives up on the rest of its steps when none has come for this long.
QUIET_SECONDS = 10.0


class Plan:
    def __init__(
        self,
        request: Request,
        trigger: Trigger,
        now_ns: int,
        *,
        capture: str = "",
        first_step: int = 0,
        wait_seconds: float = 0,
    ) -> None:
        self.request, self.trigger, self.capture = request, trigger, capture
        self.first_step = first_step
        self.made_ns = self._active_ns = now_ns
        self.began_ns: int | None = None  # When its first window opened.
        self.windows: list[str] = []
        self.faults: list[Note] = []
        self.ended_by: Reason | None = None
        self._wait_seconds = wait_seconds  # For its first step. 0 is for ever.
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

    def wants(self, number: int, label: Label, now_ns: int) -> bool:
        key = self._key(label.stage)
        return (
            self.ended_by is None
            and key not in self._finished
            and number >= self.first_step
            and self._seen[key] >= self.request.skip
            and self._admits(label)
            and not self.is_out_of_time(now_ns)
        )

    def window_opened(self, now_ns: int) -> None:
        self._active_ns = now_ns
        if self.began_ns is None:
            self.began_ns = now_ns

    def count(self, label: Label, now_ns: int, *, recorded: bool) -> None:
        if self.ended_by is not None or not self._admits(label):
            return
        key = self._key(label.stage)
        self._seen[key] += 1
        self.is_serving = self.is_serving or label.stage in SERVING_STAGES
        if recorded:
            self._active_ns = now_ns
            self.recorded[key] += 1
            if self.recorded[key] == self.request.steps:
                self.finish_stage(label.stage)

    def finish_stage(self, stage: str | None) -> None:
        """It wants no more steps of that stage. Unless it counts by stage, that is all of them."""
        self._finished.add(self._key(stage))
        self.is_spent = self.is_spent or not self._by_stage

    def end(self, reason: Reason) -> None:
        self.ended_by, self.is_spent = self.ended_by or reason, True

    def expire(self, now_ns: int) -> None:
        """Ends it if it has waited too long for a step."""
        request = self.request
        if self.began_ns is None:
            if self._wait_seconds and now_ns > self.made_ns + self._wait_seconds * 1e9:
                self.end(Reason.NO_STEPS)
        elif request.steps is not None:
            patience = QUIET_SECONDS if self.is_serving else request.max_seconds
            if now_ns > self._active_ns + patience * 1e9:
                self.end(Reason.QUIET)
        elif request.seconds is None and now_ns > self.began_ns + request.max_seconds * 1e9:
            self.end(Reason.BUDGET)

    def budget_used(self, stage: str | None) -> float:
        """The share that its earlier windows took."""
        return self._budget_used.get(self._key(stage), 0)

    def spend(self, stage: str | None, share: float) -> None:
        self._budget_used[self._key(stage)] = self.budget_used(stage) + share

    @property
    def is_the_whole_block(self) -> bool:
        """It records all of a `profile()` block, steps or not."""
        return self.trigger is Trigger.START and self.request.is_whole_block

    def is_out_of_time(self, now_ns: int) -> bool:
        seconds, began_ns = self.request.seconds, self.began_ns
        return seconds is not None and began_ns is not None and now_ns > began_ns + seconds * 1e9

    def is_over(self, known_stages: Iterable[str], now_ns: int) -> bool:
        """It has ended, or has all that it wants of the stages that the job is known to have."""
        return (
            self.ended_by is not None
            or self.is_out_of_time(now_ns)
            or self.expected(known_stages) <= self._finished
        )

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
            and (label.stage in self._seen or len(self._seen) < MOST_STAGES)
        )

    def _key(self, stage: str | None) -> str | None:
        return stage if self._by_stage else None
