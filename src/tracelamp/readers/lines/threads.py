"""Finds which thread ended each wait of another, which waits are for data, and which threads only waited."""

import re
from dataclasses import dataclass

import numpy as np

from tracelamp.common.roles import WAITING_ROLES
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.edges import EdgeKind, Waits
from tracelamp.model.intervals import Intervals
from tracelamp.model.stacks import SAMPLE, Frame, Stacks
from tracelamp.model.trace import Kind, Timeline
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.dialects import pytorch
from tracelamp.readers.lines.gil import is_a_plain_loop, waits_for_the_gil

_LONGEST_WAKE_UP_NS = 25_000_000  # Each busy thread can keep the GIL for 5 ms.
_LEAST_WAIT_NS = 50_000
_LEAST_CPU_SHARE = 0.05
_LEAST_WAIT_ON_A_LINE_NS = 1_000_000
_TAKE = re.compile(r"(?i:\b(\w+_)?q|queue)\w*\.get\((\)|True|block=|timeout=)")


@dataclass
class Thread:
    track: int
    timeline: Timeline
    wakes: Array
    cpu_ns: int | None = None

    def while_in(self, chosen: Array, *, idle: bool = False) -> Intervals:
        """`chosen` is beside the stacks."""
        time, during = self.timeline.time, pick(chosen, self.timeline.stack[:-1], idle)
        return Intervals.of(time[:-1][during], time[1:][during])


def join(builder: TraceBuilder, own: Thread, others: list[Thread]) -> None:
    """Adds the other threads that did work, without their waits."""
    stacks = builder.stacks.build()
    waiting = stacks.ending_in(lambda frame: frame.role in WAITING_ROLES)
    blocked = {own.track: own.while_in(waiting)} | {
        at.track: at.while_in(waiting, idle=True) for at in others
    }
    busy = {at.track: at.while_in(~waiting) for at in others}
    # A thread that runs no line only passes a result on, as a ThreadPool's result handler does.
    waits = _handoffs([own, *(at for at in others if busy[at.track])], blocked)
    needed = _waited_for(own.track, waits)
    has_spans = set(np.unique(builder.column("track")).tolist())
    working = [
        at for at in others if at.track in needed | has_spans or _computes(at, busy[at.track], own.timeline)
    ]
    tracks = [own.track, *(thread.track for thread in working)]
    waits = waits.take(np.isin(waits.track, tracks) & np.isin(waits.source_track, tracks))
    for_the_gil = _waits_for_the_gil(
        builder, stacks, waiting, [at for at in working if at.track not in has_spans]
    )
    builder.handoffs = Waits.joined(waits, for_the_gil)
    for thread in working:
        time, stack = thread.timeline.time, thread.timeline.stack
        waited = pick(waiting, stack, False) | np.isin(
            time, for_the_gil.start[for_the_gil.track == thread.track]
        )
        builder.timelines[thread.track] = Timeline(time, np.where(waited, np.int32(NONE), stack))
    _mark_data(builder, stacks, own, working, busy, waits.take(waits.track == own.track))


def _waits_for_the_gil(builder: TraceBuilder, stacks: Stacks, waiting: Array, threads: list[Thread]) -> Waits:
    if len(threads) < 2:
        return Waits.of(0)
    plain = stacks.ending_in(lambda at: at == SAMPLE or is_a_plain_loop(_source(builder, at)))
    in_python = {at.track: at.while_in(plain) for at in threads}
    # A thread that the tracer never reached is sampled in its sleep too.
    running = [at for at in threads if 2 * len(threads) * (at.cpu_ns or 0) >= in_python[at.track].total_ns]
    timelines = {at.track: at.timeline for at in threads}
    return waits_for_the_gil(timelines, ~(plain | waiting), {at.track: in_python[at.track] for at in running})


def _handoffs(threads: list[Thread], blocked: dict[int, Intervals]) -> Waits:
    """A wait is taken to be ended by the last thread that woke any other, or that finished its task."""
    woke = [thread.wakes for thread in threads]
    finished = [_finishes(thread.timeline) for thread in threads]
    tracks = np.repeat([thread.track for thread in threads] * 2, list(map(len, woke + finished)))
    times = np.concatenate(woke + finished)
    is_wake = np.arange(len(times)) < sum(map(len, woke))
    order = np.argsort(times, kind="stable")
    tracks, times, is_wake = tracks[order], times[order], is_wake[order]
    wake_rows, found = np.flatnonzero(is_wake), []
    for thread in threads:
        start, end = blocked[thread.track].start, blocked[thread.track].end
        is_idle = (
            pick(thread.timeline.stack, np.searchsorted(thread.timeline.time, start, "right") - 1) == NONE
        )
        # An idle thread is waiting for a task, which another's finishing does not give it.
        latest = np.where(
            is_idle,
            pick(wake_rows, np.searchsorted(times[wake_rows], end, "right") - 1),
            np.searchsorted(times, end, "right") - 1,
        )
        # Taking from a queue wakes whoever waits to put into it.
        latest = latest - (pick(tracks, latest) == thread.track)
        source, woken = pick(tracks, latest), pick(times, latest)
        is_handoff = (source != NONE) & (source != thread.track) & (woken > start)
        is_handoff &= (end - woken <= _LONGEST_WAKE_UP_NS) & (end - start >= _LEAST_WAIT_NS)
        is_handoff &= end < thread.timeline.time[-1]
        columns = {"start": start, "end": end, "source_track": source, "source_time": woken}
        found.append(
            Waits.of(len(start), kind=EdgeKind.HANDOFF, track=thread.track, inferred=True, **columns).take(
                is_handoff
            )
        )
    return Waits.joined(*found)


def _finishes(timeline: Timeline) -> Array:
    is_idle = timeline.stack[:-1] == NONE
    times: Array = timeline.time[1:-1][is_idle[1:] & ~is_idle[:-1]]
    return times


def _waited_for(track: int, waits: Waits) -> set[int]:
    """By that thread, directly or not."""
    found: set[int] = set()
    while new := set(waits.source_track[np.isin(waits.track, [track, *found])].tolist()) - found:
        found |= new
    return found


def _computes(thread: Thread, busy: Intervals, window: Timeline) -> bool:
    """A sleep or a blocking call in C looks like any other line. Only the thread's CPU clock tells them apart."""
    length = int(window.time[-1] - window.time[0])
    return bool(busy) and (thread.cpu_ns or 0) >= _LEAST_CPU_SHARE * min(length, 5 * busy.total_ns)


def _mark_data(
    builder: TraceBuilder,
    stacks: Stacks,
    own: Thread,
    others: list[Thread],
    busy: dict[int, Intervals],
    waits: Waits,
) -> None:
    """Data is what comes out of a queue or a Dataset, unless a model made it."""

    def under(chosen: Array) -> Array:
        found: Array = stacks.nearest(chosen) != NONE
        return found

    in_dataset = under(stacks.ending_in(lambda at: at.role == "fetch" or at.name.endswith("__getitem__")))
    in_model = under(stacks.ending_in(lambda at: at.kind == "module")) & ~in_dataset
    taking = own.while_in(under(stacks.ending_in(lambda at: at.role == "take")))
    taking |= _on_a_line_that_takes(builder, stacks, own)
    is_queue = taking.holds(waits.start)
    is_data, is_result = np.zeros(len(waits), np.bool_), np.zeros(len(waits), np.bool_)
    loading = Intervals.of_pairs([])
    for thread in others:
        ours, working = waits.source_track == thread.track, busy[thread.track]
        loads, runs_model = thread.while_in(in_dataset), thread.while_in(in_model)
        if 2 * runs_model.total_ns > working.total_ns:
            is_result |= ours
        elif (is_queue & ours).any():
            is_data |= ours
            loading |= working
            _annotate(builder, thread.track, working, pytorch.LOADING)
        elif loads:
            tasks = _those(working, loads.meets(working.start, working.end))
            is_data |= ours & tasks.meets(waits.start, waits.source_time + 1)
            loading |= tasks
            _annotate(builder, thread.track, tasks, pytorch.LOADING)
    # What fills a queue may be a process, or a thread that we did not see.
    results = Intervals.of(waits.start[is_result], waits.end[is_result])
    taking = _those(
        taking, ~results.meets(taking.start, taking.end) & (taking.end - taking.start >= _LEAST_WAIT_NS)
    )
    for_data = taking | Intervals.of(waits.start[is_data], waits.end[is_data])
    # Other tasks cut an `await` into pieces, of which the loading thread ends only the last.
    awaits = own.timeline.stack[np.searchsorted(own.timeline.time, waits.start[is_data], "right") - 1]
    is_await = np.isin(np.arange(len(stacks)), awaits) & stacks.ending_in(lambda at: at.role == "select")
    for_data |= own.while_in(is_await) & loading
    _annotate(
        builder,
        own.track,
        _those(for_data, ~_in_a_loader(builder, own.track).holds(for_data.start)),
        pytorch.WAITING,
    )


def _on_a_line_that_takes(builder: TraceBuilder, stacks: Stacks, own: Thread) -> Intervals:
    """A wait on a SimpleQueue or asyncio's Queue has no frame, so it goes by the line's text, up to any operator."""
    takes = stacks.ending_in(lambda at: bool(_TAKE.search(_source(builder, at))))
    takes |= pick(takes, stacks.parent, False) & stacks.ending_in(lambda at: at.role == "select")
    on_line = own.while_in(takes)
    rows = (builder.column("track") == own.track) & (builder.column("kind") == Kind.OP)
    first = np.sort(builder.column("start")[rows])
    following = np.append(first, np.iinfo(np.int64).max)[np.searchsorted(first, on_line.start)]
    end = np.minimum(on_line.end, following)
    is_long = end - on_line.start >= _LEAST_WAIT_ON_A_LINE_NS
    return Intervals.of(on_line.start[is_long], end[is_long])


def _source(builder: TraceBuilder, frame: Frame) -> str:
    return builder.source_lines.get(frame.path, {}).get(frame.line, "")


def _those(intervals: Intervals, chosen: Array) -> Intervals:
    return Intervals.of(intervals.start[chosen], intervals.end[chosen])


def _in_a_loader(builder: TraceBuilder, track: int) -> Intervals:
    names = (at for name, at in builder.names.items() if name.startswith(pytorch.LOADER))
    rows = builder.named(names) & (builder.column("track") == track)
    start = builder.column("start")[rows]
    return Intervals.of(start, start + builder.column("duration")[rows])


def _annotate(builder: TraceBuilder, track: int, during: Intervals, name: str) -> None:
    if during:
        builder.add(
            track=track,
            start=during.start,
            duration=during.end - during.start,
            kind=Kind.ANNOTATION,
            name=builder.names[name],
        )
