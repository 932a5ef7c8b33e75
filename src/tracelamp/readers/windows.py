"""Reads one window of our own run folders: the framework's trace, joined to our lines and steps."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracelamp.common import runfolder
from tracelamp.common.debug import log_fault
from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import WindowRecord
from tracelamp.common.text import duration, plural
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.intervals import union_ns
from tracelamp.model.trace import Kind, LiveTensor, Pause, Process, Step, Track
from tracelamp.readers import closing_sync, masking, registry
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.lines.window import add_lines
from tracelamp.readers.lines.workers import add_workers
from tracelamp.readers.records import findings_from, read_record
from tracelamp.readers.streams import Progress

_Clock = Callable[[Array], Array]

_MOST_DRIFT = 0.001
_WIDEST_MARK_NS = 20_000


class _CollectorEntry(msgspec.Struct):
    """A framework's entry in a window record."""

    file: str
    clock_marks_ns: list[int]
    version: str = ""
    threads: int = 0
    device: str | None = None
    working_folder: str = ""
    source: dict[str, dict[int, str]] = {}
    tensors: list[LiveTensor] | None = None


def read_window(folder: Path, process: Process, progress: Progress | None = None) -> TraceBuilder:
    record = read_record(folder / runfolder.WINDOW_RECORD, WindowRecord)
    builder, clock, thread = _frameworks(folder, record, progress)
    builder.source, builder.process, builder.marks_own_steps = str(folder), replace(process), True
    builder.findings += findings_from(record.findings)
    track, builder.page_faults = builder.tracks[thread], record.page_faults

    start, end = clock(np.array([record.start_ns, record.end_ns])).tolist()
    for step in record.steps:
        began, ended = clock(np.array([step.start_ns, step.end_ns])).tolist()
        builder.steps.append(
            Step(step.step, began, ended - began, track, step.stage, step.batch_size, step.tokens)
        )
    # Nothing was left out of the trace in these, so they mask nothing.
    for_own_cost = builder.pauses
    builder.pauses = [
        Pause(pause.activity, *clock(np.array([pause.start_ns, pause.end_ns])).tolist())
        for pause in record.pauses
    ]
    starts = clock(np.array([span.start_ns for span in record.spans], np.int64))
    builder.add(
        track=track,
        start=starts,
        duration=clock(np.array([span.end_ns for span in record.spans], np.int64)) - starts,
        kind=Kind.ANNOTATION,
        name=builder.names.numbers(span.name for span in record.spans),
    )
    if "lines" in record.backends:
        try:
            add_lines(builder, folder, record.backends["lines"], clock, track, (start, end))
            add_workers(builder, folder, clock, record.start_ns)
        except (OSError, IndexError, msgspec.ValidationError) as error:
            log_fault(f"reading the lines of {folder} failed")
            builder.findings.append(Finding("file-unreadable", 1, f"{folder / runfolder.LINE_LOG}: {error}"))
    if not any(pause.activity == "python" and pause.end >= end for pause in builder.pauses):
        end = _end_of_program(builder, track, end)
    builder.steps = [
        step._replace(duration=max(min(step.duration, end - step.start), 0)) for step in builder.steps
    ]
    _clip(builder, track, start, end)
    masking.mask(builder)
    builder.pauses += for_own_cost
    return builder


def _frameworks(
    folder: Path, record: WindowRecord, progress: Progress | None
) -> tuple[TraceBuilder, _Clock, Track]:
    """The frameworks' parts as one, the function from our clock to its clock, and the recorded thread."""
    parts = [
        _framework(folder, record, record.backends[name], progress)
        for name in ("torch", "jax", "torch_xla")
        if name in record.backends
    ]
    builder, clock, thread = parts[0] if parts else _calibrated(TraceBuilder("", Process()), record, [])
    middle = np.array([(record.start_ns + record.end_ns) // 2])
    for other, other_clock, other_thread in parts[1:]:
        ops = builder.column("kind") == Kind.OP
        start, device = builder.column("start")[ops], [track.device or "" for track in other.tracks]
        if ops.any() and any(name.startswith("CPU") for name in device):
            torch_ns = union_ns(start, start + builder.column("duration")[ops])
            builder.findings.append(Finding("torch-time-left-out", 1, duration(torch_ns)))
        builder.absorb(other, int((clock(middle) - other_clock(middle))[0]), {other_thread: thread})
    return builder, clock, thread


def _framework(
    folder: Path, record: WindowRecord, stored: dict[str, Any], progress: Progress | None
) -> tuple[TraceBuilder, _Clock, Track]:
    try:
        entry = msgspec.convert(stored, _CollectorEntry, str_keys=True)
        builders = registry.read_file(folder / Path(entry.file).name, progress, entry.working_folder)
    except (InputError, msgspec.ValidationError) as error:
        log_fault(f"reading the framework's trace in {folder} failed")
        unreadable = Finding("file-unreadable", 1, f"{folder.name}/{stored.get('file')}: {error}")
        return _calibrated(TraceBuilder("", Process(), findings=[unreadable]), record, [])
    builder = max(builders, key=len)
    builder.steps, builder.source_lines, builder.tensors = [], entry.source, entry.tensors
    builder.software = f"torch {entry.version} on {plural(entry.threads, 'thread')}" if entry.threads else ""
    # Stopping synchronises the device, so if not even that call was traced, device tracing failed.
    builder.device_expected |= entry.device is not None and not (builder.column("kind") == Kind.RUNTIME).any()
    closing_sync.remove(builder, entry.device, record.findings)
    return _calibrated(builder, record, entry.clock_marks_ns)


def _calibrated(
    builder: TraceBuilder, record: WindowRecord, marks: list[int]
) -> tuple[TraceBuilder, _Clock, Track]:
    """Fits the line through the narrowest clock mark at each end of the window, and removes the marks."""
    ours = np.array(marks, np.int64)
    is_mark = builder.named([builder.names[runfolder.CLOCK_MARK]])
    rows = np.flatnonzero(is_mark & (builder.column("kind") < Kind.KERNEL))
    rows = rows[np.argsort(builder.column("start")[rows])]
    width = builder.column("duration")[rows]
    theirs = builder.column("start")[rows] + width // 2
    tracks, own_id = list(builder.tracks), str(record.thread)
    thread = next(
        (at for at in tracks if at.thread == own_id and not at.device),
        Track(None, own_id, f"thread {own_id}"),
    )
    thread = tracks[builder.column("track")[rows[0]]] if len(rows) else thread
    builder.keep(~is_mark)
    if len(rows) != len(ours) or len(rows) < 2:
        builder.findings += [Finding("clock-uncertain", 1, "its clock marks are missing")] if marks else []
        offset = record.epoch_offset_ns - builder.epoch_ns
        return builder, lambda times: times + offset, thread
    half = len(rows) // 2
    first, last = int(width[:half].argmin()), half + int(width[half:].argmin())
    drift = (int(theirs[last] - theirs[first]) / max(int(ours[last] - ours[first]), 1)) - 1
    unsure_by = max(width[first], width[last])
    if unsure_by > _WIDEST_MARK_NS or abs(drift) > _MOST_DRIFT + unsure_by / max(
        int(ours[last] - ours[first]), 1
    ):
        builder.findings.append(Finding("clock-uncertain", 1, f"the two differ in rate by {drift:.2%}"))

    def clock(times: Array) -> Array:
        elapsed = times - ours[first]
        converted: Array = theirs[first] + elapsed + np.rint(elapsed * drift).astype(np.int64)
        return converted

    return builder, clock, thread


def _end_of_program(builder: TraceBuilder, track: int, end: int) -> int:
    """When the script's last frame returned. What follows is the interpreter shutting down."""
    timeline = builder.timelines.get(track)
    if timeline is None or len(timeline.time) < 3 or timeline.stack[-2] != NONE:
        return end
    left = int(timeline.time[-2])
    works_on = (
        (builder.column("kind") == Kind.OP)
        & (builder.column("start") > left)
        & (builder.column("start") < end)
    )
    return end if works_on.any() else left


def _clip(builder: TraceBuilder, track: int, start: int, end: int) -> None:
    """Cuts the recorded thread's spans to the window: beyond it is the profiler's own work."""
    began = builder.column("start")
    ended = began + builder.column("duration")
    ours = (builder.column("track") == track) & (builder.column("duration") >= 0)
    outside = ours & ((ended < start) | (began > end))
    builder.columns["start"] = np.where(ours, np.maximum(began, start), began)
    builder.columns["duration"] = np.where(ours, np.minimum(ended, end), ended) - builder.columns["start"]
    builder.keep(~outside)
