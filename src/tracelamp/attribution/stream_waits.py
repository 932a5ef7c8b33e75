"""Finds the device work that waits for work on another stream."""

from collections.abc import Iterator

import numpy as np

from tracelamp.attribution.streams import Streams
from tracelamp.model.arrays import NONE, Array, group, pick
from tracelamp.model.edges import EdgeKind, Edges
from tracelamp.model.meanings import Meaning

# Work that nothing holds back starts within this time of its launch and of the work before it.
_PROMPT_NS = 20_000
# And work that an event holds back starts within this time of the event.
_RELEASE_NS = 100_000
_Pairs = Iterator[tuple[Array, Array]]


def find(streams: Streams) -> Edges:
    if len(streams.streams) < 2:
        return Edges.joined()
    calls = streams.calls_meaning(Meaning.STREAM_WAIT)
    stream, source = streams.stated(calls)
    is_stated = (stream != NONE) & (source != NONE)
    start, target = streams.trace.spans.start[calls], np.full(len(calls), NONE)
    for waiting in np.unique(stream[is_stated]).tolist():
        chosen = is_stated & (stream == waiting)
        target[chosen] = streams.first_launched(waiting, start[chosen])
    stated = _edges(streams, source, target, inferred=False)
    guessed = [*_by_calls(streams, start[~is_stated])] if len(calls) else [*_around_collectives(streams)]
    guessed += _by_timing(streams)
    edges = Edges.joined(stated, *(_edges(streams, *pair, inferred=True) for pair in guessed))
    pair, _ = group(edges.source, edges.target)
    return edges.take(np.sort(np.unique(pair, return_index=True)[1]))


def _edges(streams: Streams, source: Array, target: Array, *, inferred: bool) -> Edges:
    """A guess stands only if the trace bears it out."""
    possible = (source != NONE) & (target != NONE) & (streams.track[source] != streams.track[target])
    possible &= streams.end[source] <= streams.start[target] + (0 if inferred else _PROMPT_NS)
    return Edges.of(
        EdgeKind.WAIT, streams.rows[source[possible]], streams.rows[target[possible]], inferred=inferred
    )


def _by_calls(streams: Streams, times: Array) -> _Pairs:
    """A wait call names neither stream. The next launch is taken to wait, for the last event on each other stream."""
    target = streams.launched_after(times)
    recorded = streams.before_records
    for stream, positions in streams.streams.items() if len(times) else ():
        last = streams.last_launched(stream, times)
        if len(recorded):
            last = pick(recorded, np.searchsorted(recorded, last, "right") - 1)
            last[last < positions.start] = NONE
        yield last, target


def _around_collectives(streams: Streams) -> _Pairs:
    """For traces with no wait calls. A collective needs the work launched before it, and is needed by the optimizer,
    or at the latest by the next step."""
    trace = streams.trace
    is_collective = streams.means(Meaning.COLLECTIVE, streams.rows)
    collectives = np.flatnonzero(is_collective & (streams.launch != NONE))
    if not len(collectives) or is_collective.all():
        return
    compute, launched = (
        int(np.bincount(streams.track[~is_collective]).argmax()),
        streams.launched[collectives],
    )
    yield streams.last_launched(compute, launched), collectives
    updates = trace.spans.start[Meaning.OPTIMIZER_STEP.among(trace.meanings)[trace.spans.name]]
    deadlines = np.sort(
        np.concatenate([updates, [step.start + step.duration for step in trace.steps], [2**62]])
    )
    yield collectives, streams.first_launched(compute, deadlines[np.searchsorted(deadlines, launched)])


def _by_timing(streams: Streams) -> _Pairs:
    """Work that started late, just as work on another stream ended."""
    spans = streams.trace.spans
    previous = np.where(np.diff(streams.track, prepend=NONE) == 0, np.roll(streams.end, 1), 0)
    launched = pick(spans.start, streams.launch, 0) + pick(spans.duration, streams.launch, 0)
    ready = np.maximum(previous, launched)
    late = np.flatnonzero(streams.start - ready > _PROMPT_NS)
    source = streams.last_ended(streams.start[late])
    ended, has_launch = pick(streams.end, source), streams.launch[late] != NONE
    # Inside a graph or a compiled program, nothing but other work can be what it waited for.
    same_launch = streams.launch[source] == streams.launch[late]
    is_close = (streams.start[late] - ended <= _RELEASE_NS) & (
        streams.launched[source] <= streams.launched[late]
    )
    chosen = (ended > ready[late]) & (is_close | same_launch | ~has_launch)
    yield source[chosen], late[chosen]
