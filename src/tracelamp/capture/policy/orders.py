"""What the policy can have done. An order that has an answer is the last of its batch."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracelamp.capture.policy.activities import Activities
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import OpenStep, Source
from tracelamp.common.lifecycle import Reason, State, Trigger
from tracelamp.common.runfolder import StepRecord, WindowEntry


class Order:
    __slots__ = ()


# The window.


@dataclass
class Open(Order):
    """On this thread. Answered by `Opened`, `Unsafe` or `HelperFound`."""

    request: Request
    state: State  # To enter first, so that the manifest shows a window that crashes as it starts.
    compress: bool
    paused_since_ns: int | None = None  # It reaches back to then, with the time since as a pause.


@dataclass
class SetPauses(Order):
    """Pauses these activities and no others. Answered by `PausesSet`."""

    activities: Activities
    asked: Activities  # Those that the user paused. The rest pass over steps that are not wanted.


@dataclass
class Close(Order):
    """Stops collecting. Answered by `Closed`, or unless it is forced by `Unsafe`."""

    steps: Sequence[StepRecord]
    at_last_step: bool  # What followed the window's last step is left out of it.
    is_forced: bool


@dataclass
class Save(Order):
    """The closed window. Answered by `Saved`."""

    is_warm_up: bool
    reason: Reason
    trigger: Trigger
    capture: str


class Discard(Order):
    """The closed window."""


class Abandon(Order):
    """The window that a forked child inherited, if any."""


@dataclass
class NoteOnWindow(Order):
    code: str
    detail: str = ""


# The run folder.


@dataclass
class Enter(Order):
    """The state or the source of steps has changed."""

    state: State
    source: Source


@dataclass(slots=True)
class LogStep(Order):
    number: int
    duration_ns: int
    stage: str | None
    recorded: bool


@dataclass
class LogSlowStep(Order):
    step: OpenStep
    number: int
    duration_ns: int
    usual_ns: int


class ForgetSteps(Order):
    """Empties the step log."""


@dataclass
class ListWindows(Order):
    """These are now the saved windows. Any other is to be deleted."""

    entries: Sequence[WindowEntry]


@dataclass
class NoteOnRun(Order):
    code: str


class Flush(Order):
    """Writes the manifest and the step log. Answered by `Flushed`."""


class Finish(Order):
    """Writes them for the last time."""


class Erase(Order):
    """Removes all that this process has written."""


# Threads.


@dataclass
class AwaitSafePoint(Order):
    """Starts or stops asking the window's thread for `SafePoint` events, from the line tracer."""

    is_on: bool


@dataclass
class Interrupt(Order):
    """Has the main thread send `SafePoint`. With `wake`, even if it is blocked in a wait."""

    wake: bool = False


# For whoever sent the event.


class AwaitClose(Order):
    """Give the window's own thread a little time to close it."""


@dataclass
class Refuse(Order):
    code: str
    why: str
