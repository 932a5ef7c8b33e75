"""Whose turn it is: the request that the job started with, a trigger's, or a capture's."""

import time
from collections import deque
from dataclasses import replace

from tracelamp.capture.plan import Plan
from tracelamp.capture.request import Request
from tracelamp.capture.steps import Source
from tracelamp.common.runfolder import SlowStep

_CAPTURES_REMEMBERED = 16
# A capture from a server gives up on the rest of its steps when none has come for this long.
QUIET_SECONDS = 10.0
# A step this many times slower than the one that began a cool-down ends it.
_WORSE = 2


class Agenda:
    def __init__(self, request: Request, stages: list[str]) -> None:
        self.standing = Plan(request, "start")
        if request.standby:
            self.standing.end("standby")
        self.order: Plan | None = None  # It goes before the standing plan until it is over.
        self.captures: deque[Plan] = deque(maxlen=_CAPTURES_REMEMBERED)
        self.stages = stages
        self._request, self._triggered = request, replace(request, skip=0)
        self._has_triggers = True
        self._cool_until, self._cooling_from_ns = 0.0, 0

    @property
    def plan(self) -> Plan:
        return self.order or self.standing

    def restart(self, source: Source) -> None:
        request = self._request
        # Left to its defaults, a run of a language model shows both of its stages.
        is_by_stage = source is Source.GENERATION and request.has_default_steps
        self.standing.request = replace(request, by_stage=True, skip=0) if is_by_stage else request
        self.standing.restart(by_stage=source is Source.FRAMEWORK)
        if self.order is not None:
            self.order.restart(by_stage=False)
            self.order.first_step = 0

    def add_capture(self, plan: Plan) -> None:
        if self.order is not None:
            self.order.end("replaced")
        self.order = plan
        self.captures.append(plan)

    def has_business(self, number: int) -> bool:
        """Whether any plan may want the step that is about to begin."""
        every = self._request.every
        if every and self.order is None and self._has_triggers:
            first = 0 if self._request.standby else self._request.skip
            if number > first and (number - first) % every == 0:
                self.order = Plan(self._triggered, "every")
        return self.order is not None or not self.standing.is_spent

    def step_was_slow(self, step: SlowStep) -> None:
        is_cooling = time.monotonic() < self._cool_until and step.duration_ns < self._cooling_from_ns * _WORSE
        if self._has_triggers and not is_cooling and (self.order is None or self.order.trigger == "every"):
            self._cool_until = time.monotonic() + self._request.cool_down
            self._cooling_from_ns = step.duration_ns
            if self.order is not None:
                self.order.end("replaced")
            self.order = Plan(self._triggered, "slow")

    def end_all(self, reason: str) -> None:
        self._has_triggers = False
        self.standing.end(reason)
        self.plan.end(reason)

    def expire(self, *, in_a_wanted_step: bool) -> None:
        """Ends an order whose steps do not come."""
        order, now = self.order, time.monotonic()
        if order is None or in_a_wanted_step:
            return
        if order.began_at is None:
            if order.wait_seconds and now > order.made_at + order.wait_seconds:
                order.end("no steps")
        elif order.request.steps is not None:
            patience = QUIET_SECONDS if order.is_serving else order.request.max_seconds
            if now > order.active_at + patience:
                order.end("quiet")
        elif order.request.seconds is None and now > order.began_at + order.request.max_seconds:
            order.end("budget")

    def retire(self, recording: Plan | None) -> None:
        """Drops the order once it is over and its last window is saved."""
        order = self.order
        if order is not None and not order.missing(self.stages):
            order.end("steps")
            if recording is not order:
                self.order = None
