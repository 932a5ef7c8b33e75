"""Takes the tracer's own cost out of plain Python that it had to follow event by event."""

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.text import duration
from tracelamp.model.arrays import Array
from tracelamp.model.trace import TRACING, Pause, Timeline
from tracelamp.readers.builder import TraceBuilder

_DENSE = 5  # In costs of an event. A shorter gap is mostly the tracer's.
_LEAST_LEFT = 0.1
_LONGEST_HICCUP_NS = 50_000  # An interrupt, or the tracer's look at the thread, does not end a run.
_LEAST_TAKEN_OUT_NS = 200_000
_SHARE_WORTH_SAYING, _COST_WORTH_SAYING_NS = 0.15, 2_000_000


def take_out(builder: TraceBuilder, track: int, event_ns: int) -> None:
    """Each long run of dense events is squeezed towards its start. The rest of its time becomes a pause."""
    timeline = builder.timelines[track]
    time, gaps = timeline.time, np.diff(timeline.time)
    is_dense = gaps < _DENSE * event_ns
    if not is_dense.any():
        return
    holds_an_edge = np.searchsorted(time, _edges(builder, track), "right") - 1
    in_a_run = gaps < _LONGEST_HICCUP_NS
    in_a_run[holds_an_edge[(holds_an_edge >= 0) & (holds_an_edge < len(gaps))]] = False
    is_dense &= in_a_run
    cost = np.minimum(event_ns, (gaps * (1 - _LEAST_LEFT)).astype(np.int64)) * is_dense
    total = int(cost.sum())
    if total > max(_SHARE_WORTH_SAYING * int(time[-1] - time[0]), _COST_WORTH_SAYING_NS):
        builder.findings.append(Finding("python-slowed", 1, f"by {duration(total)} or more"))

    first, last = np.flatnonzero(np.diff(in_a_run, prepend=False, append=False)).reshape(-1, 2).T
    cost_before = np.append(0, np.cumsum(cost))
    is_long = cost_before[last] - cost_before[first] >= _LEAST_TAKEN_OUT_NS
    squeezed = time.copy()
    for begun, ended in zip(first[is_long].tolist(), last[is_long].tolist(), strict=True):
        saved = np.cumsum(cost[begun:ended])
        squeezed[begun + 1 : ended] -= saved[:-1]
        builder.pauses.append(Pause(TRACING, int(time[ended] - saved[-1]), int(time[ended])))
    builder.timelines[track] = Timeline(squeezed, timeline.stack)


def _edges(builder: TraceBuilder, track: int) -> Array:
    """The moments that lines must stay beside."""
    own = builder.column("track") == track
    start = builder.column("start")[own]
    others = [at for step in builder.steps for at in (step.start, step.start + step.duration)]
    others += [at for pause in builder.pauses for at in (pause.start, pause.end)]
    return np.concatenate([start, start + builder.column("duration")[own], np.array(others, np.int64)])
