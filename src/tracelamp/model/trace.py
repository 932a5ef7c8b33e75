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


class Meaning(IntEnum):
    """What a span's name says about it, whichever vendor spelled it."""

    PLAIN = 0
    SYNC = 1  # A call that waits for the device.
    COLLECTIVE = 2
    PAGEABLE = 3  # A copy to or from memory that is not pinned.
    FP32_MATMUL = 4  # A kernel that multiplies matrices without tensor cores.
    TF32_MATMUL = 5
    COMPILE = 6
    FUSED_UPDATE = 7  # An operator over a whole list of tensors.
    TRANSFER = 8  # A thunk that moves data, or waits for that.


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


class Cost(NamedTuple):
    """The arithmetic and the least memory traffic of one call."""

    op: str
    family: str  # matmul, convolution or attention.
    shape: str
    dtype: str
    flops: float
    bytes: float
    rows: int = 0  # Of its first input.


@dataclass
class Costs:
    table: list[Cost]
    rows: Array  # Of the spans that have one.
    cost: Array  # Beside `rows`.


class Message(NamedTuple):
    """What an event says about its collective. What it does not say is empty."""

    op: str = ""
    group: str = ""
    group_size: int = 0
    sequence: int = -1
    bytes: int = 0


@dataclass
class Messages:
    table: list[Message]
    rows: Array  # Of the spans that have one.
    message: Array  # Beside `rows`.


@dataclass
class MemoryEvents:
    """In order of time. `device` indexes `Trace.names`."""

    track: Array
    time: Array
    bytes: Array  # Negative for a free.
    address: Array
    device: Array
    total: Array  # What the allocator had out afterwards.

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array) -> "MemoryEvents":
        return MemoryEvents(*(getattr(self, name)[rows] for name in self.__dataclass_fields__))

    def in_order(self) -> "MemoryEvents":
        return self.take(self.time.argsort(kind="stable"))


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
    processor: str = ""
    emulated_types: tuple[str, ...] = ()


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
    meanings: Array  # Beside `names`.
    costs: Costs
    messages: Messages
    memory: MemoryEvents
    steps_are_counted: bool  # Its markers have no numbers, so we gave them.
    source_lines: dict[str, dict[int, str]] = field(default_factory=dict)
    device_names: dict[str, str] = field(default_factory=dict)
    stated_peak: tuple[float, float] | None = None  # FLOP/s and bytes a second, where the file says.
    page_faults: int = 0
    software: str = ""  # The torch release and its threads, in our own windows.
    device_expected: bool = False
    fused_ops: list[FusedOp] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
