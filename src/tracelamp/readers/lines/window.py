"""Adds a window's lines to what its frameworks recorded."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.text import duration
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.trace import Kind, Timeline, Track
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.lines import threads, tracing_cost
from tracelamp.readers.lines.awaits import with_awaits
from tracelamp.readers.lines.replay import LinesEntry, OtherThread, Replayer, read_log, records_of

_IMPORTS_WORTH_SAYING_NS = 50_000_000


def add_lines(
    builder: TraceBuilder,
    folder: Path,
    stored: dict[str, Any],
    clock: Callable[[Array], Array],
    track: int,
    window: tuple[int, int],
) -> None:
    entry = msgspec.convert(stored, LinesEntry, str_keys=True)
    log, counts = records_of(read_log(folder / Path(entry.file).name)), [at.records for at in entry.threads]
    if len(log) < entry.records + sum(counts):
        builder.findings.append(Finding("truncated", 1, f"{entry.file} is cut off"))
    own_log, *other_logs = np.split(log, np.cumsum([entry.records, *counts]))
    if not len(own_log):
        return
    replayer = Replayer(entry, builder.stacks)

    def thread(number: int, records: Array, *, is_complete: bool = True) -> threads.Thread:
        replayed = replayer.replay(records)
        time = clock(replayed.time)
        end = window[1] if is_complete else min(window[1], int(time[-1]))
        timeline = _within(time, with_awaits(replayed, builder.stacks), window[0], end)
        return threads.Thread(number, timeline, clock(replayed.wakes))

    own = thread(track, own_log, is_complete=entry.complete and len(own_log) == entry.records)
    others = []
    for described, records in zip(entry.threads, other_logs, strict=False):
        if len(records) and ((other := thread(NONE, records)).timeline.stack != NONE).any():
            other.track, other.cpu_ns = _track_of(builder, described), described.cpu_ns
            others.append(other)
    builder.timelines[track] = own.timeline
    builder.lines = "exact" if entry.exact else "def"
    entry.add_source_to(builder.source_lines)
    threads.join(builder, own, others)
    _add_kernels(builder, track, replayer.kernel_of_stack)
    _note_imports(builder, own.timeline)
    _note_compiled_code(builder, entry)
    if entry.exact:
        tracing_cost.take_out(builder, track, entry.event_ns)


def _within(time: Array, stack: Array, start: int, end: int) -> Timeline:
    if not len(time) or time[0] > start:
        time, stack = np.append(start, time), np.append(np.int32(NONE), stack)
    first, last = max(int(np.searchsorted(time, start, "right")) - 1, 0), int(np.searchsorted(time, end))
    return Timeline(
        np.append(np.maximum(time[first:last], start), end), np.append(stack[first:last], np.int32(NONE))
    )


def _track_of(builder: TraceBuilder, thread: OtherThread) -> int:
    """CUPTI knows a thread that ran no recorded operator by the low bits of its handle, which Kineto may negate."""
    low = thread.ident % 2**32
    ids = {str(number) for number in (thread.id, low, low - 2**32, 2**32 - low)}
    known = (at for at in builder.tracks if at.thread in ids and not at.device and not at.python)
    name = thread.name or f"thread {thread.id}"
    return builder.tracks[next(known, Track(None, str(thread.id), name, is_beside=True))]


def _add_kernels(builder: TraceBuilder, track: int, kernel_of_stack: dict[int, str]) -> None:
    """Inductor's CPU kernels have no span, unless it was told to profile them."""
    timeline = builder.timelines[track]
    kernel_name = np.full(len(builder.stacks.parent), NONE, np.int32)
    kernel_name[list(kernel_of_stack)] = builder.names.numbers(kernel_of_stack.values())
    name = pick(kernel_name, timeline.stack[:-1])
    builder.add(
        track=track,
        start=timeline.time[:-1][name >= 0],
        duration=np.diff(timeline.time)[name >= 0],
        kind=Kind.OP,
        name=name[name >= 0],
    )


def _note_imports(builder: TraceBuilder, timeline: Timeline) -> None:
    importing = builder.stacks.build().ending_in(lambda frame: frame.role == "import")
    imports_ns = int(np.diff(timeline.time)[pick(importing, timeline.stack[:-1], False)].sum())
    if imports_ns > _IMPORTS_WORTH_SAYING_NS:
        builder.findings.append(Finding("imports-left-out", 1, duration(imports_ns)))


def _note_compiled_code(builder: TraceBuilder, entry: LinesEntry) -> None:
    generated = [code for code in entry.codes if code.role == "generated" and code.source]
    if generated and not any(code.origins for code in generated):
        builder.findings.append(Finding("compiled-lines-missing"))
