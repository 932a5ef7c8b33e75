"""The run-folder format, which docs/formats.md describes."""

import json
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tracelamp.common.text import encodable

FORMAT = 2
MANIFEST = "manifest.json"
WINDOW_RECORD = "window.json"
TORCH_TRACE = "torch.trace.json"
LINE_LOG = "lines.bin"
WORKER_LOG = "worker-"  # What the name of each begins with.
STEP_LOG = "steps.bin"
MEMORY_LOG = "memory.bin"
SAMPLES = "samples.jsonl"
EXIT_RECORD = "exit.json"
WRITE_FAILED = "write-failed-"  # An empty file, whose name ends with the error's number.
REPORT_PAGE = "report.html"
CLOCK_MARK = "tracelamp::clock"

# The line log is pairs of little-endian int64, (time, token). With place = code << LINE_BITS | line,
# `place` moves to a line, `-place` enters a frame, LEAVE ends one and LEAVE_ALL every one. Code 0 stands
# for module calls, whose "line" is the module's number. SAMPLED says that the stack is a sample, and WAKES
# that the thread has woken another.
LINE_BITS = 24
LEAVE, LEAVE_ALL, SAMPLED, WAKES = range(4)
# Starts the name of a module that no model holds, which goes under the module that called it.
IN_ITS_CALLER = "."

# A record of the step log sums one or more steps of a stage. `stage` indexes the manifest's `stages`.
STEP_FIELDS = ("step", "count", "time_ns", "longest_ns", "data_wait_ns", "stage", "recorded")
STEP_RECORD = struct.Struct(f"<{len(STEP_FIELDS)}q")

# A record of the memory log is a reading as a step ended. What is not known is -1.
MEMORY_FIELDS = ("step", "host_bytes", "allocated_bytes", "reserved_bytes", "recorded")
MEMORY_RECORD = struct.Struct(f"<{len(MEMORY_FIELDS)}q")

# Bits that say what else was true as a sample was taken: the job had called no model and begun no step; it was
# between two steps; its model was in eval() mode; the switch interval was long; the stack was cut to fit.
BEFORE_WORK, BETWEEN_STEPS, EVAL_MODE, CONTENDED, CUT = (1 << bit for bit in range(5))
# Roles that only the frames of samples have.
BLOCK, PACKAGE, PROFILER = "block", "package", "profiler"

MEMORY_KINDS = ("parameters", "gradients", "optimizer", "activations", "temporary", "unknown")

ACTIVITIES = ("ops", "device", "python", "memory")

# What `tracelamp run` asks of the processes it starts, as JSON.
REQUEST_VARIABLE = "TRACELAMP_REQUEST"

_MOST_NOTES = 200


@dataclass
class Note:
    """A finding as stored. Its wording comes from the catalogue of the release that reads it."""

    code: str
    count: int = 1
    detail: str = ""


def add_note(notes: list[Note], code: str, detail: str = "") -> None:
    """Counts a repeated finding in place, so that a fault in every step takes no more memory."""
    detail = encodable(detail)
    for note in notes:
        if note.code == code and (note.detail == detail or len(notes) >= _MOST_NOTES):
            note.count += 1
            return
    notes.append(Note(code, 1, detail))


@dataclass
class StepRecord:
    step: int
    start_ns: int
    end_ns: int
    stage: str | None = None
    batch_size: int | None = None
    tokens: int | None = None


@dataclass
class PauseRecord:
    activity: str
    start_ns: int
    end_ns: int
    asked: bool  # By the user. Other pauses pass over the steps that a request does not want.


@dataclass
class SpanRecord:
    name: str
    start_ns: int
    end_ns: int
    thread: int


@dataclass
class WindowRecord:
    """Times are the process's monotonic clock; adding `epoch_offset_ns` gives Unix time."""

    thread: int
    start_ns: int
    end_ns: int
    epoch_offset_ns: int
    steps: list[StepRecord] = field(default_factory=list)
    spans: list[SpanRecord] = field(default_factory=list)
    pauses: list[PauseRecord] = field(default_factory=list)
    page_faults: int = 0
    backends: dict[str, dict[str, Any]] = field(default_factory=dict)
    findings: list[Note] = field(default_factory=list)


@dataclass
class WindowEntry:
    folder: str
    warm_up: bool
    ended_by: str  # A `lifecycle.Reason`. These are text here, as a later release may store values that this one lacks.
    steps: list[int] = field(default_factory=list)
    trigger: str = "start"  # A `lifecycle.Trigger`.
    capture: str = ""
    size_bytes: int = 0
    # How long the job waited for the window to open, and to close.
    start_wait_ns: int = 0
    stop_wait_ns: int = 0


@dataclass
class SampledLine:
    line: str
    function: str
    source: str
    time_ns: int
    stack: list[str]  # Outermost first.


@dataclass
class SlowStep:
    step: int
    stage: str | None
    duration_ns: int
    usual_ns: int
    gc_ns: int
    lines: list[SampledLine]  # Where it was once it had run late, the longest first.


@dataclass
class SourceFrame:
    path: str
    function: str
    line: int
    role: str
    source: str


@dataclass
class Origin:
    """Where in the model a compiled kernel comes from."""

    frames: list[SourceFrame]  # Outermost first.
    module: str  # Its path from the module that was compiled.
    is_one_of_several: bool


@dataclass
class CompileCause:
    """A graph break, or a reason for compiling again."""

    line: str
    source: str
    reason: str
    times: int = 0
    duration_ns: int = 0  # Of the compilations that it caused.


@dataclass
class Compilations:
    """Of one function, over the whole job."""

    times: int = 0
    duration_ns: int = 0
    first_step: int = 0
    later_times: int = 0  # In steps after its first.
    line: str = ""
    graph_breaks: list[CompileCause] = field(default_factory=list)
    recompiles: list[CompileCause] = field(default_factory=list)


class SampledFrame(NamedTuple):
    function: str
    path: str
    line: int
    role: str
    source: str


@dataclass
class Holder:
    """A variable of the job's, with the tensors that it keeps alive."""

    name: str
    bytes: int
    tensors: int
    line: str | None = None  # That adds to it.
    source: str = ""


@dataclass
class HeldMemory:
    device: str
    by_kind: dict[str, int]
    reserved_bytes: int | None = None
    holders: list[Holder] = field(default_factory=list)


@dataclass
class Failure:
    """The exception that ended a process."""

    exception: str
    message: str
    frames: list[SourceFrame]  # Outermost first.
    step: int | None
    is_out_of_memory: bool = False
    held: HeldMemory | None = None


@dataclass
class ExitRecord:
    status: int  # Of the command that the launcher ran. Negative for a signal.


@dataclass
class Manifest:
    tracelamp_format: int
    version: str
    host: str
    pid: int
    started_ns: int
    request: dict[str, Any]
    parent_pid: int | None = None
    processor: str = ""
    emulated_types: list[str] = field(default_factory=list)  # 16-bit types that it has no instructions for.
    launcher: str = ""
    state: str = "idle"  # A `lifecycle.State`.
    ended_ns: int | None = None
    rank: int | None = None
    world_size: int | None = None
    step_source: str | None = None
    steps_seen: int = 0
    stages: list[str] = field(default_factory=list)
    slow_steps: list[SlowStep] = field(default_factory=list)
    slow_step_count: int = 0
    compilations: dict[str, Compilations] = field(default_factory=dict)
    windows: list[WindowEntry] = field(default_factory=list)
    findings: list[Note] = field(default_factory=list)
    failure: Failure | None = None


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Yields a hidden neighbour to write, which takes the name `path` only if the block succeeds."""
    partial = path.with_name(f".{path.name[-100:]}.{os.urandom(6).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: Manifest | WindowRecord | ExitRecord) -> None:
    with appearing_whole(path) as partial:
        partial.write_text(json.dumps(asdict(record), indent=1), encoding="ascii")


def write_error(process_folder: Path) -> str | None:
    """Why the process's latest manifest could not be written, if it could leave a mark."""
    numbers = (path.name.removeprefix(WRITE_FAILED) for path in process_folder.glob(f"{WRITE_FAILED}*"))
    return next((os.strerror(int(at)) for at in numbers if at.isdecimal() and len(at) < 5), None)


def peek_manifests(run_folder: Path) -> dict[Path, dict[str, Any]]:
    """The readable manifests of a run folder, unchecked, by process folder."""
    found = {}
    for path in sorted(run_folder.glob(f"*/{MANIFEST}")):
        try:
            manifest = json.loads(path.read_bytes())
        except (OSError, ValueError):
            continue
        if isinstance(manifest, dict) and "tracelamp_format" in manifest:
            found[path.parent] = manifest
    return found
