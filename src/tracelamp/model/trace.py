"""A trace: one process in one window. Times are int64 nanoseconds from the trace's origin."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from tracelamp.common.findings import Finding
from tracelamp.model.arrays import Array
from tracelamp.model.intervals import Cover
from tracelamp.model.stacks import Frame, Stacks


class Kind(IntEnum):
    """Of two spans with the same times, the lower kind is the outer one."""

    PYTHON = 0
    ANNOTATION = 1
    OP = 2
    RUNTIME = 3
    LAUNCH = 4  # A runtime call that must produce a kernel.
    CAPTURED_LAUNCH = 5  # One that went into a graph instead, as copies and memsets can too.
    KERNEL = 6
    MEMCPY = 7
    MEMSET = 8
    DEVICE_MARK = 9  # On a device's track, but not work: an annotation or a wait.
    COUNTER_RANGE = 10


def is_device_work(kind: Array) -> Array:
    return (kind >= Kind.KERNEL) & (kind <= Kind.MEMSET)


def is_runtime_call(kind: Array) -> Array:
    return (kind >= Kind.RUNTIME) & (kind <= Kind.CAPTURED_LAUNCH)


class Track(NamedTuple):
    """A thread, or a stream of the named device. A thread's Python spans have a track of their own."""

    device: str | None
    thread: str
    name: str
    python: bool = False


class Step(NamedTuple):
    number: int
    start: int
    duration: int
    track: int
    stage: str | None = None
    batch_size: int | None = None
    tokens: int | None = None
    paused: int = 0  # How much of `duration` was not recorded.

    @property
    def time(self) -> int:
        return self.duration - self.paused


class Pause(NamedTuple):
    activity: str
    start: int
    end: int


def paused(pauses: list[Pause], activity: str) -> Cover:
    return Cover.of_pairs((pause.start, pause.end) for pause in pauses if pause.activity == activity)


def host_paused(pauses: list[Pause]) -> Cover:
    """When neither operators nor Python were recorded."""
    return paused(pauses, "ops") & paused(pauses, "python")


class FusedOp(NamedTuple):
    """One of the operations inside a fusion."""

    program: str
    kernel: str
    op: str
    line: str


class Compilation(NamedTuple):
    function: str
    times: int
    duration: int


@dataclass
class Graph:
    """A captured CUDA or HIP graph."""

    nodes: Array  # The rows of the calls that went into it, in order.
    kernels: list[str]  # Beside `nodes`. Empty where the trace does not name the kernel.
    batch_size: int | None


@dataclass
class Graphs:
    captured: list[Graph]
    replays: Array  # The rows of the calls that launch one.


@dataclass
class Spans:
    """Sorted by track, then start, then longest first. `name` and `shape` index `Trace.names`."""

    track: Array
    start: Array
    duration: Array
    kind: Array
    name: Array
    shape: Array
    correlation: Array  # Shared by a runtime call and the device work that it launched.
    sequence: Array  # Shared by a forward operator and its backward node.
    stack: Array  # For compiled device work, its origin in `Trace.python_stacks`.

    def __len__(self) -> int:
        return len(self.start)


@dataclass
class Timeline:
    """From `time[i]` until the next time, a thread's Python stack is row `stack[i]`, or NONE."""

    time: Array
    stack: Array


@dataclass
class Process:
    host: str = ""
    pid: str = ""
    rank: int | None = None
    world_size: int | None = None
    # Our manifest states the world size, so every rank was asked to record.
    promised: bool = False


@dataclass
class Trace:
    source: str
    process: Process
    origin_ns: int
    names: list[str]
    tracks: list[Track]
    spans: Spans
    steps: list[Step]
    # Frames for the names that mean something, such as the start of a phase. Others are plain.
    special_frames: dict[int, Frame]
    # Rows of (backward span, forward span), where the file states them.
    backward_links: Array
    python_stacks: Stacks
    timelines: dict[int, Timeline]  # By the track of the thread's operators.
    lines: Literal["exact", "def", "none"]
    graphs: Graphs
    steps_are_counted: bool  # Its markers have no numbers, so we gave them.
    source_lines: dict[str, dict[int, str]] = field(default_factory=dict)
    device_names: dict[str, str] = field(default_factory=dict)
    device_expected: bool = False
    fused_ops: list[FusedOp] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
