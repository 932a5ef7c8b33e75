"""Finds the runtime calls that wait for device work, and the work that each waits for."""

from collections.abc import Iterator

import numpy as np

from tracelamp.attribution.streams import Streams
from tracelamp.model.arrays import NONE, Array, group, none, pick
from tracelamp.model.edges import EdgeKind, Waits
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, is_runtime_call

# The host's clock and the device's disagree by this much.
_SKEW_NS = 20_000
# A call with no meaning is taken to have waited if it took this long, and returned this soon after the work ended.
_LONG_CALL_NS = _WAKE_UP_NS = 50_000
_LAUNCH_JITTER_NS = 5_000
_LONGEST_USUAL_LAUNCH_NS = 25_000
_LEAST_QUEUE = 8
_LEAST_BLOCKED_LAUNCHES = 3


def find(streams: Streams) -> Waits:
    if not len(streams):
        return Waits.of(0)
    spans = streams.trace.spans
    launcher = _outermost_launches(streams)
    launches = np.zeros(len(spans) + 1, np.bool_)
    launches[launcher] = True
    others = streams.calls[~launches[streams.calls]]
    is_sync = streams.means(Meaning.SYNC, others)
    waits = Waits.joined(
        *_on_streams(streams, others[is_sync | streams.means(Meaning.FREE, others)]),
        *_on_events(streams, others[streams.means(Meaning.EVENT_SYNC, others)]),
        _by_timing(streams, others[~is_sync & (spans.duration[others] > _LONG_CALL_NS)]),
        _on_own_copies(streams, launcher),
    )
    unexplained = np.setdiff1d(others[is_sync], waits.target)
    waits = Waits.joined(
        waits,
        _waits(streams, unexplained, none(len(unexplained))),
        _on_a_full_queue(streams, launcher, waits.target),
    )
    return waits.take(np.sort(group(waits.target, waits.source)[1]))


def usual_launch_ns(durations: Array) -> int:
    """What a launch costs when it does not block. Behind a full queue nearly all of them do."""
    if not len(durations):
        return 0
    quickest = np.partition(durations, len(durations) // 200)[len(durations) // 200]
    return min(int(np.median(durations[~is_slow_launch(durations, quickest)])), _LONGEST_USUAL_LAUNCH_NS)


def is_slow_launch(durations: Array, usual_ns: int) -> Array:
    return durations > 3 * usual_ns + _LAUNCH_JITTER_NS


def _outermost_launches(streams: Streams) -> Array:
    around = pick(streams.parent, streams.launch)
    return np.where(is_runtime_call(pick(streams.trace.spans.kind, around)), around, streams.launch)


def _times(streams: Streams, calls: Array) -> tuple[Array, Array]:
    start = streams.trace.spans.start[calls]
    return start, start + streams.trace.spans.duration[calls]


def _waits(streams: Streams, calls: Array, positions: Array, *, inferred: Array | bool = True) -> Waits:
    start, end = _times(streams, calls)
    return Waits.of(
        len(calls),
        kind=EdgeKind.SYNC,
        track=streams.trace.spans.track[calls],
        start=start,
        end=end,
        source_track=pick(streams.track, positions),
        source_time=pick(streams.end, positions),
        source=pick(streams.rows, positions),
        target=calls,
        inferred=inferred,
    )


def _drained(streams: Streams, calls: Array) -> Iterator[tuple[int, Array]]:
    """For each stream, the last work launched before each call. NONE if that outlasted the call."""
    start, end = _times(streams, calls)
    for stream in streams.streams if len(calls) else ():
        last = streams.last_launched(stream, start)
        yield stream, np.where(pick(streams.end, last) <= end + _SKEW_NS, last, NONE)


def _later(streams: Streams, one: Array, other: Array) -> Array:
    return np.where(pick(streams.end, other) > pick(streams.end, one), other, one)


def _on_streams(streams: Streams, calls: Array) -> Iterator[Waits]:
    """Where nothing states a sync's stream, it is the one last launched to, or the one that it saw finish."""
    calls = calls[~streams.means(Meaning.EVENT_SYNC, calls)]
    calls = calls[np.argsort(streams.trace.spans.start[calls], kind="stable")]
    start, _ = _times(streams, calls)
    on_all = streams.means(Meaning.DEVICE_SYNC | Meaning.FREE, calls)
    stated, _ = streams.stated(calls)
    own = np.where(stated == NONE, pick(streams.track, streams.launched_before(start)), stated)
    latest = none(len(calls))
    for stream, last in _drained(streams, calls):
        chosen = np.flatnonzero((last != NONE) & (on_all | (own == stream)))
        # Each sync of an idle stream would name the same work again.
        chosen = chosen[
            (np.diff(last[chosen], prepend=NONE) != 0) | (streams.end[last[chosen]] > start[chosen])
        ]
        yield _waits(streams, calls[chosen], last[chosen], inferred=~(on_all | (stated != NONE))[chosen])
        latest = _later(streams, latest, last)
    chosen = np.flatnonzero(~on_all & (stated == NONE) & (pick(streams.end, latest) > start))
    yield _waits(streams, calls[chosen], latest[chosen])


def _on_events(streams: Streams, calls: Array) -> Iterator[Waits]:
    """Where nothing states the event, it is the last one to have completed by the time the call returned."""
    if not len(calls):
        return
    _, stated = streams.stated(calls)
    yield _waits(streams, calls[stated != NONE], stated[stated != NONE], inferred=False)
    calls = calls[stated == NONE]
    start, end = _times(streams, calls)
    recorded = streams.before_records[np.argsort(streams.end[streams.before_records], kind="stable")]
    source = pick(recorded, np.searchsorted(streams.end[recorded], end + _SKEW_NS, "right") - 1)
    seen_to_end = streams.last_ended(end)
    is_unexplained = end - np.maximum(start, pick(streams.end, source)) > _WAKE_UP_NS
    source = np.where(is_unexplained & (pick(streams.end, seen_to_end) > start), seen_to_end, source)
    chosen = (source != NONE) & (streams.launched[source] < start)
    yield _waits(streams, calls[chosen], source[chosen])


def _by_timing(streams: Streams, calls: Array) -> Waits:
    start, end = _times(streams, calls)
    latest = none(len(calls))
    for _, last in _drained(streams, calls):
        latest = _later(streams, latest, last)
    ended = pick(streams.end, latest)
    chosen = (ended - start > _LONG_CALL_NS) & (end - ended <= _WAKE_UP_NS)
    return _waits(streams, calls[chosen], latest[chosen])


def _on_own_copies(streams: Streams, launcher: Array) -> Waits:
    """A copy to or from pageable memory holds its call until it is done, or all but done, whatever the call's name."""
    copies = np.flatnonzero((streams.trace.spans.kind[streams.rows] == Kind.MEMCPY) & (launcher != NONE))
    copies = copies[~streams.means(Meaning.GRAPH_LAUNCH, launcher[copies])]
    calls = launcher[copies]
    start, end = _times(streams, calls)
    must_wait = streams.means(Meaning.SYNC, calls) | streams.means(Meaning.PAGEABLE, streams.rows[copies])
    returned_after = end - streams.end[copies]
    did_wait = (
        (streams.end[copies] - start > _LONG_CALL_NS)
        & (returned_after >= 0)
        & (returned_after <= _WAKE_UP_NS)
    )
    chosen = (must_wait & (streams.start[copies] < end)) | did_wait
    return _waits(streams, calls[chosen], copies[chosen], inferred=~must_wait[chosen])


def _on_a_full_queue(streams: Streams, launcher: Array, explained: Array) -> Waits:
    """A device holds only so many launches, about a thousand on CUDA. The next one blocks until work has ended."""
    calls = launcher[streams.by_launch]
    calls = calls[np.diff(calls, prepend=NONE) != 0]
    calls = calls[~streams.means(Meaning.GRAPH_LAUNCH, calls) & ~np.isin(calls, explained)]
    start, end = _times(streams, calls)
    queued = np.searchsorted(np.sort(streams.launched), start) - np.searchsorted(
        streams.end[streams.by_end], start, "right"
    )
    deepest = int(queued.max(initial=0))
    if deepest < _LEAST_QUEUE:
        return Waits.of(0)
    usual, source = usual_launch_ns(end - start), streams.last_ended(end)
    saw_work_end = pick(streams.end, source) > start + usual
    blocked = saw_work_end & (queued >= deepest / 2) & is_slow_launch(end - start, usual)
    if blocked.sum() < _LEAST_BLOCKED_LAUNCHES:
        return Waits.of(0)
    # Behind short kernels a launch blocks only briefly.
    blocked |= saw_work_end & (queued >= deepest * 0.9) & (end - start > 1.5 * usual)
    waits = _waits(streams, calls[blocked], source[blocked])
    waits.start += usual
    return waits
