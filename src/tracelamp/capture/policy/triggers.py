"""The rules that ask for further windows while the job runs."""

from abc import ABC, abstractmethod
from typing import ClassVar

from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Steps
from tracelamp.common.lifecycle import Trigger

# A step this many times slower than the one that began a cool-down ends it.
_WORSE = 2


class Rule(ABC):
    trigger: ClassVar[Trigger]

    def __init__(self, request: Request) -> None:
        self._request = request

    @abstractmethod
    def is_enabled(self) -> bool: ...

    @abstractmethod
    def fires(self, steps: Steps, now_ns: int, in_a_window: bool) -> bool:
        """Whether to record from the step that is about to begin. Only asked if that could be granted."""


class Every(Rule):
    trigger = Trigger.EVERY

    def is_enabled(self) -> bool:
        return self._request.every is not None

    def fires(self, steps: Steps, now_ns: int, in_a_window: bool) -> bool:
        request = self._request
        since = steps.finished - (0 if request.standby else request.skip)
        return since > 0 and since % (request.every or 1) == 0 and not in_a_window


class AfterSlowStep(Rule):
    trigger = Trigger.SLOW
    _cool_until_ns = _cooling_from_ns = 0

    def is_enabled(self) -> bool:
        return self._request.on_slow is not None

    def fires(self, steps: Steps, now_ns: int, in_a_window: bool) -> bool:
        if steps.last_exceeded_ns is None:
            return False
        if now_ns < self._cool_until_ns and steps.last_ns < self._cooling_from_ns * _WORSE:
            return False
        self._cool_until_ns = now_ns + round(self._request.cool_down * 1e9)
        self._cooling_from_ns = steps.last_ns
        return True


class AfterGrowth(Rule):
    """A leak may begin long after the first window. Only a window can name its line."""

    trigger = Trigger.GROWTH
    _has_fired = False

    def is_enabled(self) -> bool:
        return self._request.memory and not (self._request.standby or self._request.is_whole_block)

    def fires(self, steps: Steps, now_ns: int, in_a_window: bool) -> bool:
        is_due = steps.memory_grows and not (self._has_fired or in_a_window)
        self._has_fired |= is_due
        return is_due


RULES: tuple[type[Rule], ...] = (Every, AfterGrowth, AfterSlowStep)

_PRECEDENCE = {trigger: number for number, trigger in enumerate(Trigger)}


def displaces(new: Trigger, current: Trigger) -> bool:
    return _PRECEDENCE[new] > _PRECEDENCE[current]
