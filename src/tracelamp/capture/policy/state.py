"""All that the state machine remembers."""

from collections import deque
from dataclasses import dataclass

from tracelamp.capture.policy.activities import NOTHING, TIMED, Activities
from tracelamp.capture.policy.orders import Enter, Interrupt, Order
from tracelamp.capture.policy.plan import Plan
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.retention import SavedWindows
from tracelamp.capture.policy.steps import OpenStep, Source, Steps
from tracelamp.capture.policy.triggers import RULES
from tracelamp.capture.policy.window import WindowState
from tracelamp.common.lifecycle import Reason, State, Trigger

_CAPTURES_REMEMBERED = 16


@dataclass(slots=True)
class Goal:
    """What the current event is to bring about. Whatever is not reached by its last answer is dropped."""

    force_close: Reason | None = None  # Even if this is not a safe point.
    stay_closed: bool = False
    flush: bool = False
    open_for: Plan | None = None
    open_warm_up: bool = False
    open_if_resumed: bool = False
    step: OpenStep | None = None  # It begins last, so that our own work is no part of it.
    step_is_wanted: bool = False
    end: bool = False
    # Each is tried once for an event.
    tried_to_close: bool = False
    tried_pauses: bool = False


class Policy:
    """Only `machine.handle` changes it, and never on two threads at once. It may be read at any time."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.steps = Steps(request.on_slow)
        self.rules = [rule for rule in (kind(request) for kind in RULES) if rule.is_enabled()]
        self.initial = Plan(request, Trigger.START, 0)  # What the job was started with.
        if request.standby:
            self.initial.end(Reason.STANDBY)
        self.triggered: Plan | None = None  # A trigger's or a capture's. It goes first until it is over.
        self.captures: deque[Plan] = deque(maxlen=_CAPTURES_REMEMBERED)
        self.window: WindowState | None = None
        self.saved = SavedWindows(request)
        self.paused: Activities = NOTHING  # By the user.
        self.between_windows = State.IDLE
        self.entered: Enter | None = Enter(State.IDLE, Source.NONE)  # What the runtime was last told.
        self.is_stopped = self.is_helper = False
        self.main_thread = self.starting_thread = 0
        self.opens_on: int | None = None  # The thread that opens the next window without waiting for a step.
        self.stage: str | None = None  # Of the last wanted step. Its budget is the one being spent.
        self.ready_ns = 0  # When our own work last ended.
        self.suspended_ns: int | None = None
        self.woken_ns: int | None = None
        self.work_began_ns: int | None = None
        # The current event's.
        self.now_ns = self.thread = 0
        self.goal = Goal()
        self.next_step: OpenStep | None = None  # It waits until the end of the last one has been acted on.
        self.orders: list[Order] = []

    @property
    def state(self) -> State:
        window = self.window
        if window is None:
            return self.between_windows
        return State.WARM_UP if window.is_warm_up else State.RECORDING

    @property
    def is_suspended(self) -> bool:
        return self.paused >= TIMED

    @property
    def needs_usage(self) -> bool:
        """Whether the end of a step should say what the window has used. Measuring that takes time."""
        return self.window is not None and self.window.plan.request.flexible

    def has_window_here(self) -> bool:
        return self.window is not None and self.window.thread == self.thread

    def trigger(self, plan: Plan) -> None:
        if self.triggered is not None:
            self.triggered.end(Reason.REPLACED)
        self.triggered = plan

    def retire_triggered(self) -> None:
        """A client takes its capture to be done once this drops it, so its last window must be saved first."""
        plan = self.triggered
        if plan is not None and plan.is_over(self.steps.stages, self.now_ns):
            plan.end(Reason.STEPS)
            if self.window is None or self.window.plan is not plan:
                self.triggered = None

    def stop(self) -> None:
        self.between_windows, self.is_stopped = State.STOPPED, True
        self.announce()

    def announce(self) -> None:
        entered = Enter(self.state, self.steps.source)
        if entered != self.entered:
            self.entered = entered
            self.orders.append(entered)

    def interrupt(self, thread: int | None, *, wake: bool = False) -> None:
        """Only the main thread runs signal handlers. Any other acts at its next line or step."""
        if thread == self.main_thread != self.thread:
            self.orders.append(Interrupt(wake))
