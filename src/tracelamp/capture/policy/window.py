"""What the policy knows of the open window, and the limits that end one."""

from dataclasses import dataclass, field

from tracelamp.capture.policy.activities import EVERYTHING, NOTHING, Activities
from tracelamp.capture.policy.budget import Usage
from tracelamp.capture.policy.orders import SetPauses
from tracelamp.capture.policy.plan import Plan
from tracelamp.common.lifecycle import Reason
from tracelamp.common.runfolder import StepRecord

# A window that records nothing for this long is saved. Inside a step the wait is longer, as that loses the step.
LONG_PAUSE_NS = 2 * 10**9
LONG_PAUSE_IN_A_STEP_NS = 30 * 10**9
# A timed window waits this long for a step to end it.
_STEP_GRACE_NS = 10**9


@dataclass
class WindowState:
    plan: Plan
    thread: int  # Only this one can close it.
    began_as_warm_up: bool
    is_warm_up: bool  # A change in the source of steps can change this, either way.
    start_ns: int | None = None  # None until it has opened.
    steps: list[StepRecord] = field(default_factory=list)
    closing: Reason | None = None  # Why it is to close, at the next safe point.
    is_complete: bool = False  # It takes no more steps, however long it must stay open.
    is_being_saved: bool = False
    is_skipping: bool = False  # Paused over unwanted work, which costs far less than a new window.
    paused: Activities = NOTHING
    has_pending_switch: bool = False
    suspended_since_ns: int | None = None
    awaits_safe_point: bool = False
    awaited_for: set[Reason] = field(default_factory=set)  # So that a job waits once, not in every step.

    def close_for(self, reason: Reason) -> None:
        self.closing = self.closing or reason
        self.is_complete |= reason is Reason.STEPS

    def add(self, step: StepRecord) -> bool:
        """Takes a step if it began inside the window, and was not suspended throughout."""
        if self.is_complete or self.start_ns is None or step.start_ns < self.start_ns:
            return False
        is_seen = (self.suspended_since_ns or step.end_ns) > step.start_ns
        self.steps += [step] if is_seen else []
        return is_seen

    def pauses(self, by_user: Activities) -> SetPauses:
        # Operators start with the device's collector whatever is asked, so they are left out by a pause.
        asked = by_user | ({"ops"} & {*self.plan.request.left_out})
        return SetPauses(EVERYTHING if self.is_skipping else asked, asked)

    def is_long_suspended(self, now_ns: int, *, would_lose_a_step: bool) -> bool:
        longest_ns = LONG_PAUSE_IN_A_STEP_NS if would_lose_a_step else LONG_PAUSE_NS
        return self.suspended_since_ns is not None and now_ns - self.suspended_since_ns > longest_ns

    def has_room_for_a_step(self, usage: Usage) -> bool:
        return usage.share(self.plan.request) * (len(self.steps) + 1) <= max(len(self.steps), 1)

    def limit_reached(self, usage: Usage, stage: str | None, in_a_step: bool, now_ns: int) -> Reason | None:
        plan = self.plan
        if usage.share(plan.request) + plan.budget_used(stage) >= 1:
            return Reason.BUDGET
        if plan.is_out_of_time(now_ns - (_STEP_GRACE_NS if in_a_step else 0)):
            return Reason.SECONDS
        return (
            Reason.PAUSE if self.is_long_suspended(now_ns, would_lose_a_step=not self.is_skipping) else None
        )
