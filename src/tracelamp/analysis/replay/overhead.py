"""The change that takes the profiler's own cost out of a replay."""

import numpy as np

from tracelamp.analysis.replay.subject import Change, Subject
from tracelamp.measures import overhead
from tracelamp.model.arrays import NONE, pick
from tracelamp.model.trace import TRACING, paused

# A machine that slowed during the window makes the measured cost look larger than it is.
_MOST_OF_AN_OPERATOR, _MOST_OF_PYTHON = 2 / 3, 0.98
_MOST_TIMES_THE_ESTIMATE = 8
_ROUNDS = 4


def unrecorded(subject: Subject, measured_ns: float | None, data_share: float) -> Change:
    """`measured_ns` is what recording added to a step, where unrecorded steps say. Each event gets its part of that.

    `data_share` is how much of the recorded wait for data those steps had.
    """
    pieces, trace = subject.pieces, subject.attributed.trace
    length = pieces.end - pieces.start
    start = pick(trace.spans.start, pieces.span)
    edges = (pieces.start == start) * 0.5 + (
        pieces.end == start + pick(trace.spans.duration, pieces.span)
    ) * 0.5
    in_python = (pieces.outer_op == NONE) & np.isin(pieces.track, list(trace.timelines))
    cost = overhead.of_spans(pick(trace.spans.kind, pieces.span)) * edges + in_python * overhead.PYTHON_NS
    is_data = subject.owned(subject.host, "phase", "data") & (data_share < 1)
    in_data, cost = length * (1 - data_share) * is_data, cost * ~is_data
    # With a device the tracer's own time stays in the window, since kernels ran meanwhile.
    kept = ~paused(trace.pauses, TRACING).holds((pieces.start + pieces.end) // 2)
    if measured_ns is None:
        return Change(host=kept * (1 - (np.minimum(cost, length) + in_data) / length))
    most = length * np.where(in_python, _MOST_OF_PYTHON, _MOST_OF_AN_OPERATOR)
    wanted, scale = max(measured_ns * len(subject.graph.completed) - in_data.sum(), 0), 1.0
    for _ in range(_ROUNDS):
        scale = min(scale * wanted / max(np.minimum(cost * scale, most).sum(), 1), _MOST_TIMES_THE_ESTIMATE)
    return Change(host=kept * (1 - (np.minimum(cost * scale, most) + in_data) / length))
