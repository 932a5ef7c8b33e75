"""What the policy can be told. Each event comes with the time, and the thread that it happened on."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracelamp.capture.policy.activities import Activities
from tracelamp.capture.policy.budget import Usage
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Source
from tracelamp.common.lifecycle import Reason
from tracelamp.common.runfolder import Note, WindowEntry
from tracelamp.common.stages import UNLABELLED, Label


class Event:
    __slots__ = ()


# The process.


@dataclass
class Started(Event):
    """It may come again after `Ended`. The counts and the plans then go on from where they were."""

    main_thread: int
    record_now: bool  # Otherwise nothing is recorded until the process uses a framework.


@dataclass
class Ended(Event):
    """The job or the `profile()` block is over, or a signal is about to end it."""

    reason: Reason
    usage: Usage | None = None


@dataclass
class ThreadEnded(Event):
    usage: Usage | None = None


class Forked(Event):
    """This is the child."""


class HelperFound(Event):
    """This process only serves the job, so it is to leave no trace. It may also answer `Open`."""


# Steps.


@dataclass
class SourceChanged(Event):
    source: Source


@dataclass(slots=True)
class Step(Event):
    """The open step ends, the next begins, or both. It is ignored unless its source is the current one."""

    source: Source
    ends: bool
    begins: bool
    label: Label = UNLABELLED  # Of the one that begins.
    usage: Usage | None = None  # Of the open window, where `Policy.needs_usage`.


class StepCancelled(Event):
    """What a trainer began as a step was none, as when its loader turns out to be exhausted."""


class MemoryGrew(Event):
    """Over each of the last few steps, none of which was recorded."""


class GraphCaptured(Event):
    """The job has captured its model's work in a graph, and has yet to replay any. That was set-up."""


class ReplaysBegan(Event):
    """The job is about to replay such a graph for the first time. Its eager steps were a warm-up."""


@dataclass
class ModelReturned(Event):
    """On a thread other than the main one."""

    usage: Usage | None = None


# Frameworks.


@dataclass
class WorkBegan(Event):
    """A model is called for the first time, so set-up is over."""

    window_lacks_backend: bool


class BackendsChanging(Event):
    """A framework is about to be imported, which is slow under the line tracer, or to start its runtime."""


class BackendsChanged(Event):
    """A framework has come into use, and the open window does not see it."""


class DeviceAppeared(Event):
    pass


class CollectorFull(Event):
    """The device's collector has overflowed, and drops whatever comes next."""


class TensorsSwapping(Event):
    pass


class OtherProfilerStarting(Event):
    pass


# Requests, from the job itself or from a client.


@dataclass
class PauseAsked(Event):
    activities: Activities


@dataclass
class ResumeAsked(Event):
    activities: Activities


@dataclass
class CaptureAsked(Event):
    capture: str
    request: Request
    first_step: int | None = None
    wait_seconds: float = 0


@dataclass
class StopAsked(Event):
    capture: str | None  # With None, every plan and trigger ends.
    discard: bool = False


# Time and threads.


class Tick(Event):
    """Comes a few times a second, for the deadlines that no step will bring about."""


@dataclass
class Measured(Event):
    """Comes many times a second while a window is open."""

    usage: Usage


class SafePoint(Event):
    """The thread has been interrupted, as `Interrupt` or `AwaitSafePoint` asked."""


@dataclass
class StepOnOtherThread(Event):
    """Precedes `Step` on a thread that is not the window's."""

    source: Source


@dataclass
class EndOnOtherThread(Event):
    """Precedes `Ended` or `OtherProfilerStarting` on a thread that is not the window's."""

    reason: Reason


# The answers to orders.


@dataclass
class Opened(Event):
    start_ns: int


class Unsafe(Event):
    """The job is at a point where a window cannot open or close, such as inside backward."""


@dataclass
class PausesSet(Event):
    suspended_since_ns: int | None
    is_complete: bool  # Otherwise a collector has yet to be switched, at a safe point on the window's thread.


@dataclass
class Closed(Event):
    usage: Usage
    findings: Sequence[Note] = ()
    is_helper: bool = False


@dataclass
class Saved(Event):
    entry: WindowEntry | None  # None if it could not be written.
    findings: Sequence[Note] = ()


class Flushed(Event):
    pass


@dataclass
class Aborted(Event):
    """An exception, such as Ctrl-C, cut the last orders short. No answer to them will come."""

    window_is_open: bool
