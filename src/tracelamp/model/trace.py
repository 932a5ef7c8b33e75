"""A trace: one process in one window. Times are int64 nanoseconds from the trace's origin."""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import CompileCause
from tracelamp.model.arrays import Array
from tracelamp.model.attributes import Attributes
from tracelamp.model.costs import Costs
from tracelamp.model.devices import Device, Peak
from tracelamp.model.edges import Edges, Waits
from tracelamp.model.intervals import Intervals
from tracelamp.model.stacks import Frame, Stacks

# A reader that pairs a call with its work by their order, for want of an id, gives them one from here up.
INFERRED_CORRELATIONS_FROM = 2**62

# A pause's activity, for time that went to the line tracer itself.
TRACING = "tracing"
# And for time in which a collector held the job up. Its operators, Python and device are paused too.
COLLECTOR = "collector"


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
    is_beside: bool = False  # It only runs Python beside the steps, so its time is no part of theirs.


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


def paused(pauses: list[Pause], activity: str) -> Intervals:
    return Intervals.of_pairs((pause.start, pause.end) for pause in pauses if pause.activity == activity)


def host_paused(pauses: list[Pause]) -> Intervals:
    """When neither operators nor Python were recorded, or the time was the tracer's own."""
    return (paused(pauses, "ops") & paused(pauses, "python")) | paused(pauses, TRACING)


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
    line: str = ""
    graph_breaks: tuple[CompileCause, ...] = ()
    recompiles: tuple[CompileCause, ...] = ()


@dataclass
class MemoryEvents:
    """In order of time. `device` indexes `Trace.names`."""

    track: Array
    time: Array
    bytes: Array  # Negative for a free.
    address: Array
    device: Array
    total: Array  # What the allocator had out afterwards.
    reserved: Array  # What it had taken from the device.
    stack: Array  # A row of `Trace.python_stacks`, where the event has a stack of its own.

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array) -> "MemoryEvents":
        return MemoryEvents(*(getattr(self, name)[rows] for name in self.__dataclass_fields__))

    def in_order(self) -> "MemoryEvents":
        return self.take(self.time.argsort(kind="stable"))


class LiveTensor(NamedTuple):
    device: str
    address: int
    bytes: int
    kind: str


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

    def __bool__(self) -> bool:
        return bool(self.captured or len(self.replays))


@dataclass
class Spans:
    """Sorted by track, then start, then longest first. `name` indexes `Trace.names`, and `shape` `Trace.shapes`."""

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

    def outermost(self, rows: Array) -> Array:
        """Beside those rows, which ascend: whether each is inside none of the others."""
        start = self.start[rows]
        end = start + self.duration[rows]
        shift = self.track[rows].astype(np.int64) * (int(end.max(initial=0)) + 1)
        reached = np.maximum.accumulate(end + shift)
        return np.append(True, (start + shift)[1:] >= reached[:-1])[: len(rows)]


@dataclass
class Timeline:
    """From `time[i]` until the next time, a thread's Python stack is row `stack[i]`, or NONE."""

    time: Array
    stack: Array


@dataclass
class Worker:
    """A DataLoader's worker, while it made one batch. That may have been before or after the window."""

    track: int
    timeline: Timeline
    busy: int
    idle: int  # Before it.


@dataclass
class Process:
    host: str = ""
    pid: str = ""
    rank: int | None = None
    world_size: int | None = None
    # tracelamp recorded it, so every rank of its world was asked to record too.
    is_ours: bool = False
    processor: str = ""
    emulated_types: tuple[str, ...] = ()


@dataclass(kw_only=True)
class Header:
    """All that is known of a trace apart from its events. Its size does not grow with theirs."""

    source: str
    process: Process
    origin_ns: int = 0
    tracks: list[Track] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    steps_are_counted: bool = False  # Its markers have no numbers, so we gave them.
    # An operator's inputs are a row of these two. Either may be empty.
    shapes: list[str] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    lines: Literal["exact", "def", "none"] = "none"
    source_lines: dict[str, dict[int, str]] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)  # By `Track.device`.
    device_expected: bool = False
    is_memory_snapshot: bool = False  # It has allocations, and no time.
    page_faults: int = 0
    software: str = ""  # The torch release and its threads, in our own windows.
    fused_ops: list[FusedOp] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    exported_from: list[str] = field(default_factory=list)  # In our own export: its windows' fingerprints.

    def header_fields(self) -> dict[str, Any]:
        return {known.name: getattr(self, known.name) for known in fields(Header)}

    def devices_used(self) -> set[str]:
        """Their models' names."""
        return {device.name for device in self.devices.values()} - {""}

    def device_of(self, track: int) -> Device:
        return self.devices.get(self.tracks[track].device or "", Device()) if track >= 0 else Device()

    @property
    def peak(self) -> Peak | None:
        """Where all its devices have the same."""
        peaks = {device.peak for device in self.devices.values()}
        return peaks.pop() if len(peaks) == 1 else None


@dataclass(kw_only=True)
class Trace(Header):
    names: list[str]
    meanings: Array  # Beside `names`.
    # For the names that say more than a meaning can, such as which phase they start.
    named_frames: dict[int, Frame]
    # By name, for those that have one.
    host_categories: dict[int, str]
    kernel_categories: dict[int, str]
    spans: Spans
    attributes: Attributes
    edges: Edges  # Those that the file draws as flows. Attribution finds the rest.
    python_stacks: Stacks
    timelines: dict[int, Timeline]  # By the track of the thread's operators.
    handoffs: Waits  # Those that the line tracer saw.
    workers: list[Worker]
    graphs: Graphs
    costs: Costs
    memory: MemoryEvents
    tensors: list[LiveTensor] | None  # Those alive at the end, where our recorder listed them.
