"""A trace after attribution. Tables, flame graphs and exports are all group-bys on `Work`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.model.arrays import Array, group, none, sum_by
from tracelamp.model.history import History
from tracelamp.model.stacks import Stacks
from tracelamp.model.trace import Compilation, Cost, Message, Trace

Metric = Literal["device", "host", "memory"]
TIME_METRICS: tuple[Metric, ...] = ("device", "host")
METRICS: tuple[Metric, ...] = (*TIME_METRICS, "memory")

OWNER_KEYS = ("op", "kernel", "line", "function", "module", "phase", "program", "link")

PYTHON = "[python]"
NO_LAUNCH = "[no launch]"
NO_OP = "[no op]"
NO_KERNEL = "[no kernel]"
NO_LINE = "[no line]"
NO_FUNCTION = "[no function]"
NO_MODULE = "[no module]"
NO_PROGRAM = "[no program]"
COMPILER_INSERTED = "[compiler-inserted]"
NO_METADATA = "[no metadata]"
NO_STEP = "[no step]"
NO_STAGE = "[no stage]"
NO_SHAPE = "[no shape]"
UNOWNED = frozenset(
    {
        PYTHON,
        NO_LAUNCH,
        NO_OP,
        NO_KERNEL,
        NO_LINE,
        NO_FUNCTION,
        NO_MODULE,
        NO_STEP,
        NO_STAGE,
        NO_SHAPE,
        NO_PROGRAM,
        COMPILER_INSERTED,
        NO_METADATA,
    }
)


@dataclass
class Work:
    """One metric's time, summed by (stack, shape, step). Every nanosecond is in exactly one row.

    For the memory metric, `time` is bytes.
    """

    stack: Array
    shape: Array
    step: Array  # A row of `Trace.steps`.
    time: Array
    count: Array

    def __len__(self) -> int:
        return len(self.time)

    @classmethod
    def joined(cls, parts: "list[Work]") -> "Work":
        columns = (
            np.concatenate([none(0), *(getattr(part, name) for part in parts)])
            for name in cls.__dataclass_fields__
        )
        return cls(*columns).summed()

    def summed(self) -> "Work":
        groups, samples = group(self.stack, self.shape, self.step)
        summed = self.take(samples)
        summed.time, summed.count = (
            sum_by(groups, column, len(samples)) for column in (self.time, self.count)
        )
        return summed.take((summed.time != 0) | (summed.count > 0))

    def take(self, rows: Array) -> "Work":
        return Work(self.stack[rows], self.shape[rows], self.step[rows], self.time[rows], self.count[rows])


@dataclass
class SpanOwners:
    """Columns beside `Trace.spans`."""

    parent: Array  # For device work, the call that launched it.
    stack: Array
    step: Array
    shape: Array  # Of the innermost operator around it, or around its launch.


@dataclass
class DeviceMemory:
    """One allocator over one window. Only blocks that were allocated in the window have an owner."""

    device: str
    peak_bytes: int
    peak_time: int
    alive_at_peak: Work
    kept: Work  # Still alive at the window's end.
    at_step_ends: Array
    curve: Array  # Rows of (time, bytes), thinned.
    unmatched_frees: int


@dataclass
class DeviceTime:
    events: int = 0
    sum_ns: int = 0
    busy_ns: int = 0
    span_ns: int = 0


@dataclass
class Collectives:
    """In order of time. `kind` indexes `kinds`, which have no sequence number."""

    kinds: list[Message]
    kind: Array
    sequence: Array
    start: Array
    end: Array
    step: Array
    on_device: bool
    frames: Array  # The frames of `Owned.stacks` that they are.


@dataclass
class Digest:
    """All that analysis needs from a trace's spans, by step.

    Each column has a row for each step, and one more for the whole trace, which is used where it has no steps.
    """

    columns: dict[str, Array]
    evidence: dict[str, Work]  # By kind of loss. `time` is the most that removing it could gain.
    costs: list[Cost]
    costed: Work  # Its `shape` indexes `costs`.
    memory: list[DeviceMemory]
    freed: Work
    findings: list[Finding]  # About its device's events.
    has_ops: bool
    last_start: int
    collectives: Collectives


@dataclass
class Owned:
    trace: Trace
    spans: SpanOwners
    stacks: Stacks
    owner_names: list[str]
    owners: dict[str, Array]  # For each of OWNER_KEYS, a column beside `stacks` that indexes `owner_names`.
    work: dict[Metric, Work]
    backward_links: Array  # Rows of (backward span, forward span).
    memory_owners: Work  # A row for each of the trace's memory events.
    digest: Digest = None  # type: ignore[assignment]  # It is made from all of the above.
    rank: int = 0
    window: int = 0
    device_time: DeviceTime | None = None  # Only in a summary, which has no spans to work it out from.


@dataclass
class Recording:
    """Everything that was read, in order of rank and window."""

    parts: list[Owned]
    findings: list[Finding]  # Those that belong to no one trace.
    read_again: Callable[[Owned], Owned]  # From a summary to its whole part.
    # By rank, over the whole job, where our recorder counted them. They replace those in its windows.
    compilations: dict[int, list[Compilation]] = field(default_factory=dict)
    histories: list[History] = field(default_factory=list)
