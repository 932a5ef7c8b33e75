"""Finds where the main thread hands work to another, and where it waits with no call that says so."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from tracelamp.attribution.streams import Streams
from tracelamp.attribution.threads import stack_at
from tracelamp.model.arrays import NONE, Array, none, pick
from tracelamp.model.edges import EdgeKind, Waits
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, Trace, is_device_work

# A thread that was blocked goes on within this time, or on a crowded machine within this share of its wait.
_WAKE_UP_NS, _WAKE_UP_SHARE = 1_000_000, 0.25
_LEAST_WAIT_NS = 100_000
_BLANK_SHARE = 0.05


def find(streams: Streams, main: int, backward_nodes: Array) -> Waits:
    if main == NONE:
        return Waits.of(0)
    trace, spans = streams.trace, streams.trace.spans
    thread = _Thread(trace, main)
    autograd = set(np.unique(spans.track[backward_nodes]).tolist())
    launching = set(np.unique(spans.track[streams.launch[streams.launch != NONE]]).tolist())
    found = [
        waits
        for track in sorted((autograd | (launching - set(trace.handoffs.track.tolist()))) - {main})
        for waits in _with_thread(thread, _Thread(trace, track), is_autograd=track in autograd)
    ]
    if not len(streams):
        found += _with_host_collectives(thread, host_collectives(trace, main))
    elif _has_thunks(streams):
        # XLA's host waits for a program in no runtime call.
        ends = streams.by_end[streams.launch[streams.by_end] != NONE]
        last_of_run = len(ends) - 1 - np.unique(streams.launch[ends][::-1], return_index=True)[1]
        rows = streams.rows[ends[last_of_run]]
        found.append(
            thread.silent_waits(EdgeKind.SYNC, rows, spans.start[streams.parent[rows]], _LEAST_WAIT_NS)
        )
    elif not Meaning.SYNC.among(trace.meanings).any():  # Some collectors keep only the calls that launch.
        found += [_with_unrecorded_syncs(_Thread(trace, track), streams) for track in sorted(launching)]
    return Waits.joined(*found, _between_spans(trace, trace.handoffs))


def _has_thunks(streams: Streams) -> bool:
    """A replayed graph's kernels state their origin too, in a trace that was read back from our export."""
    has_origin = streams.trace.spans.stack[streams.rows] != NONE
    return bool((has_origin & ~streams.means(Meaning.GRAPH_LAUNCH, streams.launch)).any())


def waits_for_collectives(trace: Trace, main: int) -> Waits:
    """Those in which the main thread did nothing until a collective on another thread had ended."""
    rows = host_collectives(trace, main)
    if main == NONE or not len(rows) or is_device_work(trace.spans.kind).any():
        return Waits.of(0)
    thread = _Thread(trace, main)
    return thread.silent_waits(EdgeKind.HANDOFF, rows, trace.spans.start[rows], 0, thread.woken_by(rows))


def _between_spans(trace: Trace, waits: Waits) -> Waits:
    """With the nearest span at each end, where its thread has one, so that they are edges too."""
    source, target = none(len(waits)), none(len(waits))
    for track in np.unique(np.append(waits.track, waits.source_track)).tolist():
        thread, woke, waited = _Thread(trace, track), waits.source_track == track, waits.track == track
        source[woke], target[waited] = (
            thread.span_before(waits.source_time[woke]),
            thread.span_after(waits.end[waited]),
        )
    return replace(waits, source=source, target=target)


def host_collectives(trace: Trace, main: int) -> Array:
    """The rows of the collectives that run on threads of their own, as gloo's do."""
    names = Meaning.COLLECTIVE.among(trace.meanings)
    rows = np.flatnonzero(names[trace.spans.name]) if names.any() else np.empty(0, np.int64)
    theirs: Array = rows[(trace.spans.kind[rows] <= Kind.OP) & (trace.spans.track[rows] != main)]
    return theirs


class _Thread:
    def __init__(self, trace: Trace, track: int) -> None:
        self.trace, self.track, spans = trace, track, trace.spans
        first, last = np.searchsorted(spans.track, [track, track + 1])
        self.rows = slice(int(first), int(last))
        self.start = spans.start[self.rows]
        self.end = self.start + spans.duration[self.rows]
        self.is_work = spans.kind[self.rows] > Kind.ANNOTATION

    def outer_work(self) -> Array:
        """Its operators and calls that are inside no other, as indexes into its own columns."""
        work = np.flatnonzero(self.is_work)
        reached = np.maximum.accumulate(self.end[work])
        outer: Array = work[np.append(True, self.start[work[1:]] >= reached[:-1])[: len(work)]]
        return outer

    def step_edges(self) -> Array:
        return np.array(
            [at for step in self.trace.steps for at in (step.start, step.start + step.duration)], np.int64
        )

    def span_before(self, times: Array) -> Array:
        at = np.searchsorted(self.start, times, "right") - 1
        return np.where(at < 0, NONE, at + self.rows.start)

    def span_after(self, times: Array) -> Array:
        at = np.searchsorted(self.start, times)
        return np.where(at == len(self.start), NONE, at + self.rows.start)

    def waits(self, kind: EdgeKind, start: Array, end: Array, source: Array) -> Waits:
        spans = self.trace.spans
        return Waits.of(
            len(start),
            kind=kind,
            track=self.track,
            start=start,
            end=end,
            source_track=spans.track[source],
            source_time=spans.start[source] + spans.duration[source],
            source=source,
            target=self.span_after(end),
            inferred=True,
        )

    @cached_property
    def event_times(self) -> Array:
        timeline = self.trace.timelines.get(self.track)
        events = [self.start, self.end, self.step_edges(), *([timeline.time] if timeline else [])]
        return np.sort(np.concatenate([[0], *events]))

    def woken_by(self, collectives: Array) -> Array:
        """When each was done. gloo wakes its caller first, and may lose its core before it closes the span."""
        start, length = self.trace.spans.start[collectives], self.trace.spans.duration[collectives]
        times, operators = np.append(self.event_times, 2**62), np.append(self.start[self.is_work], 2**62)
        after = np.searchsorted(times, start + length // 2).clip(1)
        resumed = times[after]
        was_silent = resumed - np.maximum(times[after - 1], start) >= (1 - _WAKE_UP_SHARE) * length
        went_on = operators[np.searchsorted(operators, resumed)] < start + length
        return np.where(was_silent & went_on & (length > _WAKE_UP_NS), resumed, start + length)

    def silent_waits(
        self, kind: EdgeKind, sources: Array, handed_over: Array, least_ns: int, ended: Array | None = None
    ) -> Waits:
        """For those spans that ended while this thread did nothing, and soon after which it went on."""
        spans, times = self.trace.spans, self.event_times
        ended = spans.start[sources] + spans.duration[sources] if ended is None else ended
        after = np.searchsorted(times, ended)
        start = np.maximum(times[np.maximum(after - 1, 0)], handed_over)
        resumed = np.append(times, 2**62)[after]
        is_soon = resumed - ended <= np.maximum(_WAKE_UP_NS, (ended - start) * _WAKE_UP_SHARE)
        chosen = is_soon & (ended - start > least_ns)
        if kind == EdgeKind.HANDOFF:  # Inside one of the framework's operators it was computing.
            built_in = Meaning.BUILT_IN.among(self.trace.meanings)[spans.name[self.rows]]
            chosen &= ~Intervals.of(self.start[built_in], self.end[built_in]).holds(ended - 1)
        waits = self.waits(kind, start[chosen], resumed[chosen], sources[chosen])
        return replace(waits, source_time=ended[chosen])


def _with_thread(main: _Thread, other: _Thread, *, is_autograd: bool) -> Iterator[Waits]:
    """The other thread works in bursts, between which the main thread does something. That is taken to start each."""
    outer = other.outer_work()
    if not len(outer):
        return
    own = main.outer_work()
    events = np.sort(np.concatenate([main.start[own], main.end[own], main.step_edges()]))
    stretch = np.searchsorted(events, other.start[outer], "right")
    is_first = np.diff(stretch, prepend=NONE) != 0
    first, last = outer[is_first], outer[np.append(is_first[1:], True)]
    start, end = other.start[first], other.end[last]
    yield Waits.of(
        len(first),
        kind=EdgeKind.HANDOFF,
        track=other.track,
        start=np.append(0, end[:-1]),
        end=start,
        source_track=main.track,
        source_time=start,
        source=main.span_before(start),
        target=first + other.rows.start,
        inferred=True,
    )
    undisturbed = np.append(events, 2**62)[stretch[is_first]] >= end
    start, end, last = start[undisturbed], end[undisturbed], last[undisturbed] + other.rows.start
    if is_autograd:  # backward() returns only when the engine is done.
        yield main.waits(EdgeKind.HANDOFF, start, end, last)
    else:
        yield main.silent_waits(EdgeKind.HANDOFF, last, start, _WAKE_UP_NS)


def _with_unrecorded_syncs(thread: _Thread, streams: Streams) -> Waits:
    """An operator, or a stretch with no span or frame, that ended just as a stream ran dry had waited for it."""
    spans = streams.trace.spans
    is_last = np.append(np.diff(streams.track) != 0, True) | (np.roll(streams.launched, -1) >= streams.end)
    rows = streams.rows[is_last & (streams.launch != NONE)]
    waits = thread.silent_waits(EdgeKind.SYNC, rows, spans.start[streams.parent[rows]], 5 * _LEAST_WAIT_NS)
    ops, timeline = thread.outer_work(), streams.trace.timelines.get(thread.track)
    during = waits.source_time - 1
    is_blank = ~Intervals.of(thread.start, thread.end).holds(during)
    is_blank &= timeline is None or stack_at(timeline, during) == NONE
    in_an_op = Intervals.of(thread.start[ops], thread.end[ops]).holds(during)
    # With no span to end, the next event can come a little later still.
    longest = np.maximum(_LEAST_WAIT_NS, (waits.source_time - waits.start) * is_blank * _BLANK_SHARE)
    return waits.take((in_an_op | is_blank) & (waits.end - waits.source_time <= longest))


def _with_host_collectives(main: _Thread, rows: Array) -> Iterator[Waits]:
    if not len(rows):
        return
    trace, spans = main.trace, main.trace.spans
    start = spans.start[rows]
    seen = waits_for_collectives(trace, main.track)
    yield seen
    # One that ended in time was needed by the optimizer, or at the latest by the end of its step.
    updates = main.start[Meaning.OPTIMIZER_STEP.among(trace.meanings)[spans.name[main.rows]]]
    deadlines = np.sort(np.append(updates, main.step_edges()[1::2]))
    at = np.searchsorted(deadlines, start)
    due = pick(deadlines, np.where(at < len(deadlines), at, NONE))
    hidden = (due >= start + spans.duration[rows]) & ~np.isin(rows, seen.source)
    yield main.waits(EdgeKind.HANDOFF, due[hidden], due[hidden], rows[hidden])
