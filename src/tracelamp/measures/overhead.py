"""What recording adds to the host's time, roughly, for where no unrecorded step says."""

import numpy as np

from tracelamp.model.arrays import Array, runs
from tracelamp.model.trace import Kind, Trace

OP_NS, CALL_NS, PYTHON_NS = 2_500, 1_500, 350


def of_spans(kind: Array) -> Array:
    is_call = (kind >= Kind.RUNTIME) & (kind <= Kind.CAPTURED_LAUNCH)
    return np.where(kind == Kind.OP, OP_NS, is_call * CALL_NS)


def between(trace: Trace, start: Array, end: Array) -> Array:
    """On all threads together, in each of those intervals."""
    total, spans = np.zeros(len(start), np.int64), trace.spans
    for track, rows in runs(spans.track):
        if trace.tracks[track].device is None and not trace.tracks[track].python:
            so_far = np.append(0, np.cumsum(of_spans(spans.kind[rows])))
            total += (
                so_far[np.searchsorted(spans.start[rows], end)]
                - so_far[np.searchsorted(spans.start[rows], start)]
            )
    for line in trace.timelines.values():
        total += (np.searchsorted(line.time, end) - np.searchsorted(line.time, start)) * PYTHON_NS
    return total
